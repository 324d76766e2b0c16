"""The two forms in which features are stored, dense and sparse. Only this file tells them apart."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import checks, sparse
from sagehop.graph.sparse import SparseRows

Features = Tensor | SparseRows
DENSE_ARRAYS = ("x",)
SPARSE_ARRAYS = ("x_indptr", "x_indices", "x_values", "x_width")


class DenseForm(NamedTuple):
    x: Tensor

    def tensors(self) -> dict[str, Tensor]:
        """Those that hold the features, by their names in a store."""
        return {"x": self.x}

    def stored(self) -> dict[str, Tensor]:
        """All that a store needs to make the features again."""
        return self.tensors()

    def check(self, *, afresh: bool) -> None:
        checks.check_finite(self.x)


class SparseForm(NamedTuple):
    x: SparseRows

    def tensors(self) -> dict[str, Tensor]:
        return {"x_indptr": self.x.indptr, "x_indices": self.x.indices, "x_values": self.x.values}

    def stored(self) -> dict[str, Tensor]:
        return self.tensors() | {"x_width": torch.tensor([self.x.width], device="cpu")}

    def check(self, *, afresh: bool) -> None:
        self.x.check(afresh=afresh)


def form_of(x: Features) -> DenseForm | SparseForm:
    return SparseForm(x) if isinstance(x, SparseRows) else DenseForm(x)


def stored_names(present: Container[str]) -> tuple[str, ...]:
    """The arrays that hold the features, in a store that has the arrays `present`."""
    return DENSE_ARRAYS if "x" in present else SPARSE_ARRAYS


def from_stored(tensors: Mapping[str, Tensor]) -> Features:
    if stored_names(tensors) == DENSE_ARRAYS:
        return tensors["x"]
    return SparseRows(tensors["x_indptr"], tensors["x_indices"], tensors["x_values"], int(tensors["x_width"]))


def as_features(x: object, device: torch.device) -> Features:
    """A user's `x`. A sparse matrix stays sparse if that is cheaper, and dense input stays dense."""
    if sparse.is_best_kept_sparse(x):
        x = SparseRows.from_matrix(x)
    if isinstance(x, SparseRows):
        return x.to(device)
    return checks.as_tensor(x, "x").to(device, torch.float32).contiguous()
