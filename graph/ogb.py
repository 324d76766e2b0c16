"""OGB's node-property datasets, from their raw files to a store. The ogb package is not imported."""

import hashlib
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sagehop.graph import download, npy, store
from sagehop.graph.edge_sorter import EdgeSorter
from sagehop.runtime import InputError
from sagehop.runtime.disk import locks
from sagehop.runtime.disk.files import atomic, cache_folder, writing

log = logging.getLogger(__name__)

URL = "https://snap.stanford.edu/ogb/data/nodeproppred"
BLOCK = 1 << 22  # bytes of text parsed at once
MEMORY = 1 << 30


class Dataset(NamedTuple):
    """`listed_once` says that the files hold each undirected edge once, and not directed edges."""

    archive: str
    split: str
    classes: int
    listed_once: bool

    def files(self) -> list[str]:
        raw = ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list")
        splits = (f"split/{self.split}/{name}" for name in ("train", "valid", "test"))
        return [f"{name}.csv.gz" for name in (*(f"raw/{name}" for name in raw), *splits)]


DATASETS = {
    "ogbn-products": Dataset("products", "sales_ranking", 47, listed_once=True),
    "ogbn-arxiv": Dataset("arxiv", "time", 40, listed_once=False),
}


def cached_store(name: str, root: Path) -> Path:
    """The store in our cache that is made from these very files. Jobs that start together make it once."""
    folder = locate(name, root)
    states = [(file, (stat := (folder / file).stat()).st_size, stat.st_mtime_ns) for file in DATASETS[name].files()]
    key = hashlib.sha256(repr((str(folder.resolve()), states)).encode()).hexdigest()[:12]
    path = cache_folder() / "stores" / f"{name}-{key}"
    if not path.exists():
        with _alone(path):
            if not path.exists():
                log.info(f"Converting {folder} to {path}, once.")
                convert(name, folder, path)
    return path


def locate(name: str, root: Path) -> Path:
    """The dataset's folder under `root`, as OGB lays it out. It is downloaded if it is absent, and never altered."""
    dataset, folder = DATASETS[name], root / name.replace("-", "_")
    if not _has_content(folder):
        with _alone(folder):
            if not _has_content(folder):
                _download(dataset, folder)
    for file in dataset.files():
        if not (folder / file).is_file():
            raise InputError(f"{folder} has no {file}. Complete that folder, or move it away to download it afresh.")
    return folder


def convert(name: str, folder: Path, out: Path, *, directed: bool = False, memory: int = MEMORY) -> None:
    """Write the store. A directed dataset is made undirected, without repeats, unless `directed`."""
    dataset = DATASETS[name]
    if directed and dataset.listed_once:
        raise InputError(f"{name} is undirected, so --directed does not apply.")
    edge, feat, label, num_nodes, num_edges, *splits = (folder / file for file in dataset.files())
    nodes, edges = (int(_integers(file, 1, 2**62)[0]) for file in (num_nodes, num_edges))
    y = _integers(label, nodes, dataset.classes)
    with store.building(out) as draft, ThreadPoolExecutor(1) as beside:
        features = beside.submit(_write_features, feat, draft.folder / "x.npy", nodes)
        distinct = not (directed or dataset.listed_once)
        sorter, read = EdgeSorter(draft.scratch, nodes, memory, both_ways=not directed, distinct=distinct), 0
        for pairs in _blocks(edge, pa.int64(), 2):
            _check_range(edge, pairs, nodes)
            sorter.add(*pairs.T)
            read += len(pairs)
        _check_count(edge, read, edges)
        sorter.write(draft.folder)
        parts = [_integers(file, None, nodes) for file in splits]
        if np.bincount(np.concatenate(parts)).max(initial=0) > 1:
            raise InputError(f"The split in {splits[0].parent} is damaged: it holds a node twice.")
        draft.save(y=y, **dict(zip(("train", "valid", "test"), parts, strict=True)))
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


def _alone(path: Path) -> AbstractContextManager[object]:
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
        raise InputError(f"{error} {advice}") from error
    try:
        with zipfile.ZipFile(archive) as opened, atomic(folder) as draft:
            for member in opened.infolist():  # each one's CRC is checked as it is read
                member.filename = member.filename.removeprefix(f"{dataset.archive}/")
                if member.filename:
                    opened.extract(member, draft)
            for file in dataset.files():
                if not (draft / file).is_file():
                    raise zipfile.BadZipFile(f"it has no {file}")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(f"The download of {dataset.archive}.zip was damaged ({error}). Try again. {advice}") from error
    archive.unlink()


def _write_features(file: Path, out: Path, nodes: int) -> None:
    width, read = _width(file), 0
    with npy.appending(out, np.float32, width) as append:
        for block in _blocks(file, pa.float64(), width):  # as pandas does for ogb, so that they round alike
            with np.errstate(over="ignore"):
                rows = block.astype(np.float32)
            if not np.isfinite(rows).all():
                raise InputError(f"{file} is damaged: it holds a value that is not a finite number.")
            append(rows)
            read += len(rows)
    _check_count(file, read, nodes)


def _integers(file: Path, count: int | None, limit: int) -> np.ndarray:
    values = np.concatenate([np.empty((0, 1), np.int64), *_blocks(file, pa.int64(), 1)])[:, 0]
    _check_range(file, values, limit)
    _check_count(file, len(values), len(values) if count is None else count)
    return values


def _width(file: Path) -> int:
    with _reading(file), pa.input_stream(os.fspath(file), "gzip") as stream:
        return stream.read(1 << 20).split(b"\n", 1)[0].count(b",") + 1


def _blocks(file: Path, kind: pa.DataType, width: int) -> Iterator[np.ndarray]:
    names = list(map(str, range(width)))
    reading = pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False)
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, kind), null_values=[])
    with _reading(file), pa.input_stream(os.fspath(file), "gzip") as stream:
        for batch in pyarrow.csv.open_csv(stream, reading, pyarrow.csv.ParseOptions(quote_char=False), converting):
            yield batch.to_tensor(row_major=False).to_numpy()


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{file} is cut off or damaged: {error}") from error


def _check_range(file: Path, values: np.ndarray, limit: int) -> None:
    if values.size and not 0 <= values.min() <= values.max() < limit:
        bad = values.min() if values.min() < 0 else values.max()
        raise InputError(f"{file} is damaged: it holds {bad}, and its values must be from 0 to {limit - 1:,}.")


def _check_count(file: Path, found: int, expected: int) -> None:
    if found != expected:
        raise InputError(f"{file} is cut off or damaged: it has {found:,} rows, and should have {expected:,}.")
