"""Dense products on the CPU.

Unlike a call to BLAS, this loads the next rows while it multiplies, and applies the activation or its gate while a
tile is in cache. A block of 6 rows and `WIDE` columns is summed in registers, and takes three quarters of them.

With `torch.mm` for the forward products a reference step takes 1.5 times as long. With NumPy's OpenBLAS, whose threads
compete with torch's, it takes twice as long, and 1.2 times at a hidden width of 1,024.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_activation import Epilogue, finish_rows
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
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

NARROW = 16  # columns of a block, for a product that has no more
WIDE = 64 if simd.AVX512 else NARROW  # columns of any other block
ROWS = 6  # rows of a block
TILE = 24  # rows of a tile
DEEP_TILE = 96  # rows of a tile whose rows are summed over, so that the sums are seldom stored
PART_WORK = 1 << 23  # the fewest multiply-adds that are worth waking a thread
PARTS_PER_THREAD = 16  # where a part needs no sums of its own
# One instruction multiplies two bfloat16 in each lane. Without it a bf16 step takes 1.26 times as long.
BF16_PAIRS = "avx512bf16" in simd.CPU_FEATURES


def products(
    matrix: Tensor,
    steps: Epilogue,
    *,
    right: Tensor | None,
    paired: Tensor | None = None,
    gate: Tensor | None = None,
    scale: float = 1.0,
    out: Tensor | None = None,
) -> Products:
    """The `Products` of a dense matrix, with `steps` applied to the first. `paired` has the matrix's dtype."""
    rows, inner = matrix.shape
    columns = output_columns(right, paired)
    panel = WIDE if columns > NARROW else NARROW
    parts = _count_parts(rows, inner * max(columns, panel), with_sums=paired is not None)
    is_plain_product = paired is None and gate is None
    bf16_pairs = BF16_PAIRS and matrix.dtype == torch.bfloat16 and panel == WIDE and is_plain_product

    if out is None:
        out = pool.empty(0 if right is None else rows, columns, dtype=matrix.dtype)
    packed = pack(right, panel, bf16_pairs)
    outer_shape = (0, 0) if paired is None else (parts, inner + ROWS)  # the last block may overhang
    outer = pool.empty(*outer_shape, math.ceil(columns / panel) * panel, dtype=torch.float32)
    sums = torch.empty(parts, inner)
    _products(
        parts,
        1,
        matrix,
        or_no_rows(gate, matrix),
        np.float32(scale),
        packed,
        panel,
        bf16_pairs,
        out,
        or_no_rows(paired, matrix),
        outer,
        sums,
        *steps,
    )
    if paired is None:
        return Products(out, NO_SUMS, NO_SUMS)
    return Products(out, add_parts(outer)[:inner, :columns], sums.sum(0))


