"""A graph's attributes, cut down to a sampled subgraph."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.loader.utils import filter_custom_hetero_store, filter_custom_store
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.typing import SparseTensor

from sagehop.runtime.memory import pool
from sagehop.sampler.pyg_compat.reading import PygGraph
from sagehop.sampler.pyg_compat.sparse import sorted_edges, sparse_like, sparse_values
from sagehop.sampler.pyg_compat.storage import attributes_of, put, shallow_copy, store_of

NUMERIC_KINDS = "biufc"  # NumPy's codes for the types that a tensor can hold
MANY_EDGES = 1 << 12  # from here on, copying them costs more than finding out that there is no need


class SampledEdges(NamedTuple):
    """Those of one type. A bidirectional subgraph of a typed graph has no `ids`."""

    sources: Tensor
    targets: Tensor
    ids: Tensor | None
    num_src: int
    num_dst: int


def plain_batch(data: PygGraph, output: SamplerOutput, permutation: Tensor | None, custom_cls: type | None) -> Data:
    """`permutation` is the sampler's `edge_permutation`."""
    ids = _ids(output.edge, permutation)
    if isinstance(data, Data):
        batch = shallow_copy(data)
        count = output.node.size(0)
        edges = SampledEdges(output.row, output.col, ids, count, count)
        sliced = _sliced(data, store_of(data, None), output.node, edges)
    else:
        batch = filter_custom_store(*data, output.node, output.row, output.col, output.edge, custom_cls)
        sliced = {"n_id": batch.get("n_id", output.node), "e_id": batch.get("e_id", ids)}
    sliced["batch"] = output.batch
    sliced["num_sampled_nodes"] = output.num_sampled_nodes
    sliced["num_sampled_edges"] = output.num_sampled_edges
    put(store_of(batch, None), sliced)
    if output.orig_row is not None:
        _keep_original_edges(store_of(batch, None), output.orig_row, output.orig_col)
    return batch


def typed_batch(
    data: PygGraph, output: HeteroSamplerOutput, permutations: dict[Any, Tensor | None] | None, custom_cls: type | None
) -> HeteroData:
    ids = {key: _ids(each, (permutations or {}).get(key)) for key, each in (output.edge or {}).items()}
    if isinstance(data, HeteroData):
        batch = _sliced_types(data, output, ids)
    else:
        batch = filter_custom_hetero_store(*data, output.node, output.row, output.col, output.edge, custom_cls)
        for name, by_type in (("n_id", output.node), ("e_id", ids)):
            batch.set_value_dict(name, {key: each for key, each in by_type.items() if name not in batch[key]})
    for name in ("batch", "num_sampled_nodes", "num_sampled_edges"):
        for key, value in (getattr(output, name) or {}).items():
            attributes_of(store_of(batch, key))[name] = value
    for key, sources in (output.orig_row or {}).items():
        _keep_original_edges(store_of(batch, key), sources, output.orig_col[key])
    return batch


def _sliced_types(data: HeteroData, output: HeteroSamplerOutput, ids: dict[Any, Tensor | None]) -> HeteroData:
    """A type that the output leaves out has nothing in the batch."""
    batch = shallow_copy(data)
    none = torch.from_numpy(np.empty(0, np.int64))
    for name, store in data.node_items():
        put(store_of(batch, name), _sliced(data, store, output.node.get(name, none), None))
    for key, store in data.edge_items():
        num_src = output.node.get(key[0], none).size(0)
        num_dst = output.node.get(key[-1], none).size(0)
        edges = SampledEdges(output.row.get(key, none), output.col.get(key, none), ids.get(key, none), num_src, num_dst)
        put(store_of(batch, key), _sliced(data, store, None, edges))
    return batch


def _sliced(
    data: Data | HeteroData, store: BaseStorage, nodes: Tensor | None, edges: SampledEdges | None
) -> dict[str, object]:
    """The attributes that differ in the batch. PyG decides which are of nodes and which of edges."""
    sliced: dict[str, object] = {}
    if nodes is not None:
        sliced["n_id"] = nodes  # unless the store has its own
    if edges is not None:
        sliced["e_id"] = edges.ids
    for name, value in attributes_of(store).items():
        if nodes is not None and name == "num_nodes":
            sliced[name] = nodes.size(0)
        elif edges is not None and name == "edge_index":
            sliced[name] = _moved(_edge_index(edges), value.device)
        elif edges is not None and name == "adj_t":
            sliced[name] = _sliced_adj_t(value, edges)
        elif nodes is not None and store.is_node_attr(name):
            sliced[name] = _select(value, nodes, data.__cat_dim__(name, value, store))
        elif edges is not None and store.is_edge_attr(name):
            sliced[name] = (
                None if edges.ids is None else _select(value, edges.ids, data.__cat_dim__(name, value, store))
            )
        elif name in sliced:
            sliced[name] = value
    return sliced


def _ids(edges: Tensor | None, permutation: Tensor | None) -> Tensor | None:
    return edges if edges is None or permutation is None else permutation[edges.long()]


def _keep_original_edges(store: BaseStorage, sources: Tensor, targets: Tensor) -> None:
    store.__dict__["_orig_edge_index"] = torch.stack([sources, targets])


def _edge_index(edges: SampledEdges) -> Tensor:
    """Our sampler's sources and targets are the two rows of one tensor, which need no copy."""
    sources, targets = edges.sources, edges.targets
    count = sources.size(0)
    are_rows_of_one = (
        count >= MANY_EDGES
        and sources.untyped_storage().data_ptr() == targets.untyped_storage().data_ptr()
        and (targets.shape, targets.dtype) == (sources.shape, sources.dtype)
        and sources.stride() == targets.stride() == (1,)
        and targets.storage_offset() == sources.storage_offset() + count
    )
    return sources.as_strided((2, count), (count, 1)) if are_rows_of_one else torch.stack([sources, targets])


def _sliced_adj_t(adj_t: Tensor | SparseTensor, edges: SampledEdges) -> Tensor | SparseTensor:
    """Edges that have no ids have no values, or ones where the type needs some."""
    edge_index = _edge_index(edges)
    ids = edge_index.new_zeros(edge_index.size(1)) if edges.ids is None else edges.ids
    edge_index, ids = sorted_edges(edge_index, ids, edges.num_src, edges.num_dst)
    values = sparse_values(adj_t)
    if values is not None:
        edge_index = edge_index.to(values.device)
        if edges.ids is not None:
            values = values[ids]
        else:
            values = None if isinstance(adj_t, SparseTensor) else values.new_ones(len(ids))
    return sparse_like(adj_t, edge_index, values, edges.num_src, edges.num_dst)


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor if tensor.device == device else tensor.to(device)  # `to` is slow to do nothing


def _select(value: Any, index: Tensor, dim: int) -> object:
    """The items of a user's attribute at `index`, in the type that PyG would give."""
    if isinstance(value, Tensor):
        index = _moved(index, value.device)
        is_table = dim == 0 and type(value) is Tensor and value.layout == torch.strided and not value.requires_grad
        is_large = is_table and index.size(0) * value.nbytes >= pool.SMALLEST * max(1, value.size(0))
        return pool.take(value, index) if is_large else value.index_select(dim, index)
    if isinstance(value, np.ndarray):
        taken = np.take(value, index.cpu().numpy(), axis=dim)
        return torch.from_numpy(taken) if taken.dtype.kind in NUMERIC_KINDS else taken
    if isinstance(value, list | tuple):
        return [value[i] for i in index.tolist()]
    return value[index.to(value.device)]  # a TensorFrame
