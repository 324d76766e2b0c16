"""What a `Graph` holds, and what follows from that with no check."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import label_forms, store_layout
from sagehop.graph.feature_forms import Features
from sagehop.graph.link_set import LinkSet
from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.types import NODE, EdgeType, Types
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import PLAIN_RECIPE, Json

if TYPE_CHECKING:
    import pyarrow as pa


class Seeds(NamedTuple):
    """Nodes of the labelled type as int64, and the float64 time at which each is seen, or None if there is no time."""

    nodes: Tensor
    times: Tensor | None


@dataclass(frozen=True, eq=False, repr=False)
class Structure:
    """The fields of a `Graph`.

    Attributes:
        nodes: Those of each type, with their features.
        edges: Those of each type. With one type, `indptr` and `indices` are the graph's too.
        y: A row for each node of the type `labelled`, or for each of `label_rows`. Classes are int64 (R,), from 0,
            with -1 for an unlabelled row. Several labels are int8 (R, L), of 0 and 1, with a row of -1 for one.
            A regression's targets are float64 (R,), with NaN for one.
        train, valid, test: int64 numbers of labelled rows of `y`, none twice. Empty if not given.
        labelled: The type of the nodes that have labels. Their `x` and `ids` are the graph's too.
        label_rows: Where labels have times of their own, the node and the time of each. A node may have many.
        dated: Whether its times are dates, as seconds since 1970 in UTC, rather than plain numbers.
        encoding, audit: None unless it was imported. How the tables became `x` and `y`; and what the import did with
            each row and column.
        recipe: The name of the settings that `fit` starts from. An import of tables chooses it.
        links: Given in a graph that is prepared for predicting them, which then has no labels.
    """

    nodes: Mapping[str, NodeSet]
    edges: Mapping[EdgeType, Relation]
    y: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    labelled: str = NODE
    label_rows: Seeds | None = None
    dated: bool = False
    encoding: Json | None = None
    audit: Json | None = None
    recipe: str = PLAIN_RECIPE
    links: LinkSet | None = None

    @property
    def types(self) -> Types:
        other_end = self.labelled if self.links is None else self.links.edge_type.dst
        paired = None if other_end == self.labelled else other_end
        return Types(tuple(self.nodes), tuple(self.edges), self.labelled, paired)

    @property
    def has_labels(self) -> bool:
        """Whether some node has one, or it was imported like a run whose graph had."""
        if self.encoding and self.encoding.get("label"):
            return self.links is None
        return not bool(label_forms.form_of(self.y).is_unlabelled(self.y).all())

    @property
    def has_only_degree(self) -> bool:
        """Whether it is plain, and its import found no feature and made some of the degree."""
        features = (self.encoding or {}).get("features", []) if self.is_plain else []
        return [feature["kind"] for feature in features] == ["degree"]

    @property
    def known_links(self) -> Relation:
        """Of a graph that has `links`: row s lists the targets of the training links from s, in rising order."""
        assert self.links is not None
        return self.edges[self.links.reverse_type] if self.links.events is None else self.links.events.known

    @property
    def is_timed(self) -> bool:
        timed_nodes = any(nodes.time is not None or nodes.dates is not None for nodes in self.nodes.values())
        timed_edges = any(relation.time is not None for relation in self.edges.values())
        return timed_nodes or timed_edges or self.label_rows is not None

    @property
    def is_plain(self) -> bool:
        """Whether it has one type of node and of edge, which were given no names, and no time."""
        return self.types == store_layout.UNNAMED and not self.is_timed

    @property
    def is_weighted(self) -> bool:
        return any(relation.weight is not None for relation in self.edges.values())

    @property
    def relation(self) -> Relation:
        """The edges of a graph that has one type of them."""
        if len(self.edges) > 1:
            raise InputError(f"This graph has {len(self.edges)} edge types. Take one of them from graph.edges.")
        return next(iter(self.edges.values()))

    @property
    def indptr(self) -> Tensor:
        return self.relation.indptr

    @property
    def indices(self) -> Tensor:
        return self.relation.indices

    @property
    def x(self) -> Features:
        return self.nodes[self.labelled].x

    @property
    def ids(self) -> "pa.ChunkedArray | None":
        return self.nodes[self.labelled].ids

    @property
    def x_dict(self) -> dict[str, Features]:
        """The features of each node type."""
        return {name: nodes.x for name, nodes in self.nodes.items()}

    @property
    def splits(self) -> dict[str, Tensor]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    @property
    def device(self) -> torch.device:
        return self.y.device

    @property
    def num_nodes(self) -> int:
        """Of all types."""
        return sum(len(nodes) for nodes in self.nodes.values())

    @property
    def num_edges(self) -> int:
        return sum(relation.num_edges for relation in self.edges.values())

    @property
    def num_features(self) -> int:
        return self.x.size(1)

    @property
    def nbytes(self) -> int:
        of_links = 0 if self.links is None else self.links.nbytes
        return sum(tensor.nbytes for tensor in self.tensors().values()) + of_links

    @property
    def num_classes(self) -> int:
        """Classes, or labels if a node can have several; 0 for a regression."""
        label = self.encoding.get("label", {}) if self.encoding else {}
        return label_forms.form_of(self.y).num_classes(self.y, num_named=len(label.get("classes", ())))

    @property
    def num_outputs(self) -> int:
        """Of a model for `y`."""
        return label_forms.form_of(self.y).num_outputs(self.num_classes)

    @property
    def task(self) -> str:
        """binary (where class 1 is the positive one), multi-class, multi-label or regression."""
        return label_forms.form_of(self.y).task(self.num_classes)

    def degrees(self, node_type: str | None = None) -> Tensor:
        """The edges of all types and times into each node of one type, by default the labelled one."""
        name = node_type or self.labelled
        self.types.require_node_type(name, "node_type")
        total = torch.zeros(len(self.nodes[name]), dtype=torch.int64, device=self.device)
        for edge_type in self.types.into(name):
            total += self.edges[edge_type].indptr.diff()
        return total

    def tensors(self) -> dict[str, Tensor]:
        """All that the graph holds, by their paths in a store."""
        return self._by_path({name: nodes.tensors() for name, nodes in self.nodes.items()})

    def arrays(self) -> dict[str, np.ndarray]:
        """As a store has them."""
        tensors = self._by_path({name: nodes.stored() for name, nodes in self.nodes.items()})
        return {path: tensor.contiguous().numpy(force=True) for path, tensor in tensors.items()}

    def _by_path(self, of_nodes: Mapping[str, dict[str, Tensor]]) -> dict[str, Tensor]:
        types = self.types
        of_edges = {edge_type: relation.tensors() for edge_type, relation in self.edges.items()}
        parts: list[tuple[str | EdgeType, dict[str, Tensor]]] = [*of_edges.items(), *of_nodes.items()]
        by_path = {}
        for part, tensors in parts:
            folder = store_layout.folder_of(types, part)
            by_path.update({folder + name: tensor for name, tensor in tensors.items()})
        return by_path | self.label_tensors()

    def label_tensors(self) -> dict[str, Tensor]:
        tensors = {"y": self.y, **self.splits}
        if self.label_rows is not None and self.label_rows.times is not None:
            tensors.update(label_nodes=self.label_rows.nodes, label_times=self.label_rows.times)
        return tensors
