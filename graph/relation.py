"""The edges of one type."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import checks, csr
from sagehop.graph.edits import EditTracker
from sagehop.graph.node_set import NodeSet
from sagehop.runtime import InputError
from sagehop.runtime.cpu.jit import Kernel

CHUNK = 4096  # rows
TRAIN, VALID, TEST = range(3)  # the values of `Relation.split`


@dataclass(frozen=True, eq=False)
class Relation:
    """E edges from `num_src` sources into T targets, in CSR form. An edge's *position* is its place in `indices`.

    Attributes:
        indptr: int64 (T + 1,). The edges into target t are positions `indptr[t]` to `indptr[t + 1]`.
        indices: int32 (E,). The source of each edge.
        weight: float32 (E,). Finite, and not negative.
        time: float64 (E,). The later of each edge's own time and its source's. It never falls within a row, so what a
            seed sees of a row is its start. The target's time plays no part: whoever sees a node sees its links.
        split: int8 (E,). If the user has split the edges for predicting them: TRAIN, VALID or TEST.
    """

    indptr: Tensor
    indices: Tensor
    num_src: int
    weight: Tensor | None = None
    time: Tensor | None = None
    split: Tensor | None = None
    _cumulative: list[tuple[EditTracker, Tensor]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def from_edges(
        cls,
        edge_index: object,
        sources: NodeSet,
        targets: NodeSet,
        *,
        weight: object = None,
        time: object = None,
        split: object = None,
    ) -> "Relation":
        """From PyG's (2, edges) pairs of source and target, with each edge's weight, time and split if it has any.

        A split is 0 for training, 1 for validation or 2 for test.
        """
        is_bare = weight is None and time is None and split is None and sources.time is None
        rows = csr.from_edges(edge_index, len(sources), len(targets), with_order=not is_bare)

        def in_row_order(values: Tensor, name: str) -> Tensor:
            if values.shape != rows.indices.shape:
                raise InputError(
                    f"{name} has the shape {tuple(values.shape)}, but there are {len(rows.indices):,} edges."
                )
            values = values.to(rows.indices.device)
            return values if rows.order is None else values[rows.order]

        weights = None if weight is None else in_row_order(checks.as_weights(weight, "weight"), "weight")
        times = None if time is None else in_row_order(checks.as_times(time, "time"), "time")
        parts = None if split is None else in_row_order(_as_split(split), "split")
        if sources.time is not None:
            of_sources = sources.time[rows.indices]
            times = of_sources if times is None else torch.maximum(times, of_sources)
        if times is None:
            return cls(rows.indptr, rows.indices, len(sources), weights, split=parts)
        order = _by_row_then_time(rows.indptr, times)
        weights = None if weights is None else weights[order]
        parts = None if parts is None else parts[order]
        return cls(rows.indptr, rows.indices[order], len(sources), weights, times[order], parts)

    @classmethod
    def from_stored(cls, tensors: Mapping[str, Tensor], num_src: int) -> "Relation":
        optional = (tensors.get(name) for name in ("weight", "edge_time", "edge_split"))
        return cls(tensors["indptr"], tensors["indices"], num_src, *optional)

    @property
    def num_dst(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors().values())

    def degrees(self, targets: Tensor) -> Tensor:
        """The edges into each of `targets`, whatever their time."""
        return self.indptr[1:].index_select(0, targets) - self.indptr.index_select(0, targets)

    def cumulative_weights(self) -> Tensor:
        """float64 (E,). Each edge's weight plus those before it in its row. It is kept until an edit."""
        assert self.weight is not None
        if not (self._cumulative and self._cumulative[0][0].is_unchanged(self.indptr, self.weight)):
            checks.check_csr(self.indptr, self.indices, self.num_src)
            sums = torch.empty(self.num_edges, dtype=torch.float64, device="cpu")
            _add_up_rows(self.num_dst, CHUNK, self.indptr.cpu(), self.weight.cpu(), sums)
            edits = EditTracker()
            edits.mark_checked(self.indptr, self.weight)
            self._cumulative[:] = [(edits, sums.to(self.weight.device))]
        return self._cumulative[0][1]

    def to(self, device: torch.device | str) -> "Relation":
        return self.from_stored({name: tensor.to(device) for name, tensor in self.tensors().items()}, self.num_src)

    def tensors(self) -> dict[str, Tensor]:
        """By their names in a store."""
        optional = {"weight": self.weight, "edge_time": self.time, "edge_split": self.split}
        given = {name: tensor for name, tensor in optional.items() if tensor is not None}
        return {"indptr": self.indptr, "indices": self.indices, **given}

    def check(self, sources: NodeSet, targets: NodeSet) -> None:
        """The caller has checked the tensors' types."""
        checks.check_csr(self.indptr, self.indices, self.num_src)
        for nodes, count in ((sources, self.num_src), (targets, self.num_dst)):
            if len(nodes) != count:
                raise InputError(f"x (the features) has {len(nodes):,} rows, but there are {count:,} nodes.")
        for name, values in (("weight", self.weight), ("time", self.time), ("split", self.split)):
            if values is not None and len(values) != self.num_edges:
                raise InputError(f"{name} has {len(values):,} values, but there are {self.num_edges:,} edges.")
        if self.weight is not None:
            checks.check_weights(self.weight, "weight")
        if self.split is not None:
            _check_split(self.split)
        if self.time is not None:
            checks.check_times(self.time, "time")
            self._check_times_rise(self.time)
        if sources.time is not None:
            self._check_sources_come_first(sources.time)

    def _check_times_rise(self, time: Tensor) -> None:
        for part in self._parts():
            run = time[part.start : part.stop + 1]
            falls = (run[1:] < run[:-1]).nonzero()[:, 0] + part.start + 1
            within_a_row = falls[self.indptr[torch.searchsorted(self.indptr, falls)] != falls]
            if len(within_a_row):
                raise InputError(
                    f"time falls within a row, at position {int(within_a_row[0])}. Relation.from_edges sorts the edges."
                )

    def _check_sources_come_first(self, of_sources: Tensor) -> None:
        """Else a seed would see a node from its future."""
        for part in self._parts():
            if self.time is None or (self.time[part] < of_sources[self.indices[part]]).any():
                raise InputError("An edge's time must be at least its source's. Relation.from_edges sees to that.")

    def _parts(self) -> Iterator[slice]:
        return (slice(start, start + checks.SLICE) for start in range(0, self.num_edges, checks.SLICE))


def _as_split(values: object) -> Tensor:
    split = checks.as_integers(values, "split")
    _check_split(split)
    return split.to(torch.int8)


def _check_split(split: Tensor) -> None:
    is_unknown = (split < TRAIN) | (split > TEST)
    checks.refuse(split, is_unknown, "split", "but an edge's split is 0 (train), 1 (valid) or 2 (test)")


@Kernel
def _add_up_rows(start: int, stop: int, indptr: np.ndarray, weight: np.ndarray, sums: np.ndarray) -> None:
    """Each row starts afresh, so that no row's rounding depends on another's weights."""
    for row in range(start, stop):
        total = 0.0
        for position in range(indptr[row], indptr[row + 1]):
            total += weight[position]
            sums[position] = total


def _by_row_then_time(indptr: Tensor, times: Tensor) -> Tensor:
    """The positions in that order. Edges of one time keep theirs."""
    by_time = times.argsort(stable=True)
    rows = torch.repeat_interleave(indptr.diff(), output_size=len(times))[by_time]
    sorted_rows = csr.from_edges(torch.stack([torch.zeros_like(rows), rows]), 1, len(indptr) - 1, with_order=True)
    return by_time if sorted_rows.order is None else by_time[sorted_rows.order]
