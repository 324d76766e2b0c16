"""All of a store's attributes at once. This is the only file that uses PyG's private names for them.

PyG's public way passes each attribute through several Python calls, which a small batch would pay for.
"""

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


def put(store: BaseStorage, attributes: Mapping[str, object]) -> None:
    """Set these attributes of a batch's store. As in PyG, None removes one."""
    own = attributes_of(store)
    for name, value in attributes.items():
        if value is None:
            own.pop(name, None)
        else:
            own[name] = value
    store.__dict__.pop("_cached_attr", None)  # which attributes are of nodes and of edges
