"""Which format a file is in, and its text."""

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
_TEXT = rb'"(?:[^"\\]|\\.)*+"'
_LIST_ENTRY = rb"\s*" + _TEXT + rb'\s*:\s*(?:null|\[(?:[^\[\]{}"]|' + _TEXT + rb")*+\])\s*"
# Three keys that have lists, or fewer and the end. A row of JSON Lines has an id, which is no list.
LISTS_BY_KEY = rb"\s*\{(?:(?:%b,){3}|(?:%b,)*%b\})" % (_LIST_ENTRY, _LIST_ENTRY, _LIST_ENTRY)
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


def format_of(path: Path) -> Format:
    with reporting(path):
        signature = _signature(path)
        if signature.startswith(b"PAR1"):
            return Format.PARQUET
        if signature.startswith(b"ARROW1"):
            return Format.ARROW
    head = head_of(path)
    if re.match(LISTS_BY_KEY, head) and not has_an_object_on_each_line(head):
        raise InputError(
            f"{path} is one JSON document, and no table. If it has each node's features, as in "
            f"{{id: [tokens]}}, pass it with --feature-file. Else save it as CSV or Parquet."
        )
    for pattern, name in UNREAD_FORMATS.items():
        if re.match(pattern, head):
            raise InputError(f"{path} is {name}. {SAVE_AS}")
    if re.match(rb"(?i)\s*%+ ?matrixmarket", head) or ".mtx" in path.suffixes[-2:]:
        return Format.MATRIX_MARKET
    lines = [line for line in head.splitlines() if line.strip()]
    are_objects = all(re.match(rb'\s*\{\s*"', line) for line in lines[:2])  # one alone may be a title
    if lines and (are_objects or _is_named_json(path)):
        return Format.JSON_LINES
    return Format.DELIMITED


def is_json(path: Path) -> bool:
    """By its name, or else by its first character."""
    if _is_named_json(path):
        return True
    return path.suffix not in (".npy", ".npz") and head_of(path).lstrip().startswith((b"{", b"["))


def has_an_object_on_each_line(head: bytes) -> bool:
    return re.match(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", head) is not None


def head_of(path: Path) -> bytes:
    """The first bytes, unpacked, and without a byte-order mark."""
    with reporting(path), _unpacked(path) as stream:
        return stream.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")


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


def _is_named_json(path: Path) -> bool:
    return any(suffix.lower() in JSON_SUFFIXES for suffix in path.suffixes[-2:])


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
