"""Products with a dense matrix that is mostly zeros, on the CPU.

Behind ReLU and dropout at 0.5, three quarters of a gradient are zero, as are 99% of bag-of-words
features, and a dense product would multiply them all. Here a tile of 64 rows is read once, its nonzeros are
noted in bit masks, and each mask drives a sum that stays in registers.
"""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_tiles import aligned_zeros, fetch_rows, gated_row, leading_zeros, pack, panel_rows
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import narrow
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

TILE = 64  # rows; one bit each in a mask
# Columns summed at once, as vectors of 64, 32 and LAST. That is 13 of AVX2's 16 registers, enough to
# hide the latency of a multiply-add, and a tile of them (26 KB) fits the first-level cache.
LAST = 16 if simd.AVX512 else 8
PANEL = 96 + LAST
MIN_TILES = 4  # for each partial sum, so that adding them up stays cheap


def products(
    s: Tensor, *, right: Tensor | None, paired: Tensor | None = None, gate: Tensor | None = None, scale: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """`(S @ right, S.T @ paired, S.sum(0))`, where S is `s`, or `s * scale * (gate > 0)` given a gate.

    The first is in `s`'s dtype, and empty with no `right`. The others are float32, and mean nothing
    with no `paired`, which has the dtype of `s` and as many columns as `right`.
    """
    rows, inner = s.shape
    operand = paired if right is None else right
    assert operand is not None
    columns = operand.size(1)
    panels = -(-columns // PANEL)
    parts = max(1, min(thread_count(), rows // (TILE * MIN_TILES)))
    out = pool.empty(0 if right is None else rows, columns, dtype=s.dtype)
    packed = pack(right, PANEL)
    outer = pool.empty(parts, 0 if paired is None else panels, inner, PANEL, dtype=torch.float32).zero_()
    sums = outer.new_zeros(parts, inner)
    gate, paired = s[:0] if gate is None else gate, s[:0] if paired is None else paired
    _products(parts, 1, s, gate, np.float32(scale), packed, out, paired, outer, sums)
    for part in outer[1:]:
        outer[0].add_(part)
    return out, outer[0].transpose(0, 1).flatten(1)[:, :columns], sums.sum(0)


@register_jitable(_nrt=False)  # counting references to its arrays would cost a fifth of its time
def _accumulate(
    out: ndarray, at: int, mask: np.uint64, factors: ndarray, first: int, stride: int, table: ndarray, top: int
) -> None:
    """For each bit i of `mask`, add `factors[first + i * stride] * table[top + i]` to row `at` of `out`."""
    at *= PANEL
    a, b, c = simd.load(out, at, 64), simd.load(out, at + 64, 32), simd.load(out, at + 96, LAST)
    while mask:
        i = np.int64(trailing_zeros(mask))
        mask &= mask - np.uint64(1)
        factor, row = factors[np.uint64(first + i * stride)], (top + i) * PANEL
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
    s: ndarray,
    gate: ndarray,
    scale: float,
    right: ndarray,
    out: ndarray,
    paired: ndarray,
    outer: ndarray,
    sums: ndarray,
) -> None:
    """One share of the rows. `right` and `outer[part]` are laid out as `pack` does it."""
    parts, panels, inner = outer.shape[:3]
    groups, fours = -(-inner // TILE), -(-inner // 4)
    stride = groups * TILE + 16  # an odd number of cache lines, so that a column spreads over the cache's sets
    gated, tile = aligned_zeros(TILE * stride), aligned_zeros(TILE * PANEL)
    by_column, by_row = np.empty(inner, np.uint64), np.empty((groups, TILE), np.uint64)
    total, stop = np.zeros(inner, np.float32), len(s) * (part + 1) // parts

    for top in range(len(s) * part // parts, stop, TILE):
        rows = min(TILE, stop - top)
        for j in range(inner):
            by_column[j] = 0
        for i in range(rows):
            own = gated[i * stride :]
            gated_row(s, gate, scale, top + i, gated, i * stride)
            for j in range(inner if panels else 0):
                total[j] += own[j]
                by_column[j] |= np.uint64(own[j] != 0) << np.uint64(i)
            for group in range(groups if len(right) else 0):
                by_row[group, i] = simd.nonzero_bits(simd.load(own, group * TILE, TILE))

        # outer += S.T @ paired; past its last column, leftovers are summed and dropped
        for panel in range(panels if leading_zeros(gated, rows, stride, inner) < inner else 0):
            panel_rows(paired, top, rows, panel * PANEL, PANEL, tile)
            for j in range(inner):
                if j % 4 == 0:
                    turn, turns = panel * fours + j // 4, panels * fours
                    fetch_rows(s, top + TILE, TILE, turn, turns)
                    fetch_rows(gate, top + TILE, TILE, turn, turns)
                    fetch_rows(paired, top + TILE, TILE, turn, turns)
                if by_column[j]:
                    _accumulate(outer, (part * panels + panel) * inner + j, by_column[j], gated, j, stride, tile, 0)

        for panel in range(len(right)):  # out = S @ right
            for c in range(len(tile)):
                tile[c] = 0
            for group in range(groups):
                fetch_rows(out, top, TILE, panel * groups + group, len(right) * groups)
                for i in range(rows):
                    first, below = i * stride + group * TILE, panel * inner + group * TILE
                    if by_row[group, i]:
                        _accumulate(tile, i, by_row[group, i], gated, first, 1, right, below)
            for i in range(rows):
                target, packed = out[top + i, panel * PANEL :], tile[i * PANEL :]
                for c in range(min(PANEL, len(target))):
                    target[c] = narrow(packed[c], out)
    for j in range(inner):
        sums[part, j] = total[j]
