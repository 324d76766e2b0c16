"""The sampling kernels in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime import pool
from sagehop.runtime.hashing import Key, draw
from sagehop.runtime.intrinsics import prefetch
from sagehop.runtime.jit import Kernel, compiled

CHUNK = 2048  # targets; about 100 microseconds of work
AHEAD = 32  # loads kept in flight, to hide the latency of memory
SCAN_LIMIT = 32  # up to this fanout, scanning the picks beats marking them


def sample(
    indptr: Tensor, indices: Tensor, targets: Tensor, fanout: int, key: Key, room: int | None = None
) -> tuple[Tensor, Tensor]:
    assert room is None
    count = len(targets)
    spans = pool.empty(count, 2, dtype=torch.int64)
    offsets = pool.empty(count + 1, dtype=torch.int64)
    _find_rows(count, 4 * CHUNK, indptr, targets, spans)
    neighbours = pool.empty(_lay_out(spans.numpy(), fanout, offsets.numpy()), dtype=torch.int32)
    _pick(count, CHUNK, indices, targets, spans, offsets, np.uint64(key), neighbours)
    return offsets, neighbours


def relabel(targets: Tensor, neighbours: Tensor, num_nodes: int, room: int | None = None) -> tuple[Tensor, Tensor]:
    assert room is None
    places = pool.empty(num_nodes, dtype=torch.int32)
    sources = pool.empty(len(targets) + min(len(neighbours), num_nodes) + 1, dtype=torch.int32)
    local = pool.empty(len(neighbours), dtype=torch.int32)
    count = _relabel(targets.numpy(), neighbours.numpy(), places.numpy(), sources.numpy(), local.numpy())
    return sources[:count], local


def transpose(indptr: Tensor, indices: Tensor, num_src: int) -> tuple[Tensor, Tensor]:
    offsets = pool.empty(num_src + 2, dtype=torch.int64)
    targets = pool.empty(len(indices), dtype=torch.int32)
    _transpose(indptr.numpy(), indices.numpy(), offsets.numpy(), targets.numpy())
    return offsets[:-1], targets


@Kernel
def _find_rows(start: int, stop: int, indptr: ndarray, targets: ndarray, spans: ndarray) -> None:
    """Note each target's first edge and degree."""
    for i in range(start, stop):
        prefetch(indptr, targets[min(i + AHEAD, stop - 1)])
        spans[i, 0] = indptr[targets[i]]
        spans[i, 1] = indptr[targets[i] + 1] - indptr[targets[i]]


@compiled
def _lay_out(spans: ndarray, fanout: int, offsets: ndarray) -> int:
    total = offsets[0] = 0
    for i in range(len(spans)):
        total += spans[i, 1] if fanout < 0 else min(spans[i, 1], fanout)
        offsets[i + 1] = total
    return total


@register_jitable
def _below(bits: np.uint64, bound: int) -> np.int64:
    """floor(bits * bound / 2**64), for a bound under 2**32."""
    half, size = np.uint64(32), np.uint64(bound)
    return np.int64(((bits >> half) * size + ((bits & np.uint64(0xFFFFFFFF)) * size >> half)) >> half)


@Kernel
def _pick(
    start: int,
    stop: int,
    indices: ndarray,
    targets: ndarray,
    spans: ndarray,
    offsets: ndarray,
    key: np.uint64,
    out: ndarray,
) -> None:
    """Floyd's algorithm leaves ranks within each row in `out`; a few rows later, they become node ids."""
    lag = AHEAD // 4
    for i in range(start, stop + lag):
        if i < stop:
            first, degree, at = spans[i, 0], spans[i, 1], offsets[i]
            size = offsets[i + 1] - at
            stream = draw(key, targets[i])
            if size == degree:
                prefetch(indices, first)
                prefetch(indices, first + degree - 1)
            elif size <= SCAN_LIMIT:
                for j in range(size):
                    last = degree - size + j
                    rank = _below(draw(stream, j), last + 1)
                    taken = False
                    for earlier in range(j):
                        taken |= out[np.uint64(at + earlier)] == rank
                    rank = last if taken else rank
                    out[np.uint64(at + j)] = rank
                    prefetch(indices, first + rank)
            else:
                marks = np.zeros(degree // 8 + 1, np.uint8)
                for j in range(size):
                    last = degree - size + j
                    rank = _below(draw(stream, j), last + 1)
                    rank = last if marks[rank >> 3] >> (rank & 7) & 1 else rank
                    marks[rank >> 3] |= 1 << (rank & 7)
                    out[at + j] = rank
        row = i - lag
        if row >= start:
            first, at = spans[row, 0], offsets[row]
            size = offsets[row + 1] - at
            if size == spans[row, 1]:
                for j in range(size):
                    out[np.uint64(at + j)] = indices[np.uint64(first + j)]
            else:
                for j in range(size):
                    out[np.uint64(at + j)] = indices[np.uint64(first + out[np.uint64(at + j)])]


@compiled
def _relabel(targets: ndarray, neighbours: ndarray, places: ndarray, sources: ndarray, local: ndarray) -> int:
    # `places` arrives uninitialised. Clearing only what will be read keeps the cost that of the batch.
    edges = len(neighbours)
    for e in range(edges):
        prefetch(places, neighbours[min(e + AHEAD, edges - 1)])
        places[np.uint32(neighbours[e])] = -1
    for i in range(len(targets) - 1, -1, -1):
        places[np.uint32(targets[i])] = i
        sources[i] = targets[i]
    count = np.int64(len(targets))
    for e in range(edges):
        prefetch(places, neighbours[min(e + AHEAD, edges - 1)])
        node = np.uint32(neighbours[e])
        place = np.int64(places[node])
        unseen = place >> 63  # all ones or zero: a branch here would be unpredictable
        place ^= (place ^ count) & unseen
        places[node] = local[e] = place
        sources[np.uint64(count)] = node
        count -= unseen
    return int(count)


@compiled
def _transpose(indptr: ndarray, indices: ndarray, offsets: ndarray, targets: ndarray) -> None:
    """A counting sort. The counts sit two places up, so that filling leaves each offset in its place."""
    for s in range(len(offsets)):
        offsets[s] = 0
    for source in indices:
        offsets[source + 2] += 1
    for s in range(1, len(offsets)):
        offsets[s] += offsets[s - 1]
    for target in range(len(indptr) - 1):
        for e in range(indptr[target], indptr[target + 1]):
            targets[offsets[indices[e] + 1]] = target
            offsets[indices[e] + 1] += 1
