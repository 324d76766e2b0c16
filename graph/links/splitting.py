"""Which edges are held out for validation and test: those that a column names, else by time, else by a hash.

No seed plays a part, so every run on one graph is scored on the same edges.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph.link_set import Links
from sagehop.graph.links import pairs
from sagehop.graph.relation import TEST, TRAIN, VALID, Relation
from sagehop.runtime import InputError
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import Purpose, derive, draw

ONE_IN = 20  # edges is held out for validation, and one for test
MOST_HELD_OUT = 50_000  # edges of each of the two
SPARE = 10  # standard deviations more edges are looked at than are wanted


class HeldOut(NamedTuple):
    """Rising int64 positions."""

    valid: Tensor
    test: Tensor


class Shape(NamedTuple):
    """Of the edges to split. An `undirected` edge has two positions. `one_type` says that both ends are of one."""

    undirected: bool
    one_type: bool
    self_loops: int

    def count_to_hold_out(self, positions: int) -> int:
        """The positions for validation, or for test, out of so many."""
        each = 2 if self.undirected else 1
        edges = (positions - self.self_loops) // each
        if edges < ONE_IN:
            raise InputError(
                f"There are too few edges to split: {max(edges, 0)} can be trained on, and holding out one in "
                f"{ONE_IN} takes at least {ONE_IN}."
            )
        return each * min(edges // ONE_IN, MOST_HELD_OUT)


def by_pair(relation: Relation, given: Relation, shape: Shape) -> HeldOut:
    """For edges with no time. `relation` is sorted, and `given` has the same pairs, with the user's split if any."""
    if given.split is None:
        count = shape.count_to_hold_out(relation.num_edges)
        return HeldOut(*_lowest_hashes(relation, shape, None, [count, count]))
    split = _split_of_pairs(relation, given, shape)
    valid, test = (_positions(split == code) for code in (VALID, TEST))
    if len(valid) == 0:
        count = shape.count_to_hold_out(relation.num_edges - len(test))
        (valid,) = _lowest_hashes(relation, shape, split, [count])
    return HeldOut(valid, test)


def by_time(relation: Relation, shape: Shape) -> HeldOut:
    """The latest events are held out. Those of one time stay together."""
    assert relation.time is not None
    times = relation.time.numpy()
    if relation.split is None:
        count = shape.count_to_hold_out(len(times))
        is_test = times >= start_of_latest(times, count)
        is_valid = np.zeros_like(is_test)
    else:
        is_valid, is_test = (relation.split.numpy() == code for code in (VALID, TEST))
        require_order_of_time(times, relation.split.numpy())
    if not is_valid.any():
        earlier = times[~is_test]
        count = shape.count_to_hold_out(len(times) if relation.split is None else len(earlier))
        is_valid = ~is_test & (times >= start_of_latest(earlier, count))
    return HeldOut(_positions(is_valid), _positions(is_test))


def start_of_latest(times: ndarray, count: int) -> float:
    """The time from which on there are about `count` events, and before which there is at least one."""
    place = max(0, len(times) - count)
    start = np.partition(times, place)[place] if len(times) else 0.0
    later = times[times > start]
    with_ties = np.count_nonzero(times >= start)
    if len(later) and (with_ties == len(times) or count * count < with_ties * len(later)):  # the nearer, as a ratio
        return float(later.min())
    if with_ties == len(times):
        raise InputError(
            "The edges have too few different times to be split by time: training, validation and test each need "
            "one. Import them without --time."
        )
    return float(start)


def require_order_of_time(times: ndarray, split: ndarray) -> None:
    """Refuse a split by which a model would learn from what comes after the events that score it."""
    for earlier, later, names in (
        (TRAIN, VALID, ("training", "validation")),
        (TRAIN, TEST, ("training", "test")),
        (VALID, TEST, ("validation", "test")),
    ):
        start = times.min(where=split == later, initial=math.inf)
        count = np.count_nonzero((split == earlier) & (times > start))
        if count:
            raise InputError(
                f"The edge split does not follow the time: {count:,} {names[0]} edge(s) are later than the first "
                f"{names[1]} edge, and would show the model its future. Leave out --edge-split, or else --time."
            )


