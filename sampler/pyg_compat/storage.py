"""All of a store's attributes at once. This is the only file that uses PyG's private names for them.

PyG's public way passes each attribute through several Python calls, which a small batch would pay for.
"""

import copy
import weakref
from collections.abc import Mapping
from typing import Any

from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

StoreKey = str | tuple[str, ...] | None  # a node type, an edge type, or None in a homogeneous graph


def store_of(data: Data | HeteroData, key: StoreKey) -> BaseStorage:
    """A `HeteroData` gains the store if it has none."""
    if key is None:
        return data._store  # noqa: SLF001, RUF100
    return data.get_node_store(key) if isinstance(key, str) else data.get_edge_store(*key)


def attributes_of(store: BaseStorage) -> dict[str, Any]:
    return store._mapping  # noqa: SLF001, RUF100


def shallow_copy(data: Data | HeteroData) -> Data | HeteroData:
    """`copy.copy`, which for PyG's own two classes takes four times as long."""
    if type(data) not in (Data, HeteroData):
        return copy.copy(data)
    copied = object.__new__(type(data))
    parent = weakref.ref(copied)
    fields = copied.__dict__
    for name, value in data.__dict__.items():
        if name in ("_store", "_global_store"):
            fields[name] = _copied_store(value, parent)
        elif name in ("_node_store_dict", "_edge_store_dict"):
            fields[name] = {key: _copied_store(store, parent) for key, store in value.items()}
        else:
            fields[name] = value
    return copied


def _copied_store(store: BaseStorage, parent: object) -> BaseStorage:
    copied = object.__new__(type(store))
    copied.__dict__.update(store.__dict__, _mapping=dict(attributes_of(store)), _parent=parent)
    copied.__dict__.pop("_cached_attr", None)
    return copied


def put(store: BaseStorage, attributes: Mapping[str, object]) -> None:
    """Set these attributes of a batch's store. As in PyG, None removes one."""
    own = attributes_of(store)
    for name, value in attributes.items():
        if value is None:
            own.pop(name, None)
        else:
            own[name] = value
    store.__dict__.pop("_cached_attr", None)  # which attributes are of nodes and of edges
