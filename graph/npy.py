"""Writing a `.npy` file a piece at a time, so that no whole array is in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike


@contextmanager
def appending(path: Path, dtype: DTypeLike, *row_shape: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields the function that adds rows. NumPy pads a header so that the count of rows can grow in place."""
    count = 0

    def write_header() -> None:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (count, *row_shape)}
        np.lib.format.write_array_header_1_0(file, header)

    def append(rows: np.ndarray) -> None:
        nonlocal count
        assert rows.shape[1:] == row_shape
        file.write(np.ascontiguousarray(rows, dtype).reshape(-1).data)
        count += len(rows)

    with path.open("wb") as file:
        write_header()
        yield append
        file.seek(0)
        write_header()
