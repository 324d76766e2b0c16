"""Dense products on the CPU.

Unlike a call to BLAS, this loads the next rows while it multiplies, and applies the activation or its gate while a
tile is in cache. A block of 6 rows and `WIDE` columns is summed in registers, and takes three quarters of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_activation import Epilogue, finish_rows
from sagehop.model.kernels.cpu_tiles import aligned_zeros, fetch_rows, gated_row, leading_zeros, pack, panel_rows
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

NARROW = 16
WIDE = 64 if simd.AVX512 else NARROW
ROWS = 6
TILE, DEEP_TILE = 24, 96  # rows; the second where they are summed over, so that the sums are seldom stored
PART_WORK = 1 << 23  # multiply-adds that are worth waking a thread
PARTS = 16  # for each thread, where no sum ties a part to one
PAIRS = "avx512bf16" in simd.CPU_FEATURES  # one instruction multiplies two bfloat16 in each lane


def products(
    s: Tensor, steps: Epilogue, *, right: Tensor | None, paired: Tensor | None, gate: Tensor | None, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """As `cpu_sparse.products`, with `steps` applied to the first."""
    (rows, inner), operand = s.shape, paired if right is None else right
    assert operand is not None
    columns = operand.size(1)
    panel = WIDE if columns > NARROW else NARROW
    pairs = PAIRS and s.dtype == torch.bfloat16 and panel == WIDE and paired is None and gate is None
    most = thread_count() * (PARTS if paired is None else 1)
    parts = max(1, min(most, rows // (4 * TILE), rows * inner * max(columns, panel) // PART_WORK))
    parts -= parts % thread_count() * (parts > thread_count())
    out, packed = pool.empty(0 if right is None else rows, columns, dtype=s.dtype), pack(right, panel, pairs)
    shape = (0, 0) if paired is None else (parts, inner + ROWS)
    outer, sums = pool.empty(*shape, -(-columns // panel) * panel, dtype=torch.float32), torch.empty(parts, inner)
    gate, paired = s[:0] if gate is None else gate, s[:0] if paired is None else paired
    _products(parts, 1, s, gate, np.float32(scale), packed, panel, pairs, out, paired, outer, sums, *steps)
    for part in outer[1:]:
        outer[0].add_(part)
    return out, outer[0, :inner, :columns] if len(outer) else sums, sums.sum(0) if len(outer) else sums


def _block(width: int, add: Callable[..., Any]) -> Callable[..., None]:
    @register_jitable(_nrt=False)
    def block(
        a: ndarray, at: int, row: int, step: int, b: ndarray, bt: int, depth: int, out: ndarray, to: int, keep: bool
    ) -> None:
        """From `to` on, `out[i, c]` gets the sum over k of `a[at + i * row + k * step] * b[bt + k, c]`, or adds it."""
        pitch = out.shape[1]
        c0 = c1 = c2 = c3 = c4 = c5 = simd.zeros(width)
        if keep:
            c0, c1 = simd.load(out, to, width), simd.load(out, to + pitch, width)
            c2, c3 = simd.load(out, to + 2 * pitch, width), simd.load(out, to + 3 * pitch, width)
            c4, c5 = simd.load(out, to + 4 * pitch, width), simd.load(out, to + 5 * pitch, width)
        for k in range(depth):
            w, p = simd.load(b, (bt + k) * width, width), at + k * step
            c0, c1 = add(c0, a[np.uint64(p)], w), add(c1, a[np.uint64(p + row)], w)
            c2, c3 = add(c2, a[np.uint64(p + 2 * row)], w), add(c3, a[np.uint64(p + 3 * row)], w)
            c4, c5 = add(c4, a[np.uint64(p + 4 * row)], w), add(c5, a[np.uint64(p + 5 * row)], w)
        simd.store(out, to, c0)
        simd.store(out, to + pitch, c1)
        simd.store(out, to + 2 * pitch, c2)
        simd.store(out, to + 3 * pitch, c3)
        simd.store(out, to + 4 * pitch, c4)
        simd.store(out, to + 5 * pitch, c5)

    return block


wide_block = _block(WIDE, simd.add_scaled)
_narrow_block, _paired_block = _block(NARROW, simd.add_scaled), _block(WIDE, simd.add_pairs)


@register_jitable(_nrt=False)
def tile_pitch(width: int) -> int:
    """HopSize for a row and a block's overhang, in an odd number of cache lines."""
    return (width + ROWS) // 32 * 32 + 48


