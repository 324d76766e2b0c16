"""A relation as a set of pairs of nodes: sorting it, searching it, reversing it and taking pairs out. All on the CPU.

A relation is *sorted* if the sources rise strictly within each row, so that a pair has at most one position.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.link_set import Links
from sagehop.graph.relation import Relation
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool

CHUNK = 4096  # rows or pairs
NO_TIMES = np.empty(0, np.uint64)


class Survey(NamedTuple):
    """`forward` is a hash of all the edges, whatever their order, and `backward` the same of their reverses."""

    forward: int
    backward: int
    is_sorted: bool
    self_loops: int


def survey(relation: Relation, *, with_times: bool = False) -> Survey:
    time = relation.time if with_times else None
    times = NO_TIMES if time is None else time.numpy().view(np.uint64)
    by_chunk = np.zeros((relation.num_dst // CHUNK + 1, len(Survey._fields)), np.uint64)
    _survey(relation.num_dst, CHUNK, relation.indptr, relation.indices, times, by_chunk)
    forward, backward, falls, self_loops = by_chunk.sum(0).tolist()
    return Survey(forward, backward, falls == 0, self_loops)


def sorted_pairs(relation: Relation) -> Relation:
    """A sorted copy with no times. Repeats become one edge, which has the sum of their weights."""
    from scipy.sparse import csr_array  # here, as nothing else at start-up imports it

    values = np.ones(relation.num_edges, np.bool_) if relation.weight is None else relation.weight.numpy()
    arrays = values, relation.indices.numpy(), _narrow_offsets(relation)
    matrix = csr_array(arrays, shape=(relation.num_dst, relation.num_src), copy=True)
    matrix.sum_duplicates()
    weight = None if relation.weight is None else matrix.data
    return _relation(matrix.indptr, matrix.indices, relation.num_src, weight)


def transposed(relation: Relation) -> Relation:
    """Every edge reversed, with its weight and no time. If no pair repeats, the result is sorted."""
    from scipy.sparse import csr_array

    values = np.zeros(relation.num_edges, np.int8) if relation.weight is None else relation.weight.numpy()
    arrays = values, relation.indices.numpy(), _narrow_offsets(relation)
    matrix = csr_array(arrays, shape=(relation.num_dst, relation.num_src)).tocsc()
    weight = None if relation.weight is None else matrix.data
    return _relation(matrix.indptr, matrix.indices, relation.num_dst, weight)


def by_source(links: Links, num_src: int, num_dst: int) -> Relation:
    """A sorted relation whose row s lists the targets of the links from s."""
    pairs = torch.from_numpy(np.unique(((links.src << 32) | links.dst).numpy(force=True)))
    indptr = torch.searchsorted(pairs >> 32, torch.arange(num_src + 1))
    return Relation(indptr, pairs.int(), num_dst)


def are_among(links: Links, known: Relation) -> Tensor:
    """A mask. `known` is as `by_source` makes it, and an end of -1 is no node of it."""
    return locate(known.indptr, known.indices, links.dst, links.src) >= 0


def without(relation: Relation, positions: Tensor) -> Relation:
    """Without the edges at these positions, which rise strictly."""
    is_kept = np.ones(relation.num_edges, np.bool_)
    is_kept[positions.numpy()] = False

    def kept(values: Tensor) -> Tensor:
        """A slice at a time, so that the table is never there twice."""
        out = pool.table(relation.num_edges - len(positions), dtype=values.dtype)
        done = 0
        for start in range(0, relation.num_edges, checks.SLICE):
            part = values.numpy()[start : start + checks.SLICE][is_kept[start : start + checks.SLICE]]
            out.numpy()[done : done + len(part)] = part
            done += len(part)
        return out

    indptr = relation.indptr - torch.searchsorted(positions, relation.indptr)
    weight = None if relation.weight is None else kept(relation.weight)
    return Relation(indptr, kept(relation.indices), relation.num_src, weight)


def locate(indptr: Tensor, indices: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """The int64 position of each pair in a sorted relation, or -1. The int64 ids are checked, or -1 for padding."""
    positions = torch.empty(len(sources), dtype=torch.int64)
    _locate(len(sources), CHUNK, indptr, indices, sources, targets, positions)
    return positions


@register_jitable(_nrt=False)
def count_below(rising: ndarray, start: int, stop: int, bound: int) -> int:
    """The first place from `start` to `stop` whose value is at least `bound`, or `stop`. The search has no branch."""
    length = stop - start
    if length <= 0:
        return stop
    while length > 1:
        half = length >> 1
        start += half * (rising[np.uint64(start + half - 1)] < bound)
        length -= half
    return start + (rising[np.uint64(start)] < bound)


@register_jitable(_nrt=False)
def row_bounds(indptr: ndarray, indices: ndarray, row: int) -> tuple[int, int]:
    """A row's first position and the one past its last, within `indices` even if NumPy has edited the offsets."""
    first = min(max(indptr[row], 0), len(indices))
    return first, min(max(indptr[row + 1], first), len(indices))


def _narrow_offsets(relation: Relation) -> ndarray:
    """SciPy gives offsets and ids the wider of their two types. With int32 offsets it keeps the ids as they are."""
    return relation.indptr.numpy().astype(np.int32 if relation.num_edges <= checks.MAX_NODES else np.int64)


def _relation(indptr: ndarray, indices: ndarray, num_src: int, weight: ndarray | None) -> Relation:
    weights = None if weight is None else torch.from_numpy(weight)
    return Relation(torch.from_numpy(indptr).long(), torch.from_numpy(indices).int(), num_src, weights)


@Kernel
def _survey(start: int, stop: int, indptr: ndarray, indices: ndarray, times: ndarray, by_chunk: ndarray) -> None:
    forward = backward = falls = self_loops = np.uint64(0)
    for target in range(start, stop):
        previous = np.int64(-1)
        for position in range(indptr[target], indptr[target + 1]):
            source = np.int64(indices[np.uint64(position)])
            key = draw(times[np.uint64(position)], 0) if len(times) else np.uint64(0)
            forward += draw(key, (source << 32) | target)
            backward += draw(key, (target << 32) | source)
            falls += np.uint64(source <= previous)
            self_loops += np.uint64(source == target)
            previous = source
    totals = by_chunk[start // CHUNK]
    totals[0] = forward
    totals[1] = backward
    totals[2] = falls
    totals[3] = self_loops


@Kernel
def _locate(
    start: int, stop: int, indptr: ndarray, indices: ndarray, sources: ndarray, targets: ndarray, positions: ndarray
) -> None:
    for i in range(start, stop):
        positions[i] = -1
        if targets[i] >= 0:
            first, past = row_bounds(indptr, indices, targets[i])
            position = count_below(indices, first, past, sources[i])
            if position < past and indices[position] == sources[i]:
                positions[i] = position
