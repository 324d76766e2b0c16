"""An edge type's files, read back a piece at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sagehop.graph.edge_records import Edges

PIECE = 1 << 20  # edges


def written_edges(folder: Path, target_times: np.ndarray | None) -> Iterator[Edges]:
    """With no weights. An edge's time is that at which it and both its ends are there, if any of them has one."""
    indptr = np.load(folder / "indptr.npy")
    for start in range(0, indptr[-1], PIECE):
        piece = slice(start, start + PIECE)
        sources = _read(folder / "indices.npy", piece)
        targets = np.searchsorted(indptr, start + np.arange(len(sources)), side="right") - 1
        times = [] if target_times is None else [target_times[targets]]
        if (folder / "edge_time.npy").exists():
            times.append(_read(folder / "edge_time.npy", piece))
        split = _read(folder / "edge_split.npy", piece) if (folder / "edge_split.npy").exists() else None
        yield Edges(sources, targets, time=np.maximum.reduce(times) if times else None, split=split)


def _read(file: Path, piece: slice) -> np.ndarray:
    """It is mapped anew, as the pages of a lasting map would count as our memory."""
    return np.array(np.load(file, mmap_mode="r")[piece])
