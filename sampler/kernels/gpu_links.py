"""Hiding a batch's own edges and striking out known ones, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda.triton_jit import Kernel, count_at_most, count_in_rows, empty, items, scattered
from sagehop.sampler.kernels.gpu_time import whole_row


def locate(indptr: Tensor, indices: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    positions = empty(indptr, len(sources))
    _locate.over(len(sources), positions, indptr, indices, sources, targets, len(sources), tile=scattered())
    return positions


def hide(spans: Tensor, positions: Tensor) -> Tensor:
    rows = torch.empty_like(spans)
    _hide.over(len(spans), rows, spans, positions, len(spans), len(positions), tile=scattered())
    return rows


def strike(scores: Tensor, indptr: Tensor, indices: Tensor, sources: Tensor, candidates: Tensor, own: bool) -> None:
    cells = scores.numel()
    _strike.over(cells, scores, indptr, indices, sources, candidates, len(candidates), cells, own=own, tile=scattered())


@triton.jit
def hidden_before(gaps: tl.tensor, low: tl.tensor, count: tl.tensor, place: tl.tensor) -> tl.tensor:
    """How many of a row's hidden edges come before the edge that would be at `place` if the row had none."""
    return count_in_rows(gaps, low, count, place - low, False)


@triton.jit
def _position_of(
    indptr: tl.tensor, indices: tl.tensor, targets: tl.tensor, row: tl.tensor, inside: tl.tensor, source: tl.tensor
) -> tl.tensor:
    """That of `source` in the sorted rows of `targets[row]`, or -1."""
    first, degree = whole_row(indptr, targets, row, inside)
    rank = count_in_rows(indices, first, degree, source, True)
    found = tl.load(indices + first + rank, mask=rank < degree, other=-1)
    return tl.where((rank < degree) & (found == source), first + rank, -1)


@Kernel
def _locate(
    positions: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    count: tl.int64,
    tile: tl.constexpr,
) -> None:
    at = items(tile)
    source = tl.load(sources + at, mask=at < count, other=-1)
    tl.store(positions + at, _position_of(indptr, indices, targets, at, at < count, source), mask=at < count)


@Kernel
def _hide(
    rows: tl.tensor, spans: tl.tensor, positions: tl.tensor, count: tl.int64, hidden: tl.int64, tile: tl.constexpr
) -> None:
    row = items(tile)
    inside = row < count
    first = tl.load(spans + 2 * row, mask=inside, other=0)
    degree = tl.load(spans + 2 * row + 1, mask=inside, other=0)
    low = count_at_most(positions, hidden, first - 1)
    high = count_at_most(positions, hidden, first + degree - 1)
    tl.store(rows + 2 * row, low, mask=inside)
    tl.store(rows + 2 * row + 1, high - low, mask=inside)
    tl.store(spans + 2 * row + 1, degree - (high - low), mask=inside)


@Kernel
def _strike(
    scores: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    sources: tl.tensor,
    candidates: tl.tensor,
    width: tl.int64,
    cells: tl.int64,
    own: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    cell = items(tile)
    inside = cell < cells
    row = cell // width
    candidate = tl.load(candidates + cell % width, mask=inside, other=-1)
    is_struck = _position_of(indptr, indices, sources, row, inside, candidate) >= 0
    if own:
        is_struck |= tl.load(sources + row, mask=inside, other=-1) == candidate
    tl.store(scores + cell, float("-inf"), mask=inside & is_struck)
