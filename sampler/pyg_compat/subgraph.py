"""A sample's hops as one graph, in PyG's form for a typed graph."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from sagehop.graph import EdgeType
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime.memory import pool
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import Sample
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.pyg_compat.edges import CopiedEdges
from sagehop.sampler.pyg_compat.topology import CopiedTopology
from sagehop.sampler.rules import All

INDUCED_NODES = 1 << 16  # nodes whose edges are all held at once, while those that leave the subgraph are dropped


def directional(topology: CopiedTopology, seeds: Mapping[str, Frontier], sample: Sample) -> HeteroSamplerOutput:
    """The sampled edges, hop by hop. The sample must have expanded each node once."""
    output = _nodes_alone(topology, sample)
    output.num_sampled_nodes = {name: _nodes_by_hop(name, seeds, sample) for name in topology.counts}
    output.num_sampled_edges = {}
    for edge_type, edges in topology.edges.items():
        by_hop = [hop.edges[edge_type].sources.size(0) if edge_type in hop.edges else 0 for hop in sample.hops]
        device = output.node[edge_type.dst].device
        edge_index = pool.empty(2, sum(by_hop), dtype=torch.int64, device=device)
        nodes_by_hop = output.num_sampled_nodes[edge_type.dst]
        parts = []
        for depth, hop in enumerate(sample.hops):
            if by_hop[depth]:
                indptr, sources, positions, *_ = hop.edges[edge_type]
                assert positions is not None
                kernels_for(sources).pairs(indptr, sources, sum(nodes_by_hop[:depth]), edge_index, sum(by_hop[:depth]))
                parts.append(positions)
        _add_edges(output, edge_type, edge_index, _ids(edges, parts, device))
        output.num_sampled_edges[tuple(edge_type)] = by_hop
    return output


def induced(topology: CopiedTopology, sample: Sample) -> HeteroSamplerOutput:
    """Every edge among the sampled nodes."""
    output = _nodes_alone(topology, sample)
    for edge_type, edges in topology.edges.items():
        sources = output.node[edge_type.src].int()
        targets = output.node[edge_type.dst].int()
        edge_parts = [torch.empty(2, 0, dtype=torch.int64, device=targets.device)]
        position_parts = []
        for first in range(0, len(targets), INDUCED_NODES):
            picked = topology.expand(edge_type, Frontier(targets[first : first + INDUCED_NODES]), All(), key=0)
            assert picked.positions is not None
            _, places = kernels_for(sources).relabel(sources, picked.sources, edges.num_src)
            inside = (places < len(sources)).nonzero()[:, 0]  # a neighbour that was not sampled is numbered after them
            rows = torch.searchsorted(picked.indptr, inside, right=True) - 1
            edge_parts.append(torch.stack([places[inside].long(), first + rows]))
            position_parts.append(picked.positions[inside])
        _add_edges(output, edge_type, torch.cat(edge_parts, 1), _ids(edges, position_parts, targets.device))
    return output


def without_types(typed: HeteroSamplerOutput) -> SamplerOutput:
    """In PyG's form for a homogeneous graph."""
    output = SamplerOutput(typed.node[NODE], typed.row[EDGE], typed.col[EDGE], typed.edge[EDGE])
    if typed.batch is not None:
        output.batch = typed.batch[NODE]
    if typed.num_sampled_nodes is not None:
        output.num_sampled_nodes = typed.num_sampled_nodes[NODE]
        output.num_sampled_edges = typed.num_sampled_edges[EDGE]
    return output


def _nodes_alone(topology: CopiedTopology, sample: Sample) -> HeteroSamplerOutput:
    """Every type is listed, even if the sample reached none of it."""
    seeded = next(iter(sample.nodes.values()))
    nodes = {name: sample.nodes.get(name) or seeded.after(seeded.size) for name in topology.counts}
    output = HeteroSamplerOutput({name: each.nodes.long() for name, each in nodes.items()}, {}, {}, {})
    if seeded.moments is not None:
        output.batch = {name: each.moments for name, each in nodes.items()}
    return output


def _nodes_by_hop(name: str, seeds: Mapping[str, Frontier], sample: Sample) -> list[int]:
    """The seeds of this type, and then the nodes that each hop added."""
    known = seeds[name].size if name in seeds else 0
    counts = [known]
    for hop in sample.hops:
        counts.append(hop.num_src.get(name, known) - known)
        known += counts[-1]
    return counts


def _ids(edges: CopiedEdges, positions: list[Tensor], device: torch.device) -> Tensor:
    if not positions:
        return torch.empty(0, dtype=torch.int64, device=device)
    return edges.ids(positions[0] if len(positions) == 1 else torch.cat(positions))


def _add_edges(output: HeteroSamplerOutput, edge_type: EdgeType, edge_index: Tensor, ids: Tensor) -> None:
    key = tuple(edge_type)
    output.row[key] = edge_index.select(0, 0)
    output.col[key] = edge_index.select(0, 1)
    output.edge[key] = ids
