"""Aggregation over a block's edges, forward and backward, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import fetch, per_line, prefetch
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

CHUNK_ELEMENTS = 1 << 18  # read by one chunk; enough to hide the prefetcher's cold start
AHEAD = 12  # edges
# The cache lines of a row that are asked for. Zen 2 keeps few loads in flight, and fetches the rest sooner by itself.
LINES = 16 if simd.AVX512 else 1
GROUP = 8  # source rows read side by side
STRIP = 32  # columns summed in registers
# A narrower row takes a narrower strip, as a masked load waits for the lines past the row's end too. It is another
# compilation, which few edges do not repay.
NARROW_STRIP, NARROW_EDGES = 8, 50_000
SUM, MEAN, MAX = range(3)
MODES = {"sum": SUM, "mean": MEAN, "max": MAX}
NO_SCALES = np.empty(0, np.float32)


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
    winners = pool.empty(count * (for_backward and reduce == "max"), width, dtype=torch.int32)
    graph, bits = (block.indptr, block.indices), winners.numpy().view(np.float32)
    scales = block.scale if reduce == "sum" and block.scale is not None else NO_SCALES
    chunk, lanes = _chunk(block, width), _lanes(block, width)
    _reduce(count, chunk, x_src, *graph, root, rows, MODES[reduce], scales, out, bits, lanes)
    return out, winners if for_backward and reduce == "max" else None


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool
) -> Tensor:
    reverse = block.transposed()
    out = pool.empty(block.num_src, width, dtype=grad.dtype)
    shares = _shares(block, reduce)
    bits = np.empty((0, 0), np.float32) if winners is None else winners.numpy().view(np.float32)
    roots = block.num_dst if with_root else 0
    graph = reverse.indptr, reverse.indices
    _pull_back(len(out), _chunk(reverse, width), grad, *graph, shares, bits, roots, out, _lanes(block, width))
    return out


def _shares(block: Block, reduce: str) -> Tensor:
    """What each target's gradient is multiplied by on its way to a source."""
    if reduce == "mean":
        return block.indptr.diff().float().reciprocal_()
    if reduce == "sum" and block.scale is not None:
        return block.scale
    return block.indptr.new_ones(block.num_dst, dtype=torch.float32)


def _lanes(block: Block, width: int) -> ndarray:
    return simd.lanes(NARROW_STRIP if width < STRIP and block.num_edges >= NARROW_EDGES else STRIP)


