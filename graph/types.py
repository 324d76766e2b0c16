"""The names of a graph's node types and edge types."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json

# A step's launches and a model's weights grow with these. An edge type's reverse counts too.
MAX_NODE_TYPES = 64
MAX_EDGE_TYPES = 256


class EdgeType(NamedTuple):
    """Edges from nodes of the type `src` into nodes of the type `dst`. It equals PyG's tuple."""

    src: str
    name: str
    dst: str

    def reversed(self) -> "EdgeType":
        """Named as PyG's `ToUndirected` names it."""
        return EdgeType(self.dst, f"rev_{self.name}", self.src)

    def __str__(self) -> str:
        return f"{self.src}.{self.name}.{self.dst}"


# Those of a graph that was given no names.
NODE = "node"
EDGE = EdgeType(NODE, "to", NODE)


class Types(NamedTuple):
    """A graph's types, in its order.

    Attributes:
        labelled: The node type that has the labels, or from which the predicted links start.
        paired: The type at which those links end, if that is another.
    """

    nodes: tuple[str, ...] = (NODE,)
    edges: tuple[EdgeType, ...] = (EDGE,)
    labelled: str = NODE
    paired: str | None = None

    @classmethod
    def from_json(cls, fields: Json) -> "Types":
        edges = tuple(EdgeType(*names) for names in fields["edges"])
        return cls(tuple(fields["nodes"]), edges, fields["labelled"], fields.get("paired"))

    def to_json(self) -> Json:
        fields = {"nodes": list(self.nodes), "edges": [list(edge) for edge in self.edges], "labelled": self.labelled}
        return fields if self.paired is None else {**fields, "paired": self.paired}

    @property
    def seeded(self) -> list[str]:
        """The node types that get an output, in the graph's order."""
        return [name for name in self.nodes if name in (self.labelled, self.paired)]

    def edges_named(self, name: object) -> list[EdgeType]:
        """Those that a user may mean by (src, name, dst), by src.name.dst or by the name alone."""
        return [edge_type for edge_type in self.edges if name in (edge_type, edge_type.name, str(edge_type))]

    def into(self, node_type: str) -> list[EdgeType]:
        return [edge_type for edge_type in self.edges if edge_type.dst == node_type]

    def reached(self, hops: int) -> list[list[str]]:
        """For 0 to `hops` hops, the node types that a seed can reach within so many."""
        reached = [self.seeded]
        for _ in range(hops):
            sources = {edge_type.src for edge_type in self.edges if edge_type.dst in reached[-1]}
            reached.append([name for name in self.nodes if name in sources or name in reached[-1]])
        return reached

    def check(self) -> None:
        _check_count(self.nodes, "node", MAX_NODE_TYPES)
        _check_count(self.edges, "edge", MAX_EDGE_TYPES)
        for name in self.nodes:
            if not isinstance(name, str) or not name:
                raise InputError(f"A node type's name must be text, not {name!r}.")
        for edge_type in self.edges:
            if not isinstance(edge_type, EdgeType) or not isinstance(edge_type.name, str):
                raise InputError(f"An edge type must be an EdgeType(src, name, dst) of text, not {edge_type!r}.")
            for end in (edge_type.src, edge_type.dst):
                self.require_node_type(end, f"The edge type {edge_type}")
        self.require_node_type(self.labelled, "labelled")

    def require_node_type(self, name: str, naming: str) -> None:
        if name not in self.nodes:
            raise InputError(f"{naming} names the node type {name!r}, but the graph has {', '.join(self.nodes)}.")


def by_source(edge_types: Iterable[EdgeType]) -> dict[str, list[EdgeType]]:
    """The edge types that leave each node type."""
    leaving: dict[str, list[EdgeType]] = {}
    for edge_type in edge_types:
        leaving.setdefault(edge_type.src, []).append(edge_type)
    return leaving


def _check_count(types: Collection[object], kind: str, limit: int) -> None:
    if not 1 <= len(types) <= limit:
        raise InputError(f"A graph has from 1 to {limit} {kind} types, but this one has {len(types):,}.")
