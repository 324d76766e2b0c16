"""What the user has asked of an import. The flags, a schema file and a run fill it in: see `requesting/`.

Each part's `place` is where a schema file has it, and its `like` is how a run encoded it. Either may be None.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph.tables.schema import EdgeSchema, Label, NodeSchema, Schema
from sagehop.graph.tables.schema_section import Place
from sagehop.graph.types import EdgeType, Types
from sagehop.runtime.disk.files import PathLike

FeatureSource = PathLike | ArrayLike | Tensor | Mapping


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that hold for every table."""

    decimal: str | None
    date_order: str | None
    hash_lines: str | None
    drop_dangling: bool
    add_missing_nodes: bool
    accept_shift: bool
    seed: int
    memory: int


@dataclass(frozen=True, kw_only=True)
class NodeRequest:
    """One node type. With no `tables`, its nodes are the ids that the edges name.

    Attributes:
        noun: What the user calls its nodes, if anything. Its column of ids may be named after that.
        links: Its columns that hold other nodes' ids. Each has an `EdgeRequest` too.
        needs_ids: Whether anything refers to its nodes. If not, its table may have no column of ids.
    """

    name: str
    noun: str | None = None
    options: Options
    tables: list[object] = field(default_factory=list)
    id: str | None = None
    time: str | None = None
    links: list[str] = field(default_factory=list)
    features: list[str] | None = None
    exclude: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    feature_file: FeatureSource | None = None
    categories: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)
    needs_ids: bool = True
    place: Place | None = None
    like: NodeSchema | None = None

    def remembered(self, role: str) -> str | None:
        """The name of the column that was the `id` in the run's own table."""
        return self.like.names.get(role) if self.like else None


@dataclass(frozen=True, kw_only=True)
class EdgeRequest:
    """One edge type, and its reverse. With no `tables` it is a link: a column `dst` of its sources' own table.

    Attributes:
        guesses_split: Whether a column that plainly holds a split is taken as that, if `split` names none.
    """

    type: EdgeType
    options: Options
    tables: list[object] = field(default_factory=list)
    src: str | None = None
    dst: str | None = None
    weight: str | None = None
    time: str | None = None
    split: str | None = None
    guesses_split: bool = False
    directed: bool = False
    place: Place | None = None
    like: EdgeSchema | None = None

    @property
    def is_link(self) -> bool:
        return not self.tables

    @property
    def is_symmetric(self) -> bool:
        """Whether one relation holds both directions."""
        return self.type.src == self.type.dst and not (self.directed or self.is_link)

    @property
    def types(self) -> list[EdgeType]:
        return [self.type] if self.directed or self.is_symmetric else [self.type, self.type.reversed()]

    def remembered(self, role: str) -> str | None:
        """The name of the column that had this role, such as `src`, in the run's own table."""
        return self.like.names.get(role) if self.like else None


@dataclass(frozen=True, kw_only=True)
class LabelRequest:
    """The labels of the node type `nodes`. With no `tables`, the columns are those of its own table."""

    nodes: str
    columns: list[str] = field(default_factory=list)
    tables: list[object] = field(default_factory=list)
    id: str | None = None
    time: str | None = None
    split: str | None = None
    task: str | None = None
    positive: object = None
    unlabelled: list[str] = field(default_factory=list)
    place: Place | None = None
    like: Label | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """The whole graph, with its types in their order. A plain one has one of each.

    `labels` is None for a graph that has only links to learn. That of a later graph whose run had labels is not.
    """

    nodes: list[NodeRequest]
    edges: list[EdgeRequest]
    labels: LabelRequest | None
    options: Options
    place: Place | None = None
    like: Schema | None = None

    @property
    def labelled(self) -> str:
        """With no labels, the type from which the first edges start."""
        return self.labels.nodes if self.labels else self.edges[0].type.src

    @property
    def types(self) -> Types:
        edge_types = tuple(edge_type for edges in self.edges for edge_type in edges.types)
        return Types(tuple(nodes.name for nodes in self.nodes), edge_types, self.labelled)

    @property
    def is_timed(self) -> bool:
        if self.like:
            return self.like.timed
        parts: list[NodeRequest | EdgeRequest | LabelRequest | None] = [*self.nodes, *self.edges, self.labels]
        return any(part and part.time for part in parts)

    @property
    def has_one_type_of_each(self) -> bool:
        return len(self.types.nodes) == len(self.types.edges) == 1

    @property
    def is_plain(self) -> bool:
        return self.has_one_type_of_each and not self.is_timed

    def labels_in_table_of(self, node_type: str) -> LabelRequest | None:
        """The labels, if that type's table holds them or may. It does not if the run's had a table of their own."""
        labels = self.labels
        if labels is None:
            return None
        were_apart = self.like is not None and "id" in self.like.label_names
        are_elsewhere = labels.tables or (were_apart and not labels.columns)
        return labels if labels.nodes == node_type and not are_elsewhere else None

    def renamed(self, node_type: str, edge_type: EdgeType) -> "Request":
        """One that has one `NodeRequest` and one `EdgeRequest`, with these names for them."""
        (nodes,) = self.nodes
        (edges,) = self.edges
        labels = replace(self.labels, nodes=node_type) if self.labels else None
        return replace(
            self, nodes=[replace(nodes, name=node_type)], edges=[replace(edges, type=edge_type)], labels=labels
        )
