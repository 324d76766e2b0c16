"""Tables of rows: a graph's features, a layer's messages or its outputs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sagehop.graph import SparseRows
from sagehop.graph.sparse import DENSITY, LARGE
from sagehop.graph.types import NODE
from sagehop.model.tables.dense import DenseTable, PinnedTable
from sagehop.model.tables.half import HalfTable
from sagehop.model.tables.sparse import SparseTable
from sagehop.model.tables.spilled import SpilledTable
from sagehop.model.tables.table import FeatureTable, Table
from sagehop.runtime import InputError

__all__ = [
    "DenseTable",
    "FeatureTable",
    "FeatureTables",
    "Features",
    "FeaturesByType",
    "PinnedTable",
    "SparseTable",
    "SpilledTable",
    "Table",
    "as_table",
    "as_tables",
    "sparse_if_mostly_zero",
]

Features = Tensor | SparseRows | FeatureTable
FeaturesByType = Features | Mapping[str, Features]
FeatureTables = Mapping[str, FeatureTable]  # by node type


def as_table(x: Features, *, widen: bool = True) -> FeatureTable:
    """Float16 counts as float32 that is kept in half the room, unless a model of that type says not to `widen`."""
    if isinstance(x, FeatureTable):
        return x
    if isinstance(x, SparseRows):
        return SparseTable(x)
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        raise InputError("x must be a dense tensor of features, or a SparseRows.")
    if x.dim() != 2:
        raise InputError(f"x has the shape {tuple(x.shape)}, but needs one row for each of the graph's nodes.")
    is_half = widen and x.dtype == torch.float16 and not x.requires_grad
    return HalfTable(x) if is_half else DenseTable(x)


def as_tables(x: FeaturesByType, *, widen: bool = True) -> FeatureTables:
    """Features that name no type are a plain graph's."""
    by_type = x if isinstance(x, Mapping) else {NODE: x}
    return {name: as_table(each, widen=widen) for name, each in by_type.items()}


def sparse_if_mostly_zero(features: FeatureTable) -> FeatureTable:
    """A large dense table stays as it was given."""
    cells = len(features) * features.width
    if features.is_sparse or cells > LARGE or features.dense().count_nonzero() >= DENSITY * cells:
        return features
    return SparseTable(SparseRows.from_matrix(features.dense()))
