"""Products of `SparseRows` and a weight, in Numba.

Each cell picks a row of the transposed weight, at random. So the weight is cut into strips of outputs that fit
in cache, and the cells are read once for each strip. They may have been edited through NumPy since they were checked,
so the kernels pass over an index that is out of range, and note it in `faults`.
"""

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

STRIP = 64
CHUNK = 1024
AHEAD = 4  # rows


def multiply(x: SparseRows, rows: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """`x[rows] @ weight.T`."""
    out, strip = pool.empty(len(rows), len(weight), dtype=dtype), pool.empty(x.width, STRIP, dtype=torch.float32)
    faults = np.zeros(1, np.bool_)
    for left in range(0, len(weight), STRIP):
        _transpose(x.width, CHUNK, weight[left : left + STRIP].float().contiguous(), strip, False)
        _gather(len(rows), CHUNK, x.indptr, x.indices, x.values, rows, strip, out, left, faults)
    if faults[0]:
        checks.refuse_edited(x.indptr, x.indices, x.width)
    return out


def multiply_back(x: SparseRows, rows: Tensor, grad: Tensor) -> Tensor:
    """`grad.T @ x[rows]`. Each thread adds into its own copy of a strip, so no sum depends on timing."""
    strips = -(-grad.size(1) // STRIP)
    parts = max(1, min(-(-thread_count() // strips), len(rows) // CHUNK))
    sums = pool.empty(strips, parts, x.width, STRIP, dtype=torch.float32).zero_()
    faults = np.zeros(1, np.bool_)
    _scatter(strips * parts, 1, x.indptr, x.indices, x.values, rows, grad, sums, faults)
    if faults[0]:
        checks.refuse_edited(x.indptr, x.indices, x.width)
    out = pool.empty(grad.size(1), x.width, dtype=torch.float32)
    for block, copies in zip(out.split(STRIP), sums, strict=True):
        _transpose(x.width, CHUNK, block, copies[0] if parts == 1 else copies.sum(0), True)
    return out


@register_jitable(_nrt=False)
def _span(indptr: ndarray, row: int, cells: int, faults: ndarray) -> tuple[int, int]:
    """Where a row's cells start and end, among `cells`."""
    first, end = indptr[row], indptr[row + 1]
    if 0 <= first <= end <= cells:
        return first, end
    faults[0] = True
    return first, first


@Kernel
def _transpose(start: int, stop: int, weight: ndarray, strip: ndarray, back: bool) -> None:
    for top in range(start, stop, 16):
        for c in range(STRIP):
            for word in range(top, min(top + 16, stop)):
                if not back:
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
    width, rest = min(STRIP, out.shape[1] - left), np.empty(STRIP, np.float32)
    for i in range(start, stop):
        prefetch(indptr, rows[min(i + 2 * AHEAD, stop - 1)])
        soon = indptr[rows[min(i + AHEAD, stop - 1)]]
        for line in range(0, 64, 16):
            prefetch(indices, soon + line)
            prefetch(values, soon + line)
        total = simd.zeros(STRIP)
        first, end = _span(indptr, rows[i], len(indices), faults)
        for e in range(first, end):
            column = np.int64(np.uint32(indices[np.uint64(e)]))  # as an unsigned number, a negative one is too large
            if column >= len(strip):
                faults[0] = True
                break
            total = simd.add_scaled(total, values[np.uint64(e)], simd.load(strip, column * STRIP, STRIP))
        if width == STRIP:
            simd.store(out, i * out.shape[1] + left, total)
        else:
            simd.store(rest, 0, total)
            for c in range(width):
                out[i, left + c] = narrow(rest[c], out)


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
    parts = sums.shape[1]
    left, part = job // parts * STRIP, job % parts
    own, padded = sums[job // parts, part], np.zeros(STRIP, np.float32)
    stop = len(rows) * (part + 1) // parts
    for i in range(len(rows) * part // parts, stop):
        prefetch(indptr, rows[min(i + 2 * AHEAD, stop - 1)])
        soon = indptr[rows[min(i + AHEAD, stop - 1)]]
        for line in range(0, 64, 16):
            prefetch(indices, soon + line)
            prefetch(values, soon + line)
            prefetch(grad, (i + AHEAD) * grad.shape[1] + left + line)
        source = grad[i, left:]
        for c in range(min(STRIP, len(source))):
            padded[c] = widen(source[c])
        row = simd.load(padded, 0, STRIP)
        first, end = _span(indptr, rows[i], len(indices), faults)
        for e in range(first, end):
            column = np.int64(np.uint32(indices[np.uint64(e)]))
            if column >= len(own):
                faults[0] = True
                break
            at = column * STRIP
            simd.store(own, at, simd.add_scaled(simd.load(own, at, STRIP), values[np.uint64(e)], row))
