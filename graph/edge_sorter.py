"""From any number of edges to a store's CSR files, in bounded memory.

Each edge is one integer, its target above its source. Sorted runs of them go to disk, and are merged
for one range of targets at a time. So a row's sources rise, whatever the order of the input.
"""

import itertools
from collections.abc import Iterator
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
        self._file = scratch / "edge-runs"
        self._num_nodes = num_nodes
        self._both_ways = both_ways
        self._distinct = distinct
        self._run = np.empty(max(1, min(MAX_RUN, memory // BYTES_PER_EDGE)), "<i8")
        self._filled = 0
        self._run_offsets = [0]  # where each run starts in the file, and where the last one ends, in edges
        self._sample_stride = max(1, len(self._run) // SAMPLES)
        self._samples: list[np.ndarray] = []
        self._file.touch()

    def add(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """The caller has checked the ids."""
        self._add_one_way(sources, targets)
        if self._both_ways:
            self._add_one_way(targets, sources)

    def write(self, folder: Path) -> EdgeCounts:
        """Write indptr.npy and indices.npy."""
        self._spill()
        degree = np.zeros(self._num_nodes, np.int64)
        is_source = np.zeros(self._num_nodes, bool)
        self_loops = 0
        with npy.appending(folder / "indices.npy", np.int32) as append:
            for low, high, keys in self._merged_ranges():
                sources = keys.astype(np.int32)
                targets = keys.view("<i4")[1::2]
                row_offsets = np.searchsorted(keys, np.arange(low, high + 1) << 32)
                degree[low:high] = np.diff(row_offsets)
                self_loops += int(np.count_nonzero(targets == sources))
                if not self._both_ways:  # else every source is a target too
                    is_source[sources] = True
                append(sources)
        np.save(folder / "indptr.npy", np.append(0, degree.cumsum()))
        return EdgeCounts(int(degree.sum()), self_loops, degree, linked=is_source | (degree > 0))

    def _add_one_way(self, sources: np.ndarray, targets: np.ndarray) -> None:
        done = 0
        while done < len(sources):
            count = min(len(sources) - done, len(self._run) - self._filled)
            halves = self._run[self._filled : self._filled + count].view("<i4")
            halves[0::2] = sources[done : done + count]
            halves[1::2] = targets[done : done + count]
            done += count
            self._filled += count
            if self._filled == len(self._run):
                self._spill()

    def _spill(self) -> None:
        run = self._run[: self._filled]
        run.sort()
        self._samples.append(run[:: self._sample_stride].copy())
        with self._file.open("ab") as file:
            file.write(run.data)
        self._run_offsets.append(self._run_offsets[-1] + len(run))
        self._filled = 0

    def _merged_ranges(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """For each range of targets: its first, the one past its last, and the sorted edges into them."""
        bounds = self._range_bounds()
        cuts_of_runs = [
            start + np.searchsorted(self._read(start, end), bounds << 32)
            for start, end in itertools.pairwise(self._run_offsets)
        ]
        for number, (low, high) in enumerate(itertools.pairwise(bounds)):
            keys = np.concatenate([self._read(cuts[number], cuts[number + 1]) for cuts in cuts_of_runs])
            keys.sort()
            if self._distinct and len(keys):
                is_first = np.append(True, keys[1:] != keys[:-1])
                keys = keys[is_first]
            yield low, high, keys

    def _range_bounds(self) -> np.ndarray:
        """Targets, from 0 to the count of nodes, with about one run's worth of edges between each and the next."""
        samples = np.sort(np.concatenate(self._samples))
        samples_in_a_run = len(self._run) // self._sample_stride
        targets = samples[::samples_in_a_run] >> 32
        return np.unique([0, *targets, self._num_nodes]).astype(np.int64)

    def _read(self, start: int, end: int) -> np.ndarray:
        return np.fromfile(self._file, "<i8", end - start, offset=8 * start)
