"""Sampled edges as an `adj_t` of the type that the user gave."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from sagehop.graph import csr


def sparse_values(adj_t: Tensor | SparseTensor) -> Tensor | None:
    """The value of each edge, by its id. Only a `SparseTensor` can have none."""
    if isinstance(adj_t, SparseTensor):
        return adj_t.storage.value()
    if adj_t.layout == torch.sparse_coo:
        adj_t = adj_t.coalesce()
    return adj_t.values()


def sorted_edges(edge_index: Tensor, e_id: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor]:
    """The edges and their ids by target, and within a target by source, as the sparse types want them.

    It is two stable counting sorts, the minor key first.
    """
    by_source = csr.from_edges(edge_index.flip(0), num_dst, num_src, with_order=True).order
    edge_index, e_id = _reordered(edge_index, e_id, by_source)
    by_target = csr.from_edges(edge_index, num_src, num_dst, with_order=True).order
    return _reordered(edge_index, e_id, by_target)


def _reordered(edge_index: Tensor, e_id: Tensor, order: Tensor | None) -> tuple[Tensor, Tensor]:
    if order is None:  # they were sorted already
        return edge_index, e_id
    return torch.stack([row.index_select(0, order) for row in edge_index]), e_id[order]


def sparse_like(
    adj_t: Tensor | SparseTensor, edge_index: Tensor, values: Tensor | None, num_src: int, num_dst: int
) -> Tensor | SparseTensor:
    """An `adj_t` of the same type and layout, from `sorted_edges`."""
    if isinstance(adj_t, SparseTensor):
        sources, targets = edge_index
        sizes = (num_dst, num_src)
        return SparseTensor(row=targets, col=sources, value=values, sparse_sizes=sizes, is_sorted=True, trust_data=True)
    assert values is not None
    shape = (num_dst, num_src, *values.shape[1:])
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values, shape, check_invariants=False, is_coalesced=True)
    return matrix.to_sparse(layout=adj_t.layout)
