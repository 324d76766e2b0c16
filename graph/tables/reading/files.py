"""Which files make up a table, which format each is in, and their text."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import IO

import pyarrow as pa

from sagehop.graph.tables.names import listed
from sagehop.runtime import InputError

HEAD_BYTES = 1 << 16
SAVE_AS = "Save the table as CSV in UTF-8, or as Parquet."
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
SPARK_PART = re.compile(r"part-\d{5}-.*[-.]c\d{3}\..*")
# A folder with one of these also holds the files of deleted and replaced rows. Only its log tells them apart.
LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "_spark_metadata": "the output of a Spark stream",
}
# By a file's first bytes.
UNREAD_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (xls)",
    rb"\x93NUMPY": "a NumPy array (npy)",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x89HDF": "an HDF5 file",
    rb"MATLAB \d": "a MATLAB file",
    rb"SQLite format 3": "an SQLite database",
    rb"ORC[\x00-\x08\x11-\x1f]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive",
    rb"%PDF-": "a PDF document",
    rb"PAR1|ARROW1": "a Parquet or Arrow file inside a compressed one",
    rb"\xff\xfe|\xfe\xff": "UTF-16, and not UTF-8 text",
    rb"\s*<(\?xml|graphml|gexf|html|!DOCTYPE)": "XML or HTML, such as GraphML or GEXF",
    rb"(Creator .*\n)?\s*graph\s*\[": "a GML file",
    rb"\s*(strict )?(di)?graph[^\n,]*\{": "a Graphviz file",
    rb'\s*\{"directed": ?(true|false),.*"nodes":': "NetworkX's node-link JSON",
    rb"(?i)\*(vertices|network) ": "a Pajek file",
    rb"\s*(\[\s*\{|\[\s*\[|\{\s*\n)": "one JSON document, and not JSON Lines with an object on each line",
}
# By the name of a member of a zip archive.
UNREAD_ARCHIVES = {
    r"xl/workbook\..*": "an Excel workbook (xlsx)",
    r"content\.xml": "an OpenDocument spreadsheet (ods)",
    r".*\.npy": "NumPy arrays (npz)",
    r".*/data\.pkl": "a PyTorch file",
}


class Format(Enum):
    DELIMITED = auto()
    JSON_LINES = auto()
    MATRIX_MARKET = auto()
    PARQUET = auto()
    ARROW = auto()


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's parts."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is not a file or a folder." if path.exists() else f"{path} does not exist.")
    _refuse_a_logged_table(path)
    if path.is_file():
        if path.name.startswith("part-"):
            _refuse_an_unfinished_job(path.parent, [])
        return [path]
    with reporting(path):
        # Spark and Hadoop put markers and checksums beside the parts.
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "_")))
        _refuse_an_unfinished_job(path, entries)
        for folder in filter(Path.is_dir, entries):
            raise InputError(
                f"{path} holds the folder {folder.name}. Parts must lie side by side, each with every column."
            )
        files = [file for file in entries if file.stat().st_size]
    if not files:
        raise InputError(f"{path} holds no parts.")
    return files


def format_of(path: Path) -> Format:
    with reporting(path):
        signature = _signature(path)
        if signature.startswith(b"PAR1"):
            return Format.PARQUET
        if signature.startswith(b"ARROW1"):
            return Format.ARROW
        with _unpacked(path) as stream:
            head = stream.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    for pattern, name in UNREAD_FORMATS.items():
        if re.match(pattern, head):
            raise InputError(f"{path} is {name}. {SAVE_AS}")
    if re.match(rb"(?i)\s*%+ ?matrixmarket", head) or ".mtx" in path.suffixes[-2:]:
        return Format.MATRIX_MARKET
    lines = [line for line in head.splitlines() if line.strip()]
    are_objects = all(re.match(rb'\s*\{\s*"', line) for line in lines[:2])  # one alone may be a title
    if lines and (are_objects or JSON_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:]))):
        return Format.JSON_LINES
    return Format.DELIMITED


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Every kind of line end reads as a line feed."""
    with reporting(path), io.TextIOWrapper(_unpacked(path), encoding="utf-8-sig") as text:
        yield text


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turns a failure to read the file into one clear error."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). {SAVE_AS}") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}.") from error


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _unpacked(path: Path) -> IO[bytes]:
    openers: dict[bytes, Callable[[Path], object]] = {
        rb"\x1f\x8b": gzip.open,
        rb"BZh\d1AY&SY": bz2.open,
        rb"\xfd7zXZ": lzma.open,
        rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
        rb"PK\x03\x04": _only_member,
    }
    signature = _signature(path)
    for pattern, opener in openers.items():
        if re.match(pattern, signature):
            return opener(path)  # type: ignore[return-value]
    return path.open("rb")


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files to an archive.
        members = [name for name in archive.namelist() if not re.search(r"(^|/)\.\w|/$", name)]
        for pattern, name in UNREAD_ARCHIVES.items():
            if any(re.fullmatch(pattern, member) for member in members):
                raise InputError(f"{path} is {name}. {SAVE_AS}")
        if len(members) != 1:
            raise InputError(f"{path} is a zip archive of {len(members)} files ({listed(members)}). Unpack it first.")
        try:
            return archive.open(members[0])
        except RuntimeError as error:  # a password, or a rare method of compression
            raise InputError(f"Cannot read {path}: {error}. Unpack it first.") from error


def _refuse_a_logged_table(path: Path) -> None:
    """Also where `path` is one part or one partition of it."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    while "=" in folder.name:
        folder = folder.parent
    for root in (folder, folder.parent) if folder.name == "data" else (folder,):
        for log, name in LOGS.items():
            if any(root.glob(log)):
                raise InputError(
                    f"{root} is {name}, whose files may hold rows that were deleted or replaced. Export its current "
                    "rows to Parquet or CSV, in another folder."
                )


def _refuse_an_unfinished_job(folder: Path, parts: list[Path]) -> None:
    for leftover in [*folder.glob("_temporary"), *folder.glob(".spark-staging*")]:
        raise InputError(
            f"{folder} is the output of an unfinished Spark job: it still has {leftover.name}. Run the job to its end."
        )
    if any(SPARK_PART.fullmatch(part.name) for part in parts) and not (folder / "_SUCCESS").exists():
        raise InputError(
            f"{folder} may be the output of an unfinished Spark job: it has no _SUCCESS. If all its parts are there, "
            f"name them one by one, as in {folder}/part-*."
        )
