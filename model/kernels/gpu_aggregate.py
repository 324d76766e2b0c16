"""Aggregation over a block's edges, forward and backward, in Triton.

A program reduces a tile of rows, each in the order of its edges, so there are no atomics and results
repeat. So that a hub does not hold up its launch, an earlier launch reduces every aligned run of
`SEGMENT` edges that lies within one row. The row then reads one partial result in place of each run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_jit import Kernel, columns, count_at_most, empty, items, tiling
from sagehop.sampler import Block

SEGMENT = tl.constexpr(128)  # a hub of 17,000 then takes under 400 reads in a row, and partials are small
IN_FLIGHT = 8  # the most rows of features that are asked for before the first is used
LONG_ROWS = 16  # from this mean degree, rows differ too much in length to share a program

# What to do with the row that an edge leads to. ROUTE adds only the channels that this edge won in max.
ADD, MAX, ROUTE = map(tl.constexpr, range(3))


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
) -> tuple[Tensor, Tensor | None]:
    count, width, root_width = block.num_dst, x_src.size(1), 0 if x_dst is None else x_dst.size(1)
    out = empty(x_src, count, width + root_width, dtype=dtype)
    winners = empty(block.indices, count, width) if reduce == "max" and for_backward else None
    scales = block.scale if reduce == "sum" else None
    walk = {"mode": (MAX if reduce == "max" else ADD).value, "width": width, "stride": width}
    partials = _reduce_hubs(x_src, block, None, None, None, walk)
    grid, tile = _plan(block, max(width, root_width))
    tensors = out, x_src, block.indptr, block.indices, *partials, x_dst, rows, winners, scales
    _forward(grid, *tensors, count, mean=reduce == "mean", root_width=root_width, **walk, **tile)
    return out, winners


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool
) -> Tensor:
    reverse, out = block.transposed(), empty(grad, block.num_src, width)
    degrees = block.indptr if reduce == "mean" else None
    scales = block.scale if reduce == "sum" else None
    walk = {"mode": (ADD if winners is None else ROUTE).value, "width": width, "stride": grad.size(1)}
    partials, _ = _reduce_hubs(grad, reverse, degrees, scales, winners, walk)
    grid, tile = _plan(reverse, width)
    tensors = out, grad, reverse.indptr, reverse.indices, partials, degrees, scales, winners
    _backward(grid, *tensors, len(out), block.num_dst if with_root else 0, **walk, **tile)
    return out


def _has_short_rows(block: Block) -> bool:
    return 0 < block.fanout < SEGMENT.value


def _plan(block: Block, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and the tile: several rows for four warps, or for long and uneven rows one warp each."""
    if _has_short_rows(block):
        rounds = -(-block.fanout // IN_FLIGHT)
        unroll = -(-block.fanout // rounds)
    elif block.num_edges < LONG_ROWS * block.num_dst:
        unroll = IN_FLIGHT // 2
    else:
        return _one_warp_each(block.num_dst, width)
    grid, tile = tiling(block.num_dst, width, triton_jit.TILE)
    return grid, {**tile, "unroll": unroll}


def _one_warp_each(count: int, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    grid, tile = tiling(count, width, triton_jit.TILE // 8)
    return grid, {**tile, "unroll": IN_FLIGHT, "num_warps": 1}


def _reduce_hubs(
    table: Tensor,
    block: Block,
    degrees: Tensor | None,
    scales: Tensor | None,
    winners: Tensor | None,
    walk: dict[str, Any],
) -> tuple[Tensor | None, Tensor | None]:
    """A partial result for each segment, and for max its winners. Only those within one row are written."""
    shape = block.num_edges // SEGMENT.value, walk["width"]
    if _has_short_rows(block) or shape[0] == 0:
        return None, None
    partials = empty(table, *shape, dtype=torch.float32)
    leaders = empty(block.indices, *shape) if walk["mode"] == MAX.value else None
    grid, tile = _one_warp_each(*shape)
    tensors = partials, leaders, table, block.indptr, block.indices, degrees, scales, winners
    _segments(grid, *tensors, block.num_dst, **walk, **tile)
    return partials, leaders


@Kernel
def _forward(
    out: tl.tensor,
    x: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    partials: tl.tensor,
    leaders: tl.tensor,
    root: tl.tensor,
    rows: tl.tensor,
    winners: tl.tensor,
    scales: tl.tensor,
    count: tl.int64,
    mean: tl.constexpr,
    root_width: tl.constexpr,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    unroll: tl.constexpr,
) -> None:
    target, column = items(height), columns(breadth)
    inside, at = (target < count)[:, None], target[:, None] * (width + root_width) + column
    if root is not None:
        row = target[:, None] if rows is None else tl.load(rows + target[:, None], mask=inside, other=-1).to(tl.int64)
        own = tl.load(root + row * root_width + column, mask=inside & (row >= 0) & (column < root_width), other=0)
    total, winner, degree = _reduce_rows(
        x, indptr, indices, partials, leaders, None, None, None, target, count, column, mode, width, stride, unroll
    )
    if root is not None:  # only now, so that its load was in flight with the others
        tl.store(out + at + width, own.to(tl.float32), mask=inside & (column < root_width))
    if mean:
        total *= (1.0 / tl.maximum(degree, 1).to(tl.float32))[:, None]
    if scales is not None:
        total *= tl.load(scales + target[:, None], mask=inside, other=0)
    tl.store(out + at, total, mask=inside & (column < width))
    if winners is not None:
        tl.store(winners + target[:, None] * width + column, winner, mask=inside & (column < width))


@Kernel
def _backward(
    out: tl.tensor,
    grad: tl.tensor,
    indptr: tl.tensor,
    targets: tl.tensor,
    partials: tl.tensor,
    degrees: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    count: tl.int64,
    roots: tl.int64,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    unroll: tl.constexpr,
) -> None:
    """Each source gathers from its targets, along the transposed block."""
    source, column = items(height), columns(breadth)
    row = source[:, None]
    own = tl.load(grad + row * stride + width + column, mask=(row < roots) & (column < width), other=0)
    total, _, _ = _reduce_rows(
        grad, indptr, targets, partials, None, degrees, scales, winners,
        source, count, column, mode, width, stride, unroll,
    )  # fmt: skip
    tl.store(out + row * width + column, total + own.to(tl.float32), mask=(row < count) & (column < width))


@Kernel
def _segments(
    partials: tl.tensor,
    leaders: tl.tensor,
    table: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    degrees: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    count: tl.int64,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    unroll: tl.constexpr,
) -> None:
    segment, column = items(height), columns(breadth)
    first = segment * SEGMENT
    row = count_at_most(indptr, count, first) - 1
    whole = tl.load(indptr + row + 1) >= first + SEGMENT
    place = (row, tl.load(indptr + row), column)
    state = _walk(
        _nothing(row, column), place, first, tl.where(whole, SEGMENT, 0),
        table, indices, degrees, scales, winners, mode, width, stride, unroll,
    )  # fmt: skip
    at, mask = segment[:, None] * width + column, whole[:, None] & (column < width)
    tl.store(partials + at, state[0], mask=mask)
    if leaders is not None:
        tl.store(leaders + at, state[1], mask=mask)


@triton.jit
def _reduce_rows(
    table: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    partials: tl.tensor,
    leaders: tl.tensor,
    degrees: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    row: tl.tensor,
    count: tl.tensor,
    column: tl.tensor,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    unroll: tl.constexpr,
) -> tl.tuple:
    """(total, winner, degree): from the edges before a row's whole segments, their partials, and the rest."""
    start = tl.load(indptr + row, mask=row < count, other=0)
    end = tl.load(indptr + row + 1, mask=row < count, other=0)
    state, place = _nothing(row, column), (row, start, column)
    low, high = (start + SEGMENT - 1) // SEGMENT, end // SEGMENT
    head = end - start if partials is None else tl.where(high > low, low * SEGMENT, end) - start
    state = _walk(state, place, start, head, table, indices, degrees, scales, winners, mode, width, stride, unroll)
    if partials is not None:
        merge: tl.constexpr = MAX if mode == MAX else ADD
        state = _walk(state, place, low, high - low, partials, None, None, None, leaders, merge, width, width, unroll)
        rest = high * SEGMENT
        tail = tl.where(high > low, end - rest, 0)
        state = _walk(state, place, rest, tail, table, indices, degrees, scales, winners, mode, width, stride, unroll)
    return state[0], state[1], end - start


@triton.jit
def _nothing(row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """The (total, winner) of no edges."""
    shape: tl.constexpr = (row.shape[0], column.shape[1])
    return tl.full(shape, 0, tl.float32), tl.full(shape, -1, tl.int32)


@triton.jit
def _walk(
    state: tl.tuple,
    place: tl.tuple,
    first: tl.tensor,
    length: tl.tensor,
    table: tl.tensor,
    indices: tl.tensor,
    degrees: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    unroll: tl.constexpr,
) -> tl.tuple:
    """Fold `length` edges from `first` into each row's (total, winner).

    With no `indices`, edge e leads to row e of `table`. `degrees` is the offsets by whose gaps a mean's
    gradient is divided, and `scales` multiply a sum's. Those and `winners` have a row for each of `table`'s.
    """
    total, winner = state
    row, start, column = place
    length = length.to(tl.int32)
    done, longest = 0, tl.max(length)
    while done < longest:
        for ahead in tl.static_range(unroll):
            present, edge = (done + ahead < length)[:, None], (first + done + ahead)[:, None]
            other = edge if indices is None else tl.load(indices + edge, mask=present, other=0).to(tl.int64)
            mask = present & (column < width)
            value = tl.load(table + other * stride + column, mask=mask, other=0).to(tl.float32)
            named = other.to(tl.int32)
            if winners is not None:
                named = tl.load(winners + other * width + column, mask=mask, other=-1)
            if mode == MAX:
                wins = present & ((value > total) | (value != value) | (winner < 0))  # NaN wins, so it is not hidden
                total, winner = tl.where(wins, value, total), tl.where(wins, named, winner)
            elif mode == ROUTE:  # a repeated edge wins only once
                before = tl.load(indices + edge - 1, mask=present & (edge > start[:, None]), other=-1)
                total += tl.where((named == row[:, None].to(tl.int32)) & (before != other), value, 0.0)
            else:
                if degrees is not None:
                    gap = tl.load(degrees + other + 1, mask=present, other=1)
                    gap -= tl.load(degrees + other, mask=present, other=0)
                    value *= 1.0 / gap.to(tl.int32).to(tl.float32)
                if scales is not None:
                    value *= tl.load(scales + other, mask=present, other=0)
                total += value
        done += unroll
    return total, winner
