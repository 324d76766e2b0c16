"""Aggregation over a block's edges, forward and backward, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime import pool, simd
from sagehop.runtime.intrinsics import narrow, prefetch, widen
from sagehop.runtime.jit import Kernel
from sagehop.sampler import Block

CHUNK_ELEMENTS = 1 << 18  # read by one chunk; enough to hide the prefetcher's cold start
# Only a row's first cache line is prefetched, this many edges early. The hardware fetches the rest
# sooner than it does when asked for each line.
AHEAD = 8
GROUP = 8  # source rows read side by side
STRIP = 32  # columns summed in registers


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
) -> tuple[Tensor, Tensor | None]:
    count, width = block.num_dst, x_src.size(1)
    root = x_src[:, :0].contiguous() if x_dst is None else x_dst
    rows = block.indices[:0] if rows is None else rows
    out = pool.empty(count, width + root.size(1), dtype=dtype)
    shared = (count, _chunk(block, width), x_src, block.indptr, block.indices, root, rows, out)
    if reduce != "max":
        _add_up(*shared, reduce == "mean")
        return out, None
    winners = pool.empty(count if for_backward else 0, width, dtype=torch.int32)
    _take_maxima(*shared, winners)
    return out, winners if for_backward else None


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool
) -> Tensor:
    reverse = block.transposed()
    out = pool.empty(block.num_src, width, dtype=grad.dtype)
    shares = block.indptr.diff().float().reciprocal_() if reduce == "mean" else grad.new_ones(len(grad)).float()
    winners = block.indices.new_empty(0, 0) if winners is None else winners
    roots = block.num_dst if with_root else 0
    _pull_back(len(out), _chunk(reverse, width), grad, reverse.indptr, reverse.indices, shares, winners, roots, out)
    return out


def _chunk(block: Block, width: int) -> int:
    return max(1, CHUNK_ELEMENTS * block.num_dst // max(1, (block.num_edges + block.num_dst) * width))


@register_jitable
def _copy_root(root: ndarray, rows: ndarray, target: int, out: ndarray) -> None:
    """Fill the right of a target's row in `out` with its own features."""
    width, row = root.shape[1], np.int64(target)
    if len(rows):
        prefetch(root, rows[min(target + 2, len(rows) - 1)] * width)
        row = rows[target]
    if width >= STRIP:
        for slot in range(0, width, STRIP):
            column = min(slot, width - STRIP)
            strip = simd.load(root, row * width + column, STRIP)
            simd.store(out, (target + 1) * out.shape[1] - width + column, strip)
    else:
        for c in range(width):
            out[target, out.shape[1] - width + c] = narrow(widen(root[row, c]), out)


@Kernel
def _add_up(
    start: int,
    stop: int,
    x: ndarray,
    indptr: ndarray,
    indices: ndarray,
    root: ndarray,
    rows: ndarray,
    out: ndarray,
    mean: bool,
) -> None:
    width = x.shape[1]
    total, last = np.empty(width + 2 * STRIP, np.float32), indptr[stop] - 1
    for target in range(start, stop):
        first, end = indptr[target], indptr[target + 1]
        scale = np.float32(1) / np.float32(max(1, end - first) if mean else 1)
        for low in range(first, max(end, first + 1), GROUP):
            high = min(low + GROUP, end)
            for e in range(low, high):
                prefetch(x, indices[np.uint64(min(e + AHEAD, last))] * width)
            if width >= STRIP:
                for slot in range(0, width, 2 * STRIP):
                    # Two strips at a time. Those at the end overlap the ones before.
                    left, right = min(slot, width - STRIP), min(slot + STRIP, width - STRIP)
                    a = b = zero = simd.zeros(STRIP)
                    if low > first:
                        a, b = simd.load(total, slot, STRIP), simd.load(total, slot + STRIP, STRIP)
                    for e in range(low, high):
                        row = indices[np.uint64(e)] * width
                        a = simd.add_scaled(a, 1, simd.load(x, row + left, STRIP))
                        b = simd.add_scaled(b, 1, simd.load(x, row + right, STRIP))
                    if high < end:
                        simd.store(total, slot, a)
                        simd.store(total, slot + STRIP, b)
                    else:
                        simd.store(out, target * out.shape[1] + left, simd.add_scaled(zero, scale, a))
                        simd.store(out, target * out.shape[1] + right, simd.add_scaled(zero, scale, b))
            else:
                for c in range(width):
                    value = np.float32(0) if low == first else total[c]
                    for e in range(low, high):
                        value += widen(x[np.uint32(indices[np.uint64(e)]), c])
                    total[c], out[target, c] = value, narrow(value * scale, out)
        _copy_root(root, rows, target, out)


@Kernel
def _take_maxima(
    start: int,
    stop: int,
    x: ndarray,
    indptr: ndarray,
    indices: ndarray,
    root: ndarray,
    rows: ndarray,
    out: ndarray,
    winners: ndarray,
) -> None:
    width = x.shape[1]
    best, winner = np.empty(width, np.float32), np.empty(width, np.int32)
    last = indptr[stop] - 1
    for target in range(start, stop):
        first, end = indptr[target], indptr[target + 1]
        floor, opener = (np.float32(-np.inf), indices[first]) if end > first else (np.float32(0), np.int32(-1))
        for c in range(width):
            best[c], winner[c] = floor, opener
        for e in range(first, end):
            prefetch(x, indices[min(e + AHEAD, last)] * width)
            source = indices[e]
            for c in range(width):
                value, held, holder = widen(x[np.uint32(source), c]), best[c], winner[c]
                wins = (value > held) | (value != value)  # NaN wins, so that it is not hidden
                # Plain stores of blends: LLVM turns conditional ones into masked stores, which are slow on AMD.
                best[c] = np.maximum(held, value)
                winner[c] = holder + (source - holder) * wins
        for c in range(width):
            out[target, c] = narrow(best[c], out)
        _copy_root(root, rows, target, out)
        if len(winners):
            for c in range(width):
                winners[target, c] = winner[c]


@Kernel
def _pull_back(
    start: int,
    stop: int,
    grad: ndarray,
    indptr: ndarray,
    targets: ndarray,
    shares: ndarray,
    winners: ndarray,
    roots: int,
    out: ndarray,
) -> None:
    """Each source gathers from its targets, so no two threads write one row and sums keep their order."""
    width = out.shape[1]
    total, last = np.empty(width, np.float32), indptr[stop] - 1
    for source in range(start, stop):
        if source < roots:
            own = grad[source, width:]
            for c in range(width):
                total[c] = widen(own[c])
        else:
            for c in range(width):
                total[c] = 0
        for e in range(indptr[source], indptr[source + 1]):
            soon = targets[min(e + AHEAD, last)]
            prefetch(shares, soon)
            for c in range(0, min(width, 128), 16):  # half of each row is read, which the hardware does not expect
                prefetch(grad, soon * grad.shape[1] + c)
            target = np.uint32(targets[e])
            if len(winners) == 0:
                share = shares[target]
                for c in range(width):
                    total[c] += share * widen(grad[target, c])
            elif e == indptr[source] or targets[e - 1] != target:  # a repeated edge wins only once
                for c in range(width):
                    value = widen(grad[target, c])
                    total[c] += value if winners[target, c] == source else np.float32(0)
        for c in range(width):
            out[source, c] = narrow(total[c], out)
