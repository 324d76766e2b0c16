"""The one graph type."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import checks, describing, feature_forms, graph_checks, label_forms, pyg, store, store_layout
from sagehop.graph.audit import Audit
from sagehop.graph.edits import EditTracker
from sagehop.graph.feature_forms import Features
from sagehop.graph.node_set import NodeSet
from sagehop.graph.printing import ShownAsPrinted
from sagehop.graph.relation import Relation
from sagehop.graph.sparse import SparseRows
from sagehop.graph.structure import Seeds, Structure
from sagehop.graph.types import EDGE, NODE, EdgeType, Types
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData

MICROSECOND = 1e-6
Array = Tensor | ArrayLike


@dataclass
class _Checked:
    """What the last check saw and measured."""

    parts: list[NodeSet | Relation] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    edits: EditTracker = field(default_factory=EditTracker)
    max_degrees: dict[EdgeType, int] = field(default_factory=dict)
    last_time: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Structure, ShownAsPrinted):
    """A directed graph with features, labels and a split. A *plain* one has one type of node and of edge, and no time.

    Make one with `from_csr`, `from_pyg` or `open`. Edges are kept as given, self-loops and
    repeats included; an undirected edge is two directed ones. `Structure` has the fields, with their shapes.
    """

    _checked: _Checked = field(default_factory=_Checked, init=False)

    @classmethod
    @torch.inference_mode(False)
    def from_parts(
        cls,
        nodes: Mapping[str, NodeSet],
        edges: Mapping[EdgeType, Relation],
        labelled: str = NODE,
        *,
        y: Array | None = None,
        label_nodes: Array | None = None,
        label_times: Array | None = None,
        train: Array | None = None,
        valid: Array | None = None,
        test: Array | None = None,
        regression: bool = False,
    ) -> "Graph":
        """From the nodes and the edges of each type. `y` and the split are as in `from_csr`.

        With `label_nodes` and `label_times`, `y` has a row for each of those, and the split names such rows.
        """
        Types(tuple(nodes), tuple(edges), labelled).check()
        device = next(iter(edges.values())).indptr.device
        count = len(nodes[labelled])
        label_rows = None
        if (label_nodes is None) != (label_times is None):
            raise InputError("label_nodes and label_times go together.")
        if label_nodes is not None:
            seed_nodes = checks.as_nodes(label_nodes, count, "label_nodes").to(device)
            label_rows = Seeds(seed_nodes, checks.as_times(label_times, "label_times").to(device))
            count = len(seed_nodes)
        labels = torch.full((count,), checks.UNLABELLED) if y is None else label_forms.as_labels(y, regression)
        graph = cls(
            nodes=dict(nodes),
            edges=dict(edges),
            y=labels.to(device),
            train=_as_split(train, count, "train").to(device),
            valid=_as_split(valid, count, "valid").to(device),
            test=_as_split(test, count, "test").to(device),
            labelled=labelled,
            label_rows=label_rows,
        )
        graph.check()
        return graph

    @classmethod
    @torch.inference_mode(False)
    def from_csr(
        cls,
        indptr: Array,
        indices: Array,
        *,
        x: Array | SparseRows | None = None,
        y: Array | None = None,
        train: Array | None = None,
        valid: Array | None = None,
        test: Array | None = None,
        regression: bool = False,
    ) -> "Graph":
        """From tensors, arrays or lists; row v lists the sources of the edges into v.

        A split is ids or a boolean mask. Input that has the right type already is shared, not copied.
        `y` holds classes, or several labels if it has several columns, unless `regression`.
        """
        indptr, indices = checks.as_csr(indptr, indices)
        num_nodes = len(indptr) - 1
        device = indptr.device
        features = torch.empty(num_nodes, 0, device=device) if x is None else feature_forms.as_features(x, device)
        relation = Relation(indptr, indices, num_nodes)
        if len(features.shape) == 2 and len(features) != num_nodes:  # else a mask would be blamed
            raise InputError(f"x (the features) has {len(features):,} rows, but there are {num_nodes:,} nodes.")
        parts = {NODE: NodeSet(features)}, {EDGE: relation}
        return cls.from_parts(*parts, y=y, train=train, valid=valid, test=test, regression=regression)

    @classmethod
    @torch.inference_mode(False)
    def from_pyg(
        cls,
        data: "Data | HeteroData",
        *,
        train: Array | None = None,
        valid: Array | None = None,
        test: Array | None = None,
        regression: bool = False,
        labelled: str | None = None,
        weight_attr: str | None = None,
        time_attr: str | None = None,
        edge_split_attr: str | None = None,
        y: Array | None = None,
        label_nodes: Array | None = None,
        label_times: Array | None = None,
    ) -> "Graph":
        """From a PyG `Data` or `HeteroData`, with its edges as they are: no reverses are added.

        Args:
            train, valid, test: By default from `train_mask`, `val_mask` and `test_mask`.
            labelled: The node type to predict for, unless it is the only one that has `y`, or none has.
            weight_attr, time_attr: The attributes that hold the edges' weights, and the times of nodes or edges.
                As in PyG's loaders, none is used unless it is named. A type that lacks it has none.
            edge_split_attr: Likewise, that which holds each edge's split: 0 (train), 1 (valid) or 2 (test).
            y, label_nodes, label_times: As in `from_parts`. By default the labelled nodes' attributes of these names.
        """
        rows = {"y": y, "label_nodes": label_nodes, "label_times": label_times}
        splits = {"train": train, "valid": valid, "test": test}
        parts = pyg.parts_of(data, labelled, weight_attr, time_attr, edge_split_attr, rows | splits)
        return cls.from_parts(parts.nodes, parts.edges, parts.labelled, regression=regression, **parts.labels)

    def to_pyg(self) -> "Data | HeteroData":
        """As a PyG `Data`, or a `HeteroData` if its types have names, with dense features and edges sorted by target.

        Weights are `edge_weight`, and times `time`. Where a `Data`'s nodes have that, its edges' are `edge_time`.
        The edges' split is `edge_split`.
        """
        self.check(afresh=True)
        return pyg.to_pyg(self)

    @classmethod
    @torch.inference_mode(False)
    def open(cls, path: PathLike, *, mmap: bool = True, verify: bool = False) -> "Graph":
        """Open a store. Mapped, it opens at once; read into memory, it is verified and trains faster.

        `verify` checks a mapped one's hash too. Edits to the tensors never reach the files.
        """
        contents = store.read(Path(path), mmap=mmap, verify=verify or not mmap)
        tensors = {name: torch.from_numpy(array) for name, array in contents.arrays.items()}
        types = contents.types

        def tensors_of(part: str | EdgeType) -> dict[str, Tensor]:
            return store_layout.within(store_layout.folder_of(types, part), tensors)

        nodes = {name: NodeSet.from_stored(tensors_of(name), contents.ids.get(name)) for name in types.nodes}
        edges = {each: Relation.from_stored(tensors_of(each), len(nodes[each.src])) for each in types.edges}
        return cls(
            nodes=nodes,
            edges=edges,
            y=tensors["y"],
            train=tensors["train"],
            valid=tensors["valid"],
            test=tensors["test"],
            labelled=types.labelled,
            label_rows=Seeds(tensors["label_nodes"], tensors["label_times"]) if "label_nodes" in tensors else None,
            dated=contents.dated,
            encoding=contents.encoding,
            audit=Audit(contents.audit) if contents.audit else None,
            recipe=contents.recipe,
        )

    def save(self, path: PathLike) -> None:
        """Write a store atomically. `path` must not exist, or be an empty folder."""
        self.check(afresh=True)
        if self.links is not None:
            raise InputError(
                "This graph is prepared for links, and may lack edges. Save the one that it was made from."
            )
        with store.building(Path(path)) as draft:
            draft.types = self.types
            draft.save(**self.arrays())
            draft.dated = self.dated
            draft.encoding = self.encoding
            draft.audit = self.audit
            draft.recipe = self.recipe
            for name, nodes in self.nodes.items():
                if nodes.ids is not None:
                    store.write_ids(draft.part(name).folder, nodes.ids.chunks, nodes.ids.type)

    @torch.inference_mode(False)
    def to(self, device: torch.device | str) -> "Graph":
        """The same graph on `device`."""
        wanted = torch.empty(0, device=device).device
        if all(tensor.device == wanted for tensor in self.tensors().values()):
            return self
        labels = {name: tensor.to(device) for name, tensor in self.label_tensors().items()}
        return dataclasses.replace(
            self,
            nodes={name: nodes.to(device) for name, nodes in self.nodes.items()},
            edges={edge_type: relation.to(device) for edge_type, relation in self.edges.items()},
            y=labels["y"],
            train=labels["train"],
            valid=labels["valid"],
            test=labels["test"],
            label_rows=None if self.label_rows is None else Seeds(labels["label_nodes"], labels["label_times"]),
            links=None if self.links is None else self.links.to(device),
        )

    def with_features(self, x: Features, node_type: str | None = None) -> "Graph":
        """The same graph with other features for one node type, by default the labelled one."""
        name = node_type or self.labelled
        self.types.require_node_type(name, "node_type")
        return dataclasses.replace(self, nodes={**self.nodes, name: dataclasses.replace(self.nodes[name], x=x)})

    @property
    def max_degrees(self) -> dict[EdgeType, int]:
        """The most edges of each type into one node."""
        self.check()
        return self._checked.max_degrees

    @property
    def max_degree(self) -> int:
        """The most edges of one type into one node."""
        return max(self.max_degrees.values())

    @property
    def end(self) -> float:
        """The first time at which a seed sees every node and edge. If none has a time, every label or else date."""
        self.check()
        last = self._checked.last_time
        # Dates are written to the microsecond, and this one must still be after the last when it is read back.
        return max(math.nextafter(last, math.inf), last + MICROSECOND if self.dated else last)

    def seeds(self, rows: Tensor) -> Seeds:
        """The nodes and times of some rows of `y`. A row of -1 is padding, and gives the node -1.

        A label's time is its own, or else its node's. With neither, a seed sees all that the graph holds.
        """
        if not self.is_timed:
            return Seeds(rows, None)
        nodes = rows
        times = self.nodes[self.labelled].time
        if self.label_rows is not None:
            nodes = torch.where(rows >= 0, self.label_rows.nodes[rows], -1)
            times = self.label_rows.times
        return Seeds(nodes, torch.full_like(rows, self.end, dtype=torch.float64) if times is None else times[rows])

    def info(self) -> dict[str, int | float]:
        """Sizes and degrees. It reads neither the edges nor the features."""
        return describing.sizes(self)

    def digest(self) -> str:
        """A hash of the arrays and the encoding."""
        return store.digest(self.arrays(), self.encoding, self.types)

    def check(self, *, afresh: bool = False) -> None:
        """Raise `InputError` unless all that the class promises holds.

        It is free until torch edits a tensor. `afresh` reads everything, and so also sees an edit through NumPy.
        """
        checked = self._checked
        parts: list[NodeSet | Relation] = [*self.nodes.values(), *self.edges.values()]
        if not afresh and parts == checked.parts and checked.edits.is_unchanged(*checked.tensors):
            return
        graph_checks.check(self, afresh=afresh)
        max_degrees = {
            edge_type: int(relation.indptr.diff().max()) if relation.num_dst else 0
            for edge_type, relation in self.edges.items()
        }
        self._mark_checked(max_degrees, _last_time(self))

    def vouch_for(self, copy: Self) -> None:
        """Check this graph in place of a copy, which has the same values on another device or without the features."""
        self.check()
        copy._mark_checked(self._checked.max_degrees, self._checked.last_time)

    def _mark_checked(self, max_degrees: dict[EdgeType, int], last_time: float) -> None:
        checked = self._checked
        checked.max_degrees = max_degrees
        checked.last_time = last_time
        checked.parts = [*self.nodes.values(), *self.edges.values()]
        checked.tensors = list(self.tensors().values())
        checked.edits.mark_checked(*checked.tensors)

    def __repr__(self) -> str:
        return describing.in_one_line(self)

    def __str__(self) -> str:
        """It reads neither the edges nor the features."""
        return describing.in_full(self)


def _last_time(graph: Graph) -> float:
    """Labels and dates may lie far ahead, like a contract's end. So they count only where nothing else has a time."""
    parts: list[NodeSet | Relation] = [*graph.nodes.values(), *graph.edges.values()]
    of_events = [part.time for part in parts]
    of_labels = [None if graph.label_rows is None else graph.label_rows.times]
    of_dates = (nodes.dates[~nodes.dates.isnan()] for nodes in graph.nodes.values() if nodes.dates is not None)
    for columns in (of_events, of_labels, of_dates):
        latest = [float(times.max()) for times in columns if times is not None and len(times)]
        if latest:
            return max(latest)
    return 0.0


def _as_split(given: Array | None, num_nodes: int, name: str) -> Tensor:
    if given is None:
        return torch.empty(0, dtype=torch.int64)
    nodes = checks.as_nodes(given, num_nodes, name)
    if len(nodes) == 0:
        raise InputError(f"The {name} split is empty.")
    return nodes
