"""A sample's hops as one graph, in each of PyG's subgraph types."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.sampler.utils import to_bidirectional

from sagehop.runtime.memory import pool
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.pyg_compat.topology import CopiedTopology, PlainSample
from sagehop.sampler.rules import All

INDUCED_NODES = 1 << 16  # nodes whose edges are all held at once, while those that leave the subgraph are dropped


class Subgraph(NamedTuple):
    """The fields of PyG's batch. Only a directional subgraph has its edges in order of their hops, and the counts."""

    n_id: Tensor
    edge_index: Tensor
    e_id: Tensor
    nodes_by_hop: list[int] | None = None
    edges_by_hop: list[int] | None = None


def directional(topology: CopiedTopology, sample: PlainSample) -> Subgraph:
    """The sampled edges. The sample must have expanded each node once, so that its hops' targets follow one another."""
    hops, nodes = sample
    kernels = kernels_for(nodes)
    edges_by_hop = [hop.indices.size(0) for hop in hops]
    edge_index = pool.empty(2, sum(edges_by_hop), dtype=torch.int64, device=nodes.device)

    nodes_by_hop = []
    first_target = 0
    first_edge = 0
    for hop, num_edges in zip(hops, edges_by_hop, strict=True):
        kernels.pairs(hop.indptr, hop.indices, first_target, edge_index, first_edge)
        num_targets = hop.targets.size(0)
        nodes_by_hop.append(num_targets)
        first_target += num_targets
        first_edge += num_edges
    nodes_by_hop.append(nodes.size(0) - first_target)  # those that the last hop reached, which were not expanded

    positions = torch.cat([hop.positions for hop in hops]) if hops else edge_index.new_empty(0)
    return Subgraph(nodes.long(), edge_index, topology.edge_ids(positions), nodes_by_hop, edges_by_hop)


def bidirectional(topology: CopiedTopology, sample: PlainSample) -> Subgraph:
    """The sampled edges and their reverses, each pair of nodes once in each direction."""
    one_way = directional(topology, sample)
    sources, targets = one_way.edge_index
    sources, targets, e_id = to_bidirectional(sources, targets, sources, targets, one_way.e_id, one_way.e_id)
    return Subgraph(one_way.n_id, torch.stack([sources, targets]), e_id)


def induced(topology: CopiedTopology, sample: PlainSample) -> Subgraph:
    """Every edge among the sampled nodes."""
    nodes = sample.nodes
    kernels = kernels_for(nodes)
    edge_parts = []
    position_parts = []
    for first in range(0, max(1, len(nodes)), INDUCED_NODES):  # at least once, so that there is a part to join
        indptr, neighbours, positions = topology.pick(nodes[first : first + INDUCED_NODES], All(), key=0)
        _, sources = kernels.relabel(nodes, neighbours, topology.num_nodes)
        inside = (sources < len(nodes)).nonzero()[:, 0]  # a neighbour that was not sampled is numbered after them
        rows = torch.searchsorted(indptr, inside, right=True) - 1
        edge_parts.append(torch.stack([sources[inside].long(), first + rows]))
        position_parts.append(positions[inside])
    return Subgraph(nodes.long(), torch.cat(edge_parts, 1), topology.edge_ids(torch.cat(position_parts)))


SUBGRAPH_TYPES: dict[str, Callable[[CopiedTopology, PlainSample], Subgraph]] = {
    "directional": directional,
    "bidirectional": bidirectional,
    "induced": induced,
}
