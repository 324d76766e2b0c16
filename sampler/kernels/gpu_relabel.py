"""Numbering a hop's nodes in the order of their first appearance, in Triton."""

import torch
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda.triton_jit import Kernel, empty, items, scattered

NEVER = tl.constexpr(2**62)  # later than any place in a list of nodes


def relabel(targets: Tensor, neighbours: Tensor, num_nodes: int, capacity: int | None = None) -> tuple[Tensor, Tensor]:
    """Find each node's first appearance among the targets and neighbours, and number those in order."""
    count = len(targets) + len(neighbours)
    tile = scattered()

    # `earliest` arrives uninitialised. Clearing only what will be read keeps the cost that of the batch.
    earliest = empty(targets, num_nodes, dtype=torch.int64)
    nodes = empty(targets, count)
    kept = empty(nodes, count)
    _forget.over(count, nodes, targets.contiguous(), neighbours.contiguous(), earliest, count, len(targets), tile=tile)
    _claim.over(count, nodes, earliest, count, tile=tile)
    _mark.over(count, nodes, earliest, kept, count, len(targets), tile=tile)
    ranks = kept.cumsum(0, dtype=torch.int32)

    if capacity is None:
        capacity = int(ranks[-1:].sum())  # the last rank, or 0 if there are no nodes; the host waits here
    sources = empty(nodes, capacity)
    local = empty(nodes, len(neighbours))
    _place.over(count, nodes, earliest, ranks, sources, local, count, len(targets), capacity, tile=tile)
    return sources, local


@Kernel
def _forget(
    nodes: tl.tensor,
    targets: tl.tensor,
    neighbours: tl.tensor,
    earliest: tl.tensor,
    count: tl.int64,
    num_targets: tl.int64,
    tile: tl.constexpr,
) -> None:
    """List the targets and then the neighbours in `nodes`, and clear their places in `earliest`."""
    at = items(tile)
    is_target = at < num_targets
    neighbour = tl.load(neighbours + (at - num_targets), mask=~is_target & (at < count), other=-1)
    node = tl.where(is_target, tl.load(targets + at, mask=is_target, other=-1), neighbour)
    tl.store(nodes + at, node, mask=at < count)
    tl.store(earliest + node, NEVER, mask=node >= 0)


@Kernel
def _claim(nodes: tl.tensor, earliest: tl.tensor, count: tl.int64, tile: tl.constexpr) -> None:
    """Note each node's first place in `nodes`. A minimum does not depend on the order in which the threads arrive."""
    at = items(tile)
    node = tl.load(nodes + at, mask=at < count, other=-1)
    tl.atomic_min(earliest + node, at, mask=node >= 0, sem="relaxed")


@Kernel
def _mark(
    nodes: tl.tensor, earliest: tl.tensor, kept: tl.tensor, count: tl.int64, targets: tl.int64, tile: tl.constexpr
) -> None:
    """Set `kept` to 1 for the sources: every target, and each other node where it first appears."""
    at = items(tile)
    node = tl.load(nodes + at, mask=at < count, other=-1)
    first = tl.load(earliest + node, mask=node >= 0, other=0)
    tl.store(kept + at, ((node >= 0) & ((first == at) | (at < targets))).to(tl.int32), mask=at < count)


@Kernel
def _place(
    nodes: tl.tensor,
    earliest: tl.tensor,
    ranks: tl.tensor,
    sources: tl.tensor,
    local: tl.tensor,
    count: tl.int64,
    targets: tl.int64,
    capacity: tl.int64,
    tile: tl.constexpr,
) -> None:
    """Write the sources, the padding after them, and each neighbour's place among them. `ranks` count from 1."""
    at = items(tile)
    node = tl.load(nodes + at, mask=at < count, other=-1)
    first = tl.load(earliest + node, mask=node >= 0, other=0)
    place = tl.load(ranks + tl.where(at < targets, at, first), mask=node >= 0, other=0) - 1
    tl.store(sources + place, node, mask=(node >= 0) & ((first == at) | (at < targets)))
    tl.store(sources + at, -1, mask=(at >= tl.load(ranks + count - 1)) & (at < capacity))
    tl.store(local + at - targets, place, mask=(at >= targets) & (at < count))
