"""What sampling needs of a `Data`, a `HeteroData` or a pair of stores, in one form."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils
from torch_geometric.typing import SparseTensor

from sagehop.graph import EdgeType
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError

PygGraph: TypeAlias = Data | HeteroData | tuple[FeatureStore, GraphStore]


class GraphParts(NamedTuple):
    """The user's own arrays, unchecked. A homogeneous graph has the types `NODE` and `EDGE`.

    Attributes:
        of_nodes, of_edges: For each type that has it, the attribute that was asked for.
    """

    is_typed: bool
    counts: dict[str, int]
    edges: dict[EdgeType, Tensor | SparseTensor]
    of_nodes: dict[str, object]
    of_edges: dict[EdgeType, object]


def read_graph(data: PygGraph, attribute: str | None, *, of_edges_alone: bool) -> GraphParts:
    """With `of_edges_alone`, the attribute is known to be of edges, even if there are as many nodes."""
    if isinstance(data, Data):
        return _of_data(data, attribute, of_edges_alone)
    if isinstance(data, HeteroData):
        return _of_hetero_data(data, attribute)
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if is_pair and isinstance(data[0], FeatureStore) and isinstance(data[1], GraphStore):
        return _of_stores(data[0], data[1], attribute)
    raise InputError(f"data must be a Data, a HeteroData or a (FeatureStore, GraphStore), not {type(data).__name__}.")


def _of_data(data: Data, attribute: str | None, of_edges_alone: bool) -> GraphParts:
    parts = GraphParts(False, {NODE: data.num_nodes or 0}, {EDGE: _edges_in(data.stores[0])}, {}, {})
    if attribute is not None and attribute in data:
        if not of_edges_alone and data.is_node_attr(attribute):
            parts.of_nodes[NODE] = data[attribute]
        else:
            parts.of_edges[EDGE] = data[attribute]
    return parts


def _of_hetero_data(data: HeteroData, attribute: str | None) -> GraphParts:
    counts = {name: store.num_nodes for name, store in data.node_items()}
    edge_stores = {EdgeType(*names): store for names, store in data.edge_items()}
    for edge_type in edge_stores:
        for name in (edge_type.src, edge_type.dst):
            if counts.get(name) is None:
                raise InputError(f"The edge type {edge_type} needs the number of nodes: set data[{name!r}].num_nodes.")
    return GraphParts(
        True,
        {name: count or 0 for name, count in counts.items()},
        {edge_type: _edges_in(store) for edge_type, store in edge_stores.items()},
        {name: store[attribute] for name, store in data.node_items() if attribute in store},
        {edge_type: store[attribute] for edge_type, store in edge_stores.items() if attribute in store},
    )


def _edges_in(store: Mapping[str, Any]) -> Tensor | SparseTensor:
    if "adj" in store:
        raise InputError("sagehop's loaders do not support a graph in data.adj. Pass its transpose as adj_t.")
    if "adj_t" in store:
        return store["adj_t"]
    return store["edge_index"] if "edge_index" in store else torch.empty(2, 0, dtype=torch.int64)


def _of_stores(features: FeatureStore, graph: GraphStore, attribute: str | None) -> GraphParts:
    described = features.get_all_tensor_attrs()
    values = {}
    for each in described:
        if attribute is not None and each.attr_name == attribute:
            whole = copy.copy(each)
            whole.index = None
            values[each.group_name] = features.get_tensor(whole)

    sources, targets, _ = graph.coo()
    if not isinstance(sources, dict):
        edge_index = torch.stack([sources, targets])
        size = graph.get_all_edge_attrs()[0].size
        if size is None:
            raise InputError("The graph store does not know the number of nodes. Give put_edge_index a size.")
        parts = GraphParts(False, {NODE: max(size)}, {EDGE: edge_index}, {}, {})
        for value in values.values():
            if attribute == "time":  # PyG's rule, as a homogeneous store does not say what an attribute is of
                parts.of_nodes[NODE] = value
            else:
                parts.of_edges[EDGE] = value
        return parts

    edges = {EdgeType(*names): torch.stack([sources[names], targets[names]]) for names in sources}
    names = [each.group_name for each in described if isinstance(each.group_name, str)]
    names += [name for edge_type in edges for name in (edge_type.src, edge_type.dst)]
    return GraphParts(
        True,
        {name: remote_backend_utils.num_nodes(features, graph, name) for name in dict.fromkeys(names)},
        edges,
        {group: value for group, value in values.items() if isinstance(group, str)},
        {EdgeType(*group): value for group, value in values.items() if isinstance(group, tuple)},
    )
