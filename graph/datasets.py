"""From a dataset's name or a store's path to a `Graph`."""

import os
from pathlib import Path

from sagehop.graph import ogb, planetoid, store
from sagehop.graph.generator import generate
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path, cache_folder
from sagehop.runtime.distributed.launch import find_launch
from sagehop.runtime.limits import free_memory

DEMO_SCALE = 0.01
NAMES = ("demo", *planetoid.FOLDERS, *ogb.DATASETS)


def load_dataset(
    dataset: PathLike, data_root: PathLike | None = None, *, mmap: bool | None = None, verify: bool = True
) -> Graph:
    """Load a named dataset or a store.

    Args:
        dataset: `demo`, `cora`, `citeseer`, `pubmed`, `ogbn-products`, `ogbn-arxiv` or `ogbn-papers100M` in
            any letter case, else a store's path. Write `./cora` for a store that has a dataset's name.
        data_root: Where downloads lie, as PyG and OGB lay them out. By default our cache folder.
        mmap: Whether to map a store. By default it is read if it fits in half the free memory,
            but mapped under torchrun or srun, so that the ranks share it.
        verify: Whether to check a mapped store's hash, as a read one's always is.
    """
    name = dataset.lower() if isinstance(dataset, str) else None
    if name == "demo":
        return generate(DEMO_SCALE)
    if name in planetoid.FOLDERS:
        return planetoid.load(name, downloads(data_root))
    path = ogb.cached_store(name, downloads(data_root)) if name in ogb.DATASETS else as_path(dataset)
    if not os.path.exists(path):
        raise InputError(f"'{dataset}' is neither a store's path nor a dataset's name ({', '.join(NAMES)}).")
    if mmap is None:
        mmap = store.size(path) > free_memory() / 2 or _is_one_of_ranks()
    return Graph.open(path, mmap=mmap, verify=verify)


def downloads(data_root: PathLike | None) -> Path:
    return as_path(data_root) if data_root else cache_folder() / "downloads"


def _is_one_of_ranks() -> bool:
    try:
        return find_launch() is not None
    except InputError:  # the launcher's variables are faulty, which is reported when the job's ranks are joined
        return False
