"""The reduction of a block's rows in Triton, which aggregation and its gradients share.

A program reduces a tile of rows, each in the order of its edges, so there are no atomics and results
repeat. So that a hub does not hold up its launch, an earlier launch reduces every aligned run of
`SEGMENT` edges that lies within one row. The row then reads one partial result in place of each run.
"""

import math
from typing import NamedTuple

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


class Launch(NamedTuple):
    """A kernel's grid, and the constants that shape its tile."""

    grid: tuple[int, int]
    tile: dict[str, int]


class Partials(NamedTuple):
    """Each segment's result, and for max its winners. Both are None where no row can hold a whole segment."""

    totals: Tensor | None = None
    winners: Tensor | None = None


def from_column(matrix: Tensor, first: int) -> Tensor:
    """Its memory from one column of its first row on, so that a kernel's column 0 is that one."""
    return matrix.view(-1)[first:] if first else matrix


def _has_short_rows(block: Block) -> bool:
    """Whether the block's fanout keeps every row shorter than a segment."""
    return 0 < block.fanout < SEGMENT.value


def plan_launch(block: Block, width: int) -> Launch:
    """Several rows for four warps, or for long and uneven rows one warp each."""
    if _has_short_rows(block):  # the fewest rounds that read a whole row, all of one length
        rounds = math.ceil(block.fanout / IN_FLIGHT)
        unroll = math.ceil(block.fanout / rounds)
    elif block.num_edges < LONG_ROWS * block.num_dst:
        unroll = IN_FLIGHT // 2
    else:
        return _one_warp_each(block.num_dst, width)
    grid, tile = tiling(block.num_dst, width, triton_jit.TILE)
    return Launch(grid, {**tile, "unroll": unroll})


def _one_warp_each(count: int, width: int) -> Launch:
    grid, tile = tiling(count, width, triton_jit.TILE // 8)
    return Launch(grid, {**tile, "unroll": IN_FLIGHT, "num_warps": 1})


def reduce_hubs(
    table: Tensor,
    block: Block,
    mode: int,
    width: int,
    *,
    first: int = 0,
    mean_indptr: Tensor | None = None,
    scales: Tensor | None = None,
    winners: Tensor | None = None,
) -> Partials:
    """Reduce `width` columns of `table` from `first` over each segment. Only those within one row are written.

    The other keywords serve the backward pass, and are described at `_walk`.
    """
    segments = block.num_edges // SEGMENT.value
    if _has_short_rows(block) or segments == 0:
        return Partials()
    totals = empty(table, segments, width, dtype=torch.float32)
    partial_winners = empty(block.indices, segments, width) if mode == MAX.value else None
    grid, tile = _one_warp_each(segments, width)
    _segments(
        grid,
        totals,
        partial_winners,
        from_column(table, first),
        block.indptr,
        block.indices,
        block.shares,
        mean_indptr,
        scales,
        winners,
        block.num_dst,
        mode=mode,
        width=width,
        stride=table.size(1),
        **tile,
    )
    return Partials(totals, partial_winners)


@Kernel
def _segments(
    partials: tl.tensor,
    partial_winners: tl.tensor,
    table: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    shares: tl.tensor,
    mean_indptr: tl.tensor,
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
    """Reduce a tile of segments. One that spans two rows is left unwritten, and is never read."""
    segment = items(height)
    column = columns(breadth)
    first = segment * SEGMENT
    row = count_at_most(indptr, count, first) - 1
    whole = tl.load(indptr + row + 1) >= first + SEGMENT
    place = (row, tl.load(indptr + row), column)
    state = _walk(
        _empty_state(row, column), place, first, tl.where(whole, SEGMENT, 0),
        table, indices, shares, mean_indptr, scales, winners, mode, width, stride, unroll,
    )  # fmt: skip
    at = segment[:, None] * width + column
    mask = whole[:, None] & (column < width)
    tl.store(partials + at, state[0], mask=mask)
    if partial_winners is not None:
        tl.store(partial_winners + at, state[1], mask=mask)


@triton.jit
def reduce_rows(
    table: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    shares: tl.tensor,
    partials: tl.tensor,
    partial_winners: tl.tensor,
    mean_indptr: tl.tensor,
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
    """(total, winner, degree): from a row's edges before its whole segments, their partials, and the edges after."""
    start = tl.load(indptr + row, mask=row < count, other=0)
    end = tl.load(indptr + row + 1, mask=row < count, other=0)
    state = _empty_state(row, column)
    place = (row, start, column)
    # The segments from `low` to `high` lie wholly within the row.
    low = (start + SEGMENT - 1) // SEGMENT
    high = end // SEGMENT
    head = end - start if partials is None else tl.where(high > low, low * SEGMENT, end) - start
    state = _walk(
        state, place, start, head, table, indices, shares, mean_indptr, scales, winners, mode, width, stride, unroll
    )
    if partials is not None:
        merge: tl.constexpr = MAX if mode == MAX else ADD
        state = _walk(
            state,
            place,
            low,
            high - low,
            partials,
            None,
            None,
            None,
            None,
            partial_winners,
            merge,
            width,
            width,
            unroll,
        )
        rest = high * SEGMENT
        tail = tl.where(high > low, end - rest, 0)
        state = _walk(
            state, place, rest, tail, table, indices, shares, mean_indptr, scales, winners, mode, width, stride, unroll
        )
    return state[0], state[1], end - start


@triton.jit
def _empty_state(row: tl.tensor, column: tl.tensor) -> tl.tuple:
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
    shares: tl.tensor,
    mean_indptr: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    unroll: tl.constexpr,
) -> tl.tuple:
    """Fold `length` edges from `first` into each row's (total, winner).

    `place` is (each row's number, its first edge, the columns). With no `indices`, edge e leads to row e of `table`.
    For a mean's gradient, `mean_indptr` is the forward block's offsets, and a value is divided by the degree that they
    give. For a sum's gradient, it is multiplied by `scales`. Those and `winners` have a row for each of `table`'s.
    In a weighted mean, a value is multiplied by its edge's `shares`.
    """
    total, winner = state
    row, start, column = place
    length = length.to(tl.int32)
    done = 0
    longest = tl.max(length)
    while done < longest:
        for ahead in tl.static_range(unroll):
            present = (done + ahead < length)[:, None]
            edge = (first + done + ahead)[:, None]
            other = edge if indices is None else tl.load(indices + edge, mask=present, other=0).to(tl.int64)
            mask = present & (column < width)
            value = tl.load(table + other * stride + column, mask=mask, other=0).to(tl.float32)
            candidate = other.to(tl.int32)
            if winners is not None:
                candidate = tl.load(winners + other * width + column, mask=mask, other=-1)
            if mode == MAX:
                wins = present & ((value > total) | (value != value) | (winner < 0))  # NaN wins, so it is not hidden
                total = tl.where(wins, value, total)
                winner = tl.where(wins, candidate, winner)
            elif mode == ROUTE:  # a repeated edge wins only once
                previous = tl.load(indices + edge - 1, mask=present & (edge > start[:, None]), other=-1)
                total += tl.where((candidate == row[:, None].to(tl.int32)) & (previous != other), value, 0.0)
            else:
                if mean_indptr is not None:
                    degree = tl.load(mean_indptr + other + 1, mask=present, other=1)
                    degree -= tl.load(mean_indptr + other, mask=present, other=0)
                    value *= 1.0 / degree.to(tl.int32).to(tl.float32)
                if scales is not None:
                    value *= tl.load(scales + other, mask=present, other=0)
                if shares is not None:
                    value *= tl.load(shares + edge, mask=present, other=0)
                total += value
        done += unroll
    return total, winner
