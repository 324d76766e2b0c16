"""Which files make up a table."""

import re
from pathlib import Path

from sagehop.graph.tables.reading.files import reporting
from sagehop.runtime import InputError

SPARK_PART = re.compile(r"part-\d{5}-.*[-.]c\d{3}\..*")
# A folder with one of these also holds the files of deleted and replaced rows. Only its log tells them apart.
LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "_spark_metadata": "the output of a Spark stream",
}


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's parts."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is not a file or a folder.")
    _refuse_a_logged_table(path)
    if path.is_file():
        if path.name.startswith("part-"):
            _refuse_an_unfinished_job(path.parent, [])
        return [path]
    with reporting(path):
        # Spark and Hadoop put markers and checksums beside the parts.
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "_")))
        _refuse_an_unfinished_job(path, entries)
        folders = [entry for entry in entries if entry.is_dir()]
        if folders:
            raise InputError(
                f"{path} holds the folder {folders[0].name}. Parts must lie side by side, each with every column."
            )
        files = [file for file in entries if file.stat().st_size]
    if not files:
        raise InputError(f"{path} holds no parts.")
    return files


def _refuse_a_logged_table(path: Path) -> None:
    """Also where `path` is one part or one partition of it."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    while "=" in folder.name:  # a partition, such as year=2020
        folder = folder.parent
    roots = [folder]
    if folder.name == "data":  # Iceberg keeps its parts in data/, beside metadata/
        roots.append(folder.parent)
    for root in roots:
        for log, name in LOGS.items():
            if any(root.glob(log)):
                raise InputError(
                    f"{root} is {name}, whose files may hold rows that were deleted or replaced. Export its current "
                    "rows to Parquet or CSV, in another folder."
                )


def _refuse_an_unfinished_job(folder: Path, parts: list[Path]) -> None:
    leftovers = [*folder.glob("_temporary"), *folder.glob(".spark-staging*")]
    if leftovers:
        raise InputError(
            f"{folder} is the output of an unfinished Spark job: it still has {leftovers[0].name}. "
            "Run the job to its end."
        )
    if any(SPARK_PART.fullmatch(part.name) for part in parts) and not (folder / "_SUCCESS").exists():
        raise InputError(
            f"{folder} may be the output of an unfinished Spark job: it has no _SUCCESS. If all its parts are there, "
            f"name them one by one, as in {folder}/part-*."
        )
