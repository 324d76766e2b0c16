"""From any number of edges to a store's CSR files, in bounded memory.

A row's edges are in the order of their times, and then of their sources, whatever the order of the input.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sagehop.graph import npy
from sagehop.graph.edge_records import AS_LISTED, IN_SEVERAL, MIRRORED, Edges, Form, Pairs, Records
from sagehop.graph.edge_runs import Runs

LARGEST_WEIGHT = float(np.finfo(np.float32).max)


class EdgeCounts(NamedTuple):
    """What was written.

    Attributes:
        listed_both_ways: The pairs whose weight is a sum over both directions.
        degree: Each target's edges.
        is_source: Whether each source has an edge.
    """

    stored: int
    self_loops: int
    listed_both_ways: int
    degree: np.ndarray
    is_source: np.ndarray


class CannotMerge(Exception):
    """The edges between two nodes cannot become one."""

    def __init__(self, source: int, target: int) -> None:
        self.source = source
        self.target = target


class WeightOverflow(CannotMerge):
    """Their weights add up to more than float32 holds."""


class SplitConflict(CannotMerge):
    """They are in different splits."""


class EdgeSorter:
    """Writes one `Relation`.

    Args:
        shape: The counts of the sources and of the targets.
        both_ways: Whether each edge also gets its reverse. A self-loop that is more than a pair is its own.
        distinct: Whether repeats are merged, and their weights added up.
        weighted, timed, split: Whether the edges come with weights, with times of their own, and with a split.
        source_times: Those of the sources, if they have any. No edge is then earlier than its source.
        source_ranks: Each source's place in the order that a row's edges of one time are to have. Else its number.
    """

    def __init__(
        self,
        scratch: Path,
        shape: tuple[int, int],
        memory: int,
        *,
        both_ways: bool,
        distinct: bool,
        weighted: bool = False,
        timed: bool = False,
        split: bool = False,
        source_times: np.ndarray | None = None,
        source_ranks: np.ndarray | None = None,
    ) -> None:
        self._num_sources, self._num_targets = shape
        self._both_ways = both_ways
        self._weighted = weighted
        self._timed = timed or source_times is not None
        self._source_times = source_times
        self._source_ranks = source_ranks
        self._split = split
        self._is_bare = not (self._weighted or self._timed or split)
        self._form: Form = (
            Pairs(distinct) if self._is_bare else Records(distinct, weighted=weighted, timed=self._timed, split=split)
        )
        self._runs = Runs(scratch / "edge-runs", self._form, memory)

    def add(self, edges: Edges) -> None:
        """The caller has checked the ids, the weights and the times."""
        self._add_one_way(edges, AS_LISTED)
        if self._both_ways:
            mirrored = edges if self._is_bare else edges.among(edges.sources != edges.targets)
            self._add_one_way(mirrored.reversed(), MIRRORED)

    def write(self, folder: Path) -> EdgeCounts:
        """Write indptr.npy and indices.npy, and weight.npy, edge_time.npy and edge_split.npy if it has those."""
        degree = np.zeros(self._num_targets, np.int64)
        is_source = np.zeros(self._num_sources, bool)
        self_loops = 0
        listed_both_ways = 0
        by_rank = None if self._source_ranks is None else inverse(self._source_ranks)
        with ExitStack() as files:
            add_sources = files.enter_context(npy.appending(folder / "indices.npy", np.int32))
            if self._weighted:
                add_weights = files.enter_context(npy.appending(folder / "weight.npy", np.float32))
            if self._timed:
                add_times = files.enter_context(npy.appending(folder / "edge_time.npy", np.float64))
            if self._split:
                add_splits = files.enter_context(npy.appending(folder / "edge_split.npy", np.int8))
            for records in self._runs.merged():
                edges = self._form.edges_in(records)
                if by_rank is not None:
                    edges = edges._replace(sources=by_rank[edges.sources])
                _add_to_degrees(degree, edges.targets)
                self_loops += int(np.count_nonzero(edges.targets == edges.sources))
                listed_both_ways += self._form.count_listed_both_ways(records)
                if not self._both_ways:
                    is_source[edges.sources] = True
                add_sources(edges.sources)
                if edges.weight is not None:
                    _refuse_overflow(edges, edges.weight)
                    add_weights(edges.weight)
                if edges.time is not None:
                    add_times(edges.time)
                if edges.split is not None:
                    _refuse_conflict(edges, edges.split)
                    add_splits(edges.split)
        np.save(folder / "indptr.npy", np.append(0, degree.cumsum()))
        if self._both_ways:
            is_source = degree > 0
        return EdgeCounts(int(degree.sum()), self_loops, listed_both_ways // 2, degree, is_source)

    def _add_one_way(self, edges: Edges, way: int) -> None:
        if self._source_times is not None:
            of_sources = self._source_times[edges.sources]
            edges = edges._replace(time=of_sources if edges.time is None else np.maximum(edges.time, of_sources))
        if self._source_ranks is not None:
            edges = edges._replace(sources=self._source_ranks[edges.sources])
        for rows, records in self._runs.slots(len(edges.sources)):
            self._form.fill(records, edges.among(rows), way)


def inverse(permutation: np.ndarray) -> np.ndarray:
    """int32. It turns an order of nodes into their ranks, and back."""
    places = np.empty(len(permutation), np.int32)
    places[permutation] = np.arange(len(permutation), dtype=np.int32)
    return places


def _add_to_degrees(degree: np.ndarray, rising_targets: np.ndarray) -> None:
    low = int(rising_targets[0])
    past = int(rising_targets[-1]) + 1
    degree[low:past] += np.diff(np.searchsorted(rising_targets, np.arange(low, past + 1, dtype=np.int32)))


def _refuse_conflict(edges: Edges, split: np.ndarray) -> None:
    conflicts = np.flatnonzero(split == IN_SEVERAL)
    if len(conflicts):
        raise SplitConflict(int(edges.sources[conflicts[0]]), int(edges.targets[conflicts[0]]))


def _refuse_overflow(edges: Edges, weight: np.ndarray) -> None:
    heaviest = weight.argmax()
    if weight[heaviest] > LARGEST_WEIGHT:
        raise WeightOverflow(int(edges.sources[heaviest]), int(edges.targets[heaviest]))
