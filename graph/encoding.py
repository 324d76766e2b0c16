"""`encoding.json`: how a store's features and labels were made from its tables. A run's folder has a copy."""

from pathlib import Path

from sagehop.runtime.disk.manifest import Json, Manifest

MANIFEST = Manifest("encoding", "encoding.json", version=2)
# These help to read a later table, and do not change what a model sees. Version 1 has only the first two.
HINTS = ("names", "decimal", "unlabelled", "excluded", "spreads")


def write_encoding(folder: Path, encoding: Json | None) -> None:
    if encoding is not None:
        MANIFEST.write(folder, encoding=encoding)


def read_encoding(folder: Path) -> Json | None:
    if not (folder / MANIFEST.file).exists():
        return None
    return MANIFEST.read(folder, encoding=dict)["encoding"]


def without_hints(encoding: Json) -> Json:
    """What decides a model's inputs and outputs."""
    return {key: value for key, value in encoding.items() if key not in HINTS}


def difference(one: Json | None, other: Json | None) -> str | None:
    """In what two encodings give a model other inputs or outputs, if they do."""
    if one is None and other is None:
        return None
    if one is None or other is None:
        return "only one of them was imported"
    if one.get("dataset") != other.get("dataset"):
        return "they differ in their datasets"
    if one.get("directed") != other.get("directed"):
        return "they differ in the direction of their edges"
    features = one.get("features", [])
    other_features = other.get("features", [])
    if len(features) != len(other_features):
        return "they have other columns"
    for feature, other_feature in zip(features, other_features, strict=True):
        if feature != other_feature:
            name = feature["column"] or feature["kind"]
            return f"they differ in the column, the scaling or the categories of {name!r}"
    if one.get("label") != other.get("label"):
        return "they differ in their label"
    return None
