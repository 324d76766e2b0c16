"""Predictions as Parquet, which is exact, or as CSV, which is safe to open in a spreadsheet."""

import csv
import functools
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic

COLUMNS = ["id", "prediction", "probability"]
KNOWN = ["split", "label"]  # which files of earlier releases lack
OF_LINKS = (["src", "dst", "rank", "score"], ["src", "dst", "score"], ["id", "embedding"], ["id", "embedding", "type"])
MARK = {b"written_by": b"sagehop predict"}  # in a Parquet file's metadata
PROBABILITY_OF = "probability_"  # and then a class's name
HEADER_BYTES = 1 << 24  # at most
REPEATING = ["prediction", "split", "label", "prediction.list.element", "label.list.element"]  # as Parquet names them
FORMULA = r"^'*(?:\s*[-=+@]|[\t\r\n])"  # with any apostrophes before it, so that the escape can be undone
NEGATIVE_NUMBER = r"^-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"


def check_path(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse another format, and a path where writing would replace an input, or anything but earlier predictions."""
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not {path.name!r}.")
    for given in itertools.chain.from_iterable(each[:100] if isinstance(each, list) else [each] for each in inputs):
        if isinstance(given, str | os.PathLike) and path.exists() and os.path.exists(given) and path.samefile(given):
            raise InputError(
                f"{path} is also the list of what to predict, so it is not overwritten. Choose another --out."
            )
    if os.path.lexists(path) and not (_are_of_predictions(_columns(path)) or _is_ours_of_links(path)):
        raise InputError(f"{path} exists and holds no predictions, so it is not overwritten. Choose another --out.")


def write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """There is at least one batch."""
    if path.suffix.lower() == ".csv":
        batches = map(_for_csv, batches)
        new_writer = pyarrow.csv.CSVWriter
    else:
        new_writer = functools.partial(pq.ParquetWriter, use_dictionary=REPEATING)
    first = next(batches)
    with atomic(path) as draft, draft.open("wb") as file, new_writer(file, first.schema.with_metadata(MARK)) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _are_of_predictions(columns: list[str] | None) -> bool:
    """Or of an empty file. A user who has added a column has made the file their own."""
    if columns is None:
        return False
    others = [name for name in columns if not name.startswith(PROBABILITY_OF)]
    earlier = (COLUMNS, [*COLUMNS, "embedding"])
    if columns == [] or columns in earlier:
        return True
    adds_one_probability = len(columns) - len(others) == 1  # we write one for each class, and so several
    layouts = ([*start, *time, *KNOWN] for start in earlier for time in ([], ["time"]))
    return others in layouts and not adds_one_probability


def _is_ours_of_links(path: Path) -> bool:
    """A user's own edges or embeddings may have these very columns, so the file must also be as we write it."""
    columns = _columns(path)
    if columns not in OF_LINKS:
        return False
    with path.open("rb") as file:
        start = file.readline(HEADER_BYTES)
        if start.startswith(b"PAR1"):
            return pq.read_schema(file).metadata == MARK
    return start == ",".join(f'"{name}"' for name in columns or ()).encode() + b"\n"


def _columns(path: Path) -> list[str] | None:
    """Those of a Parquet or CSV file: none if it is empty, and None if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.readline(HEADER_BYTES)
            if start.startswith(b"PAR1"):
                return pq.read_schema(file).names
        if not start:
            return []
        return next(csv.reader([start.decode(errors="replace")])) or None
    except (OSError, pa.ArrowException, csv.Error):
        return None


def _for_csv(batch: pa.RecordBatch) -> pa.RecordBatch:
    named = zip(batch.schema.names, batch.columns, strict=True)
    return pa.record_batch({name: column if name == "split" else _cells(column) for name, column in named})


def _cells(column: pa.Array) -> pa.Array:
    """Lists become JSON, and text that a spreadsheet would run gets an apostrophe before it."""
    if pa.types.is_fixed_size_list(column.type):
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    if pa.types.is_list(column.type):
        return _as_json(column)
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(pc.match_substring_regex(column, FORMULA), pc.match_substring_regex(column, NEGATIVE_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _as_json(lists: pa.ListArray) -> pa.Array:
    """Each distinct item is spelled once."""
    items = lists.values.dictionary_encode()
    spelled = pa.array([json.dumps(item, ensure_ascii=False) for item in items.dictionary.to_pylist()], pa.string())
    texts = pa.ListArray.from_arrays(lists.offsets, spelled.take(items.indices), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(texts, ", "), "]", "")
