"""Which edge type is predicted, and which others would give its edges away."""

import math

import torch

from sagehop.graph.graph import Graph
from sagehop.graph.link_set import Links
from sagehop.graph.links import pairs
from sagehop.graph.types import EdgeType
from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean

EdgeTypeName = str | tuple[str, str, str]

SAMPLE = 2000  # of another type's edges, which are looked for among the predicted ones
NEARLY_ALL = 0.9


def chosen(graph: Graph, name: EdgeTypeName | None) -> EdgeType:
    """The one that is named; else the only one, or the only one with a split. Reverses do not count."""
    if name is not None:
        found = graph.types.edges_named(name)
        if not found:
            raise InputError(f"There is no edge type {name!r}. {did_you_mean(str(name), map(str, graph.edges))}")
    else:
        found = []
        for edge_type in sorted(graph.edges, key=lambda each: each.name.startswith("rev_")):
            if not any(_are_copies(graph, edge_type, each) for each in found):
                found.append(edge_type)
        found = [each for each in found if graph.edges[each].split is not None] or found
    if len(found) > 1:
        raise InputError(f"Name the edges to predict with --edge-type: one of {', '.join(map(str, found))}.")
    return found[0]


def gives_away(graph: Graph, edge_type: EdgeType, predicted: EdgeType) -> bool:
    """Whether it is named as their reverse, or nearly all its pairs are among them either way round.

    So a copy does, whatever its name, and a part. A type that has many other pairs too is only a hint.
    """
    if edge_type == predicted.reversed() or predicted == edge_type.reversed():
        return True
    if {edge_type.src, edge_type.dst} != {predicted.src, predicted.dst} or graph.edges[edge_type].num_edges == 0:
        return False
    other = graph.edges[edge_type].to("cpu")
    src, dst, _ = Links.at(other, torch.arange(0, other.num_edges, math.ceil(other.num_edges / SAMPLE)))
    edges = graph.edges[predicted].to("cpu")
    if not pairs.survey(edges).is_sorted:
        edges = pairs.sorted_pairs(edges)
    is_among = torch.zeros(len(src), dtype=torch.bool)
    for ends, node_type in (((src, dst), edge_type.src), ((dst, src), edge_type.dst)):
        if node_type == predicted.src:
            is_among |= pairs.locate(edges.indptr, edges.indices, *ends) >= 0
    return float(is_among.double().mean()) >= NEARLY_ALL


def _are_copies(graph: Graph, one: EdgeType, other: EdgeType) -> bool:
    return gives_away(graph, one, other) and gives_away(graph, other, one)
