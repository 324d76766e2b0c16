"""All that a model must know of a graph before it has seen it."""

from collections.abc import Mapping
from typing import NamedTuple

from sagehop.graph.structure import Structure
from sagehop.graph.types import EdgeType, Types
from sagehop.runtime.disk.manifest import Json


class NodeShape(NamedTuple):
    features: int
    is_timed: bool = False
    dates: int = 0


class GraphShape(NamedTuple):
    """`timed_edges` are the edge types that have times, and `weighted_edges` those that have weights."""

    types: Types
    nodes: Mapping[str, NodeShape]
    timed_edges: tuple[EdgeType, ...] = ()
    weighted_edges: tuple[EdgeType, ...] = ()

    @classmethod
    def of(cls, graph: Structure) -> "GraphShape":
        nodes = {
            name: NodeShape(each.num_features, each.time is not None, each.num_dates)
            for name, each in graph.nodes.items()
        }
        timed_edges = tuple(edge_type for edge_type, relation in graph.edges.items() if relation.time is not None)
        weighted_edges = tuple(edge_type for edge_type, relation in graph.edges.items() if relation.weight is not None)
        return cls(graph.types, nodes, timed_edges, weighted_edges)

    @classmethod
    def from_json(cls, fields: Json) -> "GraphShape":
        nodes = {name: NodeShape(**each) for name, each in fields["nodes"].items()}
        timed_edges = tuple(EdgeType(*each) for each in fields["timed_edges"])
        weighted_edges = tuple(EdgeType(*each) for each in fields["weighted_edges"])
        return cls(Types.from_json(fields["types"]), nodes, timed_edges, weighted_edges)

    def to_json(self) -> Json:
        return {
            "types": self.types.to_json(),
            "nodes": {name: each._asdict() for name, each in self.nodes.items()},
            "timed_edges": [list(each) for each in self.timed_edges],
            "weighted_edges": [list(each) for each in self.weighted_edges],
        }

    @property
    def is_timed(self) -> bool:
        return bool(self.timed_edges) or any(nodes.is_timed or nodes.dates for nodes in self.nodes.values())

    def target_ages(self, node_type: str) -> int:
        """The columns of an outermost hop's `ages` for this type."""
        nodes = self.nodes[node_type]
        return nodes.is_timed + nodes.dates + sum(edge_type.dst == node_type for edge_type in self.timed_edges)

    def edge_ages(self, edge_type: EdgeType, *, outermost: bool) -> int:
        """The columns of a block's `ages`."""
        return (edge_type in self.timed_edges) + (self.nodes[edge_type.src].dates if outermost else 0)

    def difference(self, other: "GraphShape") -> str | None:
        """What `other` has in place of this one's, as a phrase."""
        if self.types.labelled != other.types.labelled:
            return f"labels on {other.types.labelled}, not on {self.types.labelled}"
        if self.types.paired != other.types.paired:
            return f"outputs for {' and '.join(other.types.seeded)}, not for {' and '.join(self.types.seeded)}"
        for kind, ours, theirs in (
            ("node", self.types.nodes, other.types.nodes),
            ("edge", self.types.edges, other.types.edges),
        ):
            if ours != theirs:
                return f"the {kind} types {', '.join(map(str, theirs))}, not {', '.join(map(str, ours))}"
        for name, nodes in self.nodes.items():
            if nodes != other.nodes[name]:
                return f"{name} with {_in_words(other.nodes[name])}, not {_in_words(nodes)}"
        for edge_type in self.types.edges:
            if (edge_type in self.timed_edges) != (edge_type in other.timed_edges):
                return f"{'times' if edge_type in other.timed_edges else 'no times'} on {edge_type}"
            if (edge_type in self.weighted_edges) != (edge_type in other.weighted_edges):
                return f"{'weights' if edge_type in other.weighted_edges else 'no weights'} on {edge_type}"
        return None


def _in_words(nodes: NodeShape) -> str:
    return f"{nodes.features} feature(s), {nodes.dates} date(s) and {'a' if nodes.is_timed else 'no'} time"
