"""A graph on disk: a folder with `graph.json` and one `.npy` file for each array."""

from pathlib import Path

import numpy as np
import xxhash

from sagehop.runtime import InputError
from sagehop.runtime.files import atomic, require_vacant
from sagehop.runtime.manifest import Manifest

MANIFEST = Manifest("store", "graph.json", version=1)
ARRAYS = {  # name: (dtype, dimensions)
    "indptr": ("int64", 1),
    "indices": ("int32", 1),
    "x": ("float32", 2),
    "y": ("int64", 1),
    "train": ("int64", 1),
    "valid": ("int64", 1),
    "test": ("int64", 1),
}


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    require_vacant(path)
    with atomic(path) as draft:
        draft.mkdir()
        for name, array in arrays.items():
            np.save(draft / f"{name}.npy", array, allow_pickle=False)
        MANIFEST.write(draft, shapes={name: array.shape for name, array in arrays.items()}, digest=digest(arrays))


def read(path: Path, *, mmap: bool) -> dict[str, np.ndarray]:
    manifest = MANIFEST.read(path, shapes=dict, digest=str)
    arrays = {}
    for name, (dtype, _) in ARRAYS.items():
        file = path / f"{name}.npy"
        try:
            array = np.load(file, mmap_mode="c" if mmap else None, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"The store's {file} is cut off or damaged: {error}") from error
        if (array.dtype, list(array.shape)) != (dtype, manifest["shapes"].get(name)):
            raise InputError(f"The store's {file} is damaged: it does not match {MANIFEST.file}.")
        arrays[name] = np.ascontiguousarray(array)
    if not mmap and digest(arrays) != manifest["digest"]:
        raise InputError(f"The store {path} is damaged: its content has changed since it was written.")
    return arrays


def size(path: Path) -> int:
    """The bytes that reading the store would take."""
    return sum(file.stat().st_size for file in path.glob("*.npy") if file.exists())


def digest(arrays: dict[str, np.ndarray]) -> str:
    state = xxhash.xxh3_128()
    for name in ARRAYS:
        state.update(f"{name}{arrays[name].shape}".encode())
        state.update(arrays[name].reshape(-1).data)
    return state.hexdigest()
