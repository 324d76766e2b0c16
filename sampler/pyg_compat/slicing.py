"""A `Data`'s attributes, cut down to a subgraph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from sagehop.runtime.memory import pool
from sagehop.sampler.pyg_compat.sparse import sorted_edges, sparse_like, sparse_values
from sagehop.sampler.pyg_compat.storage import attributes_of, store_of
from sagehop.sampler.pyg_compat.subgraph import Subgraph

NUMERIC_KINDS = "biufc"  # NumPy's codes for the types that a tensor can hold


def sliced_attributes(data: Data, subgraph: Subgraph) -> dict[str, object]:
    """The attributes of the subgraph's batch. PyG decides which of `data`'s are of nodes and which of edges."""
    store = store_of(data)
    attributes: dict[str, object] = {"n_id": subgraph.n_id, "e_id": subgraph.e_id}  # unless `data` has its own
    for name, value in attributes_of(data).items():
        if name == "num_nodes":
            attributes[name] = len(subgraph.n_id)
        elif name == "edge_index":
            attributes[name] = subgraph.edge_index.to(value.device)
        elif name == "adj_t":
            attributes[name] = _sliced_adj_t(value, subgraph)
        elif store.is_node_attr(name):
            attributes[name] = _select(value, subgraph.n_id, data.__cat_dim__(name, value, store))
        elif store.is_edge_attr(name):
            attributes[name] = _select(value, subgraph.e_id, data.__cat_dim__(name, value, store))
        else:
            attributes[name] = value
    if subgraph.nodes_by_hop is not None:
        attributes["num_sampled_nodes"] = subgraph.nodes_by_hop
        attributes["num_sampled_edges"] = subgraph.edges_by_hop
    return attributes


def _sliced_adj_t(adj_t: Tensor | SparseTensor, subgraph: Subgraph) -> Tensor | SparseTensor:
    num_nodes = len(subgraph.n_id)
    edge_index, e_id = sorted_edges(subgraph.edge_index, subgraph.e_id, num_nodes, num_nodes)
    values = sparse_values(adj_t)
    if values is not None:
        values = values[e_id]
    return sparse_like(adj_t, edge_index, values, num_nodes, num_nodes)


def _select(value: Any, index: Tensor, dim: int) -> object:
    """The items of a user's attribute at `index`, in the type that PyG would give."""
    if isinstance(value, np.ndarray):
        taken = np.take(value, index.cpu().numpy(), axis=dim)
        return torch.from_numpy(taken) if taken.dtype.kind in NUMERIC_KINDS else taken
    if isinstance(value, list | tuple):
        return [value[i] for i in index.tolist()]
    if not isinstance(value, Tensor):
        return value[index]
    index = index.to(value.device)
    is_plain_table = dim == 0 and type(value) is Tensor and value.layout == torch.strided and not value.requires_grad
    return pool.take(value, index) if is_plain_table else value.index_select(dim, index)
