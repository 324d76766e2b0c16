"""Writing the short rows of a CSR array, in Numba."""

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

SHORT = 8  # items that are written whatever a row's length


@register_jitable(_nrt=False)
def write_run(out: ndarray, start: int, stop: int, limit: int, first: int, step: int) -> None:
    """Fill `out[start:stop]` with first, first + step, and so on. Items up to `limit` may be overwritten too.

    A loop as long as the row is mispredicted once for each row, which on a sparse graph is most of its time.
    """
    if stop - start <= SHORT and start + SHORT <= limit:
        for j in range(SHORT):
            out[np.uint64(start + j)] = first + j * step
    else:
        for j in range(stop - start):
            out[np.uint64(start + j)] = first + j * step
