"""Aggregation over a block's edges, forward and backward, in Numba.

A reference step takes 1.17 times as long with `embedding_bag` in place of the forward kernel, and 3 times as long with
`index_put_` in place of the backward one.

An index is cast to an unsigned type where Numba would otherwise test it for being negative.
"""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.columns import Columns
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import fetch, per_line, prefetch
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

CHUNK_ELEMENTS = 1 << 18  # read by one chunk; enough to hide the prefetcher's cold start
AHEAD = 12  # edges between asking for a source's row and reading it, at the least
MOST_AHEAD = 64
BYTES_AHEAD = 6144 if simd.AVX512 else 0
# The cache lines of a row that are asked for. Zen 2 keeps few loads in flight, and fetches the rest sooner by itself.
LINES = 16 if simd.AVX512 else 1
GROUP = 8  # source rows read side by side
STRIP = 32  # columns summed in registers
# A row of fewer columns takes a narrower strip, as a masked load waits for the lines past the row's end too. Without
# it a step takes 1.12 times as long at 7 features, and 1.4 times with a hidden width of 16 as well.
NARROW_STRIP = 8
NARROW_EDGES = 50_000  # the narrow strip is another compilation, which fewer edges do not repay
SUM, MEAN, MAX = range(3)
MODES = {"sum": SUM, "mean": MEAN, "max": MAX}

# A kernel is given an empty array for one that is absent. None has another type, and would mean another compilation.
NO_ROWS = np.empty(0, np.int32)
NO_SCALES = np.empty(0, np.float32)
NO_WINNERS = np.empty((0, 0), np.float32)


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
    into: Columns | None = None,
) -> tuple[Tensor, Tensor | None]:
    width = x_src.size(1)
    root = x_src[:, :0].contiguous() if x_dst is None else x_dst
    out, first_column = into or Columns(pool.empty(block.num_dst, width + root.size(1), dtype=dtype))
    winners = None
    if for_backward and reduce == "max":
        winners = pool.empty(block.num_dst, width, dtype=torch.int32)
    is_scaled = reduce == "sum" and block.scale is not None
    _reduce(
        block.num_dst,
        _chunk_targets(block, width),
        x_src,
        block.indptr,
        block.indices,
        root,
        NO_ROWS if rows is None else rows,
        MODES[reduce] if block.shares is None else SUM,
        NO_SCALES if block.shares is None else block.shares,
        block.scale if is_scaled else NO_SCALES,
        out,
        first_column,
        _as_float_bits(winners),
        _ahead(x_src),
        _lanes(block, width),
    )
    return out, winners


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool, first: int = 0
) -> Tensor:
    reverse = block.transposed()
    out = pool.empty(block.num_src, width, dtype=grad.dtype)
    _pull_back(
        block.num_src,
        _chunk_targets(reverse, width),
        grad,
        first,
        reverse.indptr,
        reverse.indices,
        _shares(block, reduce) if reverse.shares is None else NO_SCALES,
        NO_SCALES if reverse.shares is None else reverse.shares,
        _as_float_bits(winners),
        block.num_dst if with_root else 0,
        out,
        _lanes(block, width),
    )
    return out


def _as_float_bits(winners: Tensor | None) -> ndarray:
    """The int32 winners viewed as float32, as the kernels' vectors hold no other type."""
    return NO_WINNERS if winners is None else winners.numpy().view(np.float32)


def _shares(block: Block, reduce: str) -> Tensor:
    """What each target's gradient is multiplied by on its way to a source."""
    if reduce == "mean":
        return block.indptr.diff().float().reciprocal_()
    if reduce == "sum" and block.scale is not None:
        return block.scale
    return block.indptr.new_ones(block.num_dst, dtype=torch.float32)


