"""Moving matrices into and out of the small tiles that the CPU's products work on."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import fetch, narrow, widen
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool

NOTHING = np.empty((0, 0, 0), np.float32)


def pack(right: Tensor | None, panel: int, pairs: bool = False) -> ndarray:
    """`right` as (panels, rows, `panel` columns), padded with zeros. With `pairs`, a cell holds two rows' bfloat16."""
    if right is None:
        return NOTHING
    (rows, columns), transposed = right.shape, not right.is_contiguous()
    packed = pool.empty(-(-columns // panel), -(-rows // (1 + pairs)), panel, dtype=torch.float32).numpy()
    matrix = (right.T if transposed else right).float().contiguous()
    _pack(packed.shape[1] * (1 + pairs), max(16, (1 << 16) // max(1, columns)), matrix, transposed, pairs, packed)
    return packed


@Kernel
def _pack(start: int, stop: int, matrix: ndarray, transposed: bool, pairs: bool, packed: ndarray) -> None:
    rows, columns = matrix.shape[::-1] if transposed else matrix.shape
    flat, halves, width = matrix.reshape(-1), packed.view(np.uint16), packed.shape[2]
    down, across = (1, rows) if transposed else (columns, 1)
    for panel in range(len(packed)):
        for group in range(0, width, 8):  # so few rows of a transposed matrix cannot collide in the cache
            for j in range(start, stop):
                for c in range(group, group + 8):
                    column = panel * width + c
                    value = (
                        flat[np.uint64(j * down + column * across)] if column < columns and j < rows else np.float32(0)
                    )
                    if pairs:
                        halves[panel, j >> 1, 2 * c + (j & 1)] = narrow(value, halves)
                    else:
                        packed[panel, j, c] = value


@register_jitable
def aligned_zeros(count: int) -> ndarray:
    """Zeros that start on a cache line, so that no vector straddles two. One may be read past their end."""
    buffer = np.zeros(count + 16 + 64, np.float32)
    start = np.int64(buffer.ctypes.data) * -1 % 64 // 4
    return buffer[start : start + count]


@register_jitable(_nrt=False)
def gated_row(s: ndarray, gate: ndarray, scale: float, row: int, tile: ndarray, at: int) -> None:
    """Write a row of `s`, or given a gate of `s * scale * (gate > 0)`, to `tile` from `at` on."""
    top = np.uint64(row)
    if len(gate):
        for j in range(s.shape[1]):
            value = widen(s[top, j]) * scale
            tile[np.uint64(at + j)] = value if widen(gate[top, j]) > 0 else np.float32(0)
    else:
        for j in range(s.shape[1]):
            tile[np.uint64(at + j)] = widen(s[top, j])


@register_jitable(_nrt=False)
def panel_rows(matrix: ndarray, top: int, rows: int, left: int, width: int, tile: ndarray) -> None:
    """Copy `width` columns of some rows. Past the matrix's last column, the tile keeps what it had."""
    count = min(width, matrix.shape[1] - left)
    for i in range(rows):
        for c in range(count):
            tile[np.uint64(i * width + c)] = widen(matrix[np.uint64(top + i), np.uint64(left + c)])


@register_jitable(_nrt=False)
def leading_zeros(tile: ndarray, rows: int, pitch: int, columns: int) -> int:
    """How many columns are zero in every row before one is not.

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
    """Start loading one of `turns` shares of some rows."""
    if len(matrix):
        share = np.int64(np.uint32(rows * matrix.shape[1]) // np.uint32(turns)) + 1
        first = top * matrix.shape[1] + turn * share
        fetch(matrix, first, first + share)
