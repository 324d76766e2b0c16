"""From PyG's `Data` and `HeteroData` to the parts of a `Graph`, and back."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from sagehop.graph import checks, feature_forms
from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.store_layout import UNNAMED
from sagehop.graph.structure import Structure
from sagehop.graph.types import EDGE, NODE, EdgeType, Types
from sagehop.runtime import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.data.storage import EdgeStorage, NodeStorage

SPLIT_MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}  # PyG's name for each split
EDGE_TIME = "edge_time"  # in a `Data` whose `time` is its nodes'


class Parts(NamedTuple):
    """`labels` has the arguments of `Graph.from_parts` that are about `y`, by name."""

    nodes: dict[str, NodeSet]
    edges: dict[EdgeType, Relation]
    labelled: str
    labels: dict[str, Tensor]


class _Stores(NamedTuple):
    """A `Data` has one store, for its nodes and its edges alike."""

    nodes: Mapping[str, "NodeStorage"]
    edges: Mapping[EdgeType, "EdgeStorage"]
    is_typed: bool


def parts_of(
    data: "Data | HeteroData",
    labelled: str | None,
    weight_attr: str | None,
    time_attr: str | None,
    edge_split_attr: str | None,
    labels: Mapping[str, object],
) -> Parts:
    """`labels` has `y`, the label rows and the splits, each of which is None if it is to come from `data`."""
    stores = _stores_of(data)
    has_labels = labels["y"] is not None or any(map(_has_labels, stores.nodes.values()))
    labelled = _labelled_type(stores, labelled, has_labels)
    types = Types(tuple(stores.nodes), tuple(stores.edges), labelled)
    types.check()
    if has_labels and not types.into(labelled):
        raise InputError(
            f"No edge enters the labelled type {labelled!r}, so its nodes would have no neighbours. Add the reverse "
            "edges first, with torch_geometric.transforms.ToUndirected()."
        )
    for argument, attribute in (("weight_attr", weight_attr), ("edge_split_attr", edge_split_attr)):
        if attribute is not None and not any(attribute in store for store in stores.edges.values()):
            raise InputError(f"{argument} is {attribute!r}, but no edges have an attribute of that name.")
    node_time, edge_time = _time_attributes(stores, time_attr)

    nodes = {}
    for name, store in stores.nodes.items():
        with _blaming(stores, f"the node type {name}"):
            nodes[name] = _node_set(store, node_time, _device(stores))
    edges = {}
    for edge_type, store in stores.edges.items():
        with _blaming(stores, f"the edge type {edge_type}"):
            if stores.is_typed:
                _refuse_edge_features(store, used=(weight_attr, edge_time, edge_split_attr))
            weight = _vector(store, weight_attr)
            time = _vector(store, edge_time)
            split = _vector(store, edge_split_attr)
            ends = nodes[edge_type.src], nodes[edge_type.dst]
            edges[edge_type] = Relation.from_edges(store.edge_index, *ends, weight=weight, time=time, split=split)
    return Parts(nodes, edges, labelled, _labels_of(stores.nodes[labelled], labelled, labels))


def to_pyg(graph: Structure) -> "Data | HeteroData":
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.utils import index_to_mask

    nodes = {name: _node_attributes(node_set) for name, node_set in graph.nodes.items()}
    edges = {each: _edge_attributes(relation, graph.nodes[each.src]) for each, relation in graph.edges.items()}
    labels = nodes[graph.labelled]
    labels["y"] = graph.y
    labels |= {SPLIT_MASKS[name]: index_to_mask(rows, len(graph.y)) for name, rows in graph.splits.items() if len(rows)}
    if graph.label_rows is not None:
        labels |= {"label_nodes": graph.label_rows.nodes, "label_times": graph.label_rows.times}
    if graph.types != UNNAMED:
        data = HeteroData()
        for name, attributes in nodes.items():
            data[name].update(attributes)
        for edge_type, attributes in edges.items():
            data[tuple(edge_type)].update(attributes)
        return data
    if "time" in nodes[NODE] and "time" in edges[EDGE]:
        edges[EDGE][EDGE_TIME] = edges[EDGE].pop("time")
    return Data(**nodes[NODE], **edges[EDGE])


def _stores_of(data: object) -> _Stores:
    from torch_geometric.data import HeteroData

    if not isinstance(data, HeteroData):
        if getattr(data, "edge_index", None) is None or not hasattr(data, "stores"):
            raise InputError(f"from_pyg needs a HeteroData, or a homogeneous Data with an edge_index, not {data!r}.")
        return _Stores({NODE: data.stores[0]}, {EDGE: data.stores[0]}, is_typed=False)
    # Merely looking at `data[name]` leaves an empty store behind.
    edges = {EdgeType(*names): store for names, store in data.edge_items() if len(store)}
    if not edges:
        raise InputError("from_pyg needs edges, as a HeteroData's edge types or a homogeneous Data's edge_index.")
    for edge_type, store in edges.items():
        if "edge_index" not in store:
            raise InputError(f"The edge type {edge_type} has no edge_index, but only {', '.join(store)}.")
    nodes = {name: store for name, store in data.node_items() if len(store)}
    for end in (end for edge_type in edges for end in (edge_type.src, edge_type.dst)):
        if end not in nodes:
            raise InputError(f"Edges name the node type {end!r}, which is empty. Set data[{end!r}].x or .num_nodes.")
    return _Stores(nodes, edges, is_typed=True)


def _has_labels(store: "NodeStorage") -> bool:
    return "y" in store and bool((checks.as_tensor(store["y"], "y") != checks.UNLABELLED).any())


def _labelled_type(stores: _Stores, asked: str | None, has_labels: bool) -> str:
    """With no `y` at all, the type from which the first edges start."""
    if asked is not None:
        return asked
    if not has_labels and not any("y" in store for store in stores.nodes.values()):
        return next(iter(stores.edges)).src
    with_labels = [name for name, store in stores.nodes.items() if "y" in store] or list(stores.nodes)
    if len(with_labels) > 1:
        raise InputError(f"The labelled type could be any of {', '.join(with_labels)}. Name it with labelled=.")
    return with_labels[0]


def _time_attributes(stores: _Stores, name: str | None) -> tuple[str | None, str | None]:
    """The attribute that holds the nodes' times, and the one that holds the edges'."""
    if name is None:
        return None, None
    if not any(name in store for store in (*stores.nodes.values(), *stores.edges.values())):
        raise InputError(f"time_attr is {name!r}, but no nodes or edges have an attribute of that name.")
    if stores.is_typed:
        return name, name
    store = stores.nodes[NODE]
    count = len(checks.as_tensor(store[name], name).flatten())
    if count == store.num_nodes == store.num_edges and not ("node" in name or "edge" in name or EDGE_TIME in store):
        raise InputError(
            f"{name!r} could be the times of nodes or of edges, as there are as many. Name it node_time or edge_time."
        )
    is_of_nodes = count == store.num_nodes and not (count == store.num_edges and "edge" in name)
    return (name, EDGE_TIME) if is_of_nodes else (None, name)


def _device(stores: _Stores) -> torch.device:
    return getattr(next(iter(stores.edges.values())).edge_index, "device", torch.device("cpu"))


def _node_set(store: "NodeStorage", time_attr: str | None, device: torch.device) -> NodeSet:
    count = store.num_nodes
    if count is None:
        raise InputError("The number of nodes is not known. Set x or num_nodes.")
    if "tf" in store and "x" not in store:
        raise InputError("The features are a TensorFrame, tf, which cannot be carried over. Encode them as x.")
    x = feature_forms.as_features(store["x"], device) if "x" in store else torch.empty(count, 0, device=device)
    if len(x.shape) == 2 and len(x) != count:
        raise InputError(f"x (the features) has {len(x):,} rows, but there are {count:,} nodes.")
    given = _vector(store, time_attr)
    if given is not None and given.shape != (count,):
        raise InputError(f"{time_attr} has the shape {tuple(given.shape)}, but there are {count:,} nodes.")
    time = None if given is None else checks.as_times(given, str(time_attr)).to(device)
    has_dates = time_attr is not None and "dates" in store
    dates = checks.as_tensor(store["dates"], "dates").to(device, torch.float64) if has_dates else None
    return NodeSet(x, time=time, dates=dates)


def _refuse_edge_features(store: "EdgeStorage", used: Container[str | None]) -> None:
    for name in ("edge_attr", "edge_label"):
        if name in store and name not in used:
            raise InputError(
                f"{name} cannot be carried over, as edges have only a weight and a time. Name it in weight_attr= if it "
                "is the weight, or else delete it."
            )


def _vector(store: "NodeStorage | EdgeStorage", name: str | None) -> Tensor | None:
    """One column counts as a vector."""
    if name is None or name not in store:
        return None
    values = checks.as_tensor(store[name], name)
    return values[:, 0] if values.dim() == 2 and values.size(1) == 1 else values


def _labels_of(store: "NodeStorage", labelled: str, given: Mapping[str, object]) -> dict[str, Tensor]:
    """What is given, and else what the labelled nodes have. OGB gives a split as a dict by node type."""
    labels = {}
    for name, value in given.items():
        attribute = SPLIT_MASKS.get(name, name)
        if isinstance(value, Mapping):
            if set(value) != {labelled}:
                raise InputError(f"{name} is given for {', '.join(value)}, but the labelled type is {labelled}.")
            value = value[labelled]
        if value is not None:
            labels[name] = checks.as_tensor(value, name)
        elif attribute in store:
            stored = checks.as_tensor(store[attribute], attribute)
            labels[name] = stored.bool() if name in SPLIT_MASKS else stored
    return labels


@contextmanager
def _blaming(stores: _Stores, part: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not stores.is_typed:
            raise
        raise InputError(f"In {part}: {error}") from None


def _node_attributes(nodes: NodeSet) -> dict[str, object]:
    attributes = {"x": nodes.x.to_dense().float(), "num_nodes": len(nodes), "time": nodes.time, "dates": nodes.dates}
    return {name: value for name, value in attributes.items() if value is not None}


def _edge_attributes(relation: Relation, sources: NodeSet) -> dict[str, object]:
    """Times that are only the sources' are left out, as PyG's loaders take those of nodes or of edges, not both."""
    time = relation.time
    if time is not None and sources.time is not None and torch.equal(time, sources.time[relation.indices]):
        time = None
    edge_index = torch.stack([relation.indices.long(), torch.repeat_interleave(relation.indptr.diff())])
    attributes = {"edge_index": edge_index, "edge_weight": relation.weight, "time": time, "edge_split": relation.split}
    return {name: value for name, value in attributes.items() if value is not None}
