"""The edges that a loader samples from, and what one hop picks of them."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph, Relation, checks
from sagehop.runtime import backends
from sagehop.runtime.hashing import Key
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.kernels.hidden import Hidden
from sagehop.sampler.rules import Rule


class Picked(NamedTuple):
    """Edges of one type, as a CSR row for each target.

    Attributes:
        indptr: int64. Where each target's edges start.
        sources: int32. Each edge's source.
        positions: int64. Where each edge lies in the graph, if the topology keeps that.
        spans: int64 (targets, 2). Where the edges have times or some are hidden, the first position and the number of
            those that each target sees.
        ages: float32. Where they have times, how long before its target's time each edge happened.
        shares: float32. Where the edges have weights, each one's share of its row. A row of no weight has zeros.
    """

    indptr: Tensor
    sources: Tensor
    positions: Tensor | None = None
    spans: Tensor | None = None
    ages: Tensor | None = None
    shares: Tensor | None = None

    def with_sources(self, sources: Tensor) -> "Picked":
        return Picked(self.indptr, sources, self.positions, self.spans, self.ages, self.shares)


class Topology(Protocol):
    def count(self, node_type: str) -> int:
        """The nodes of this type."""

    def expand(
        self, edge_type: EdgeType, targets: Frontier, rule: Rule, key: Key, capacity: int | None = None
    ) -> Picked:
        """The edges that `rule` gives the targets. Their sources are valid node ids."""


class GraphTopology:
    """A `Graph`'s edges, read in place, but for those that are `hidden`."""

    def __init__(self, graph: Graph, hidden: Mapping[EdgeType, Hidden] | None = None) -> None:
        self.graph = graph
        self._hidden = hidden or {}

    def count(self, node_type: str) -> int:
        return len(self.graph.nodes[node_type])

    def expand(
        self, edge_type: EdgeType, targets: Frontier, rule: Rule, key: Key, capacity: int | None = None
    ) -> Picked:
        return pick(self.graph.edges[edge_type], targets, rule, key, capacity, self._hidden.get(edge_type))


def pick(
    relation: Relation,
    targets: Frontier,
    rule: Rule,
    key: Key,
    capacity: int | None = None,
    hidden: Hidden | None = None,
) -> Picked:
    """Of bare edges, the sources come straight from the kernel. No positions are kept.

    Targets that have no times see every edge.
    """
    edge_times = None if targets.moments is None else relation.time
    if edge_times is None and relation.weight is None and hidden is None:
        picked = Picked(*rule.pick_neighbours(relation, targets.nodes, key, capacity))
    else:
        picked = _pick_within_spans(relation, edge_times, targets, rule, key, capacity, hidden)
    if not backends.is_gpu(targets.nodes.device):
        _check_sources(relation, picked.sources)
    return picked


def seen_degrees(graph: Graph, rows: Tensor) -> Tensor:
    """The edges of all types into the seeds of some rows of `graph.y`: under time, those that each one sees."""
    nodes, times = graph.seeds(rows)
    total = torch.zeros_like(nodes)
    for edge_type in graph.types.into(graph.labelled):
        relation = graph.edges[edge_type]
        total += kernels_for(nodes).spans(relation.indptr, relation.indices, nodes.int(), relation.time, times)[:, 1]
    return total


def _pick_within_spans(
    relation: Relation,
    edge_times: Tensor | None,
    targets: Frontier,
    rule: Rule,
    key: Key,
    capacity: int | None,
    hidden: Hidden | None,
) -> Picked:
    kernels = kernels_for(targets.nodes)
    times = targets.times
    spans = kernels.spans(relation.indptr, relation.indices, targets.nodes, edge_times, times)
    if hidden is not None:
        hidden = hidden._replace(rows=kernels.hide(spans, hidden.positions))
    if edge_times is None and relation.weight is None:
        return Picked(*rule.pick_neighbours(relation, targets.nodes, key, capacity, spans, hidden), spans=spans)

    indptr, positions = rule.pick(relation, targets.nodes, key, capacity, spans, hidden)
    shares = None
    if relation.weight is not None:
        shares = kernels.shares(relation.weight, indptr, positions, rule.drawn_by_weight(spans[:, 1]))
    if edge_times is None or times is None:
        return Picked(indptr, kernels.look_up(relation.indices, positions, torch.int32), spans=spans, shares=shares)
    sources, ages = kernels.follow_timed(relation.indices, edge_times, indptr, positions, times)
    return Picked(indptr, sources, spans=spans, ages=ages, shares=shares)


def _check_sources(relation: Relation, sources: Tensor) -> None:
    """A graph on the CPU may have been edited through NumPy since its own check."""
    ids = sources.numpy().view(np.uint32)  # as unsigned numbers, negative ids are too large
    if len(ids) > 0 and ids.max() >= relation.num_src:
        checks.refuse_edited(relation.indptr, relation.indices, relation.num_src)
