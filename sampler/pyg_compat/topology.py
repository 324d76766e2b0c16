"""The graph that a PyG-compatible loader gives the hop loop."""

from collections.abc import Mapping

import torch

from sagehop.graph import EdgeType
from sagehop.runtime.hashing import Key
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.pyg_compat.edges import CopiedEdges
from sagehop.sampler.rules import Rule
from sagehop.sampler.topology import Picked


class CopiedTopology:
    """Copied edges of each type. It keeps the positions that it samples.

    In a disjoint sample each seed is a moment of its own.
    """

    def __init__(self, counts: Mapping[str, int], edges: Mapping[EdgeType, CopiedEdges]) -> None:
        self.counts = counts
        self.edges = edges

    def count(self, node_type: str) -> int:
        return self.counts[node_type]

    def expand(
        self, edge_type: EdgeType, targets: Frontier, rule: Rule, key: Key, capacity: int | None = None
    ) -> Picked:
        edges = self.edges[edge_type]
        rows = edges.rows
        nodes = targets.nodes
        kernels = kernels_for(nodes)
        if targets.moments is None:
            indptr, positions = rule.pick(rows, nodes, key)
        else:
            times = None if edges.times is None else targets.times
            spans = kernels.spans(rows.indptr, rows.indices, nodes, edges.times, times)
            # Given spans, an id only names a stream of draws. Each seed's copy of a node needs its own.
            streams = torch.arange(targets.size, dtype=torch.int32, device=nodes.device)
            indptr, positions = rule.pick(rows, streams, key, spans=spans)
        return Picked(indptr, kernels.look_up(rows.indices, positions, torch.int32), positions)
