"""Which arrays a store has, and where in its folder they lie.

The labels and the split lie at the top. So does all the rest, if the graph's types have no names. Otherwise each node
type and each edge type has a folder, named by its number, as a type's name need not be one that a file can have.
An array's *path* is that of its file within the store, without `.npy`.
"""

from collections.abc import Container, Mapping
from typing import TypeVar

from sagehop.graph import feature_forms, label_forms
from sagehop.graph.types import EdgeType, Types

SPLITS = ("train", "valid", "test")
# The possible (dtype, dimensions) of every array that a store may have. Those of a folder are hashed in this order.
ARRAYS = {
    "indptr": [("int64", 1)],
    "indices": [("int32", 1)],
    "x": [("float32", 2), ("float16", 2)],
    "y": [(form.dtype, form.dims) for form in label_forms.FORMS],
    "train": [("int64", 1)],
    "valid": [("int64", 1)],
    "test": [("int64", 1)],
    "x_indptr": [("int64", 1)],
    "x_indices": [("int32", 1)],
    "x_values": [("float32", 1)],
    "x_width": [("int64", 1)],
    "weight": [("float32", 1)],
    "edge_time": [("float64", 1)],
    "node_time": [("float64", 1)],
    "dates": [("float64", 2)],
    "label_nodes": [("int64", 1)],
    "label_times": [("float64", 1)],
    "edge_split": [("int8", 1)],
}
UNNAMED = Types()

Value = TypeVar("Value")


def folder_of(types: Types, part: str | EdgeType) -> str:
    """What comes before the names of a node type's or an edge type's files: nothing, or a folder and a slash."""
    if types == UNNAMED:
        return ""
    if isinstance(part, EdgeType):
        return f"edges-{types.edges.index(part)}/"
    return f"nodes-{types.nodes.index(part)}/"


def name_in(path: str) -> str:
    return path.rpartition("/")[2]


def within(folder: str, by_path: Mapping[str, Value]) -> dict[str, Value]:
    """Those of one folder, by their names."""
    return {name: by_path[folder + name] for name in ARRAYS if folder + name in by_path}


def paths(types: Types, present: Container[str]) -> list[str]:
    """All the arrays that a store must have if it has those `present`, in the order in which they are hashed."""
    names_by_folder = {"": {"y", *SPLITS}}

    def require(folder: str, always: tuple[str, ...], optional: tuple[str, ...]) -> None:
        found = [name for name in optional if folder + name in present]
        names_by_folder.setdefault(folder, set()).update(always, found)

    if "label_nodes" in present or "label_times" in present:
        require("", ("label_nodes", "label_times"), ())
    for node_type in types.nodes:
        folder = folder_of(types, node_type)
        features = feature_forms.stored_names([name for name in ARRAYS if folder + name in present])
        require(folder, features, ("node_time", "dates"))
    for edge_type in types.edges:
        require(folder_of(types, edge_type), ("indptr", "indices"), ("weight", "edge_time", "edge_split"))
    return [folder + name for folder, names in names_by_folder.items() for name in ARRAYS if name in names]
