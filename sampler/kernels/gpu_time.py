"""Sampling under time, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda.triton_jit import Kernel, count_at_most, count_in_rows, empty, items, scattered


def spans(indptr: Tensor, indices: Tensor, targets: Tensor, edge_times: Tensor | None, times: Tensor | None) -> Tensor:
    count = len(targets)
    out = empty(indptr, count, 2)
    _spans.over(count, out, indptr, targets, edge_times, None if edge_times is None else times, count, tile=scattered())
    return out


def follow_timed(
    indices: Tensor, edge_times: Tensor, indptr: Tensor, positions: Tensor, times: Tensor
) -> tuple[Tensor, Tensor]:
    edges = len(positions)
    sources = empty(indices, edges)
    ages = empty(indices, edges, dtype=torch.float32)
    _follow.over(
        edges, sources, ages, indices, edge_times, indptr, positions, times, len(times), edges, tile=scattered()
    )
    return sources, ages


def first_places(keys: Tensor) -> Tensor:
    """A stable sort leaves each key's first place at the start of its run."""
    rising, places = keys.sort(stable=True)
    return places[torch.searchsorted(rising, keys)].int()


@triton.jit
def whole_row(indptr: tl.tensor, targets: tl.tensor, row: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """The first position and the degree of these rows' targets. Padding has no edges."""
    node = tl.load(targets + row, mask=inside, other=-1).to(tl.int64)
    first = tl.load(indptr + node, mask=node >= 0, other=0)
    return first, tl.load(indptr + node + 1, mask=node >= 0, other=0) - first


@Kernel
def _spans(
    out: tl.tensor,
    indptr: tl.tensor,
    targets: tl.tensor,
    edge_times: tl.tensor,
    times: tl.tensor,
    count: tl.int64,
    tile: tl.constexpr,
) -> None:
    row = items(tile)
    inside = row < count
    first, degree = whole_row(indptr, targets, row, inside)
    if edge_times is not None:
        degree = count_in_rows(edge_times, first, degree, tl.load(times + row, mask=inside, other=0), True)
    tl.store(out + 2 * row, first, mask=inside)
    tl.store(out + 2 * row + 1, degree, mask=inside)


@Kernel
def _follow(
    sources: tl.tensor,
    ages: tl.tensor,
    indices: tl.tensor,
    edge_times: tl.tensor,
    indptr: tl.tensor,
    positions: tl.tensor,
    times: tl.tensor,
    rows: tl.int64,
    edges: tl.int64,
    tile: tl.constexpr,
) -> None:
    edge = items(tile)
    position = tl.load(positions + edge, mask=edge < edges, other=-1)
    real = position >= 0
    now = tl.load(times + count_at_most(indptr, rows, edge) - 1, mask=real, other=0)
    tl.store(sources + edge, tl.load(indices + position, mask=real, other=-1), mask=edge < edges)
    tl.store(ages + edge, (now - tl.load(edge_times + position, mask=real, other=0)).to(tl.float32), mask=edge < edges)