def _count_parts(rows: int, work_per_row: int, with_sums: bool) -> int:
    """Into how many parts the rows are cut. With sums, each part has its own, so a thread gets only one."""
    threads = thread_count()
    most = threads if with_sums else threads * PARTS_PER_THREAD
    parts = max(1, min(most, rows // (4 * TILE), rows * work_per_row // PART_WORK))
    if parts > threads:
        parts -= parts % threads  # so that every thread gets as many
    return parts


def _block(width: int, add: Callable[..., simd.Vector]) -> Callable[..., None]:
    """Make the function that multiplies one block of `ROWS` rows and `width` columns, by the multiply-add `add`."""

    @register_jitable(_nrt=False)
    def block(
        a: ndarray,
        a_start: int,
        row_stride: int,
        depth_stride: int,
        b: ndarray,
        b_top: int,
        depth: int,
        out: ndarray,
        out_start: int,
        accumulate: bool,
    ) -> None:
        """Write `A @ B` to `out` from its element `out_start` on, or with `accumulate` add it.

        For k below `depth`, `A[i, k]` is `a[a_start + i * row_stride + k * depth_stride]` and `B[k]` is `b[b_top + k]`.
        """
        pitch = out.shape[1]
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.zeros(width)
        if accumulate:
            sum0 = simd.load(out, out_start, width)
            sum1 = simd.load(out, out_start + pitch, width)
            sum2 = simd.load(out, out_start + 2 * pitch, width)
            sum3 = simd.load(out, out_start + 3 * pitch, width)
            sum4 = simd.load(out, out_start + 4 * pitch, width)
            sum5 = simd.load(out, out_start + 5 * pitch, width)
        for k in range(depth):
            b_row = simd.load(b, (b_top + k) * width, width)
            at = a_start + k * depth_stride
            sum0 = add(sum0, a[np.uint64(at)], b_row)
            sum1 = add(sum1, a[np.uint64(at + row_stride)], b_row)
            sum2 = add(sum2, a[np.uint64(at + 2 * row_stride)], b_row)
            sum3 = add(sum3, a[np.uint64(at + 3 * row_stride)], b_row)
            sum4 = add(sum4, a[np.uint64(at + 4 * row_stride)], b_row)
            sum5 = add(sum5, a[np.uint64(at + 5 * row_stride)], b_row)
        simd.store(out, out_start, sum0)
        simd.store(out, out_start + pitch, sum1)
        simd.store(out, out_start + 2 * pitch, sum2)
        simd.store(out, out_start + 3 * pitch, sum3)
        simd.store(out, out_start + 4 * pitch, sum4)
        simd.store(out, out_start + 5 * pitch, sum5)

    return block


wide_block = _block(WIDE, simd.add_scaled)
_narrow_block = _block(NARROW, simd.add_scaled)
_bf16_pairs_block = _block(WIDE, simd.add_pairs)


@register_jitable(_nrt=False)
def tile_pitch(width: int) -> int:
    """Floats for a row and a block's overhang. It is an odd number of cache lines, to spread over the cache's sets."""
    return (width + ROWS) // 32 * 32 + 48


@Kernel
def _products(
    part: int,
    _: int,
    matrix: ndarray,
    gate: ndarray,
    gate_scale: float,
    right: ndarray,
    panel: int,
    bf16_pairs: bool,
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
    """One part of the rows, a tile at a time. `right` is laid out by `pack`, and an empty operand is an absent one.

    A block that runs past the last row or column works on leftovers, which are dropped.
    """
    inner = matrix.shape[1]
    height = DEEP_TILE if len(outer) else TILE
    stop = len(matrix) * (part + 1) // len(sums)
    pitch = tile_pitch(inner)
    panels = -(-out.shape[1] // panel)
    tile = aligned_zeros(height * pitch)
    panel_tile = aligned_zeros(height * panel)
    halves = tile.view(np.uint16)
    column_sums = np.zeros(inner, np.float32)
    result = aligned_zeros(height * panels * panel).reshape(height, panels * panel)
    own_outer = outer[part] if len(outer) else result
    for row in own_outer:
        for c in range(len(row)):
            row[c] = 0

    for top in range(len(matrix) * part // len(sums), stop, height):
        rows = min(height, stop - top)
        for i in range(rows):
            if bf16_pairs:
                for j in range(inner):
                    halves[np.uint64(2 * i * pitch + j)] = matrix[np.uint64(top + i), j]
            else:
                gated_row(matrix, gate, gate_scale, top + i, tile, i * pitch)
            for j in range(inner if len(outer) else 0):
                column_sums[j] += tile[np.uint64(i * pitch + j)]

        # outer += tile.T @ paired, while the next tile's rows load
        blocks = -(-inner // ROWS)
        for p in range(panels if len(outer) else 0):
            columns = min(panel, out.shape[1] - p * panel)
            width = WIDE if columns > NARROW else NARROW
            panel_rows(paired, top, rows, p * panel, width, panel_tile)
            # A panel that is all zeros adds nothing, and gets a depth of 0.
            depth = rows * (leading_zeros(panel_tile, rows, width, columns) < columns)
            for j in range(blocks):
                fetch_rows(matrix, top + height, height, p * blocks + j, panels * blocks)
                fetch_rows(gate, top + height, height, p * blocks + j, panels * blocks)
                fetch_rows(paired, top + height, height, p * blocks + j, panels * blocks)
                at = j * ROWS
                to = j * ROWS * own_outer.shape[1] + p * panel
                if depth and width == WIDE:
                    wide_block(tile, at, np.int64(1), pitch, panel_tile, np.int64(0), depth, own_outer, to, depth > 0)
                elif depth:
                    _narrow_block(
                        tile, at, np.int64(1), pitch, panel_tile, np.int64(0), depth, own_outer, to, depth > 0
                    )

        # out = tile @ right, without the tile's leading columns of zeros
        blocks = -(-rows // ROWS)
        skipped = leading_zeros(tile, rows, pitch, right.shape[1])
        for p in range(len(right)):
            right_top = p * right.shape[1] + skipped
            depth = right.shape[1] - skipped
            for i in range(blocks):
                fetch_rows(matrix, top + height, height, p * blocks + i, panels * blocks)
                fetch_rows(out, top, height, p * blocks + i, panels * blocks)
                at = i * ROWS * pitch + skipped
                to = i * ROWS * result.shape[1] + p * panel
                if bf16_pairs:
                    _bf16_pairs_block(tile, at, pitch, np.int64(1), right, right_top, depth, result, to, False)
                elif panel == WIDE:
                    wide_block(tile, at, pitch, np.int64(1), right, right_top, depth, result, to, False)
                else:
                    _narrow_block(tile, at, pitch, np.int64(1), right, right_top, depth, result, to, False)
        if len(right):
            finish_rows(result[:rows], out, top, bias, floor, threshold, scale, key, nodes)
    for j in range(inner):
        sums[part, j] = column_sums[j]
