"""The one graph type."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import checks, csr, store
from sagehop.graph.edits import EditTracker
from sagehop.graph.sparse import SparseRows, as_features
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike

if TYPE_CHECKING:
    from torch_geometric.data import Data

SPLIT_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}  # ours: PyG's


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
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
    """

    indptr: Tensor
    indices: Tensor
    x: Any
    y: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    ids: Any = None
    encoding: dict[str, Any] | None = None
    audit: dict[str, Any] | None = None
    _edits: EditTracker = field(default_factory=EditTracker, init=False)
    _measured: dict[str, int] = field(default_factory=dict, init=False)  # by the last check

    @classmethod
    @torch.inference_mode(False)
    def from_csr(
        cls,
        indptr: Any,
        indices: Any,
        *,
        x: Any = None,
        y: Any = None,
        train: Any = None,
        valid: Any = None,
        test: Any = None,
        regression: bool = False,
    ) -> "Graph":
        """From tensors, arrays or lists; row v lists the sources of the edges into v.

        A split is ids or a boolean mask. Input that has the right type already is shared, not copied.
        `y` holds classes, or several labels if it has several columns, unless `regression`.
        """
        indptr, indices = checks.as_csr(indptr, indices)
        count, device = len(indptr) - 1, indptr.device
        splits: dict[str, Any] = {}
        for name, nodes in zip(SPLIT_MASKS, (train, valid, test), strict=True):
            splits[name] = checks.as_nodes([] if nodes is None else nodes, count, name).to(device)
            if nodes is not None and len(splits[name]) == 0:
                raise InputError(f"The {name} split is empty.")
        x = torch.empty(count, 0, device=device) if x is None else as_features(x, device)
        y = torch.full((count,), checks.UNLABELLED, device=device) if y is None else checks.as_labels(y, regression)
        graph = cls(indptr, indices, x, y.to(device), **splits)
        graph.check()
        return graph

    @classmethod
    def from_pyg(
        cls, data: "Data", *, train: Any = None, valid: Any = None, test: Any = None, regression: bool = False
    ) -> "Graph":
        """From a PyG `Data`. A split that is not passed comes from `train_mask`, `val_mask` or `test_mask`."""
        if getattr(data, "edge_index", None) is None:
            raise InputError(f"from_pyg needs a homogeneous Data with an edge_index, not {data!r}.")
        given = {"train": train, "valid": valid, "test": test}
        for name, mask in SPLIT_MASKS.items():
            if given[name] is None and mask in data:
                given[name] = checks.as_tensor(data[mask], mask).bool()
        indptr, indices, _ = csr.from_edges(data.edge_index, data.num_nodes, data.num_nodes)
        return cls.from_csr(indptr, indices, x=data.x, y=data.y, regression=regression, **given)

    def to_pyg(self) -> "Data":
        """As a PyG `Data`, with dense features and its edges sorted by target."""
        from torch_geometric.data import Data
        from torch_geometric.utils import index_to_mask

        self.check(afresh=True)
        edge_index = torch.stack([self.indices.long(), torch.repeat_interleave(self.indptr.diff())])
        masks = {
            mask: index_to_mask(nodes, self.num_nodes)
            for name, mask in SPLIT_MASKS.items()
            if len(nodes := getattr(self, name))
        }
        return Data(x=self.x.to_dense(), edge_index=edge_index, y=self.y, num_nodes=self.num_nodes, **masks)

    @classmethod
    @torch.inference_mode(False)
    def open(cls, path: PathLike, *, mmap: bool = True, verify: bool = False) -> "Graph":
        """Open a store. Mapped, it opens at once; read into memory, it is verified and trains faster.

        `verify` checks a mapped one's hash too. Edits to the tensors never reach the files.
        """
        arrays, imported = store.read(Path(path), mmap=mmap, verify=verify or not mmap)
        fields: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if "x" not in fields:
            *parts, width = map(fields.pop, store.SPARSE)
            fields["x"] = SparseRows(parts[0], parts[1], parts[2], int(width))
        return cls(**fields, **imported)

    def save(self, path: PathLike) -> None:
        """Write a store atomically. `path` must not exist, or be an empty folder."""
        self.check(afresh=True)
        with store.building(Path(path)) as draft:
            draft.save(**self._arrays())
            draft.encoding, draft.audit = self.encoding, self.audit
            if self.ids is not None:
                store.write_ids(draft.folder, self.ids.chunks, self.ids.type)

    @torch.inference_mode(False)
    def to(self, device: torch.device | str) -> "Graph":
        """The same graph on `device`."""
        moved: dict[str, Any] = {name: getattr(self, name).to(device) for name in store.ARRAYS}
        same = all(moved[name] is getattr(self, name) for name in moved)
        return self if same else dataclasses.replace(self, **moved)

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
        if self.y.dim() == 2 or self.y.is_floating_point():
            return self.y.size(1) if self.y.dim() == 2 else 0
        named = len((self.encoding or {}).get("label", {}).get("classes", ()))
        return max(named, int(self.y.max()) + 1 if len(self.y) else 0)

    @property
    def num_outputs(self) -> int:
        """Of a model for `y`."""
        return 1 if self.y.is_floating_point() else self.num_classes

    @property
    def task(self) -> str:
        """binary (where class 1 is the positive one), multi-class, multi-label or regression."""
        if self.y.dim() == 2 or self.y.is_floating_point():
            return "multi-label" if self.y.dim() == 2 else "regression"
        return "binary" if self.num_classes == 2 else "multi-class"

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
            **{f"num_{name}": len(getattr(self, name)) for name in SPLIT_MASKS},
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
        if not afresh and self._edits.is_unchanged(*self._tensors().values()):
            return
        for name, tensor in self._tensors().items():
            forms = (store.ARRAYS | store.SPARSE)[name]
            if (str(tensor.dtype).removeprefix("torch."), tensor.dim()) not in forms or tensor.device != self.device:
                wanted = " or ".join(f"{dtype} with {dims} dimension(s)" for dtype, dims in forms)
                raise InputError(
                    f"{name} must be {wanted} on {self.device}, but is "
                    f"{tensor.dtype} of the shape {tuple(tensor.shape)} on {tensor.device}."
                )
        checks.check_csr(self.indptr, self.indices, self.num_nodes)
        for name, tensor in (("x (the features)", self.x), ("y (the labels)", self.y), ("ids", self.ids)):
            if tensor is not None and len(tensor) != self.num_nodes:
                raise InputError(f"{name} has {len(tensor):,} rows, but there are {self.num_nodes:,} nodes.")
        self.x.check(afresh=afresh) if isinstance(self.x, SparseRows) else checks.check_finite(self.x)
        checks.check_labels(self.y)
        self._check_splits()
        self._measured["max_degree"] = int(self.indptr.diff().max()) if self.num_nodes else 0
        self._edits.mark_checked(*self._tensors().values())

    def _check_splits(self) -> None:
        splits = {name: getattr(self, name) for name in SPLIT_MASKS}
        for name, nodes in splits.items():
            checks.check_ids(nodes, self.num_nodes, name)
            if len(unlabelled := nodes[checks.is_unlabelled(self.y[nodes])]):
                raise InputError(
                    f"The {name} split has {len(unlabelled):,} unlabelled node(s), the first being "
                    f"{int(unlabelled[0])}."
                )
        if len(repeated := (torch.bincount(torch.cat(list(splits.values()))) > 1).nonzero()):
            node = int(repeated[0])
            homes = [name for name, nodes in splits.items() if (nodes == node).any()]
            if len(homes) == 1:
                raise InputError(f"The {homes[0]} split repeats node {node}. A mask must be boolean.")
            raise InputError(f"The {' and '.join(homes)} splits overlap: each holds node {node}.")

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self, name) for name in store.ARRAYS}
        if isinstance(x := self.x, SparseRows):
            del tensors["x"]
            tensors |= {"x_indptr": x.indptr, "x_indices": x.indices, "x_values": x.values}
        return tensors

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: tensor.contiguous().numpy(force=True) for name, tensor in self._tensors().items()}
        return arrays if "x" in arrays else {**arrays, "x_width": np.array([self.x.width], np.int64)}

    def __repr__(self) -> str:
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, features={self.num_features})"
