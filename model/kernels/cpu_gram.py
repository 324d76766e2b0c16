"""The sums from which the mean and covariance of a matrix's columns follow, in Numba."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_dense import DEEP_TILE, ROWS, WIDE, tile_pitch, wide_block
from sagehop.model.kernels.cpu_tiles import aligned_zeros, fetch_rows, leading_zeros, panel_rows
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

PART_ROWS = 1024  # that are worth waking a thread


def gram(x: Tensor, centre: Tensor) -> Tensor:
    """For float32 `s = x - centre`, float64 (width + 1, width): `s.T @ s`, and below it `s.sum(0)`.

    Only a tile's rows are added up in float32, so an entry is right to 3e-6 of the sum of its terms' sizes.
    """
    width, parts = x.size(1), max(1, min(thread_count(), len(x) // PART_ROWS))
    padded = (width // ROWS + 1) * ROWS, -(-width // WIDE) * WIDE
    sums = pool.empty(parts, *padded, dtype=torch.float64).zero_()
    _lower_triangle(parts, 1, x, centre, sums)
    lower = sums.sum(0)[: width + 1, :width].tril()
    lower[:width] += lower[:width].tril(-1).T
    return lower


@Kernel
def _lower_triangle(part: int, _: int, x: ndarray, centre: ndarray, sums: ndarray) -> None:
    width, stop, own = x.shape[1], len(x) * (part + 1) // len(sums), sums[part]
    pitch, panels, blocks = tile_pitch(width + 1), own.shape[1] // WIDE, len(own) // ROWS
    tile, beside = aligned_zeros(DEEP_TILE * pitch), aligned_zeros(DEEP_TILE * WIDE)
    table, result = tile.reshape(DEEP_TILE, pitch), aligned_zeros(ROWS * WIDE).reshape(ROWS, WIDE)
    for i in range(DEEP_TILE):
        table[i, width] = 1  # its products are the plain sums

    for top in range(len(x) * part // len(sums), stop, DEEP_TILE):
        rows = min(DEEP_TILE, stop - top)
        for i in range(rows):
            for c in range(width):
                table[i, c] = x[np.uint64(top + i), c] - centre[c]
        skipped = leading_zeros(tile, rows, pitch, width) // WIDE
        for p in range(skipped, panels):
            panel_rows(table, np.int64(0), rows, p * WIDE, WIDE, beside)
            diagonal, zero = p * WIDE // ROWS, np.int64(0)
            for j in range(diagonal, blocks):
                if p == skipped:
                    fetch_rows(x, top + DEEP_TILE, DEEP_TILE, j - diagonal, blocks - diagonal)
                wide_block(tile, j * ROWS, np.int64(1), pitch, beside, zero, rows, result, zero, False)
                for i in range(ROWS):
                    for c in range(WIDE):
                        own[np.uint64(j * ROWS + i), np.uint64(p * WIDE + c)] += result[i, c]