def _split_of_pairs(relation: Relation, given: Relation, shape: Shape) -> ndarray:
    """The split at each position of `relation`, once an edge, its reverse and its repeats are known to share one."""
    assert given.split is not None
    split = np.full(relation.num_edges, TRAIN, np.int8)
    marked = _positions(given.split.numpy() != TRAIN)
    src, dst, _ = Links.at(given, marked)
    for ends in [(src, dst), (dst, src)] if shape.one_type else [(src, dst)]:
        positions = pairs.locate(relation.indptr, relation.indices, *ends).numpy()
        split[positions[positions >= 0]] = given.split[marked].numpy()[positions >= 0]

    for part in torch.arange(given.num_edges).split(1 << 22):
        src, dst, _ = Links.at(given, part)
        differs = split[pairs.locate(relation.indptr, relation.indices, src, dst).numpy()] != given.split[part].numpy()
        if differs.any():
            first = int(differs.argmax())
            raise InputError(
                f"The edge split separates the edges between the nodes {int(src[first])} and {int(dst[first])}. An "
                "edge, its reverse and its repeats must be in one split, or the one would give the other away."
            )
    return split


def _lowest_hashes(relation: Relation, shape: Shape, split: ndarray | None, counts: Sequence[int]) -> list[Tensor]:
    """So many training positions for each count, in the order of a hash of their ends. None is a self-loop."""
    eligible = (relation.num_edges if split is None else np.count_nonzero(split == TRAIN)) - shape.self_loops
    wanted = sum(counts)
    share = (wanted + SPARE * (math.sqrt(wanted) + SPARE)) / eligible
    bound = np.uint64(min(int(share * 2**64), 2**64 - 1))
    key = np.uint64(int(derive(Purpose.EDGE_SPLIT)))
    is_low = np.empty(relation.num_edges, np.bool_)
    _mark_low(relation.num_dst, pairs.CHUNK, relation.indptr, relation.indices, key, shape.one_type, bound, is_low)
    if split is not None:
        is_low &= split == TRAIN

    positions = _positions(is_low)
    src, dst, _ = Links.at(relation, positions)
    hashes = _hash_of_ends(key, src.numpy(), dst.numpy(), shape.one_type)
    order = hashes.argsort()
    rising = np.append(hashes[order], bound)
    parts = []
    start = 0
    for count in counts:
        stop = int(np.searchsorted(rising, rising[min(start + count, len(order))]))  # a reverse has the same hash
        if stop == start:
            stop = int(np.searchsorted(rising, rising[start], side="right"))
        parts.append(positions[order[start:stop]].sort().values)
        start = stop
    return parts


def _positions(mask: ndarray) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask))


@register_jitable
def _hash_of_ends(key: np.uint64, src: ndarray, dst: ndarray, one_type: bool) -> ndarray:
    """For int64 arrays or numbers. Within one type, the order of the ends plays no part."""
    if one_type:
        return draw(key, (np.minimum(src, dst) << 32) | np.maximum(src, dst))  # type: ignore[arg-type, return-value]
    return draw(key, (src << 32) | dst)  # type: ignore[arg-type, return-value]


@Kernel
def _mark_low(
    start: int,
    stop: int,
    indptr: ndarray,
    indices: ndarray,
    key: np.uint64,
    one_type: bool,
    bound: np.uint64,
    is_low: ndarray,
) -> None:
    for target in range(start, stop):
        for position in range(indptr[target], indptr[target + 1]):
            source = np.int64(indices[np.uint64(position)])
            is_self_loop = one_type and source == target
            is_low[np.uint64(position)] = _hash_of_ends(key, source, target, one_type) < bound and not is_self_loop