def _ahead(x: Tensor) -> int:
    """Narrow rows must be asked for earlier, to keep as many bytes in flight. At 32 features that halves the time."""
    row_bytes = max(1, x.size(1) * x.itemsize)
    return max(AHEAD, min(BYTES_AHEAD // row_bytes, MOST_AHEAD))


def _lanes(block: Block, width: int) -> ndarray:
    """The width of a strip, in the form that compiles a kernel for it."""
    is_narrow = width < STRIP and block.num_edges >= NARROW_EDGES
    return simd.lanes(NARROW_STRIP if is_narrow else STRIP)


def _chunk_targets(block: Block, width: int) -> int:
    """How many targets read about `CHUNK_ELEMENTS`, on average."""
    elements = (block.num_edges + block.num_dst) * width
    return max(1, CHUNK_ELEMENTS * block.num_dst // max(1, elements))


@register_jitable(_nrt=False)
def _fetch(table: ndarray, row: int, width: int, lines: int, first_column: int = 0) -> None:
    """Start loading `width` columns of a row, but at most `lines` cache lines."""
    first = row * table.shape[1] + first_column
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
    edge_shares: ndarray,
    scales: ndarray,
    out: ndarray,
    first_column: int,
    winners: ndarray,
    ahead: int,
    lanes: ndarray,
) -> None:
    """Write `[aggregate | root]` for the targets from `start` to `stop`, and max's winners if there is room for them.

    A target's edges are read in groups, and each group two strips of columns at a time: a left and a right one. The
    strips at the end of a row overlap those before them. From one group to the next, `held` keeps four vectors for each
    pair of strips: the two totals, then the two winners. A target with no edges goes through one empty group.
    """
    width = x.shape[1]
    root_width = root.shape[1]
    pitch = out.shape[1]
    strip = 1 << lanes.ndim
    held = np.empty(2 * width + 4 * strip, np.float32)
    last_edge = indptr[stop] - 1
    zero = simd.zeros(lanes)
    for target in range(start, stop):
        first = indptr[target]
        end = indptr[target + 1]
        scale = np.float32(1) / np.float32(max(1, end - first) if mode == MEAN else 1)
        if len(scales):
            scale = scales[target]
        _fetch(root, rows[min(target + 3, len(rows) - 1)] if len(rows) else target + 3, root_width, LINES)
        at = target * pitch + first_column
        _fetch(out, target + 2, width + root_width, LINES - 1, first_column)
        for low in range(first, max(end, first + 1), GROUP):
            high = min(low + GROUP, end)  # the group is the edges from `low` to `high`
            for edge in range(low, high):
                _fetch(x, indices[np.uint64(min(edge + ahead, last_edge))], width, LINES)
            for slot in range(0, width, 2 * strip):
                left = max(0, min(slot, width - strip))
                right = max(0, min(slot + strip, width - strip))
                left_total = right_total = simd.filled(lanes, np.float32(-np.inf if mode == MAX and end > first else 0))
                left_winner = right_winner = simd.filled(lanes, indices[first] if end > first else np.int32(-1))
                if low > first:
                    left_total = simd.load(held, 2 * slot, lanes)
                    right_total = simd.load(held, 2 * slot + strip, lanes)
                if mode == MAX:
                    if low > first:
                        left_winner = simd.load(held, 2 * slot + 2 * strip, lanes)
                        right_winner = simd.load(held, 2 * slot + 3 * strip, lanes)
                    for edge in range(low, high):
                        row = indices[np.uint64(edge)] * width
                        source = simd.filled(lanes, indices[np.uint64(edge)])
                        left_value = simd.load_some(x, row + left, lanes, width)
                        right_value = simd.load_some(x, row + right, lanes, width)
                        left_winner = simd.where_larger(left_value, left_total, source, left_winner)
                        right_winner = simd.where_larger(right_value, right_total, source, right_winner)
                        left_total = simd.where_larger(left_value, left_total, left_value, left_total)
                        right_total = simd.where_larger(right_value, right_total, right_value, right_total)
                    simd.store(held, 2 * slot + 2 * strip, left_winner)
                    simd.store(held, 2 * slot + 3 * strip, right_winner)
                    if len(winners) and high == end:
                        simd.store_some(winners, target * width + left, left_winner, width)
                        simd.store_some(winners, target * width + right, right_winner, width)
                elif len(edge_shares):
                    for edge in range(low, high):
                        row = indices[np.uint64(edge)] * width
                        share = edge_shares[np.uint64(edge)]
                        left_total = simd.add_scaled(left_total, share, simd.load_some(x, row + left, lanes, width))
                        right_total = simd.add_scaled(right_total, share, simd.load_some(x, row + right, lanes, width))
                else:
                    for edge in range(low, high):
                        row = indices[np.uint64(edge)] * width
                        left_total = simd.add_scaled(left_total, 1, simd.load_some(x, row + left, lanes, width))
                        right_total = simd.add_scaled(right_total, 1, simd.load_some(x, row + right, lanes, width))
                if high < end:
                    simd.store(held, 2 * slot, left_total)
                    simd.store(held, 2 * slot + strip, right_total)
                else:
                    simd.store_some(out, at + left, simd.add_scaled(zero, scale, left_total), width)
                    simd.store_some(out, at + right, simd.add_scaled(zero, scale, right_total), width)

        # Copy the target's own features beside its aggregate.
        row = rows[target] if len(rows) else target
        for slot in range(0, root_width, strip):
            left = max(0, min(slot, root_width - strip))
            simd.store_some(
                out,
                at + width + left,
                simd.load_some(root, row * root_width + left, lanes, root_width),
                root_width,
            )


@Kernel
def _pull_back(
    start: int,
    stop: int,
    grad: ndarray,
    first_column: int,
    indptr: ndarray,
    targets: ndarray,
    shares: ndarray,
    edge_shares: ndarray,
    winners: ndarray,
    roots: int,
    out: ndarray,
    lanes: ndarray,
) -> None:
    """The gradient of the sources from `start` to `stop`, along the transposed block.

    Each source gathers from its targets, so no two threads write one row and sums keep their order. The first `roots`
    sources are targets too, and start from the root's columns of `grad`. Groups, strips and `held` are as in
    `_reduce`, with one strip at a time. A gradient is multiplied by its edge's share, or with none by its target's.
    """
    width = out.shape[1]
    pitch = grad.shape[1]
    last_edge = indptr[stop] - 1
    strip = 1 << lanes.ndim
    held = np.empty(width + strip, np.float32)
    for source in range(start, stop):
        first = indptr[source]
        end = indptr[source + 1]
        source_bits = simd.filled(lanes, np.int32(source))
        _fetch(out, source + 4, width, LINES - 1)
        for low in range(first, max(end, first + 1), GROUP):
            high = min(low + GROUP, end)
            for edge in range(low, high):
                coming = targets[np.uint64(min(edge + AHEAD, last_edge))]
                prefetch(shares, coming)
                # More lines than elsewhere: half of each row is read, which the hardware does not expect.
                _fetch(grad, coming, width, max(8, LINES), first_column)
                _fetch(winners, coming, winners.shape[1], LINES)
            for slot in range(0, width, strip):
                left = max(0, min(slot, width - strip))
                total = simd.zeros(lanes)
                if low > first:
                    total = simd.load(held, slot, lanes)
                elif source < roots:
                    total = simd.load_some(grad, source * pitch + first_column + width + left, lanes, width)
                for edge in range(low, high):
                    target = targets[np.uint64(edge)]
                    value = simd.load_some(grad, target * pitch + first_column + left, lanes, width)
                    if len(winners):
                        if edge > first and targets[np.uint64(edge - 1)] == target:  # a repeated edge wins only once
                            continue
                        value = simd.where_same(
                            simd.load_some(winners, target * width + left, lanes, width), source_bits, value
                        )
                    share = edge_shares[np.uint64(edge)] if len(edge_shares) else shares[np.uint32(target)]
                    total = simd.add_scaled(total, share, value)
                if high < end:
                    simd.store(held, slot, total)
                else:
                    simd.store_some(out, source * width + left, total, width)
