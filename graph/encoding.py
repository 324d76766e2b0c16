"""`encoding.json`: how a store's features and labels were made from its tables. A run's folder has a copy.

`tables/schema.py` has its fields. Version 3 added those of a graph with several types, weights or times.
Since version 4 it may have no label.
"""

from pathlib import Path

from sagehop.graph.types import NODE, Types
from sagehop.runtime.disk.manifest import ENCODING, Json

# These help to read a later table, and do not change what a model sees. Version 1 has only the first two.
HINTS = ("names", "decimal", "unlabelled", "excluded", "spreads", "label_names", "date_orders", "time_unit")
UNNAMED = Types().to_json()
OF_THE_GRAPH = {
    "directed": "the direction of their edges",
    "timed": "whether they have times",
    "dated": "whether their times are dates or plain numbers",
}
OF_EDGES = {"weighted": "weights", "timed": "times", "directed": "a direction"}


def write_encoding(folder: Path, encoding: Json | None) -> None:
    if encoding is not None:
        ENCODING.write(folder, encoding=encoding)


def read_encoding(folder: Path) -> Json | None:
    if not (folder / ENCODING.file).exists():
        return None
    return ENCODING.read(folder, encoding=dict)["encoding"]


def without_hints(encoding: Json) -> Json:
    """What decides a model's inputs and outputs."""
    meaning = {key: value for key, value in encoding.items() if key not in HINTS}
    if "types" in encoding:
        meaning["nodes"] = {name: without_hints(nodes) for name, nodes in encoding["nodes"].items()}
        meaning["edges"] = list(map(without_hints, encoding["edges"]))
    return meaning


def difference(one: Json | None, other: Json | None) -> str | None:
    """In what two encodings give a model other inputs or outputs, if they do."""
    if one is None and other is None:
        return None
    if one is None or other is None:
        return "only one of them was imported"
    if one.get("dataset") != other.get("dataset"):
        return "they differ in their datasets"
    if one.get("types", UNNAMED) != other.get("types", UNNAMED):
        return "they differ in their types of nodes and edges, or in the order of those"
    for key, what in OF_THE_GRAPH.items():
        if bool(one.get(key)) != bool(other.get(key)):
            return f"they differ in {what}"
    for edges, other_edges in zip(one.get("edges", [{}]), other.get("edges", [{}]), strict=False):
        for key, what in OF_EDGES.items():
            if bool(edges.get(key)) != bool(other_edges.get(key)):
                return f"only one of them has {what} on its edges{_of_type(edges.get('type'))}"
    for name, nodes in one.get("nodes", {}).items():
        reason = _difference_in_nodes(nodes, other.get("nodes", {}).get(name, {}))
        if reason:
            return f"in the nodes{_of_type([name])}, {reason}"
    reason = _difference_in_features(one, other)
    if reason is None and one.get("label") != other.get("label"):
        return "they differ in their label"
    return reason


def _difference_in_nodes(nodes: Json, other: Json) -> str | None:
    if bool(nodes.get("timed")) != bool(other.get("timed")):
        return "only one of them has times"
    if nodes.get("dates", []) != other.get("dates", []):
        return "they have other columns of dates"
    return _difference_in_features(nodes, other)


def _difference_in_features(one: Json, other: Json) -> str | None:
    features = one.get("features", [])
    other_features = other.get("features", [])
    if len(features) != len(other_features):
        return "they have other columns"
    for feature, other_feature in zip(features, other_features, strict=True):
        if feature != other_feature:
            name = feature["column"] or feature["kind"]
            return f"they differ in the column, the scaling or the categories of {name!r}"
    return None


def _of_type(names: list[str] | None) -> str:
    is_named = names and names[0] != NODE
    return f" of the type {'.'.join(names or ())!r}" if is_named else ""
