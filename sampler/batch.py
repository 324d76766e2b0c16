"""The blocks sampled around one set of seed nodes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime.hashing import Purpose, derive
from sagehop.sampler.block import Block
from sagehop.sampler.kernels import kernels_for


class Hop(NamedTuple):
    """A block, and the graph's int32 node id of each of its targets."""

    block: Block
    targets: Tensor


class Batch:
    """What a model needs to compute its output for `seeds`.

    Attributes:
        seeds: int64. The graph's ids of the nodes that get an output, in order.
        blocks: One block for each layer, outermost first. Each one's targets are the next one's sources.
        n_id: int64. The graph's ids of `blocks[0]`'s sources. Every block's sources and targets are a
            prefix of it, and so are the seeds.

    `blocks` and `n_id` are made on first use. `GraphSAGE` needs neither: it reads `_hops`, whose
    outermost block still has the whole graph as its sources.
    """

    def __init__(self, seeds: Tensor, hops: Sequence[Hop]) -> None:
        self.seeds = seeds
        self._hops = tuple(hops)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return (self._relabelled[0], *(hop.block for hop in self._hops[1:]))

    @cached_property
    def n_id(self) -> Tensor:
        return self._relabelled[1].long()

    @cached_property
    def _relabelled(self) -> tuple[Block, Tensor]:
        return relabel(self._hops[0])

    def to(self, device: torch.device | str) -> "Batch":
        hops = [Hop(hop.block.to(device), hop.targets.to(device)) for hop in self._hops]
        return Batch(self.seeds.to(device), hops)

    def __repr__(self) -> str:
        return f"Batch(seeds={len(self.seeds)}, hops={len(self._hops)})"


def sample_batch(graph: Graph, seeds: Tensor, fanouts: Sequence[int], seed: int, step: int) -> Batch:
    """Sample outward from `seeds`, every target afresh at each hop. The caller has checked the arguments."""
    hops, targets = [], seeds.int()
    for depth, fanout in enumerate(fanouts):
        hop = sample_hop(graph, targets, fanout, derive(Purpose.NEIGHBOURS, seed, step, depth))
        if depth < len(fanouts) - 1:
            block, targets = relabel(hop)
            hop = Hop(block, hop.targets)
        hops.append(hop)
    return Batch(seeds, hops[::-1])


def sample_hop(graph: Graph, targets: Tensor, fanout: int = -1, key: int = 0) -> Hop:
    """A block into the int32 `targets`, whose sources are all the graph's nodes."""
    csr = kernels_for(targets).sample(graph.indptr, graph.indices, targets, fanout, key)
    return Hop(Block._trusted(*csr, graph.num_nodes), targets)


def relabel(hop: Hop) -> tuple[Block, Tensor]:
    """The block with only the sources that it uses, targets first, and those sources' node ids."""
    block, targets = hop
    sources, local = kernels_for(targets).relabel(targets, block.indices, block.num_src)
    return Block._trusted(block.indptr, local, len(sources)), sources
