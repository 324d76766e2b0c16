"""Reading OGB's raw files: gzipped CSV of numbers, with no header."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sagehop.runtime import InputError

BLOCK = 1 << 22  # bytes of text parsed at once
MAX_LINE = 1 << 20


def read_blocks(file: Path, kind: pa.DataType, width: int, count: int | None = None) -> Iterator[np.ndarray]:
    """(rows, width) arrays. After the last, it raises if the file should have had another `count` of rows."""
    names = [str(column) for column in range(width)]
    reading = pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(quote_char=False)
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, kind), null_values=[])
    found = 0
    with _opened(file) as stream:
        for batch in pyarrow.csv.open_csv(stream, reading, parsing, converting):
            found += len(batch)
            yield batch.to_tensor(row_major=False).to_numpy()
    if count is not None and found != count:
        raise InputError(f"{file} is cut off or damaged: it has {found:,} rows, and should have {count:,}.")


def read_integers(file: Path, limit: int, count: int | None = None) -> np.ndarray:
    """A file of one column, whose values must be in `range(limit)`."""
    pieces = [np.empty(0, np.int64)]
    for block in read_blocks(file, pa.int64(), 1, count):
        check_range(file, block, limit)
        pieces.append(block[:, 0])
    return np.concatenate(pieces)


def width_of(file: Path) -> int:
    with _opened(file) as stream:
        first_line = stream.read(MAX_LINE).split(b"\n", 1)[0]
    return first_line.count(b",") + 1


def check_range(file: Path, values: np.ndarray, limit: int) -> None:
    if values.size and not 0 <= values.min() <= values.max() < limit:
        bad = values.min() if values.min() < 0 else values.max()
        raise InputError(f"{file} is damaged: it holds {bad}, and its values must be from 0 to {limit - 1:,}.")


@contextmanager
def _opened(file: Path) -> Iterator[pa.NativeFile]:
    try:
        with pa.input_stream(os.fspath(file), "gzip") as stream:
            yield stream
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{file} is cut off or damaged: {error}") from error
