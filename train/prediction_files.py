"""Predictions as Parquet, which is exact, or as CSV, which is safe to open in a spreadsheet."""

import functools
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic

COLUMNS = ["id", "prediction", "probability"]
FORMULA = r"^'*(?:\s*[-=+@]|[\t\r\n])"  # with any apostrophes before it, so that the escape can be undone
NEGATIVE_NUMBER = r"^-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"


def check_path(path: Path) -> None:
    """Refuse another format, and a path where writing would replace anything but earlier predictions."""
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not {path.name!r}.")
    if os.path.lexists(path) and _columns(path) not in ([], COLUMNS, [*COLUMNS, "embedding"]):
        raise InputError(f"{path} exists and holds no predictions, so it is not overwritten. Choose another --out.")


def write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """There is at least one batch."""
    if path.suffix.lower() == ".csv":
        batches = map(_for_csv, batches)
        new_writer = pyarrow.csv.CSVWriter
    else:
        new_writer = functools.partial(pq.ParquetWriter, use_dictionary=["prediction"])
    first = next(batches)
    with atomic(path) as draft, draft.open("wb") as file, new_writer(file, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _columns(path: Path) -> list[str] | None:
    """Those of a Parquet or CSV file: none if it is empty, and None if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.readline(200)
            if start.startswith(b"PAR1"):
                return pq.read_schema(file).names
    except (OSError, pa.ArrowException):
        return None
    return start.decode(errors="replace").strip().replace('"', "").split(",") if start else []


def _for_csv(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch(list(map(_cells, batch.columns)), batch.schema.names)


def _cells(column: pa.Array) -> pa.Array:
    """Lists become JSON, and text that a spreadsheet would run gets an apostrophe before it."""
    if pa.types.is_fixed_size_list(column.type):
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    if pa.types.is_list(column.type):
        return pa.array([json.dumps(labels, ensure_ascii=False) for labels in column.to_pylist()], pa.string())
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(pc.match_substring_regex(column, FORMULA), pc.match_substring_regex(column, NEGATIVE_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
