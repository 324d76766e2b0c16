"""Sampling under time, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel, compiled
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool
from sagehop.sampler.kernels.cpu_runs import write_run

CHUNK = 1024  # rows
SEARCHES = 32  # that go side by side, so that their reads of memory overlap
AHEAD = 160  # edges between asking for a time and reading it


def follow_timed(
    indices: Tensor, edge_times: Tensor, indptr: Tensor, positions: Tensor, times: Tensor
) -> tuple[Tensor, Tensor]:
    sources = pool.empty(len(positions), dtype=torch.int32)
    ages = pool.empty(len(positions), dtype=torch.float32)
    _follow(len(times), CHUNK, indices, edge_times, indptr, positions, times, sources, ages)
    return sources, ages


def first_places(keys: Tensor) -> Tensor:
    slots = pool.array(1 << (2 * len(keys)).bit_length(), dtype=np.int32)
    places = pool.array(len(keys), dtype=np.int32)
    _first_places(keys.numpy(), slots, places)
    return torch.from_numpy(places)


def spread(values: Tensor, indptr: Tensor, num_edges: int) -> Tensor:
    of_rows = values.numpy()
    out = pool.array(num_edges, dtype=np.int64)
    _spread(len(of_rows), 8 * CHUNK, of_rows, indptr.numpy(), out)
    return torch.from_numpy(out)


def relabel_pairs(
    targets: Tensor, moments: Tensor, neighbours: Tensor, their_moments: Tensor, capacity: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """With `first_places` and then `relabel` in its place, a timed NeighborLoader batch takes 1.3 times as long."""
    assert capacity is None
    known = targets.numpy()
    reached = neighbours.numpy()
    most = len(known) + len(reached)
    slots = pool.array(1 << (3 * most).bit_length(), dtype=np.int32)
    sources = pool.array(most, dtype=np.int32)
    kept_moments = pool.array(most, dtype=np.int64)
    local = pool.array(len(reached), dtype=np.int32)
    count = _relabel_pairs(known, moments.numpy(), reached, their_moments.numpy(), slots, sources, kept_moments, local)
    return torch.from_numpy(sources[:count]), torch.from_numpy(kept_moments[:count]), torch.from_numpy(local)


@Kernel
def keep_earlier(start: int, stop: int, edge_times: ndarray, times: ndarray, spans: ndarray) -> None:
    """Cut each span down to the edges that are strictly earlier than its target's time, by binary search.

    Each turn halves a group of searches once, and asks for the times that their next turn will read. A search
    that has come down to one edge stays there, so no turn has a branch.
    """
    if len(edge_times) == 0:
        return
    lows = np.empty(SEARCHES, np.int64)
    lengths = np.empty(SEARCHES, np.int64)
    for group in range(start, stop, SEARCHES):
        size = min(SEARCHES, stop - group)
        longest = 0
        for j in range(size):
            lengths[j] = spans[group + j, 1]
            lows[j] = spans[group + j, 0] if lengths[j] else 0  # an empty span may start past the last edge
            longest = max(longest, lengths[j])
            prefetch(edge_times, lows[j] + lengths[j] // 2)
        while longest > 1:
            for j in range(np.uint64(size)):
                half = lengths[j] >> 1
                lows[j] += half * (edge_times[np.uint64(lows[j] + half)] < times[np.uint64(group) + j])
                lengths[j] -= half
                prefetch(edge_times, lows[j] + (lengths[j] >> 1))
            longest -= longest >> 1
        for j in range(size):
            if lengths[j]:
                spans[group + j, 1] = lows[j] - spans[group + j, 0] + (edge_times[lows[j]] < times[group + j])


@Kernel
def _follow(
    start: int,
    stop: int,
    indices: ndarray,
    edge_times: ndarray,
    indptr: ndarray,
    positions: ndarray,
    times: ndarray,
    sources: ndarray,
    ages: ndarray,
) -> None:
    last_edge = indptr[stop] - 1
    for row in range(start, stop):
        for edge in range(indptr[row], indptr[row + 1]):
            coming = positions[np.uint64(min(edge + AHEAD, last_edge))]
            prefetch(indices, coming)
            prefetch(edge_times, coming)
            position = np.uint64(positions[np.uint64(edge)])
            sources[np.uint64(edge)] = indices[position]
            ages[np.uint64(edge)] = times[row] - edge_times[position]


@compiled
def _first_places(keys: ndarray, slots: ndarray, places: ndarray) -> None:
    """`slots` is a hash table of first places, with open addressing. Its length is a power of 2. It never fills."""
    slots[:] = -1
    mask = np.uint64(len(slots) - 1)
    for place in range(len(keys)):
        slot = draw(np.uint64(keys[place]), 0) & mask
        while slots[slot] >= 0 and keys[slots[slot]] != keys[place]:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            slots[slot] = place
        places[place] = slots[slot]


@Kernel
def _spread(start: int, stop: int, values: ndarray, indptr: ndarray, out: ndarray) -> None:
    for row in range(start, stop):
        write_run(out, indptr[row], indptr[row + 1], indptr[stop], values[row], 0)


@compiled
def _relabel_pairs(
    targets: ndarray,
    moments: ndarray,
    neighbours: ndarray,
    their_moments: ndarray,
    slots: ndarray,
    sources: ndarray,
    kept_moments: ndarray,
    local: ndarray,
) -> int:
    """Fill the last three, and return the number of sources. `slots` is a hash table of places among the sources."""
    slots[:] = -1
    for place in range(len(targets)):
        sources[place] = targets[place]
        kept_moments[place] = moments[place]
        slot = _slot_of(targets[place], moments[place], slots, sources, kept_moments)
        if slots[slot] < 0:  # a repeated target keeps its first place
            slots[slot] = place

    # Whether a pair is new is unpredictable, so this loop has no branch on that.
    count = len(targets)
    for edge in range(len(neighbours)):
        sources[np.uint64(count)] = neighbours[edge]  # overwritten by the next edge, unless the pair is new
        kept_moments[np.uint64(count)] = their_moments[edge]
        slot = _slot_of(neighbours[edge], their_moments[edge], slots, sources, kept_moments)
        found = np.int64(slots[slot])
        unseen = found >> 63  # -1 (all ones) for a new pair, else 0
        found ^= (found ^ count) & unseen
        slots[slot] = found
        local[edge] = found
        count -= int(unseen)
    return count


@register_jitable(_nrt=False)
def _slot_of(node: int, moment: int, slots: ndarray, sources: ndarray, moments: ndarray) -> np.uint64:
    """The slot that holds this pair's place, or the empty one that is to."""
    mask = np.uint64(len(slots) - 1)
    slot = draw(np.uint64((moment << 32) | node), 0) & mask
    while True:
        filled = ~(np.int64(slots[slot]) >> 63)  # all ones, or 0
        place = np.uint64(slots[slot] & filled)
        if ((sources[place] ^ node) | (moments[place] ^ moment)) & filled == 0:
            return slot
        slot = (slot + np.uint64(1)) & mask
