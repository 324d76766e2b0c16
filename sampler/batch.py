"""The blocks sampled around one set of seed nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows
from sagehop.runtime.hashing import Key
from sagehop.sampler.block import Block, Origin
from sagehop.sampler.capacity import HopSize
from sagehop.sampler.hops import GraphTopology, SampledHop, sample_outward
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.row_order import RowOrder
from sagehop.sampler.rules import EVERY_EDGE, Rule, rule_for

Fullness = float | Tensor | Callable[[], float | Tensor]  # the value, or a function that computes it on first use


class Hop(NamedTuple):
    """A block, and the graph's int32 node id of each of its targets, or -1 for padding."""

    block: Block
    targets: Tensor

    def to(self, device: torch.device | str) -> "Hop":
        return Hop(self.block.to(device), self.targets.to(device))


class Batch:
    """What a model needs to compute its output for `seeds`.

    Attributes:
        seeds: int64. The graph's ids of the nodes that get an output, in order.
        blocks: One block for each layer, outermost first. Each one's targets are the next one's sources.
        n_id: int64. The graph's ids of `blocks[0]`'s sources. Every block's sources and targets are a
            prefix of it, and so are the seeds.
        fullness: Its seeds as a share of a full batch's, so below 1 only for an epoch's short last batch.

    `blocks` and `n_id` are made on first use. `GraphSAGE` needs neither. It reads `hops`, whose outermost block
    still has the whole graph as its sources, or `padded_hops`, which are those as a GPU sampled them.
    """

    def __init__(
        self, seeds: Tensor, hops: Sequence[Hop], fullness: Fullness = 1.0, row_order: RowOrder | None = None
    ) -> None:
        self.seeds = seeds
        self.padded_hops = tuple(hops)
        self._fullness = fullness
        self._row_order = RowOrder() if row_order is None else row_order

    @property
    def fullness(self) -> float | Tensor:
        if callable(self._fullness):
            self._fullness = self._fullness()
        return self._fullness

    @cached_property
    def hops(self) -> tuple[Hop, ...]:
        """`padded_hops` with no padding, outermost first."""
        if self.padded_hops[0].block.capacity is None:
            return self.padded_hops
        return _without_padding(self.padded_hops)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        outermost, _ = self._relabelled
        outermost.hand_out()
        for hop in self.hops:  # the first too, as it shares its `indptr` with `outermost`
            hop.block.hand_out()
        inner = [hop.block for hop in self.hops[1:]]
        return (outermost, *inner)

    @cached_property
    def n_id(self) -> Tensor:
        _, sources = self._relabelled
        self._row_order.n_id = sources
        return sources.long()

    @property
    def n_id_was_read(self) -> bool:
        return "n_id" in self.__dict__  # where `cached_property` keeps it

    @cached_property
    def _relabelled(self) -> tuple[Block, Tensor]:
        return relabel(self.hops[0])

    def check_table(self, x: Tensor | SparseRows) -> None:
        """Refuse an `x` that has a row for each node of the graph, but may have them in the order of `n_id`."""
        self._row_order.check(x)

    def to(self, device: torch.device | str) -> "Batch":
        seeds = self.seeds.to(device)
        if seeds is self.seeds:
            return self
        fullness = self.fullness
        if isinstance(fullness, Tensor):
            fullness = fullness.to(device)
        return Batch(seeds, [hop.to(device) for hop in self.hops], fullness, self._row_order)

    def __repr__(self) -> str:
        return f"Batch(seeds={len(self.seeds)}, hops={len(self.padded_hops)})"


def sample_hops(
    graph: Graph, seeds: Tensor, fanouts: Sequence[int], seed: int, step: Key, capacities: Sequence[HopSize] | None
) -> list[Hop]:
    """A batch's hops, outermost first, with every target sampled afresh in each. The caller has checked the arguments.

    With `capacities`, every hop is padded, and `seeds` may end with -1.
    """
    rules = [rule_for(fanout) for fanout in fanouts]
    topology = GraphTopology(graph)
    sample = sample_outward(topology, seeds.int(), rules, seed, step, relabel_last=False, capacities=capacities)
    hops = []
    for depth, sampled in enumerate(sample.hops):
        capacity = capacities[depth].sources if capacities else None
        hops.append(_as_hop(graph, sampled, rules[depth], capacity))
    return hops[::-1]


def sample_hop(graph: Graph, targets: Tensor, fanout: int = EVERY_EDGE) -> Hop:
    """One hop into the int32 `targets`, whose sources are all the graph's nodes. Each call gives the same edges."""
    rule = rule_for(fanout)
    indptr, neighbours, _ = GraphTopology(graph).expand(targets, rule, key=0)
    sampled = SampledHop(targets, indptr, neighbours, graph.num_nodes, positions=None)
    return _as_hop(graph, sampled, rule, capacity=None)


def relabel(hop: Hop) -> tuple[Block, Tensor]:
    """The block with only the sources that it uses, targets first, and those sources' node ids."""
    block, targets = hop
    block.check()
    sources, indices = kernels_for(targets).relabel(targets, block.indices, block.num_src, block.capacity)
    return Block.trusted(block.indptr, indices, len(sources), block.fanout, block.capacity, block.origin), sources


def _as_hop(graph: Graph, sampled: SampledHop[None], rule: Rule, capacity: int | None) -> Hop:
    origin = None if rule.fanout == EVERY_EDGE else Origin(graph.indptr, sampled.targets)
    block = Block.trusted(sampled.indptr, sampled.indices, sampled.num_src, rule.fanout, capacity, origin)
    return Hop(block, sampled.targets)


def _without_padding(padded_hops: Sequence[Hop]) -> tuple[Hop, ...]:
    counts = []
    for block, targets in padded_hops:
        counts.append((targets >= 0).sum())
        counts.append(block.indptr[-1])
    sizes = torch.stack(counts).view(-1, 2).tolist()  # the host waits once, for all of them

    hops = []
    num_src = padded_hops[0].block.num_src
    for (block, padded_targets), (num_dst, num_edges) in zip(padded_hops, sizes, strict=True):
        # Copies, as nothing checks a padded block again if a user edits these.
        indptr = block.indptr[: num_dst + 1].clone()
        indices = block.indices[:num_edges].clone()
        targets = padded_targets[:num_dst]
        origin = None if block.origin is None else Origin(block.origin.indptr, targets)
        hops.append(Hop(Block.trusted(indptr, indices, num_src, block.fanout, origin=origin), targets))
        num_src = num_dst
    return tuple(hops)
