"""The sums from which the mean and covariance of a matrix's columns follow, in Numba."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_dense import DEEP_TILE, ROWS, WIDE, tile_pitch, wide_block
from sagehop.model.kernels.cpu_tiles import aligned_zeros, fetch_rows, gated_row, leading_zeros, panel_rows
from sagehop.runtime import pool
from sagehop.runtime.jit import Kernel, thread_count

FLUSH = 8 * DEEP_TILE  # rows that are added up in float32


def gram(x: Tensor) -> Tensor:
    """float64 (width + 1, width): `x.T @ x`, and below it `x.sum(0)`."""
    width, parts = x.size(1), max(1, min(thread_count(), len(x) // FLUSH))
    sums = pool.empty(parts, width + 1, width, dtype=torch.float64).zero_()
    _lower_triangle(parts, 1, x, sums)
    lower = sums.sum(0)
    lower[:width] += lower[:width].tril(-1).T
    return lower


@Kernel
def _lower_triangle(part: int, _: int, x: ndarray, sums: ndarray) -> None:
    width, stop = x.shape[1], len(x) * (part + 1) // len(sums)
    pitch, panels, blocks = tile_pitch(width + 1), -(-width // WIDE), width // ROWS + 1
    tile, beside = aligned_zeros(DEEP_TILE * pitch), aligned_zeros(DEEP_TILE * WIDE)
    recent = aligned_zeros(blocks * ROWS * panels * WIDE).reshape(blocks * ROWS, panels * WIDE)
    for i in range(DEEP_TILE):
        tile[i * pitch + width] = 1  # its products are the plain sums

    for first in range(len(x) * part // len(sums), stop, FLUSH):
        for top in range(first, min(first + FLUSH, stop), DEEP_TILE):
            rows = min(DEEP_TILE, stop - top)
            for i in range(rows):
                gated_row(x, x[:0], np.float32(1), top + i, tile, i * pitch)
            skipped = leading_zeros(tile, rows, pitch, width) // WIDE
            for p in range(skipped, panels):
                panel_rows(x, top, rows, p * WIDE, WIDE, beside)
                diagonal = p * WIDE // ROWS
                for j in range(diagonal, blocks):
                    if p == skipped:
                        fetch_rows(x, top + DEEP_TILE, DEEP_TILE, j - diagonal, blocks - diagonal)
                    to = j * ROWS * panels * WIDE + p * WIDE
                    wide_block(tile, j * ROWS, np.int64(1), pitch, beside, np.int64(0), rows, recent, to, rows > 0)
        for j in range(width + 1):
            for c in range(min(j + 1, width)):
                sums[part, j, c] += recent[j, c]
            for c in range(panels * WIDE):
                recent[j, c] = 0
