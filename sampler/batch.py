"""The blocks sampled around one set of seed nodes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows, checks
from sagehop.runtime import backends
from sagehop.runtime.hashing import Key, Purpose, derive
from sagehop.sampler.block import Block, Origin
from sagehop.sampler.capacity import HopSize
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.row_order import RowOrder


class Hop(NamedTuple):
    """A block, and the graph's int32 node id of each of its targets, or -1 for padding."""

    block: Block
    targets: Tensor


class Batch:
    """What a model needs to compute its output for `seeds`.

    Attributes:
        seeds: int64. The graph's ids of the nodes that get an output, in order.
        blocks: One block for each layer, outermost first. Each one's targets are the next one's sources.
        n_id: int64. The graph's ids of `blocks[0]`'s sources. Every block's sources and targets are a
            prefix of it, and so are the seeds.
        fullness: Its seeds as a share of a full batch's, so below 1 only for an epoch's short last batch.

    `blocks` and `n_id` are made on first use. `GraphSAGE` needs neither: it reads `_hops`, whose
    outermost block still has the whole graph as its sources, and which on a GPU may be padded.
    """

    def __init__(self, seeds: Tensor, hops: Sequence[Hop]) -> None:
        self.seeds = seeds
        self.fullness: float | Tensor = 1.0
        self.padded_hops = tuple(hops)
        self._row_order = RowOrder()

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        outermost, *inner = (hop.block for hop in self.hops)
        blocks = (self._relabelled[0], *inner)
        for block in (*blocks, outermost):  # that one has the `indptr` of its relabelled twin
            block.hand_out()
        return blocks

    @cached_property
    def n_id(self) -> Tensor:
        sources = self._relabelled[1]
        self._row_order.n_id = sources
        return sources.long()

    def check_table(self, x: Tensor | SparseRows) -> None:
        """Refuse an `x` that has a row for each node of the graph, but may have them in the order of `n_id`."""
        self._row_order.check(x)

    @cached_property
    def _relabelled(self) -> tuple[Block, Tensor]:
        return relabel(self.hops[0])

    @cached_property
    def hops(self) -> tuple[Hop, ...]:
        """`_hops` with no padding. The host waits once, for all their sizes."""
        if self.padded_hops[0].block.capacity is None:
            return self.padded_hops
        sizes = torch.stack(
            [size for block, nodes in self.padded_hops for size in ((nodes >= 0).sum(), block.indptr[-1])]
        )
        hops, num_src = [], self.padded_hops[0].block.num_src
        for (block, nodes), (num_dst, num_edges) in zip(self.padded_hops, sizes.view(-1, 2).tolist(), strict=True):
            # Copies, as nothing checks a padded block again if a user edits these.
            csr = block.indptr[: num_dst + 1].clone(), block.indices[:num_edges].clone()
            targets = nodes[:num_dst]
            origin = None if block._origin is None else block._origin._replace(targets=targets)
            hops.append(Hop(Block.trusted(*csr, num_src, block.fanout, origin=origin), targets))
            num_src = num_dst
        return tuple(hops)

    def to(self, device: torch.device | str) -> "Batch":
        seeds = self.seeds.to(device)
        if seeds is self.seeds:
            return self
        moved = Batch(seeds, [Hop(hop.block.to(device), hop.targets.to(device)) for hop in self.hops])
        moved.fullness, moved._row_order = self.fullness, self._row_order
        return moved

    def __repr__(self) -> str:
        return f"Batch(seeds={len(self.seeds)}, hops={len(self.padded_hops)})"


def sample_batch(
    graph: Graph,
    seeds: Tensor,
    fanouts: Sequence[int],
    seed: int,
    step: Key,
    capacities: Sequence[HopSize] | None = None,
) -> Batch:
    """Sample outward from `seeds`, every target afresh at each hop. The caller has checked the arguments.

    With `capacities`, every hop is padded, and `seeds` may end with -1.
    """
    hops, targets = [], seeds.int()
    for depth, fanout in enumerate(fanouts):
        key = derive(Purpose.NEIGHBOURS, seed, step, depth)
        hop = sample_hop(graph, targets, fanout, key, capacities[depth] if capacities else None)
        if depth < len(fanouts) - 1:
            block, targets = relabel(hop)
            hop = Hop(block, hop.targets)
        hops.append(hop)
    return Batch(seeds, hops[::-1])


def sample_hop(graph: Graph, targets: Tensor, fanout: int = -1, key: Key = 0, capacity: HopSize | None = None) -> Hop:
    """A block into the int32 `targets`, whose sources are all the graph's nodes."""
    edges, sources = (capacity.edges, capacity.sources) if capacity else (None, None)
    csr = kernels_for(targets).sample(graph.indptr, graph.indices, targets, fanout, key, edges)
    if not backends.is_gpu(targets.device):
        _check_neighbours(graph, csr[1])
    origin = None if fanout < 0 else Origin(graph.indptr, targets)
    return Hop(Block.trusted(*csr, graph.num_nodes, fanout, sources, origin), targets)


def _check_neighbours(graph: Graph, neighbours: Tensor) -> None:
    """The graph may have been edited through NumPy since its check. As unsigned numbers, negative ids are too large."""
    if len(neighbours) and neighbours.numpy().view(np.uint32).max() >= graph.num_nodes:
        checks.refuse_edited(graph.indptr, graph.indices, graph.num_nodes)


def relabel(hop: Hop) -> tuple[Block, Tensor]:
    """The block with only the sources that it uses, targets first, and those sources' node ids."""
    block, targets = hop
    block.check()
    sources, local = kernels_for(targets).relabel(targets, block.indices, block.num_src, block.capacity)
    return Block.trusted(block.indptr, local, len(sources), block.fanout, block.capacity, block._origin), sources
