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
MAX_RUN = 1 << 23  # a longer one sorts no faster for each edge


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
        self._run, self._filled = np.empty(max(1, min(MAX_RUN, memory // BYTES_PER_EDGE)), np.int64), 0
        self._ends, self._listed = [0], np.zeros(num_nodes, np.int64)
        self._file.touch()

    def add(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """The caller has checked the ids."""
        for low, high in [(sources, targets), (targets, sources)][: 1 + self._both_ways]:
            keys = high.astype(np.int64) << 32 | low
            while len(keys):
                taken, keys = np.split(keys, [len(self._run) - self._filled])
                self._run[self._filled : self._filled + len(taken)] = taken
                self._filled += len(taken)
                if self._filled == len(self._run):
                    self._spill()

    def write(self, folder: Path) -> EdgeCounts:
        """Write indptr.npy and indices.npy."""
        self._spill()
        cuts = np.searchsorted(self._listed.cumsum(), np.arange(len(self._run), self._ends[-1], len(self._run)))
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
                loops += int(np.count_nonzero(keys >> 32 == sources))
                if not self._both_ways:
                    linked[sources] = True
                append(sources)
        np.save(folder / "indptr.npy", np.append(0, degree.cumsum()))
        return EdgeCounts(int(degree.sum()), loops, degree, linked | (degree > 0))

    def _spill(self) -> None:
        run = self._run[: self._filled]
        run.sort()
        targets = run >> 32
        if len(run):  # without a count for every node, which would make small runs slow
            firsts = np.append(0, np.flatnonzero(targets[1:] != targets[:-1]) + 1)
            self._listed[targets[firsts]] += np.diff(firsts, append=len(run))
        with self._file.open("ab") as file:
            file.write(run.data)
        self._ends.append(self._ends[-1] + len(run))
        self._filled = 0

    def _spans(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self._ends))

    def _read(self, start: int, end: int) -> np.ndarray:
        return np.fromfile(self._file, np.int64, end - start, offset=8 * start)
