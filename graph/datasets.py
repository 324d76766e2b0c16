"""From a dataset's name or a store's path to a `Graph`."""

import os

from sagehop.graph import planetoid, store
from sagehop.graph.generator import generate
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.files import PathLike, as_path, cache_folder
from sagehop.runtime.limits import free_memory

DEMO_SCALE = 0.01
NAMES = ("demo", *planetoid.FOLDERS)


def load_dataset(dataset: PathLike, data_root: PathLike | None = None, *, mmap: bool | None = None) -> Graph:
    """Load a named dataset or a store.

    Args:
        dataset: `demo`, `cora`, `citeseer` or `pubmed` in any letter case, else a store's path.
            Write `./cora` for a store that has a dataset's name.
        data_root: Where downloads lie, in PyG's layout. By default our cache folder.
        mmap: Whether to map a store. By default it is read if it fits in half the free memory.
    """
    name = dataset.lower() if isinstance(dataset, str) else None
    if name == "demo":
        return generate(DEMO_SCALE)
    if name in planetoid.FOLDERS:
        return planetoid.load(name, as_path(data_root) if data_root else cache_folder() / "downloads")
    path = as_path(dataset)
    if not os.path.exists(path):
        raise InputError(f"'{dataset}' is neither a store's path nor a dataset's name ({', '.join(NAMES)}).")
    return Graph.open(path, mmap=store.size(path) > free_memory() / 2 if mmap is None else mmap)