def _chunk(block: Block, width: int) -> int:
    return max(1, CHUNK_ELEMENTS * block.num_dst // max(1, (block.num_edges + block.num_dst) * width))


@register_jitable(_nrt=False)
def _fetch(table: ndarray, row: int, width: int, lines: int) -> None:
    """Start loading the first `width` columns of a row, or `lines` of them."""
    first = row * table.shape[1]
    fetch(table, first, first + min(width, (lines - 1) * per_line(table) + 1))


@Kernel
def _reduce(
    start: int,
    stop: int,
    x: ndarray,
    indptr: ndarray,
    indices: ndarray,
    root: ndarray,
    rows: ndarray,
    mode: int,
    scales: ndarray,
    out: ndarray,
    winners: ndarray,
    lanes: ndarray,
) -> None:
    """Two strips of columns at a time, of which those at the end overlap the ones before.

    A winner is an int32's bits, and `held` keeps a target's strips from one group of its edges to the next.
    """
    width, own, pitch, strip = x.shape[1], root.shape[1], out.shape[1], 1 << lanes.ndim
    held, last, zero = np.empty(2 * width + 4 * strip, np.float32), indptr[stop] - 1, simd.zeros(lanes)
    for target in range(start, stop):
        first, end = indptr[target], indptr[target + 1]
        scale = np.float32(1) / np.float32(max(1, end - first) if mode == MEAN else 1)
        if len(scales):
            scale = scales[target]
        _fetch(root, rows[min(target + 3, len(rows) - 1)] if len(rows) else target + 3, own, LINES)
        _fetch(out, target + 2, pitch, LINES - 1)
        for low in range(first, max(end, first + 1), GROUP):
            high = min(low + GROUP, end)
            for e in range(low, high):
                _fetch(x, indices[np.uint64(min(e + AHEAD, last))], width, LINES)
            for slot in range(0, width, 2 * strip):
                left, right = max(0, min(slot, width - strip)), max(0, min(slot + strip, width - strip))
                a = b = simd.filled(lanes, np.float32(-np.inf if mode == MAX and end > first else 0))
                p = q = simd.filled(lanes, indices[first] if end > first else np.int32(-1))
                if low > first:
                    a, b = simd.load(held, 2 * slot, lanes), simd.load(held, 2 * slot + strip, lanes)
                if mode == MAX:
                    if low > first:
                        p, q = (
                            simd.load(held, 2 * slot + 2 * strip, lanes),
                            simd.load(held, 2 * slot + 3 * strip, lanes),
                        )
                    for e in range(low, high):
                        row, source = indices[np.uint64(e)] * width, simd.filled(lanes, indices[np.uint64(e)])
                        u, v = simd.load_some(x, row + left, lanes, width), simd.load_some(x, row + right, lanes, width)
                        p, q = simd.where_larger(u, a, source, p), simd.where_larger(v, b, source, q)
                        a, b = simd.where_larger(u, a, u, a), simd.where_larger(v, b, v, b)
                    simd.store(held, 2 * slot + 2 * strip, p)
                    simd.store(held, 2 * slot + 3 * strip, q)
                    if len(winners) and high == end:
                        simd.store_some(winners, target * width + left, p, width)
                        simd.store_some(winners, target * width + right, q, width)
                else:
                    for e in range(low, high):
                        row = indices[np.uint64(e)] * width
                        a = simd.add_scaled(a, 1, simd.load_some(x, row + left, lanes, width))
                        b = simd.add_scaled(b, 1, simd.load_some(x, row + right, lanes, width))
                if high < end:
                    simd.store(held, 2 * slot, a)
                    simd.store(held, 2 * slot + strip, b)
                else:
                    simd.store_some(out, target * pitch + left, simd.add_scaled(zero, scale, a), width)
                    simd.store_some(out, target * pitch + right, simd.add_scaled(zero, scale, b), width)
        row = rows[target] if len(rows) else target
        for slot in range(0, own, strip):
            left = max(0, min(slot, own - strip))
            simd.store_some(out, target * pitch + width + left, simd.load_some(root, row * own + left, lanes, own), own)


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
    lanes: ndarray,
) -> None:
    """Each source gathers from its targets, so no two threads write one row and sums keep their order."""
    width, pitch, last, strip = out.shape[1], grad.shape[1], indptr[stop] - 1, 1 << lanes.ndim
    held = np.empty(width + strip, np.float32)
    for source in range(start, stop):
        first, end, mark = indptr[source], indptr[source + 1], simd.filled(lanes, np.int32(source))
        _fetch(out, source + 4, width, LINES - 1)
        for low in range(first, max(end, first + 1), GROUP):
            high = min(low + GROUP, end)
            for e in range(low, high):
                soon = targets[np.uint64(min(e + AHEAD, last))]
                prefetch(shares, soon)
                _fetch(grad, soon, width, max(8, LINES))  # half of each row is read, which the hardware does not expect
                _fetch(winners, soon, winners.shape[1], LINES)
            for slot in range(0, width, strip):
                left, total = max(0, min(slot, width - strip)), simd.zeros(lanes)
                if low > first:
                    total = simd.load(held, slot, lanes)
                elif source < roots:
                    total = simd.load_some(grad, source * pitch + width + left, lanes, width)
                for e in range(low, high):
                    target = targets[np.uint64(e)]
                    value = simd.load_some(grad, target * pitch + left, lanes, width)
                    if len(winners):
                        if e > first and targets[np.uint64(e - 1)] == target:  # a repeated edge wins only once
                            continue
                        value = simd.where_same(
                            simd.load_some(winners, target * width + left, lanes, width), mark, value
                        )
                    total = simd.add_scaled(total, shares[np.uint32(target)], value)
                if high < end:
                    simd.store(held, slot, total)
                else:
                    simd.store_some(out, source * width + left, total, width)
