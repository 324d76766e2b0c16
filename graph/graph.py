"""The one graph type."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import checks, csr, feature_forms, label_forms, store
from sagehop.graph.audit import Audit
from sagehop.graph.edits import EditTracker
from sagehop.graph.printing import ShownAsPrinted
from sagehop.graph.sparse import SparseRows
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike
from sagehop.runtime.disk.manifest import PLAIN_RECIPE, Json

if TYPE_CHECKING:
    import pyarrow as pa
    from torch_geometric.data import Data

Array = Tensor | ArrayLike
SPLIT_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}  # PyG's name for each split


@dataclass(frozen=True, eq=False, repr=False)
class Graph(ShownAsPrinted):
    """A directed graph of N nodes and E edges, with features, labels and a split.

    Make one with `from_csr`, `from_pyg` or `open`. Edges are kept as given, self-loops and
    repeats included; an undirected edge is two directed ones.

    Attributes:
        indptr: int64 (N + 1,). The edges into node v are positions `indptr[v]` to `indptr[v + 1]`.
        indices: int32 (E,). The source of each edge.
        x: float32 (N, F). Finite features. F is 0 if none were given. A large table that was given
            sparse, and is nearly all zeros, is a `SparseRows`.
        y: Classes are int64 (N,), from 0, with -1 for an unlabelled node. Several labels are int8 (N, L),
            of 0 and 1, with a row of -1 for one. A regression's targets are float64 (N,), with NaN for one.
        train, valid, test: int64 ids of labelled nodes, none twice. Empty if not given.
        ids, encoding, audit: None unless it was imported. The user's own id of each node, as an Arrow
            array; how the tables became `x` and `y`; and what the import did with each row and column.
        recipe: The name of the settings that `fit` starts from. An import of tables chooses it.
    """

    indptr: Tensor
    indices: Tensor
    x: Tensor | SparseRows
    y: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    ids: "pa.ChunkedArray | None" = None
    encoding: Json | None = None
    audit: Json | None = None
    recipe: str = PLAIN_RECIPE
    _edits: EditTracker = field(default_factory=EditTracker, init=False)
    _measured: dict[str, int] = field(default_factory=dict, init=False)  # by the last check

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
        if x is None:
            x = torch.empty(num_nodes, 0, device=device)
        if y is None:
            y = torch.full((num_nodes,), checks.UNLABELLED, device=device)
        else:
            y = label_forms.as_labels(y, regression)
        graph = cls(
            indptr=indptr,
            indices=indices,
            x=feature_forms.as_features(x, device),
            y=y.to(device),
            train=_as_split(train, num_nodes, "train").to(device),
            valid=_as_split(valid, num_nodes, "valid").to(device),
            test=_as_split(test, num_nodes, "test").to(device),
        )
        graph.check()
        return graph

    @classmethod
    def from_pyg(
        cls,
        data: "Data",
        *,
        train: Array | None = None,
        valid: Array | None = None,
        test: Array | None = None,
        regression: bool = False,
    ) -> "Graph":
        """From a PyG `Data`. A split that is not passed comes from `train_mask`, `val_mask` or `test_mask`."""
        if getattr(data, "edge_index", None) is None:
            raise InputError(f"from_pyg needs a homogeneous Data with an edge_index, not {data!r}.")
        given = {"train": train, "valid": valid, "test": test}
        for name, mask in SPLIT_MASKS.items():
            if given[name] is None and mask in data:
                given[name] = checks.as_tensor(data[mask], mask).bool()
        rows = csr.from_edges(data.edge_index, data.num_nodes, data.num_nodes)
        return cls.from_csr(rows.indptr, rows.indices, x=data.x, y=data.y, regression=regression, **given)

    def to_pyg(self) -> "Data":
        """As a PyG `Data`, with dense features and its edges sorted by target."""
        from torch_geometric.data import Data
        from torch_geometric.utils import index_to_mask

        self.check(afresh=True)
        edge_index = torch.stack([self.indices.long(), torch.repeat_interleave(self.indptr.diff())])
        masks = {
            SPLIT_MASKS[name]: index_to_mask(nodes, self.num_nodes)
            for name, nodes in self._splits().items()
            if len(nodes)
        }
        return Data(x=self.x.to_dense(), edge_index=edge_index, y=self.y, num_nodes=self.num_nodes, **masks)

    @classmethod
    @torch.inference_mode(False)
    def open(cls, path: PathLike, *, mmap: bool = True, verify: bool = False) -> "Graph":
        """Open a store. Mapped, it opens at once; read into memory, it is verified and trains faster.

        `verify` checks a mapped one's hash too. Edits to the tensors never reach the files.
        """
        contents = store.read(Path(path), mmap=mmap, verify=verify or not mmap)
        tensors = {name: torch.from_numpy(array) for name, array in contents.arrays.items()}
        return cls(
            indptr=tensors["indptr"],
            indices=tensors["indices"],
            x=feature_forms.from_stored(tensors),
            y=tensors["y"],
            train=tensors["train"],
            valid=tensors["valid"],
            test=tensors["test"],
            ids=contents.ids,
            encoding=contents.encoding,
            audit=Audit(contents.audit) if contents.audit else None,
            recipe=contents.recipe,
        )

    def save(self, path: PathLike) -> None:
        """Write a store atomically. `path` must not exist, or be an empty folder."""
        self.check(afresh=True)
        with store.building(Path(path)) as draft:
            draft.save(**self._arrays())
            draft.encoding = self.encoding
            draft.audit = self.audit
            draft.recipe = self.recipe
            if self.ids is not None:
                store.write_ids(draft.folder, self.ids.chunks, self.ids.type)

    @torch.inference_mode(False)
    def to(self, device: torch.device | str) -> "Graph":
        """The same graph on `device`."""
        names = ("indptr", "indices", "x", "y", *store.SPLITS)
        moved = {name: getattr(self, name).to(device) for name in names}
        was_there = all(moved[name] is getattr(self, name) for name in names)
        return self if was_there else dataclasses.replace(self, **moved)

    @property
    def device(self) -> torch.device:
        return self.indptr.device

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def num_features(self) -> int:
        return self.x.size(1)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors().values())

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

    @property
    def max_degree(self) -> int:
        """The most edges into one node."""
        self.check()
        return self._measured["max_degree"]

    def info(self) -> dict[str, int | float]:
        """Sizes and degrees. It reads neither the edges nor the features."""
        degree = self.indptr.diff()
        return {
            "num_nodes": self.num_nodes,
            "num_edges": self.num_edges,
            "num_features": self.num_features,
            "num_classes": self.num_classes,
            **{f"num_{name}": len(nodes) for name, nodes in self._splits().items()},
            "mean_degree": round(self.num_edges / max(1, self.num_nodes), 2),
            "max_degree": int(degree.max()) if len(degree) else 0,
            "num_without_neighbours": int((degree == 0).sum()),
        }

    def digest(self) -> str:
        """A hash of the arrays and the encoding."""
        return store.digest(self._arrays(), self.encoding)

    def check(self, *, afresh: bool = False) -> None:
        """Raise `InputError` unless all that the class promises holds.

        It is free until torch edits a tensor. `afresh` reads everything, and so also sees an edit through NumPy.
        """
        tensors = self._tensors()
        if not afresh and self._edits.is_unchanged(*tensors.values()):
            return
        for name, tensor in tensors.items():
            self._check_type(name, tensor)
        checks.check_csr(self.indptr, self.indices, self.num_nodes)
        self._check_row_counts()
        feature_forms.form_of(self.x).check(afresh=afresh)
        label_forms.form_of(self.y).check(self.y)
        for name, nodes in self._splits().items():
            self._check_split(name, nodes)
        self._check_no_node_twice()
        self._measured["max_degree"] = int(self.indptr.diff().max()) if self.num_nodes else 0
        self._edits.mark_checked(*tensors.values())

    def _check_type(self, name: str, tensor: Tensor) -> None:
        allowed = store.ARRAYS[name]
        found = str(tensor.dtype).removeprefix("torch."), tensor.dim()
        if found not in allowed or tensor.device != self.device:
            wanted = " or ".join(f"{dtype} with {dims} dimension(s)" for dtype, dims in allowed)
            raise InputError(
                f"{name} must be {wanted} on {self.device}, but is "
                f"{tensor.dtype} of the shape {tuple(tensor.shape)} on {tensor.device}."
            )

    def _check_row_counts(self) -> None:
        for name, rows in (("x (the features)", self.x), ("y (the labels)", self.y), ("ids", self.ids)):
            if rows is not None and len(rows) != self.num_nodes:
                raise InputError(f"{name} has {len(rows):,} rows, but there are {self.num_nodes:,} nodes.")

    def _check_split(self, name: str, nodes: Tensor) -> None:
        checks.check_ids(nodes, self.num_nodes, name)
        unlabelled = nodes[label_forms.form_of(self.y).is_unlabelled(self.y[nodes])]
        if len(unlabelled):
            raise InputError(
                f"The {name} split has {len(unlabelled):,} unlabelled node(s), the first being {int(unlabelled[0])}."
            )

    def _check_no_node_twice(self) -> None:
        splits = self._splits()
        times_listed = torch.bincount(torch.cat(list(splits.values())))
        repeated = (times_listed > 1).nonzero()
        if len(repeated) == 0:
            return
        node = int(repeated[0])
        holders = [name for name, nodes in splits.items() if (nodes == node).any()]
        if len(holders) == 1:
            raise InputError(f"The {holders[0]} split repeats node {node}. A mask must be boolean.")
        raise InputError(f"The {' and '.join(holders)} splits overlap: each holds node {node}.")

    def _splits(self) -> dict[str, Tensor]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    def _tensors(self) -> dict[str, Tensor]:
        """All that the graph holds, by their names in a store."""
        features = feature_forms.form_of(self.x).tensors()
        return {"indptr": self.indptr, "indices": self.indices, **features, "y": self.y, **self._splits()}

    def _arrays(self) -> dict[str, np.ndarray]:
        """As a store has them."""
        tensors = self._tensors() | feature_forms.form_of(self.x).stored()
        return {name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()}

    def __repr__(self) -> str:
        sizes = f"nodes={self.num_nodes}, edges={self.num_edges}, features={self.num_features}"
        split = ", ".join(f"{name}={len(nodes)}" for name, nodes in self._splits().items())
        return f"Graph({sizes}, task={self.task!r}, {split}, recipe={self.recipe!r})"

    def __str__(self) -> str:
        """It reads neither the edges nor the features."""
        split = ", ".join(f"{len(nodes):,} {name}" for name, nodes in self._splits().items())
        return (
            f"Graph: {self.num_nodes:,} nodes, {self.num_edges:,} directed edges, {self.num_features:,} features\n"
            f"Task: {self._task_in_words()}\n"
            f"Split: {split}\n"
            f"Recipe: {self.recipe}"
        )

    def _task_in_words(self) -> str:
        if self.task == "multi-label":
            return f"multi-label, {self.num_classes:,} labels"
        if self.task == "multi-class":
            return f"multi-class, {self.num_classes:,} classes" if self.num_classes else "none, as it has no labels"
        return self.task


def _as_split(given: Array | None, num_nodes: int, name: str) -> Tensor:
    if given is None:
        return torch.empty(0, dtype=torch.int64)
    nodes = checks.as_nodes(given, num_nodes, name)
    if len(nodes) == 0:
        raise InputError(f"The {name} split is empty.")
    return nodes
