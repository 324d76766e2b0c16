"""All of a `Data`'s attributes at once. This is the only file that uses PyG's private names for them.

PyG's public way passes each attribute through several Python calls, which a small batch would pay for.
"""

import copy
from collections.abc import Mapping
from typing import Any

from torch_geometric.data import Data
from torch_geometric.data.storage import GlobalStorage


def store_of(data: Data) -> GlobalStorage:
    return data._store  # noqa: SLF001, RUF100


def attributes_of(data: Data) -> Mapping[str, Any]:
    return store_of(data)._mapping  # noqa: SLF001, RUF100


def copy_with(data: Data, attributes: dict[str, object]) -> Data:
    """A shallow copy of `data`, of the same class, that has just these attributes."""
    copied = copy.copy(data)
    fields = store_of(copied).__dict__
    fields["_mapping"] = attributes
    fields.pop("_cached_attr", None)  # which attributes are of nodes and of edges; the copy must not share that
    return copied
