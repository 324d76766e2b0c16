"""The sampling kernels in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel, compiled
from sagehop.runtime.hashing import Key, draw
from sagehop.runtime.memory import pool

CHUNK = 2048  # targets; about 100 microseconds of work
AHEAD = 32  # loads kept in flight, to hide the latency of memory
SCAN_LIMIT = 32  # up to this fanout, scanning the picks beats marking them
NO_INDICES = np.empty(0, np.int32)


def sample(
    indptr: Tensor,
    indices: Tensor | None,
    targets: Tensor,
    fanout: int,
    key: Key,
    capacity: int | None = None,
    replace: bool = False,
) -> tuple[Tensor, Tensor]:
    assert capacity is None
    nodes, replace = targets.numpy(), replace and fanout >= 0
    spans, offsets = pool.array(len(nodes), 2, dtype=np.int64), pool.array(len(nodes) + 1, dtype=np.int64)
    _find_rows(len(nodes), 4 * CHUNK, indptr, nodes, spans)
    table = NO_INDICES if indices is None else indices
    num_edges = int(indptr[-1]) if indices is None else len(indices)
    count = _lay_out(spans, num_edges, fanout, replace, offsets)
    if count < 0 and indices is not None:  # only a `Graph`'s rows are a user's to edit
        checks.refuse_edited(indptr, indices, len(indptr) - 1)
    out = pool.array(count, dtype=np.int64 if indices is None else np.int32)
    _pick(len(nodes), CHUNK, table, nodes, spans, offsets, np.uint64(key), replace, out)
    return torch.from_numpy(offsets), torch.from_numpy(out)


def look_up(table: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
    places = positions.numpy()
    out = pool.array(len(places), dtype=np.int32 if dtype == torch.int32 else np.int64)
    _look_up(len(out), 8 * CHUNK, table, places, out)
    return torch.from_numpy(out)


def pairs(indptr: Tensor, indices: Tensor, first_target: int = 0, out: Tensor | None = None, at: int = 0) -> Tensor:
    offsets = indptr.numpy()
    out = pool.empty(2, len(indices), dtype=torch.int64) if out is None else out
    _pair(len(offsets) - 1, 4 * CHUNK, offsets, indices, first_target, out, at)
    return out


def relabel(targets: Tensor, neighbours: Tensor, num_nodes: int, capacity: int | None = None) -> tuple[Tensor, Tensor]:
    assert capacity is None
    old, new = targets.numpy(), neighbours.numpy()
    places, local = pool.array(num_nodes, dtype=np.int32), pool.array(len(new), dtype=np.int32)
    sources = pool.array(len(old) + min(len(new), num_nodes) + 1, dtype=np.int32)
    count = _relabel(old, new, places, sources, local)
    return torch.from_numpy(sources[:count]), torch.from_numpy(local)


def transpose(indptr: Tensor, indices: Tensor, num_src: int) -> tuple[Tensor, Tensor]:
    sources = indices.numpy()
    offsets, targets = pool.array(num_src + 2, dtype=np.int64), pool.array(len(sources), dtype=np.int32)
    _transpose(indptr.numpy(), sources, offsets, targets)
    return torch.from_numpy(offsets[:-1]), torch.from_numpy(targets)


@Kernel
def _look_up(start: int, stop: int, table: ndarray, positions: ndarray, out: ndarray) -> None:
    for i in range(start, stop):
        prefetch(table, positions[np.uint64(min(i + 2 * AHEAD, stop - 1))])
        out[np.uint64(i)] = table[np.uint64(positions[np.uint64(i)])]


@Kernel
def _pair(start: int, stop: int, indptr: ndarray, indices: ndarray, first_target: int, out: ndarray, at: int) -> None:
    for e in range(indptr[start], indptr[stop]):
        out[0, np.uint64(at + e)] = indices[np.uint64(e)]
    for target in range(start, stop):
        for e in range(indptr[target], indptr[target + 1]):
            out[1, np.uint64(at + e)] = first_target + target


@Kernel
def _find_rows(start: int, stop: int, indptr: ndarray, targets: ndarray, spans: ndarray) -> None:
    """Note each target's first edge and degree."""
    for i in range(start, stop):
        prefetch(indptr, targets[min(i + AHEAD, stop - 1)])
        spans[i, 0] = indptr[targets[i]]
        spans[i, 1] = indptr[targets[i] + 1] - indptr[targets[i]]


@compiled
def _lay_out(spans: ndarray, num_edges: int, fanout: int, replace: bool, offsets: ndarray) -> int:
    """The edges to pick, or -1 if a row lies outside the graph's."""
    total = offsets[0] = 0
    for i in range(len(spans)):
        if not (0 <= spans[i, 0] <= num_edges and 0 <= spans[i, 1] <= num_edges - spans[i, 0]):
            return -1
        total += spans[i, 1] if fanout < 0 else fanout if replace and spans[i, 1] else min(spans[i, 1], fanout)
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
    replace: bool,
    out: ndarray,
) -> None:
    """Floyd's algorithm leaves ranks within each row in `out`; a few rows later, they become node ids.

    An int64 `out` gets positions instead.
    """
    lag, named = AHEAD // 4, out.itemsize == 4
    for i in range(start, stop + lag):
        if i < stop:
            first, degree, at = spans[i, 0], spans[i, 1], offsets[i]
            size = offsets[i + 1] - at
            stream = draw(key, targets[i])
            if replace:
                for j in range(size):
                    out[np.uint64(at + j)] = _below(draw(stream, j), degree)
            elif size == degree:
                if named:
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
                    if named:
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
            if size == spans[row, 1] and not replace:
                for j in range(size):
                    out[np.uint64(at + j)] = indices[np.uint64(first + j)] if named else first + j
            else:
                for j in range(size):
                    position = first + out[np.uint64(at + j)]
                    out[np.uint64(at + j)] = indices[np.uint64(position)] if named else position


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
    last = len(indices) - 1
    for e in range(len(indices)):
        prefetch(offsets, indices[np.uint64(min(e + AHEAD, last))] + 2)
        offsets[np.uint64(indices[np.uint64(e)] + 2)] += 1
    for s in range(1, len(offsets)):
        offsets[s] += offsets[s - 1]
    for target in range(len(indptr) - 1):
        for e in range(indptr[target], indptr[target + 1]):
            prefetch(offsets, indices[np.uint64(min(e + AHEAD, last))] + 1)
            prefetch(targets, offsets[np.uint64(indices[np.uint64(min(e + AHEAD // 2, last))] + 1)])
            cursor = np.uint64(indices[np.uint64(e)] + 1)
            targets[np.uint64(offsets[cursor])] = target
            offsets[cursor] += 1
