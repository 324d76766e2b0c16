"""The backward pass of a linear layer on the CPU, skipping the gradient's zeros.

Behind ReLU and dropout at 0.5, three quarters of the gradient are zero, and BLAS would multiply
them all. Here a tile of 64 rows is gated once, its nonzeros are noted in bit masks, and each mask
drives a sum that stays in registers. The result is the dense product's.
"""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from sagehop.runtime import pool, simd
from sagehop.runtime.intrinsics import narrow, widen
from sagehop.runtime.jit import Kernel, thread_count

TILE = 64  # rows; one bit each in a mask
# Columns summed at once, as vectors of 64, 32 and LAST. That is 13 of AVX2's 16 registers, enough to
# hide the latency of a multiply-add, and a tile of them (26 KB) fits the first-level cache.
LAST = 16 if "avx512f" in simd.CPU_FEATURES else 8
PANEL = 96 + LAST
MIN_TILES = 4  # for each partial sum, so that adding them up stays cheap


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    outputs, inputs = weight.shape
    panels = -(-inputs // PANEL)
    parts = max(1, min(thread_count(), len(x) // (TILE * MIN_TILES)))
    grad_weight = pool.empty(parts, panels, outputs, PANEL, dtype=torch.float32).zero_()
    grad_bias = grad_weight.new_zeros(parts, outputs)
    grad_x = pool.empty(len(x) if for_x else 0, inputs, dtype=x.dtype)
    packed = grad_weight[0]
    if for_x:
        padded = pad(weight.to(x.dtype).float(), (0, panels * PANEL - inputs))
        packed = padded.view(outputs, panels, PANEL).transpose(0, 1).contiguous()
    gate = grad[:0] if activated is None else activated
    _backward(parts, 1, grad, gate, np.float32(scale), x, packed, grad_x, grad_weight, grad_bias)
    total = grad_weight[0]
    for part in grad_weight[1:]:
        total += part
    return grad_x if for_x else None, total.transpose(0, 1).flatten(1)[:, :inputs], grad_bias.sum(0)


@register_jitable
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


@register_jitable
def _aligned_zeros(count: int) -> ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    buffer = np.zeros(count + 16, np.float32)
    start = np.int64(buffer.ctypes.data) * -1 % 64 // 4
    return buffer[start : start + count]


@Kernel
def _backward(
    part: int,
    _: int,
    grad: ndarray,
    activated: ndarray,
    scale: float,
    x: ndarray,
    weight: ndarray,
    grad_x: ndarray,
    grad_weight: ndarray,
    grad_bias: ndarray,
) -> None:
    """One share of the rows. `weight` and `grad_weight[part]` are laid out as (panel, output, PANEL)."""
    parts, panels, outputs = grad_weight.shape[:3]
    inputs, groups = x.shape[1], -(-outputs // TILE)
    stride = groups * TILE + 16  # an odd number of cache lines, so that a column spreads over the cache's sets
    gated, tile = _aligned_zeros(TILE * stride), _aligned_zeros(TILE * PANEL)
    by_output, by_row = np.empty(outputs, np.uint64), np.empty((groups, TILE), np.uint64)
    bias, stop = np.zeros(outputs, np.float32), len(x) * (part + 1) // parts

    for top in range(len(x) * part // parts, stop, TILE):
        rows = min(TILE, stop - top)
        for j in range(outputs):
            by_output[j] = 0
        for i in range(rows):
            row, own = np.uint64(top + i), gated[i * stride :]
            if len(activated):
                for j in range(outputs):
                    value = widen(grad[row, j]) * scale
                    own[j] = value if widen(activated[row, j]) > 0 else np.float32(0)
            else:
                for j in range(outputs):
                    own[j] = widen(grad[row, j])
            for j in range(outputs):
                bias[j] += own[j]
                by_output[j] |= np.uint64(own[j] != 0) << np.uint64(i)
            for group in range(groups):
                by_row[group, i] = simd.nonzero_bits(simd.load(own, group * TILE, TILE))

        for panel in range(panels):
            left = panel * PANEL
            width = min(PANEL, inputs - left)  # columns past it hold leftovers, whose sums are dropped
            for i in range(rows):
                source, packed = x[top + i, left:], tile[i * PANEL :]
                for c in range(width):
                    packed[c] = widen(source[c])
            for j in range(outputs):
                if by_output[j]:
                    at = (part * panels + panel) * outputs + j
                    _accumulate(grad_weight, at, by_output[j], gated, j, stride, tile, 0)
            if len(grad_x):
                for c in range(len(tile)):
                    tile[c] = 0
                for group in range(groups):
                    for i in range(rows):
                        first, below = i * stride + group * TILE, panel * outputs + group * TILE
                        _accumulate(tile, i, by_row[group, i], gated, first, 1, weight, below)
                for i in range(rows):
                    target, packed = grad_x[top + i, left:], tile[i * PANEL :]
                    for c in range(width):
                        target[c] = narrow(packed[c], grad_x)
    for j in range(outputs):
        grad_bias[part, j] = bias[j]
