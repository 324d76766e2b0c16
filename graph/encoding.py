"""`encoding.json`: how a store's features and labels were made from its tables. A run's folder has a copy."""

from pathlib import Path
from typing import Any

from sagehop.runtime.disk.manifest import Manifest

MANIFEST = Manifest("encoding", "encoding.json", version=2)
# These help to read a later table, and do not change what a model sees. Version 1 has only the first two.
HINTS = ("names", "decimal", "unlabelled", "excluded", "spreads")


def write_encoding(folder: Path, encoding: dict[str, Any] | None) -> None:
    if encoding is not None:
        MANIFEST.write(folder, encoding=encoding)


def read_encoding(folder: Path) -> dict[str, Any] | None:
    return MANIFEST.read(folder, encoding=dict)["encoding"] if (folder / MANIFEST.file).exists() else None


def difference(one: dict[str, Any] | None, other: dict[str, Any] | None) -> str | None:
    """In what two encodings give a model other inputs or outputs, if they do."""
    if one is None or other is None:
        return None if one is other else "only one of them was imported"
    for key, words in (("dataset", "their datasets"), ("directed", "the direction of their edges")):
        if one.get(key) != other.get(key):
            return f"they differ in {words}"
    if len(features := one.get("features", [])) != len(other.get("features", [])):
        return "they have other columns"
    for ours, theirs in zip(features, other.get("features", []), strict=True):
        if ours != theirs:
            return f"they differ in the column, the scaling or the categories of {ours['column'] or ours['kind']!r}"
    return None if one.get("label") == other.get("label") else "they differ in their label"
