"""A graph on disk: a folder with `graph.json` and one `.npy` file for each array.

An imported graph also has `ids.arrow` and `encoding.json`, and its audit is in `graph.json`. Sparse features
are four arrays in place of `x`. Version 2 had no sparse features, and version 1 no imports and only classes as
labels; both are read as they are.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from sagehop.graph.encoding import HINTS, read_encoding, write_encoding
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic, require_vacant
from sagehop.runtime.disk.manifest import Manifest

MANIFEST = Manifest("store", "graph.json", version=3)
ARRAYS = {  # name: its possible (dtype, dimensions)
    "indptr": [("int64", 1)],
    "indices": [("int32", 1)],
    "x": [("float32", 2)],
    "y": [("int64", 1), ("int8", 2), ("float64", 1)],
    "train": [("int64", 1)],
    "valid": [("int64", 1)],
    "test": [("int64", 1)],
}
SPARSE = {
    "x_indptr": [("int64", 1)],
    "x_indices": [("int32", 1)],
    "x_values": [("float32", 1)],
    "x_width": [("int64", 1)],
}
IDS = "ids.arrow"
PIECE = 1 << 22


def forms(sparse: bool) -> dict[str, list[tuple[str, int]]]:
    """The arrays of a store with sparse features, or with dense ones."""
    return {name: form for name, form in ARRAYS.items() if name != "x"} | SPARSE if sparse else ARRAYS


@dataclass
class Draft:
    """A store that is being written. `scratch` is on the same disk, and is removed."""

    folder: Path
    scratch: Path
    encoding: dict[str, Any] | None = None
    audit: dict[str, Any] | None = None

    def save(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array, allow_pickle=False)


@contextmanager
def building(path: Path) -> Iterator[Draft]:
    """The store appears at `path` once the block has written every array, or not at all."""
    require_vacant(path)
    with atomic(path) as folder:
        draft = Draft(folder, folder / "scratch")
        draft.scratch.mkdir(parents=True)
        yield draft
        shutil.rmtree(draft.scratch)
        names = forms(sparse=not (folder / "x.npy").exists())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in names}
        write_encoding(folder, draft.encoding)
        MANIFEST.write(
            folder,
            shapes={name: array.shape for name, array in arrays.items()},
            digest=digest(arrays, draft.encoding),
            ids=_file_digest(folder / IDS) if (folder / IDS).exists() else None,
            encoded=draft.encoding is not None,
            audit=draft.audit,
        )


def write_ids(folder: Path, chunks: Iterable[Any], kind: Any) -> None:
    """From Arrow arrays of the type `kind`."""
    import pyarrow as pa

    with (folder / IDS).open("wb") as file, pa.ipc.new_file(file, pa.schema({"id": kind})) as writer:
        for chunk in chunks:
            writer.write_batch(pa.record_batch({"id": chunk}))


def read(path: Path, *, mmap: bool, verify: bool) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays, and `Graph`'s ids, encoding and audit."""
    manifest = MANIFEST.read(path, shapes=dict, digest=str)
    arrays = {}
    for name, allowed in forms(sparse="x" not in manifest["shapes"]).items():
        file = path / f"{name}.npy"
        try:
            array = np.load(file, mmap_mode="c" if mmap else None, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"The store's {file} is cut off or damaged: {error}") from error
        if (array.dtype, array.ndim) not in allowed or list(array.shape) != manifest["shapes"].get(name):
            raise InputError(f"The store's {file} is damaged: it does not match {MANIFEST.file}.")
        arrays[name] = np.ascontiguousarray(array).view(np.ndarray)
    encoding, ids = read_encoding(path), _read_ids(path / IDS) if manifest.get("ids") else None
    if manifest.get("encoded", False) != (encoding is not None):
        raise InputError(f"The store {path} is damaged: its encoding.json does not match {MANIFEST.file}.")
    if verify:
        found = digest(arrays, encoding), ids and _file_digest(path / IDS)
        if found != (manifest["digest"], manifest.get("ids")):
            raise InputError(f"The store {path} is damaged: its content has changed since it was written.")
    return arrays, {"ids": ids, "encoding": encoding, "audit": manifest.get("audit")}


def size(path: Path) -> int:
    """The bytes that reading the store would take."""
    return sum(file.stat().st_size for file in path.glob("*.npy") if file.exists())


def digest(arrays: dict[str, np.ndarray], encoding: dict[str, Any] | None = None) -> str:
    """A hash of all that decides what a model learns and what its outputs mean."""
    state = xxhash.xxh3_128()
    for name in forms(sparse="x" not in arrays):
        array = arrays[name]
        state.update(f"{name}{array.shape}".encode())
        if isinstance(array, np.memmap):  # through the map, its pages would count as our memory
            _add_file(state, Path(str(array.filename)), array.offset)
        else:
            state.update(array.reshape(-1).data)
    if encoding is not None:
        meaning = {key: value for key, value in encoding.items() if key not in HINTS}
        state.update(json.dumps(meaning, sort_keys=True).encode())
    return state.hexdigest()


def _read_ids(file: Path) -> Any:
    import pyarrow as pa

    try:
        return pa.ipc.open_file(pa.memory_map(str(file))).read_all()["id"]
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(f"The store's {file} is cut off or damaged: {error}") from error


def _file_digest(file: Path) -> str:
    _add_file(state := xxhash.xxh3_128(), file, 0)
    return state.hexdigest()


def _add_file(state: Any, file: Path, offset: int) -> None:
    with file.open("rb") as opened:
        opened.seek(offset)
        while piece := opened.read(PIECE):
            state.update(piece)
