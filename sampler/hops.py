"""The hop loop, which every loader samples with."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.runtime import backends
from sagehop.runtime.hashing import Key, Purpose, derive
from sagehop.sampler.capacity import HopSize
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.rules import Rule

# Where the sampled edges lie in the graph: an int64 `Tensor` if the topology keeps that, else `None`.
Positions = TypeVar("Positions", covariant=True)


class Topology(Protocol[Positions]):
    """The edges that a loader samples from."""

    @property
    def num_nodes(self) -> int: ...

    def expand(
        self, targets: Tensor, rule: Rule, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor, Positions]:
        """(indptr, neighbours, positions) of the edges that `rule` gives the targets. The neighbours are valid ids."""


class GraphTopology:
    """A `Graph`'s edges, read in place. The neighbours come straight from the kernel, and no positions are kept."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.num_nodes = graph.num_nodes

    def expand(self, targets: Tensor, rule: Rule, key: Key, capacity: int | None = None) -> tuple[Tensor, Tensor, None]:
        indptr, neighbours = rule.pick_neighbours(self.graph, targets, key, capacity)
        if not backends.is_gpu(targets.device):
            self._check(neighbours)
        return indptr, neighbours, None

    def _check(self, neighbours: Tensor) -> None:
        """A graph on the CPU may have been edited through NumPy since its own check."""
        ids = neighbours.numpy().view(np.uint32)  # as unsigned numbers, negative ids are too large
        if len(ids) > 0 and ids.max() >= self.num_nodes:
            checks.refuse_edited(self.graph.indptr, self.graph.indices, self.num_nodes)


class SampledHop(NamedTuple, Generic[Positions]):
    """The edges of one hop, as a CSR row for each target.

    Attributes:
        targets: int32. The graph's ids of the nodes that were expanded.
        indptr: int64. Where each target's edges start.
        indices: int32. Each edge's source, as a place in `Sample.nodes`; or as a node id, if it was not relabelled.
        num_src: Every index is below this: the nodes reached so far, or all the graph's if it was not relabelled.
        positions: Each edge's position in the graph, if the topology keeps them.
    """

    targets: Tensor
    indptr: Tensor
    indices: Tensor
    num_src: int
    positions: Positions


class Sample(NamedTuple, Generic[Positions]):
    """What the hop loop found.

    Attributes:
        hops: From the seeds outward.
        nodes: int32. The seeds, and then each other node that a relabelled hop reached, in order of first appearance.
    """

    hops: list[SampledHop[Positions]]
    nodes: Tensor


def sample_outward(
    topology: Topology[Positions],
    seeds: Tensor,
    rules: Sequence[Rule],
    seed: int,
    step: Key = 0,
    *,
    frontier_only: bool = False,
    relabel_last: bool = True,
    capacities: Sequence[HopSize] | None = None,
) -> Sample[Positions]:
    """Sample one hop for each rule, from the int32 `seeds` outward. The caller has checked the arguments.

    Args:
        seed, step: With the hop's number and a node's id, they fix that node's edges.
        frontier_only: Expand each node once, in the hop after the one that reached it. By default every node
            reached so far is expanded afresh at each hop.
        relabel_last: False leaves node ids in the last hop, for a model that reads the features by id.
        capacities: On a GPU, the size to pad each hop to with -1. Then `seeds` may end with -1 and `step` may be a
            tensor. It does not go with `frontier_only`, as the host does not know where a padded frontier starts.
    """
    kernels = kernels_for(seeds)
    hops = []
    nodes = seeds
    targets = seeds
    for depth, rule in enumerate(rules):
        edge_capacity = capacities[depth].edges if capacities else None
        source_capacity = capacities[depth].sources if capacities else None
        key = derive(Purpose.NEIGHBOURS, seed, step, depth)
        indptr, neighbours, positions = topology.expand(targets, rule, key, edge_capacity)

        if depth == len(rules) - 1 and not relabel_last:
            hops.append(SampledHop(targets, indptr, neighbours, topology.num_nodes, positions))
            break

        known = nodes.size(0)
        nodes, indices = kernels.relabel(nodes, neighbours, topology.num_nodes, source_capacity)
        hops.append(SampledHop(targets, indptr, indices, nodes.size(0), positions))
        targets = nodes[known:] if frontier_only else nodes
    return Sample(hops, nodes)
