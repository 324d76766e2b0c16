"""A graph on disk: a folder with `graph.json` and one `.npy` file for each array. `store_layout.py` says which.

An imported graph also has `encoding.json` and an `ids.arrow` for each node type, and its audit and recipe are in
`graph.json`. Version 5 had no float16, version 4 no split of edges, version 3 no types, weights or times, version 2 no
sparse features, and version 1 no imports and only classes as labels.
All are read as they are.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from sagehop.graph import store_layout
from sagehop.graph.encoding import read_encoding, without_hints, write_encoding
from sagehop.graph.store_layout import ARRAYS, UNNAMED, folder_of, name_in
from sagehop.graph.types import EdgeType, Types
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic, require_vacant
from sagehop.runtime.disk.manifest import PLAIN_RECIPE, STORE, Json
from sagehop.runtime.limits import cpu_limit
from sagehop.runtime.memory import pool

if TYPE_CHECKING:
    import pyarrow as pa  # training from a store need not load it

IDS = "ids.arrow"
PIECE = 1 << 22  # bytes hashed at once
READ_AT_ONCE = 1 << 25  # bytes, by one thread
MOST_READERS = 8


class Contents(NamedTuple):
    """A store's arrays by path, and the ids of each node type that has any. The rest is as in `Graph`."""

    arrays: dict[str, np.ndarray]
    ids: dict[str, "pa.ChunkedArray"]
    types: Types
    dated: bool
    encoding: Json | None
    audit: Json | None
    recipe: str


@dataclass
class Draft:
    """A store that is being written. `scratch` is on the same disk, and is removed. Set `types` first."""

    folder: Path
    scratch: Path
    types: Types = UNNAMED
    dated: bool = False
    encoding: Json | None = None
    audit: Json | None = None
    recipe: str = PLAIN_RECIPE

    def part(self, of_type: str | EdgeType) -> "Draft":
        """Where a node type's or an edge type's files go. It has a `scratch` of its own."""
        name = folder_of(self.types, of_type)
        part = Draft(self.folder / name, self.scratch / name)
        part.folder.mkdir(exist_ok=True)
        part.scratch.mkdir(exist_ok=True)
        return part

    def save(self, **arrays: np.ndarray) -> None:
        for path, array in arrays.items():
            file = self.folder / f"{path}.npy"
            file.parent.mkdir(exist_ok=True)
            np.save(file, array, allow_pickle=False)


@contextmanager
def building(path: Path) -> Iterator[Draft]:
    """The store appears at `path` once the block has written every array, or not at all."""
    require_vacant(path)
    with atomic(path) as folder:
        draft = Draft(folder, folder / "scratch")
        draft.scratch.mkdir(parents=True)
        yield draft
        shutil.rmtree(draft.scratch)
        types = draft.types
        written = {file.relative_to(folder).with_suffix("").as_posix() for file in folder.rglob("*.npy")}
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in store_layout.paths(types, written)}
        write_encoding(folder, draft.encoding)
        STORE.write(
            folder,
            types=types.to_json(),
            dated=draft.dated,
            shapes={name: array.shape for name, array in arrays.items()},
            digest=digest(arrays, draft.encoding, types),
            ids={name: _file_digest(file) for name, file in _id_files(folder, types).items() if file.exists()},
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
    types = _types_in(manifest, path)
    shapes = manifest["shapes"]
    arrays = {name: _read_array(path, name, shapes.get(name), mmap) for name in store_layout.paths(types, shapes)}
    encoding = read_encoding(path)
    id_digests = _id_digests_in(manifest, types)
    id_files = {name: file for name, file in _id_files(path, types).items() if name in id_digests}
    ids = {name: _read_ids(file) for name, file in id_files.items()}
    if manifest.get("encoded", False) != (encoding is not None):
        raise InputError(f"The store {path} is damaged: its encoding.json does not match {STORE.file}.")
    if verify:
        found_id_digests = {name: _file_digest(file) for name, file in id_files.items()}
        if digest(arrays, encoding, types) != manifest["digest"] or found_id_digests != id_digests:
            raise InputError(f"The store {path} is damaged: its content has changed since it was written.")
    recipe = manifest.get("recipe", PLAIN_RECIPE)
    return Contents(arrays, ids, types, manifest.get("dated", False), encoding, manifest.get("audit"), recipe)


def size(path: Path) -> int:
    """The bytes that reading the store would take."""
    return sum(file.stat().st_size for file in path.rglob("*.npy") if file.exists())


def digest(arrays: dict[str, np.ndarray], encoding: Json | None = None, types: Types = UNNAMED) -> str:
    """A hash of all that decides what a model learns and what its outputs mean."""
    state = xxhash.xxh3_128()
    for name in store_layout.paths(types, arrays):
        array = arrays[name]
        state.update(f"{name}{array.shape}".encode())
        if isinstance(array, np.memmap):  # through the map, its pages would count as our memory
            _add_file(state, Path(str(array.filename)), array.offset)
        else:
            state.update(array.reshape(-1).data)
    if encoding is not None:
        state.update(json.dumps(without_hints(encoding), sort_keys=True).encode())
    if types != UNNAMED:
        state.update(json.dumps(types.to_json()).encode())
    return state.hexdigest()


def _types_in(manifest: Json, path: Path) -> Types:
    try:
        types = Types.from_json(manifest["types"]) if "types" in manifest else UNNAMED
        types.check()
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{path / STORE.file} is damaged: it has no valid 'types'.") from error
    return types


def _id_digests_in(manifest: Json, types: Types) -> Json:
    """By node type. Up to version 3 there was one, or None."""
    given = manifest.get("ids") or {}
    return given if isinstance(given, dict) else {types.labelled: given}


def _id_files(folder: Path, types: Types) -> dict[str, Path]:
    return {name: folder / folder_of(types, name) / IDS for name in types.nodes}


def _read_array(folder: Path, name: str, shape: list[int] | None, mmap: bool) -> np.ndarray:
    file = folder / f"{name}.npy"
    try:
        array = np.load(file, mmap_mode="c", allow_pickle=False)
        if not mmap and array.flags.c_contiguous:
            array = _in_memory(file, array)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"The store's {file} is cut off or damaged: {error}") from error
    if (array.dtype, array.ndim) not in ARRAYS[name_in(name)] or list(array.shape) != shape:
        raise InputError(f"The store's {file} is damaged: it does not match {STORE.file}.")
    return np.ascontiguousarray(array).view(np.ndarray)


def _in_memory(file: Path, mapped: np.memmap) -> np.ndarray:
    """It starts at a cache line. NumPy's arrays do not, and gathering rows of 128 features takes 1.14x as long.

    Most of the time goes to the first touch of each page, so one thread takes at least twice as long as two.
    """
    memory = pool.table_bytes(mapped.nbytes)

    def read_piece(start: int) -> None:
        piece = memory[start : start + READ_AT_ONCE]
        with file.open("rb") as opened:
            opened.seek(mapped.offset + start)
            opened.readinto(piece.data)

    with ThreadPoolExecutor(min(cpu_limit(), MOST_READERS)) as readers:
        list(readers.map(read_piece, range(0, len(memory), READ_AT_ONCE)))
    return memory.view(mapped.dtype).reshape(mapped.shape)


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
