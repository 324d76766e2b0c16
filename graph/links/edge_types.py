"""Which edge type is predicted, and which others would give its edges away."""

from sagehop.graph.graph import Graph
from sagehop.graph.links import pairs
from sagehop.graph.types import EdgeType
from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean

EdgeTypeName = str | tuple[str, str, str]


def chosen(graph: Graph, name: EdgeTypeName | None) -> EdgeType:
    """The one that is named; else the only one, or the only one with a split. Reverses do not count."""
    if name is not None:
        found = graph.types.edges_named(name)
        if not found:
            raise InputError(f"There is no edge type {name!r}. {did_you_mean(str(name), map(str, graph.edges))}")
    else:
        found = []
        for edge_type in sorted(graph.edges, key=lambda each: each.name.startswith("rev_")):
            if not any(is_copy(graph, edge_type, of=each) for each in found):
                found.append(edge_type)
        found = [each for each in found if graph.edges[each].split is not None] or found
    if len(found) > 1:
        raise InputError(f"Name the edges to predict with --edge-type: one of {', '.join(map(str, found))}.")
    return found[0]


def is_copy(graph: Graph, edge_type: EdgeType, *, of: EdgeType) -> bool:
    """Whether it is named as the other's reverse, or has the very same pairs either way round, whatever its name."""
    if edge_type == of.reversed() or of == edge_type.reversed():
        return True
    one, other = graph.edges[edge_type], graph.edges[of]
    if one.num_edges != other.num_edges or {edge_type.src, edge_type.dst} != {of.src, of.dst}:
        return False
    hashes = pairs.survey(one.to("cpu"))
    wanted = pairs.survey(other.to("cpu")).forward
    is_same = edge_type.src == of.src and hashes.forward == wanted
    is_reverse = edge_type.src == of.dst and hashes.backward == wanted
    return is_same or is_reverse
