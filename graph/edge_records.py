"""The forms in which edges are sorted: a bare pair is one integer, and one with more to it is a record."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

AS_LISTED = 1  # the bits of `ways`
MIRRORED = 2
IN_SEVERAL = -1  # the split of an edge that was merged from edges of different ones
SPLIT_OF_BITS = np.array([IN_SEVERAL, 0, 1, IN_SEVERAL, 2, IN_SEVERAL, IN_SEVERAL, IN_SEVERAL], np.int8)


class Edges(NamedTuple):
    """Some edges, by the numbers of their ends. `weight` is float32 or float64, `time` float64 and `split` int8."""

    sources: np.ndarray
    targets: np.ndarray
    weight: np.ndarray | None = None
    time: np.ndarray | None = None
    split: np.ndarray | None = None

    def reversed(self) -> "Edges":
        return self._replace(sources=self.targets, targets=self.sources)

    def among(self, rows: np.ndarray | slice) -> "Edges":
        weight = None if self.weight is None else self.weight[rows]
        time = None if self.time is None else self.time[rows]
        split = None if self.split is None else self.split[rows]
        return Edges(self.sources[rows], self.targets[rows], weight, time, split)


class Form(ABC):
    """Its order is by target, time, source, weight and split. With `distinct`, the first three make an edge."""

    dtype: np.dtype

    def __init__(self, distinct: bool) -> None:
        self._distinct = distinct

    @abstractmethod
    def fill(self, records: np.ndarray, edges: Edges, way: int) -> None:
        """`way` is AS_LISTED or MIRRORED."""

    @abstractmethod
    def edges_in(self, records: np.ndarray) -> Edges: ...

    @abstractmethod
    def sorted(self, records: np.ndarray) -> np.ndarray:
        """It may reuse `records`."""

    @abstractmethod
    def merged(self, records: np.ndarray) -> np.ndarray:
        """Sorted records, with one for each group that is to be one edge."""

    def as_run(self, records: np.ndarray) -> np.ndarray:
        return self.sorted(records)

    def cuts_before(self, records: np.ndarray) -> np.ndarray:
        """For each, a record that sorts just before all that would be merged with it."""
        return records

    def count_listed_both_ways(self, records: np.ndarray) -> int:
        """Among merged records. It is known only where it changes a weight."""
        return 0


class Pairs(Form):
    """Each edge is one integer, its target above its source."""

    dtype = np.dtype("<i8")

    def fill(self, records: np.ndarray, edges: Edges, way: int) -> None:
        halves = records.view("<i4")
        halves[0::2] = edges.sources
        halves[1::2] = edges.targets

    def edges_in(self, records: np.ndarray) -> Edges:
        return Edges(sources=records.astype(np.int32), targets=records.view("<i4")[1::2])

    def sorted(self, records: np.ndarray) -> np.ndarray:
        records.sort()
        return records

    def merged(self, records: np.ndarray) -> np.ndarray:
        return records[np.append(True, records[1:] != records[:-1])] if self._distinct else records


class Records(Form):
    """Edges with a weight, a time or a split. The fields are in the order of sorting, as `np.searchsorted` needs."""

    def __init__(self, distinct: bool, *, weighted: bool, timed: bool, split: bool = False) -> None:
        super().__init__(distinct)
        self._weighted = weighted
        self._timed = timed
        self._split = split
        self._adds_up = weighted and distinct
        self._keys = ["target", "time", "source"] if timed else ["target", "source"]
        fields = [(name, "<f8" if name == "time" else "<i4") for name in self._keys]
        if self._adds_up:  # in float64, sums of float32 are all but exact, and so do not depend on the rows' order
            fields += [("weight", "<f8"), ("ways", "<u4")]
        elif weighted:
            fields += [("weight", "<f4")]
        if split:
            fields += [("splits", "<u4")]  # a bit for each that the edge is in
        self.dtype = np.dtype(fields)

    def fill(self, records: np.ndarray, edges: Edges, way: int) -> None:
        records["source"] = edges.sources
        records["target"] = edges.targets
        if edges.time is not None:
            records["time"] = edges.time + 0.0  # -0.0 becomes 0.0
        if edges.weight is not None:
            records["weight"] = np.abs(edges.weight.astype(np.float32))
        if self._adds_up:
            records["ways"] = way
        if edges.split is not None:
            records["splits"] = 1 << edges.split

    def edges_in(self, records: np.ndarray) -> Edges:
        weight = records["weight"] if self._weighted else None
        time = records["time"] if self._timed else None
        split = SPLIT_OF_BITS[records["splits"]] if self._split else None
        return Edges(records["source"], records["target"], weight, time, split)

    def sorted(self, records: np.ndarray) -> np.ndarray:
        """A radix sort, by 32 bits at a time. NumPy sorts integers some times faster than `np.lexsort` does keys."""
        places = np.arange(len(records), dtype="<u4")
        order = places
        packed = np.empty(len(records), "<u8")
        halves = packed.view("<u4")
        for digit in self._digits(records):
            halves[0::2] = places  # which makes the sort stable
            halves[1::2] = digit.take(order)
            packed.sort()
            order = order.take(halves[0::2])
        return records.take(order)

    def merged(self, records: np.ndarray) -> np.ndarray:
        if not self._distinct or not len(records):
            return records
        differs = [records[key][1:] != records[key][:-1] for key in self._keys]
        starts = np.flatnonzero(np.append(True, np.logical_or.reduce(differs)))
        merged = records.take(starts)
        if self._adds_up:
            merged["weight"] = np.add.reduceat(records["weight"], starts)
            merged["ways"] = np.bitwise_or.reduceat(records["ways"], starts)
        if self._split:
            merged["splits"] = np.bitwise_or.reduceat(records["splits"], starts)
        return merged

    def as_run(self, records: np.ndarray) -> np.ndarray:
        """Merged already, so that a pair that is repeated without end stays within a piece."""
        return self.merged(self.sorted(records))

    def cuts_before(self, records: np.ndarray) -> np.ndarray:
        cuts = records.copy()
        if self._adds_up:
            cuts["weight"] = -1
        if self._split and self._distinct:
            cuts["splits"] = 0
        return cuts

    def count_listed_both_ways(self, records: np.ndarray) -> int:
        return int(np.count_nonzero(records["ways"] == AS_LISTED | MIRRORED)) if self._adds_up else 0

    def _digits(self, records: np.ndarray) -> Iterator[np.ndarray]:
        """32-bit numbers that sort as the fields do, the least significant first."""
        if self._split and not self._distinct:
            yield records["splits"].copy()
        if self._weighted and not self._adds_up:
            yield records["weight"].copy().view("<u4")  # no weight is negative
        yield records["source"].copy()
        if self._timed:
            bits = records["time"].copy().view("<i8")
            rising = bits ^ ((bits >> 63) | np.int64(-(2**63)))  # negative floats' bits fall as they rise
            yield rising.astype("<u4")
            yield (rising >> 32).astype("<u4")
        yield records["target"].copy()
