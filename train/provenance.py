"""Whether the dataset that the settings name is the graph that a run trains on.

In Python they need not be: `fit(graph, Config.resolve("demo"))` takes the demo's recipe for any graph.
"""

from pathlib import Path

from sagehop.graph import Graph, load_dataset, ogb, planetoid, store
from sagehop.graph.datasets import downloads
from sagehop.runtime import InputError
from sagehop.runtime.files import as_path, cache_folder
from sagehop.train.config import Config

STORELESS = ("demo", *planetoid.FOLDERS)  # these are built at each load, so no file has their hash

_digests: dict[tuple[str, Path], str] = {}  # of those that `load` has built


def load(config: Config) -> Graph:
    """The dataset that `config` names. `names_graph` then need not build it a second time."""
    graph = load_dataset(str(config.dataset), config.data_root)
    if config.dataset in STORELESS:
        _digests[config.dataset, downloads(config.data_root).absolute()] = graph.digest()
    return graph


def names_graph(config: Config, digest: str) -> bool:
    """Whether `config`'s dataset is the graph with this hash. Nothing is downloaded or converted to find out."""
    if config.dataset is None:
        return False
    try:
        if config.dataset in STORELESS:
            return _digest_of_storeless(config.dataset, downloads(config.data_root).absolute()) == digest
        if config.dataset in ogb.DATASETS:
            return digest in map(_digest_of_store, (cache_folder() / "stores").glob(f"{config.dataset}-*/"))
        return _digest_of_store(as_path(config.dataset)) == digest
    except InputError:  # it is no store, or its files are damaged
        return False


def _digest_of_storeless(name: str, root: Path) -> str | None:
    if (name, root) in _digests:
        return _digests[name, root]
    if name in planetoid.FOLDERS:
        raw = root / planetoid.FOLDERS[name] / "raw"
        if not all((raw / f"ind.{name}.{part}").exists() for part in planetoid.PARTS):
            return None
    return load_dataset(name, root).digest()


def _digest_of_store(path: Path) -> str:
    return store.MANIFEST.read(path, digest=str)["digest"]
