"""Sorting any number of edges in bounded memory.

Sorted runs of them go to disk, and are merged a piece at a time. The pieces are cut at sampled edges, and not only
between targets, so a hub's edges need not fit in memory either.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sagehop.graph.edge_records import Form

MAX_RUN_BYTES = 3 << 23  # glibc recycles blocks up to this size, and faults larger ones in afresh
COPIES = 6  # of a run, that merging makes
SAMPLES = 4096  # of each run, from which the cuts are chosen


class Runs:
    """Takes records of one `Form`, and gives them back in its order."""

    def __init__(self, file: Path, form: Form, memory: int) -> None:
        self._file = file
        self._form = form
        run_bytes = min(MAX_RUN_BYTES, memory // COPIES)
        self._run = np.empty(max(1, run_bytes // form.dtype.itemsize), form.dtype)
        self._filled = 0
        self._offsets = [0]  # where each run starts in the file, and where the last one ends, in records
        self._sample_stride = max(1, len(self._run) // SAMPLES)
        self._samples: list[np.ndarray] = []
        file.touch()

    def slots(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Room for `count` records: which of them to put in, and where. The caller fills each before the next."""
        done = 0
        while done < count:
            size = min(count - done, len(self._run) - self._filled)
            yield slice(done, done + size), self._run[self._filled : self._filled + size]
            done += size
            self._filled += size
            if self._filled == len(self._run):
                self._spill()

    def merged(self) -> Iterator[np.ndarray]:
        """All the records in order, in pieces of about a run, none of them empty. Call it once."""
        self._spill()
        cuts = self._cuts()
        places_in_runs = [
            [start, *(start + np.searchsorted(self._read(start, end), cuts)), end]
            for start, end in itertools.pairwise(self._offsets)
        ]
        for piece in range(len(cuts) + 1):
            records = np.concatenate([self._read(places[piece], places[piece + 1]) for places in places_in_runs])
            if len(records):
                yield self._form.merged(self._form.sorted(records))
        self._file.unlink()

    def _spill(self) -> None:
        run = self._form.as_run(self._run[: self._filled])
        self._samples.append(run[:: self._sample_stride].copy())
        with self._file.open("ab") as file:
            file.write(run.data)
        self._offsets.append(self._offsets[-1] + len(run))
        self._filled = 0

    def _cuts(self) -> np.ndarray:
        """With about one run's worth of records between each and the next."""
        samples = self._form.sorted(np.concatenate(self._samples))
        samples_in_a_run = len(self._run) // self._sample_stride
        return self._form.cuts_before(samples[samples_in_a_run::samples_in_a_run])

    def _read(self, start: int, end: int) -> np.ndarray:
        dtype = self._form.dtype
        return np.fromfile(self._file, dtype, end - start, offset=dtype.itemsize * start)
