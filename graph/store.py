"""A graph on disk: a folder with `graph.json` and one `.npy` file for each array.

An imported graph also has `ids.arrow` and `encoding.json`, and its audit and recipe are in `graph.json`. Sparse
features are four arrays in place of `x`. Version 2 had no sparse features, and version 1 no imports and only classes
as labels; both are read as they are.
"""

import json
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from sagehop.graph import feature_forms, label_forms
from sagehop.graph.encoding import HINTS, read_encoding, write_encoding
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic, require_vacant
from sagehop.runtime.disk.manifest import PLAIN_RECIPE, STORE, Json

if TYPE_CHECKING:
    import pyarrow as pa  # training from a store need not load it

SPLITS = ("train", "valid", "test")
# The possible (dtype, dimensions) of every array that a store may have. They are hashed in this order.
ARRAYS = {
    "indptr": [("int64", 1)],
    "indices": [("int32", 1)],
    "x": [("float32", 2)],
    "y": [(form.dtype, form.dims) for form in label_forms.FORMS],
    "train": [("int64", 1)],
    "valid": [("int64", 1)],
    "test": [("int64", 1)],
    "x_indptr": [("int64", 1)],
    "x_indices": [("int32", 1)],
    "x_values": [("float32", 1)],
    "x_width": [("int64", 1)],
}
IDS = "ids.arrow"
PIECE = 1 << 22  # bytes hashed at once


class Contents(NamedTuple):
    """A store's arrays by name. The rest is as in `Graph`."""

    arrays: dict[str, np.ndarray]
    ids: "pa.ChunkedArray | None"
    encoding: Json | None
    audit: Json | None
    recipe: str


@dataclass
class Draft:
    """A store that is being written. `scratch` is on the same disk, and is removed."""

    folder: Path
    scratch: Path
    encoding: Json | None = None
    audit: Json | None = None
    recipe: str = PLAIN_RECIPE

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
        names = _array_names({file.stem for file in folder.iterdir()})
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in names}
        write_encoding(folder, draft.encoding)
        STORE.write(
            folder,
            shapes={name: array.shape for name, array in arrays.items()},
            digest=digest(arrays, draft.encoding),
            ids=_file_digest(folder / IDS) if (folder / IDS).exists() else None,
            encoded=draft.encoding is not None,
            audit=draft.audit,
            recipe=draft.recipe,
        )


def write_ids(folder: Path, chunks: Iterable["pa.Array"], kind: "pa.DataType") -> None:
    """From Arrow arrays of the type `kind`."""
    import pyarrow as pa

    with (folder / IDS).open("wb") as file, pa.ipc.new_file(file, pa.schema({"id": kind})) as writer:
        for chunk in chunks:
            writer.write_batch(pa.record_batch({"id": chunk}))


def read(path: Path, *, mmap: bool, verify: bool) -> Contents:
    manifest = STORE.read(path, shapes=dict, digest=str)
    shapes = manifest["shapes"]
    arrays = {name: _read_array(path, name, shapes.get(name), mmap) for name in _array_names(shapes)}
    encoding = read_encoding(path)
    ids = _read_ids(path / IDS) if manifest.get("ids") else None
    if manifest.get("encoded", False) != (encoding is not None):
        raise InputError(f"The store {path} is damaged: its encoding.json does not match {STORE.file}.")
    if verify:
        ids_digest = None if ids is None else _file_digest(path / IDS)
        if digest(arrays, encoding) != manifest["digest"] or ids_digest != manifest.get("ids"):
            raise InputError(f"The store {path} is damaged: its content has changed since it was written.")
    return Contents(arrays, ids, encoding, manifest.get("audit"), manifest.get("recipe", PLAIN_RECIPE))


def size(path: Path) -> int:
    """The bytes that reading the store would take."""
    return sum(file.stat().st_size for file in path.glob("*.npy") if file.exists())


def digest(arrays: dict[str, np.ndarray], encoding: Json | None = None) -> str:
    """A hash of all that decides what a model learns and what its outputs mean."""
    state = xxhash.xxh3_128()
    for name in _array_names(arrays):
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


def _array_names(present: Container[str]) -> list[str]:
    """All the arrays that a store must have if it has those `present`, in the order of `ARRAYS`."""
    required = {"indptr", "indices", "y", *SPLITS, *feature_forms.stored_names(present)}
    return [name for name in ARRAYS if name in required]


def _read_array(folder: Path, name: str, shape: list[int] | None, mmap: bool) -> np.ndarray:
    file = folder / f"{name}.npy"
    try:
        array = np.load(file, mmap_mode="c" if mmap else None, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"The store's {file} is cut off or damaged: {error}") from error
    if (array.dtype, array.ndim) not in ARRAYS[name] or list(array.shape) != shape:
        raise InputError(f"The store's {file} is damaged: it does not match {STORE.file}.")
    return np.ascontiguousarray(array).view(np.ndarray)


def _read_ids(file: Path) -> "pa.ChunkedArray":
    import pyarrow as pa

    try:
        return pa.ipc.open_file(pa.memory_map(str(file))).read_all()["id"]
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(f"The store's {file} is cut off or damaged: {error}") from error


def _file_digest(file: Path) -> str:
    state = xxhash.xxh3_128()
    _add_file(state, file, offset=0)
    return state.hexdigest()


def _add_file(state: xxhash.xxh3_128, file: Path, offset: int) -> None:
    with file.open("rb") as opened:
        opened.seek(offset)
        while piece := opened.read(PIECE):
            state.update(piece)
