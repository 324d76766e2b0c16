"""OGB's node-property datasets, from their raw files to a store. The ogb package is not imported."""

import hashlib
import logging
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sagehop.graph import checks, download, npy, ogb_csv, ogb_layouts, store
from sagehop.graph.edge_records import Edges
from sagehop.graph.edge_sorter import EdgeSorter
from sagehop.graph.half import halved
from sagehop.graph.store_layout import SPLITS
from sagehop.runtime import InputError
from sagehop.runtime.disk import locks
from sagehop.runtime.disk.files import atomic, cache_folder, writing

log = logging.getLogger(__name__)

URL = "https://snap.stanford.edu/ogb/data/nodeproppred"
MEMORY = 1 << 30


class Dataset(NamedTuple):
    """`listed_once` says that the files hold each undirected edge once, and not directed edges."""

    archive: str
    split: str
    classes: int
    listed_once: bool
    layout: type[ogb_layouts.Layout] = ogb_layouts.Text

    def files(self) -> list[str]:
        """All that we read, from the dataset's folder."""
        return [*self.layout.files, *self.split_files().values()]

    def split_files(self) -> dict[str, str]:
        return {name: f"split/{self.split}/{name}.csv.gz" for name in SPLITS}


DATASETS = {
    "ogbn-products": Dataset("products", "sales_ranking", 47, listed_once=True),
    "ogbn-arxiv": Dataset("arxiv", "time", 40, listed_once=False),
    "ogbn-papers100m": Dataset("papers100M-bin", "time", 172, listed_once=False, layout=ogb_layouts.Binary),
}
SPELLINGS = {"ogbn-papers100m": "ogbn-papers100M"}  # OGB's own, in the name of a folder


def cached_store(name: str, root: Path) -> Path:
    """The store in our cache that is made from these very files. Jobs that start together make it once."""
    folder = locate(name, root)
    stats = {file: (folder / file).stat() for file in DATASETS[name].files()}
    states = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()]
    key = hashlib.sha256(repr((str(folder.resolve()), states)).encode()).hexdigest()[:12]
    path = cache_folder() / "stores" / f"{name}-{key}"
    if not path.exists():
        with _lock_for(path):
            if not path.exists():
                log.info(f"Converting {folder} to {path}, once.")
                convert(name, folder, path)
    return path


def folder_of(name: str, root: Path) -> Path:
    return root / SPELLINGS.get(name, name).replace("-", "_")


def locate(name: str, root: Path) -> Path:
    """The dataset's folder under `root`, as OGB lays it out. It is downloaded if it is absent, and never altered."""
    dataset = DATASETS[name]
    folder = folder_of(name, root)
    if not _has_content(folder):
        with _lock_for(folder):
            if not _has_content(folder):
                _download(dataset, folder)
    for file in dataset.files():
        if not (folder / file).is_file():
            raise InputError(f"{folder} has no {file}. Complete that folder, or move it away to download it afresh.")
    return folder


def convert(
    name: str, folder: Path, out: Path, *, directed: bool = False, half: bool = False, memory: int = MEMORY
) -> None:
    """Write the store. A directed dataset is made undirected, without repeats, unless `directed`."""
    dataset = DATASETS[name]
    if directed and dataset.listed_once:
        raise InputError(f"{name} is undirected, so --directed does not apply.")
    files = dataset.layout(folder)
    num_nodes = files.num_nodes
    with store.building(out) as draft, ThreadPoolExecutor(1) as thread:
        _write_labels(dataset, files, folder, draft)
        features = thread.submit(_write_features, files, draft.folder / "x.npy", half)
        distinct = not (directed or dataset.listed_once)
        sorter = EdgeSorter(draft.scratch, (num_nodes, num_nodes), memory, both_ways=not directed, distinct=distinct)
        for pairs in files.edges():
            ogb_csv.check_range(files.edge_file, pairs, num_nodes)
            sorter.add(Edges(pairs[:, 0], pairs[:, 1]))
        sorter.write(draft.folder)
        features.result()
        draft.encoding = {"dataset": name, "directed": directed}


def by_hand(url: str, folder: Path) -> str:
    """What to tell a user whose download of `url` into `folder` has failed."""
    return (
        f"To do it by hand, get {url}, unzip it, and put what is in its top folder in {folder.absolute()}, "
        f"so that there are {folder.name}/raw and {folder.name}/split."
    )


def _has_content(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _lock_for(path: Path) -> AbstractContextManager[object]:
    """Waits for any other job that is making `path`."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return locks.acquire(path.with_name(f".{path.name}.lock"))


def _download(dataset: Dataset, folder: Path) -> None:
    archive = folder.with_name(f".{folder.name}.zip")
    url = f"{URL}/{dataset.archive}.zip"
    advice = by_hand(url, folder)
    try:
        if not archive.exists():
            download.fetch(url, archive)
    except InputError as error:
        raise InputError(f"{error} The same command goes on from here. {advice}") from error
    try:
        _unzip(archive, dataset, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(f"The download of {dataset.archive}.zip was damaged ({error}). Try again. {advice}") from error
    archive.unlink()


def _unzip(archive: Path, dataset: Dataset, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened, atomic(folder) as draft:
        for member in opened.infolist():  # each one's CRC is checked as it is read
            member.filename = member.filename.removeprefix(f"{dataset.archive}/")
            if member.filename:
                opened.extract(member, draft)
        for file in dataset.files():
            if not (draft / file).is_file():
                raise zipfile.BadZipFile(f"it has no {file}")


def _write_features(files: ogb_layouts.Layout, out: Path, half: bool) -> None:
    blocks = _finite_features(files)
    if half:
        blocks = halved(blocks, files.num_features)
    with npy.appending(out, np.float16 if half else np.float32, files.num_features) as append:
        for rows in blocks:
            append(rows)


def _finite_features(files: ogb_layouts.Layout) -> Iterator[np.ndarray]:
    for block in files.features():
        with np.errstate(over="ignore"):
            rows = block.astype(np.float32)
        if not np.isfinite(rows).all():
            raise InputError(f"{files.feature_file} is damaged: it holds a value that is not a finite number.")
        yield rows


def _write_labels(dataset: Dataset, files: ogb_layouts.Layout, folder: Path, draft: store.Draft) -> None:
    y = files.labels(dataset.classes)
    splits = _read_splits(dataset, folder, files.num_nodes)
    for name, nodes in splits.items():
        if (y[nodes] == checks.UNLABELLED).any():
            raise InputError(f"{folder / dataset.split_files()[name]} is damaged: it holds a node that has no label.")
    draft.save(y=y, **splits)


def _read_splits(dataset: Dataset, folder: Path, num_nodes: int) -> dict[str, np.ndarray]:
    files = {name: folder / file for name, file in dataset.split_files().items()}
    splits = {name: ogb_csv.read_integers(file, num_nodes) for name, file in files.items()}
    times_listed = np.bincount(np.concatenate(list(splits.values())))
    if times_listed.max(initial=0) > 1:
        raise InputError(f"The split in {files['train'].parent} is damaged: it holds a node twice.")
    return splits
