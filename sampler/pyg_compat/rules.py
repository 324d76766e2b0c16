"""From PyG's arguments to a rule for each hop and edge type, with the two rules that only PyG has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from torch import Tensor
from torch_geometric.sampler import NumNeighbors

from sagehop.graph import EdgeType
from sagehop.graph.types import EDGE
from sagehop.runtime import InputError
from sagehop.sampler.kernels import cpu
from sagehop.sampler.kernels.cpu_exact_weights import CHUNK, draw_in_turn
from sagehop.sampler.pyg_compat.arguments import as_fanouts
from sagehop.sampler.pyg_compat.edges import CopiedEdges
from sagehop.sampler.rules import EVERY_EDGE, MostRecent, Request, Rule, UniformWithReplacement, rule_for
from sagehop.sampler.sampling import Rules

Fanouts: TypeAlias = Sequence[int] | Mapping[tuple[str, ...], Sequence[int]] | NumNeighbors
HopFanouts = list[dict[EdgeType, int]]  # for each hop, from the seeds outward


@dataclass(frozen=True)
class RecentWithReplacement(UniformWithReplacement):
    """`fanout` independent draws among the last `fanout` edges that a target sees."""

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        return super()._sample(request.among_latest(self.fanout))


@dataclass(frozen=True, eq=False)
class ByWeightInTurn(Rule):
    """As many edges as `unweighted` gives, each drawn in proportion to weight. It runs on the CPU.

    Without replacement a draw is among the edges that are left, and those of no weight come last.
    """

    unweighted: Rule
    fanout: int
    edges: CopiedEdges

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        rows = self.edges.rows
        streams = request.targets
        spans = cpu.spans(rows.indptr, rows.indices, streams, None, None) if request.spans is None else request.spans
        offsets, positions = self.unweighted.pick(rows, streams, request.key, spans=spans)  # only its layout stays
        tables = self.edges.weights, self.edges.cumulative
        key = np.uint64(int(request.key))
        replace = self.unweighted.repeats_edges
        draw_in_turn(len(streams), CHUNK, *tables, streams, spans, offsets, key, replace, positions)
        return offsets, positions


def hop_fanouts(num_neighbors: Fanouts, edge_types: Collection[EdgeType] | None) -> HopFanouts:
    """PyG's `num_neighbors`, checked. A homogeneous graph has no `edge_types`."""
    values = num_neighbors.values if isinstance(num_neighbors, NumNeighbors) else num_neighbors
    if edge_types is None or not isinstance(values, Mapping):
        followed = [EDGE] if edge_types is None else edge_types
        return [dict.fromkeys(followed, fanout) for fanout in as_fanouts(values, "num_neighbors")]

    lists = {key: as_fanouts(value, "num_neighbors") for key, value in values.items()}
    default = num_neighbors.default if isinstance(num_neighbors, NumNeighbors) else None
    try:
        wrapped = NumNeighbors(lists, None if default is None else as_fanouts(default, "num_neighbors"))
        by_type = wrapped.get_values([tuple(each) for each in edge_types])
    except ValueError as error:
        raise InputError(f"num_neighbors does not fit the graph's edge types: {error}.") from error
    return [dict(zip(edge_types, hop, strict=True)) for hop in zip(*by_type.values(), strict=True)]


def rules_from(
    seeded: Collection[str], fanouts: HopFanouts, edges: Mapping[EdgeType, CopiedEdges], replace: bool, latest: bool
) -> Rules:
    """A hop follows only the edge types that can have an edge into the nodes which the hop before it reached."""
    rules = []
    reached = seeded
    for hop in fanouts:
        followed = [each for each, fanout in hop.items() if each.dst in reached and fanout != 0 and len(edges[each])]
        rules.append({each: _rule(edges[each], hop[each], replace, latest) for each in followed})
        reached = {each.src for each in followed}
    return rules


def _rule(edges: CopiedEdges, fanout: int, replace: bool, latest: bool) -> Rule:
    if fanout != EVERY_EDGE and edges.weights is not None:
        return ByWeightInTurn(rule_for(fanout, replace), fanout, edges)
    if fanout != EVERY_EDGE and edges.times is not None and latest:
        return RecentWithReplacement(fanout) if replace else MostRecent(fanout)
    return rule_for(fanout, replace)
