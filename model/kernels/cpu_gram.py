"""The sums from which the mean and covariance of a matrix's columns follow, in Numba.

They let batch norm be folded into the weights. Without that, a step with batch norm takes 1.26 times as long.
"""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_dense import DEEP_TILE, ROWS, WIDE, tile_pitch, wide_block
from sagehop.model.kernels.cpu_tiles import aligned_zeros, fetch_rows, leading_zeros, panel_rows
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

PART_ROWS = 1024  # the fewest rows that are worth waking a thread


def gram(x: Tensor, centre: Tensor) -> Tensor:
    """For float32 `s = x - centre`, float64 (width + 1, width): `s.T @ s`, and below it `s.sum(0)`.

    Only a tile's rows are added up in float32, so an entry is right to 3e-6 of the sum of its terms' sizes.
    """
    width = x.size(1)
    parts = max(1, min(thread_count(), len(x) // PART_ROWS))
    padded_rows = math.ceil((width + 1) / ROWS) * ROWS
    padded_columns = math.ceil(width / WIDE) * WIDE
    sums = pool.empty(parts, padded_rows, padded_columns, dtype=torch.float64).zero_()
    _lower_triangle(parts, 1, x, centre, sums)
    result = sums.sum(0)[: width + 1, :width].tril()
    result[:width] += result[:width].tril(-1).T  # mirror the lower triangle
    return result


@Kernel
def _lower_triangle(part: int, _: int, x: ndarray, centre: ndarray, sums: ndarray) -> None:
    """Add one part of the rows into `sums[part]`, leaving out the blocks that lie wholly above the diagonal."""
    width = x.shape[1]
    stop = len(x) * (part + 1) // len(sums)
    own_sums = sums[part]
    pitch = tile_pitch(width + 1)
    panels = own_sums.shape[1] // WIDE
    blocks = len(own_sums) // ROWS
    tile = aligned_zeros(DEEP_TILE * pitch)
    panel_tile = aligned_zeros(DEEP_TILE * WIDE)
    table = tile.reshape(DEEP_TILE, pitch)
    result = aligned_zeros(ROWS * WIDE).reshape(ROWS, WIDE)
    for i in range(DEEP_TILE):
        table[i, width] = 1  # a column of ones, whose products with the others are their plain sums

    for top in range(len(x) * part // len(sums), stop, DEEP_TILE):
        rows = min(DEEP_TILE, stop - top)
        for i in range(rows):
            for c in range(width):
                table[i, c] = x[np.uint64(top + i), c] - centre[c]
        skipped = leading_zeros(tile, rows, pitch, width) // WIDE
        for panel in range(skipped, panels):
            panel_rows(table, np.int64(0), rows, panel * WIDE, WIDE, panel_tile)
            diagonal = panel * WIDE // ROWS
            zero = np.int64(0)
            for block in range(diagonal, blocks):
                if panel == skipped:
                    fetch_rows(x, top + DEEP_TILE, DEEP_TILE, block - diagonal, blocks - diagonal)
                wide_block(tile, block * ROWS, np.int64(1), pitch, panel_tile, zero, rows, result, zero, False)
                for i in range(ROWS):
                    for c in range(WIDE):
                        own_sums[np.uint64(block * ROWS + i), np.uint64(panel * WIDE + c)] += result[i, c]
