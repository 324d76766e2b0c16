"""Reading OGB's binary files, a piece at a time. Each is a zip archive of NumPy arrays, which may be compressed."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from sagehop.runtime import InputError

BLOCK = 1 << 22  # numbers read at once


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype


def shape_of(file: Path, name: str) -> tuple[int, ...]:
    with _opened(file, name) as (_, header):
        return header.shape


def read_rows(file: Path, name: str, count: int) -> Iterator[np.ndarray]:
    """An array of `count` rows, as (rows, width) blocks."""
    with _opened(file, name) as (stream, header):
        width = math.prod(header.shape[1:])
        if header.shape[:1] != (count,) or width == 0:
            raise InputError(f"{file} is damaged: {name} has the shape {header.shape}, and should have {count:,} rows.")
        if header.by_column and width > 1:
            raise InputError(f"In {file}, {name} is stored column by column, unlike OGB's. Save it in C order.")
        for numbers in _blocks(stream, header.dtype, count * width, max(1, BLOCK // width) * width):
            yield numbers.reshape(-1, width)


def read_pairs(file: Path, name: str, count: int) -> Iterator[np.ndarray]:
    """A (2, count) array of whole numbers, as (pairs, 2) blocks."""
    with _opened(file, name) as (sources, header), _opened(file, name) as (targets, _):
        if header.shape != (2, count) or header.dtype.kind not in "iu":
            found = f"{header.dtype} of the shape {header.shape}"
            raise InputError(f"{file} is damaged: {name} is {found}, and should be ids of the shape {(2, count)}.")
        if header.by_column:
            yield from (numbers.reshape(-1, 2) for numbers in _blocks(sources, header.dtype, 2 * count, 2 * BLOCK))
            return
        for _skipped in _blocks(targets, header.dtype, count, BLOCK):  # read, not sought, so that the CRC is checked
            pass
        ends = (_blocks(stream, header.dtype, count, BLOCK) for stream in (sources, targets))
        yield from (np.stack(both).T for both in zip(*ends, strict=True))


def _blocks(stream: IO[bytes], dtype: np.dtype, count: int, at_once: int) -> Iterator[np.ndarray]:
    for start in range(0, count, at_once):
        size = min(at_once, count - start)
        yield np.frombuffer(stream.read(size * dtype.itemsize), dtype, size)


@contextmanager
def _opened(file: Path, name: str) -> Iterator[tuple[IO[bytes], _Header]]:
    """At the array's first number."""
    try:
        with zipfile.ZipFile(file) as archive, archive.open(f"{name}.npy") as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            header = _Header(*read_header(stream))
            if header.dtype.kind not in "iuf":
                raise ValueError(f"{name} holds {header.dtype}, and no numbers")
            yield stream, header
    except InputError:
        raise
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is cut off or damaged: {error}") from error
