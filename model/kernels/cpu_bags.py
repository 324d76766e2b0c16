"""Products of `SparseRows` and a weight, in Numba.

Each cell picks a row of the transposed weight, at random. So the weight is cut into strips of outputs that fit
in cache, and the cells are read once for each strip. They may have been edited through NumPy since they were checked,
so the kernels pass over an index that is out of range, and note it in `faults`.

With `embedding_bag` in their place, a step on bags of 50,000 words takes 8 times as long.
"""

import math

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph import SparseRows, checks
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import narrow, prefetch, widen
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

STRIP = 64  # outputs
CHUNK = 1024  # rows of the features, or of the transposed weight
AHEAD = 4  # rows between asking for a row's cells and reading them
# The directions of `_transpose`.
TO_STRIP = False
FROM_STRIP = True


def multiply(x: SparseRows, rows: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """`x[rows] @ weight.T`."""
    out = pool.empty(len(rows), len(weight), dtype=dtype)
    strip = pool.empty(x.width, STRIP, dtype=torch.float32)
    faults = np.zeros(1, np.bool_)
    for left in range(0, len(weight), STRIP):
        strip_weight = weight[left : left + STRIP].float().contiguous()
        _transpose(x.width, CHUNK, strip_weight, strip, TO_STRIP)
        _gather(len(rows), CHUNK, x.indptr, x.indices, x.values, rows, strip, out, left, faults)
    if faults[0]:
        checks.refuse_edited(x.indptr, x.indices, x.width)
    return out


def multiply_back(x: SparseRows, rows: Tensor, grad: Tensor) -> Tensor:
    """`grad.T @ x[rows]`. Each thread adds into its own copy of a strip, so no sum depends on timing."""
    strips = math.ceil(grad.size(1) / STRIP)
    threads_per_strip = math.ceil(thread_count() / strips)
    parts = max(1, min(threads_per_strip, len(rows) // CHUNK))
    sums = pool.empty(strips, parts, x.width, STRIP, dtype=torch.float32).zero_()
    faults = np.zeros(1, np.bool_)
    _scatter(strips * parts, 1, x.indptr, x.indices, x.values, rows, grad, sums, faults)
    if faults[0]:
        checks.refuse_edited(x.indptr, x.indices, x.width)

    out = pool.empty(grad.size(1), x.width, dtype=torch.float32)
    for out_rows, copies in zip(out.split(STRIP), sums, strict=True):
        strip = copies[0] if parts == 1 else copies.sum(0)
        _transpose(x.width, CHUNK, out_rows, strip, FROM_STRIP)
    return out


@register_jitable(_nrt=False)
def _span(indptr: ndarray, row: int, cells: int, faults: ndarray) -> tuple[int, int]:
    """Where a row's cells start and end. Offsets outside `range(cells + 1)` are a fault, and give no cells."""
    first = indptr[row]
    end = indptr[row + 1]
    if 0 <= first <= end <= cells:
        return first, end
    faults[0] = True
    return first, first


@Kernel
def _transpose(start: int, stop: int, weight: ndarray, strip: ndarray, from_strip: bool) -> None:
    """Copy `weight.T` to `strip` and pad it with zeros, or copy it back, for the words from `start` to `stop`."""
    for top in range(start, stop, 16):
        for c in range(STRIP):
            for word in range(top, min(top + 16, stop)):
                if not from_strip:
                    strip[np.uint64(word), c] = weight[c, np.uint64(word)] if c < len(weight) else 0
                elif c < len(weight):
                    weight[c, np.uint64(word)] = strip[np.uint64(word), c]


@Kernel
def _gather(
    start: int,
    stop: int,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    rows: ndarray,
    strip: ndarray,
    out: ndarray,
    left: int,
    faults: ndarray,
) -> None:
    """Write `x[rows] @ strip` to the columns of `out` from `left` on, for the rows from `start` to `stop`."""
    width = min(STRIP, out.shape[1] - left)
    last_strip = np.empty(STRIP, np.float32)
    for i in range(start, stop):
        prefetch(indptr, rows[min(i + 2 * AHEAD, stop - 1)])
        coming = indptr[rows[min(i + AHEAD, stop - 1)]]
        for line in range(0, 64, 16):
            prefetch(indices, coming + line)
            prefetch(values, coming + line)
        total = simd.zeros(STRIP)
        first, end = _span(indptr, rows[i], len(indices), faults)
        for cell in range(first, end):
            # Read as unsigned, a negative index is too large, so that one test finds both faults.
            column = np.int64(np.uint32(indices[np.uint64(cell)]))
            if column >= len(strip):
                faults[0] = True
                break
            total = simd.add_scaled(total, values[np.uint64(cell)], simd.load(strip, column * STRIP, STRIP))
        if width == STRIP:
            simd.store(out, i * out.shape[1] + left, total)
        else:
            simd.store(last_strip, 0, total)
            for c in range(width):
                out[i, left + c] = narrow(last_strip[c], out)


@Kernel
def _scatter(
    job: int,
    _: int,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    rows: ndarray,
    grad: ndarray,
    sums: ndarray,
    faults: ndarray,
) -> None:
    """Add `x[rows].T @ grad` into `sums[strip, part]`. A job is one strip of the outputs and one part of the rows."""
    parts = sums.shape[1]
    left = job // parts * STRIP
    part = job % parts
    own_copy = sums[job // parts, part]
    padded = np.zeros(STRIP, np.float32)
    stop = len(rows) * (part + 1) // parts
    for i in range(len(rows) * part // parts, stop):
        prefetch(indptr, rows[min(i + 2 * AHEAD, stop - 1)])
        coming = indptr[rows[min(i + AHEAD, stop - 1)]]
        for line in range(0, 64, 16):
            prefetch(indices, coming + line)
            prefetch(values, coming + line)
            prefetch(grad, (i + AHEAD) * grad.shape[1] + left + line)
        source = grad[i, left:]
        for c in range(min(STRIP, len(source))):
            padded[c] = widen(source[c])
        row = simd.load(padded, 0, STRIP)
        first, end = _span(indptr, rows[i], len(indices), faults)
        for cell in range(first, end):
            column = np.int64(np.uint32(indices[np.uint64(cell)]))
            if column >= len(own_copy):
                faults[0] = True
                break
            position = column * STRIP
            simd.store(
                own_copy, position, simd.add_scaled(simd.load(own_copy, position, STRIP), values[np.uint64(cell)], row)
            )
