"""Products with a dense matrix that is mostly zeros, on the CPU.

Behind ReLU and dropout at 0.5, three quarters of a gradient are zero, as are 99% of bag-of-words
features, and a dense product would multiply them all. Here a tile of 64 rows is read once, its nonzeros are
noted in bit masks, and each mask drives a sum that stays in registers.

A reference step takes 1.9 times as long with `torch.mm` for the backward products, and 1.3 times with `cpu_dense`.
"""

import math

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_tiles import (
    NO_SUMS,
    Products,
    add_parts,
    aligned_zeros,
    fetch_rows,
    gated_row,
    leading_zeros,
    or_no_rows,
    output_columns,
    pack,
    panel_rows,
)
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import narrow, trailing_zeros
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

TILE = 64  # rows; one bit each in a mask
# Columns summed at once, as vectors of 64, 32 and LAST. That is 13 of AVX2's 16 registers, enough to
# hide the latency of a multiply-add, and a tile of them (26 KB) fits the first-level cache.
LAST = 16 if simd.AVX512 else 8
PANEL = 96 + LAST
MIN_TILES = 4  # for each partial sum, so that adding them up stays cheap


def products(
    matrix: Tensor,
    *,
    right: Tensor | None,
    paired: Tensor | None = None,
    gate: Tensor | None = None,
    scale: float = 1.0,
) -> Products:
    """The `Products` of a matrix that is mostly zeros, or whose gate is. `paired` has the matrix's dtype."""
    rows, inner = matrix.shape
    columns = output_columns(right, paired)
    parts = max(1, min(thread_count(), rows // (TILE * MIN_TILES)))
    outer_panels = 0 if paired is None else math.ceil(columns / PANEL)

    out = pool.empty(0 if right is None else rows, columns, dtype=matrix.dtype)
    packed = pack(right, PANEL)
    outer = pool.empty(parts, outer_panels, inner, PANEL, dtype=torch.float32).zero_()
    sums = outer.new_zeros(parts, inner)
    _products(
        parts,
        1,
        matrix,
        or_no_rows(gate, matrix),
        np.float32(scale),
        packed,
        out,
        or_no_rows(paired, matrix),
        outer,
        sums,
    )
    if paired is None:
        return Products(out, NO_SUMS, NO_SUMS)
    unpacked = add_parts(outer).transpose(0, 1).flatten(1)
    return Products(out, unpacked[:, :columns], sums.sum(0))


@register_jitable(_nrt=False)  # counting references to its arrays would cost a fifth of its time
def _accumulate(
    out: ndarray, at: int, mask: np.uint64, factors: ndarray, first: int, stride: int, table: ndarray, top: int
) -> None:
    """For each bit i of `mask`, add `factors[first + i * stride] * table[top + i]` to row `at` of `out`."""
    at *= PANEL
    a = simd.load(out, at, 64)
    b = simd.load(out, at + 64, 32)
    c = simd.load(out, at + 96, LAST)
    while mask:
        i = np.int64(trailing_zeros(mask))
        mask &= mask - np.uint64(1)  # clears that bit
        factor = factors[np.uint64(first + i * stride)]
        row = (top + i) * PANEL
        a = simd.add_scaled(a, factor, simd.load(table, row, 64))
        b = simd.add_scaled(b, factor, simd.load(table, row + 64, 32))
        c = simd.add_scaled(c, factor, simd.load(table, row + 96, LAST))
    simd.store(out, at, a)
    simd.store(out, at + 64, b)
    simd.store(out, at + 96, c)


@Kernel
def _products(
    part: int,
    _: int,
    matrix: ndarray,
    gate: ndarray,
    scale: float,
    right: ndarray,
    out: ndarray,
    paired: ndarray,
    outer: ndarray,
    sums: ndarray,
) -> None:
    """One part of the rows, a tile at a time. An empty operand is an absent one.

    `right` and `outer[part]` are laid out as `pack` does it. Bit i of `column_masks[j]` says that row i of the tile is
    not zero in column j. Bit j of `row_masks[group, i]` says the same of column j among the group's 64.
    """
    parts, panels, inner = outer.shape[:3]
    groups = -(-inner // TILE)
    turns_per_panel = -(-inner // 4)
    stride = groups * TILE + 16  # an odd number of cache lines, so that a column spreads over the cache's sets
    tile = aligned_zeros(TILE * stride)
    panel_tile = aligned_zeros(TILE * PANEL)
    column_masks = np.empty(inner, np.uint64)
    row_masks = np.empty((groups, TILE), np.uint64)
    column_sums = np.zeros(inner, np.float32)
    stop = len(matrix) * (part + 1) // parts

    for top in range(len(matrix) * part // parts, stop, TILE):
        rows = min(TILE, stop - top)
        for j in range(inner):
            column_masks[j] = 0
        for i in range(rows):
            tile_row = tile[i * stride :]
            gated_row(matrix, gate, scale, top + i, tile, i * stride)
            for j in range(inner if panels else 0):
                column_sums[j] += tile_row[j]
                column_masks[j] |= np.uint64(tile_row[j] != 0) << np.uint64(i)
            for group in range(groups if len(right) else 0):
                row_masks[group, i] = simd.nonzero_bits(simd.load(tile_row, group * TILE, TILE))

        # outer += tile.T @ paired, unless the tile is all zeros. Leftovers past the last column are dropped later.
        for panel in range(panels if leading_zeros(tile, rows, stride, inner) < inner else 0):
            panel_rows(paired, top, rows, panel * PANEL, PANEL, panel_tile)
            for j in range(inner):
                if j % 4 == 0:  # load a share of the next tile's rows
                    turn = panel * turns_per_panel + j // 4
                    turns = panels * turns_per_panel
                    fetch_rows(matrix, top + TILE, TILE, turn, turns)
                    fetch_rows(gate, top + TILE, TILE, turn, turns)
                    fetch_rows(paired, top + TILE, TILE, turn, turns)
                if column_masks[j]:
                    _accumulate(
                        outer, (part * panels + panel) * inner + j, column_masks[j], tile, j, stride, panel_tile, 0
                    )

        # out = tile @ right
        for panel in range(len(right)):
            for c in range(len(panel_tile)):
                panel_tile[c] = 0
            for group in range(groups):
                fetch_rows(out, top, TILE, panel * groups + group, len(right) * groups)
                for i in range(rows):
                    first = i * stride + group * TILE
                    right_top = panel * inner + group * TILE
                    if row_masks[group, i]:
                        _accumulate(panel_tile, i, row_masks[group, i], tile, first, 1, right, right_top)
            for i in range(rows):
                out_row = out[top + i, panel * PANEL :]
                result_row = panel_tile[i * PANEL :]
                for c in range(min(PANEL, len(out_row))):
                    out_row[c] = narrow(result_row[c], out)
    for j in range(inner):
        sums[part, j] = column_sums[j]