@Kernel
def _products(
    part: int,
    _: int,
    s: ndarray,
    gate: ndarray,
    gain: float,
    right: ndarray,
    panel: int,
    pairs: bool,
    out: ndarray,
    paired: ndarray,
    outer: ndarray,
    sums: ndarray,
    bias: ndarray,
    floor: float,
    threshold: int,
    scale: float,
    key: np.uint64,
    nodes: ndarray,
) -> None:
    """One share of the rows. A block that runs past the last row or column works on leftovers, which are dropped."""
    inner, height, stop = s.shape[1], DEEP_TILE if len(outer) else TILE, len(s) * (part + 1) // len(sums)
    pitch, panels = tile_pitch(inner), -(-out.shape[1] // panel)
    tile, beside = aligned_zeros(height * pitch), aligned_zeros(height * panel)
    halves, total = tile.view(np.uint16), np.zeros(inner, np.float32)
    result = aligned_zeros(height * panels * panel).reshape(height, panels * panel)
    own = outer[part] if len(outer) else result
    for row in own:
        for c in range(len(row)):
            row[c] = 0

    for top in range(len(s) * part // len(sums), stop, height):
        rows = min(height, stop - top)
        for i in range(rows):
            if pairs:
                for j in range(inner):
                    halves[np.uint64(2 * i * pitch + j)] = s[np.uint64(top + i), j]
            else:
                gated_row(s, gate, gain, top + i, tile, i * pitch)
            for j in range(inner if len(outer) else 0):
                total[j] += tile[np.uint64(i * pitch + j)]

        blocks = -(-inner // ROWS)
        for p in range(panels if len(outer) else 0):  # outer += S.T @ paired
            columns = min(panel, out.shape[1] - p * panel)
            width = WIDE if columns > NARROW else NARROW
            panel_rows(paired, top, rows, p * panel, width, beside)
            depth = rows * (leading_zeros(beside, rows, width, columns) < columns)
            for j in range(blocks):
                fetch_rows(s, top + height, height, p * blocks + j, panels * blocks)
                fetch_rows(gate, top + height, height, p * blocks + j, panels * blocks)
                fetch_rows(paired, top + height, height, p * blocks + j, panels * blocks)
                at, to = j * ROWS, j * ROWS * own.shape[1] + p * panel
                if depth and width == WIDE:
                    wide_block(tile, at, np.int64(1), pitch, beside, np.int64(0), depth, own, to, depth > 0)
                elif depth:
                    _narrow_block(tile, at, np.int64(1), pitch, beside, np.int64(0), depth, own, to, depth > 0)

        blocks, skipped = -(-rows // ROWS), leading_zeros(tile, rows, pitch, right.shape[1])
        for p in range(len(right)):  # out = S @ right
            below, depth = p * right.shape[1] + skipped, right.shape[1] - skipped
            for i in range(blocks):
                fetch_rows(s, top + height, height, p * blocks + i, panels * blocks)
                fetch_rows(out, top, height, p * blocks + i, panels * blocks)
                at, to = i * ROWS * pitch + skipped, i * ROWS * result.shape[1] + p * panel
                if pairs:
                    _paired_block(tile, at, pitch, np.int64(1), right, below, depth, result, to, False)
                elif panel == WIDE:
                    wide_block(tile, at, pitch, np.int64(1), right, below, depth, result, to, False)
                else:
                    _narrow_block(tile, at, pitch, np.int64(1), right, below, depth, result, to, False)
        if len(right):
            finish_rows(result[:rows], out, top, bias, floor, threshold, scale, key, nodes)
    for j in range(inner):
        sums[part, j] = total[j]
