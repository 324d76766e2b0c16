"""Moving matrices into and out of the small tiles that the CPU's products work on.

A tile is a flat float32 copy of a few rows, which stays in cache. Its pitch is the distance from one row to the next.
A panel is a range of columns that is summed in registers at once.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import fetch, narrow, trailing_zeros, widen
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool

NO_PANELS = np.empty((0, 0, 0), np.float32)
NO_SUMS = torch.empty(0)
PACK_CHUNK_ELEMENTS = 1 << 16


class Products(NamedTuple):
    """What one pass over a matrix gives. M is the matrix, or given a gate, `matrix * scale * (gate > 0)`.

    With M as the gradient of a linear layer's output, these are the gradients of its input, weight and bias.

    Attributes:
        product: `M @ right`, in the matrix's dtype. Empty with no `right`.
        outer: `M.T @ paired`, in float32. Empty with no `paired`.
        column_sums: `M.sum(0)`, in float32. Empty with no `paired`.
    """

    product: Tensor
    outer: Tensor
    column_sums: Tensor


def or_no_rows(operand: Tensor | None, like: Tensor) -> Tensor:
    """A kernel is given a matrix of no rows for an absent one. None would mean another compilation."""
    return like[:0] if operand is None else operand


def output_columns(right: Tensor | None, paired: Tensor | None) -> int:
    """The columns of `right` and of `paired`, which have as many. At least one of them is given."""
    operand = paired if right is None else right
    assert operand is not None
    return operand.size(1)


def add_parts(partial_sums: Tensor) -> Tensor:
    """`partial_sums.sum(0)`, added in order into the first part, so that it needs no new memory."""
    total = partial_sums[0]
    for part in partial_sums[1:]:
        total.add_(part)
    return total


def pack(right: Tensor | None, panel: int, bf16_pairs: bool = False) -> ndarray:
    """`right` as (panels, rows, `panel` columns), padded with zeros.

    With `bf16_pairs`, a cell holds the bfloat16 of two consecutive rows in place of one float32.
    """
    if right is None:
        return NO_PANELS
    rows, columns = right.shape
    rows_per_cell = 2 if bf16_pairs else 1
    packed_rows = math.ceil(rows / rows_per_cell)
    packed = pool.empty(math.ceil(columns / panel), packed_rows, panel, dtype=torch.float32).numpy()
    transposed = not right.is_contiguous()
    matrix = (right.T if transposed else right).float().contiguous()
    chunk = max(16, PACK_CHUNK_ELEMENTS // max(1, columns))
    _pack(packed_rows * rows_per_cell, chunk, matrix, transposed, bf16_pairs, packed)
    return packed


@Kernel
def _pack(start: int, stop: int, matrix: ndarray, transposed: bool, bf16_pairs: bool, packed: ndarray) -> None:
    rows, columns = matrix.shape[::-1] if transposed else matrix.shape
    flat = matrix.reshape(-1)
    halves = packed.view(np.uint16)
    width = packed.shape[2]
    row_stride, column_stride = (1, rows) if transposed else (columns, 1)
    for panel in range(len(packed)):
        for group in range(0, width, 8):  # 8 rows of a transposed matrix are too few to collide in the cache
            for row in range(start, stop):
                for c in range(group, group + 8):
                    column = panel * width + c
                    value = (
                        flat[np.uint64(row * row_stride + column * column_stride)]
                        if column < columns and row < rows
                        else np.float32(0)
                    )
                    if bf16_pairs:
                        halves[panel, row >> 1, 2 * c + (row & 1)] = narrow(value, halves)
                    else:
                        packed[panel, row, c] = value


@register_jitable
def aligned_zeros(count: int) -> ndarray:
    """Zeros that start on a cache line, so that no vector straddles two. A vector may be read past their end."""
    buffer = np.zeros(count + 16 + 64, np.float32)
    start = np.int64(buffer.ctypes.data) * -1 % 64 // 4  # the floats before the next multiple of 64 bytes
    return buffer[start : start + count]


@register_jitable(_nrt=False)
def gated_row(matrix: ndarray, gate: ndarray, scale: float, row: int, tile: ndarray, at: int) -> None:
    """Write a row of `matrix` to `tile` from `at` on. Given a gate, it is a row of `matrix * scale * (gate > 0)`."""
    top = np.uint64(row)
    if len(gate):
        for j in range(matrix.shape[1]):
            value = widen(matrix[top, j]) * scale
            tile[np.uint64(at + j)] = value if widen(gate[top, j]) > 0 else np.float32(0)
    else:
        for j in range(matrix.shape[1]):
            tile[np.uint64(at + j)] = widen(matrix[top, j])


@register_jitable(_nrt=False)
def panel_rows(matrix: ndarray, top: int, rows: int, left: int, width: int, tile: ndarray) -> None:
    """Copy `matrix[top : top + rows, left : left + width]`. Past its last column, the tile keeps what it had."""
    count = min(width, matrix.shape[1] - left)
    for i in range(rows):
        for c in range(count):
            tile[np.uint64(i * width + c)] = widen(matrix[np.uint64(top + i), np.uint64(left + c)])


@register_jitable(_nrt=False)
def leading_zeros(tile: ndarray, rows: int, pitch: int, columns: int) -> int:
    """How many of the tile's first columns are zero in every row.

    Most nodes of a `NeighborLoader`'s batch have no edges, so the first half of their `[aggregate | root]` is zero.
    """
    for left in range(0, columns, 64):
        bits = np.uint64(0)
        for i in range(rows):
            bits |= simd.nonzero_bits(simd.load(tile, i * pitch + left, 64))
            if bits & np.uint64(1):
                return left
        if bits:
            return min(columns, left + int(np.int64(trailing_zeros(bits))))
    return columns


@register_jitable(_nrt=False)
def fetch_rows(matrix: ndarray, top: int, rows: int, turn: int, turns: int) -> None:
    """Start loading share number `turn` of `matrix[top : top + rows]`. A loop of `turns` turns loads it all."""
    if len(matrix):
        share = np.int64(np.uint32(rows * matrix.shape[1]) // np.uint32(turns)) + 1
        first = top * matrix.shape[1] + turn * share
        fetch(matrix, first, first + share)
