"""Sampling under time, in Numba."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel, compiled
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool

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
