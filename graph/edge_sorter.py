"""From any number of edges to a store's CSR files, in bounded memory.

Each edge is one integer, its target above its source. Sorted runs of them go to disk, and are merged
for one range of targets at a time. So a row's sources rise, whatever the order of the input.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sagehop.graph import npy

BYTES_PER_EDGE = 48  # of a run, with the copies that merging makes
MAX_RUN = 3 << 20  # glibc recycles blocks up to this size, and faults larger ones in afresh
SAMPLES = 4096  # of each run, from which the ranges are chosen


class EdgeCounts(NamedTuple):
    """`degree` counts each node's edges in, and `linked` says whether it has one in or out."""

    stored: int
    self_loops: int
    degree: np.ndarray
    linked: np.ndarray


class EdgeSorter:
    """With `both_ways` each edge also gets its reverse. With `distinct`, repeats are merged."""

    def __init__(self, scratch: Path, num_nodes: int, memory: int, *, both_ways: bool, distinct: bool) -> None:
        self._file, self._num_nodes = scratch / "edge-runs", num_nodes
        self._both_ways, self._distinct = both_ways, distinct
        self._run, self._filled = np.empty(max(1, min(MAX_RUN, memory // BYTES_PER_EDGE)), "<i8"), 0
        self._ends, self._stride = [0], max(1, len(self._run) // SAMPLES)
        self._samples: list[np.ndarray] = []
        self._file.touch()

    def add(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """The caller has checked the ids."""
        for low, high in [(sources, targets), (targets, sources)][: 1 + self._both_ways]:
            done = 0
            while done < len(low):
                count = min(len(low) - done, len(self._run) - self._filled)
                halves = self._run[self._filled : self._filled + count].view("<i4")
                halves[0::2], halves[1::2] = low[done : done + count], high[done : done + count]
                done, self._filled = done + count, self._filled + count
                if self._filled == len(self._run):
                    self._spill()

    def write(self, folder: Path) -> EdgeCounts:
        """Write indptr.npy and indices.npy."""
        self._spill()
        cuts = np.sort(np.concatenate(self._samples))[:: len(self._run) // self._stride] >> 32
        bounds = np.unique([0, *cuts, self._num_nodes]).astype(np.int64)
        starts = [start + np.searchsorted(self._read(start, end), bounds << 32) for start, end in self._spans()]
        degree, linked, loops = np.zeros(self._num_nodes, np.int64), np.zeros(self._num_nodes, bool), 0
        with npy.appending(folder / "indices.npy", np.int32) as append:
            for number, (low, high) in enumerate(itertools.pairwise(bounds)):
                keys = np.concatenate([self._read(*start[number : number + 2]) for start in starts])
                keys.sort()
                if self._distinct and len(keys):
                    keys = keys[np.append(True, keys[1:] != keys[:-1])]
                sources = keys.astype(np.int32)
                degree[low:high] = np.diff(np.searchsorted(keys, np.arange(low, high + 1) << 32))
                loops += int(np.count_nonzero(keys.view("<i4")[1::2] == sources))
                if not self._both_ways:
                    linked[sources] = True
                append(sources)
        np.save(folder / "indptr.npy", np.append(0, degree.cumsum()))
        return EdgeCounts(int(degree.sum()), loops, degree, linked | (degree > 0))

    def _spill(self) -> None:
        run = self._run[: self._filled]
        run.sort()
        self._samples.append(run[:: self._stride].copy())
        with self._file.open("ab") as file:
            file.write(run.data)
        self._ends.append(self._ends[-1] + len(run))
        self._filled = 0

    def _spans(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self._ends))

    def _read(self, start: int, end: int) -> np.ndarray:
        return np.fromfile(self._file, "<i8", end - start, offset=8 * start)
