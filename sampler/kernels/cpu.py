"""The sampling kernels in Numba.

An index is cast to an unsigned type so that Numba leaves out its test for a negative one. The speed-ups in
the docstrings were measured on two cores of an AMD EPYC, with generated graphs.
"""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.links.pairs import locate
from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel, compiled
from sagehop.runtime.hashing import Key, draw
from sagehop.runtime.memory import pool
from sagehop.sampler.kernels.cpu_links import as_arrays, hidden_before, hide, strike
from sagehop.sampler.kernels.cpu_runs import write_run
from sagehop.sampler.kernels.cpu_time import first_places, follow_timed, keep_earlier, relabel_pairs, spread
from sagehop.sampler.kernels.cpu_weights import draw_by_weight, shares
from sagehop.sampler.kernels.hidden import Hidden

__all__ = [
    "first_places",
    "follow_timed",
    "hide",
    "locate",
    "look_up",
    "pairs",
    "relabel",
    "relabel_pairs",
    "sample",
    "shares",
    "spans",
    "spread",
    "strike",
    "transpose",
]

CHUNK = 2048  # targets; about 100 microseconds of work
AHEAD = 32  # loads kept in flight, to hide the latency of memory
SCAN_LIMIT = 32  # up to this fanout, scanning the picks beats marking them
NO_INDICES = np.empty(0, np.int32)
MOST_INT32_EDGES = 2**31 - 1  # beyond this, SciPy needs int64 offsets


def sample(
    indptr: Tensor,
    indices: Tensor | None,
    targets: Tensor,
    fanout: int,
    key: Key,
    capacity: int | None = None,
    replace: bool = False,
    *,
    spans: Tensor | None = None,
    cumulative: Tensor | None = None,
    hidden: Hidden | None = None,
) -> tuple[Tensor, Tensor]:
    assert capacity is None
    nodes = targets.numpy()
    replace = replace and fanout >= 0

    starts = indptr.numpy()
    rows = _whole_rows(starts, nodes) if spans is None else spans.numpy()
    offsets = pool.array(len(nodes) + 1, dtype=np.int64)
    num_edges = int(starts[-1]) if indices is None else indices.size(0)
    count = _lay_out(rows, num_edges, fanout, replace, offsets)
    if count < 0 and indices is not None:  # only a `Graph`'s rows are a user's to edit
        checks.refuse_edited(indptr, indices, len(indptr) - 1)

    table = NO_INDICES if indices is None else indices
    out = pool.array(count, dtype=np.int64 if indices is None else np.int32)
    gaps, sums, hidden_rows = as_arrays(hidden)
    if cumulative is None:
        _pick(len(nodes), CHUNK, table, nodes, rows, offsets, np.uint64(int(key)), replace, gaps, hidden_rows, out)
    else:
        draw_by_weight(
            len(nodes), CHUNK // 4, cumulative, nodes, rows, offsets, np.uint64(int(key)), gaps, sums, hidden_rows, out
        )
    return torch.from_numpy(offsets), torch.from_numpy(out)


def spans(indptr: Tensor, indices: Tensor, targets: Tensor, edge_times: Tensor | None, times: Tensor | None) -> Tensor:
    rows = _whole_rows(indptr.numpy(), targets.numpy())
    if _lay_out(rows, indices.size(0), 0, False, pool.array(len(rows) + 1, dtype=np.int64)) < 0:
        checks.refuse_edited(indptr, indices, checks.MAX_NODES)
    if edge_times is not None:
        keep_earlier(len(rows), CHUNK, edge_times, times, rows)
    return torch.from_numpy(rows)


def look_up(table: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
    """With index_select in its place a NeighborLoader batch takes 1.3 times as long."""
    places = positions.numpy()
    out = pool.array(len(places), dtype=np.int32 if dtype == torch.int32 else np.int64)
    _look_up(len(out), 4 * CHUNK, table.numpy(), places, out)
    return torch.from_numpy(out)


def pairs(indptr: Tensor, indices: Tensor, first_target: int = 0, out: Tensor | None = None, at: int = 0) -> Tensor:
    """With repeat_interleave in its place a NeighborSampler batch takes 1.14 times as long."""
    offsets = indptr.numpy()
    if out is None:
        out = pool.empty(2, indices.size(0), dtype=torch.int64)
    _pair(len(offsets) - 1, CHUNK, offsets, indices.numpy(), first_target, out.numpy(), at)
    return out


def relabel(targets: Tensor, neighbours: Tensor, num_nodes: int, capacity: int | None = None) -> tuple[Tensor, Tensor]:
    """With torch.unique in its place a NeighborLoader batch takes 2.6 times as long, and a step at hidden 7, 1.15."""
    assert capacity is None
    target_ids = targets.numpy()
    neighbour_ids = neighbours.numpy()
    most_sources = len(target_ids) + min(len(neighbour_ids), num_nodes)
    places = pool.array(num_nodes, dtype=np.int32)
    local = pool.array(len(neighbour_ids), dtype=np.int32)
    sources = pool.array(most_sources + 1, dtype=np.int32)  # the kernel writes one past the last source
    count = _relabel(target_ids, neighbour_ids, places, sources, local)
    return torch.from_numpy(sources[:count]), torch.from_numpy(local)


def transpose(
    indptr: Tensor, indices: Tensor, num_src: int, values: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """SciPy's conversion from CSR to CSC, which is a stable counting sort and keeps repeated edges."""
    from scipy.sparse import csr_array  # here, as nothing else at start-up imports it

    sources = indices.numpy()
    # SciPy gives offsets and ids the wider of their two types. With int32 offsets it reads the ids in place.
    offset_type = np.int32 if len(sources) <= MOST_INT32_EDGES else np.int64
    offsets = indptr.numpy().astype(offset_type, copy=False)
    data = np.zeros(len(sources), np.int8) if values is None else values.numpy()  # SciPy needs one for each edge
    by_source = csr_array((data, sources, offsets), shape=(len(offsets) - 1, num_src)).tocsc()
    source_offsets = by_source.indptr.astype(np.int64, copy=False)
    targets = by_source.indices.astype(np.int32, copy=False)
    moved = None if values is None else torch.from_numpy(by_source.data)
    return torch.from_numpy(source_offsets), torch.from_numpy(targets), moved


def _whole_rows(indptr: ndarray, targets: ndarray) -> ndarray:
    """Each target's first position and degree, not yet checked."""
    rows = pool.array(len(targets), 2, dtype=np.int64)
    _find_rows(len(targets), CHUNK, indptr, targets, rows)
    return rows


@Kernel
def _look_up(start: int, stop: int, table: ndarray, positions: ndarray, out: ndarray) -> None:
    for i in range(start, stop):
        prefetch(table, positions[np.uint64(min(i + 2 * AHEAD, stop - 1))])
        out[np.uint64(i)] = table[np.uint64(positions[np.uint64(i)])]


@Kernel
def _pair(start: int, stop: int, indptr: ndarray, indices: ndarray, first_target: int, out: ndarray, at: int) -> None:
    for e in range(indptr[start], indptr[stop]):
        out[0, np.uint64(at + e)] = indices[np.uint64(e)]
    targets = out[1]
    limit = at + indptr[stop]
    for target in range(start, stop):
        write_run(targets, at + indptr[target], at + indptr[target + 1], limit, first_target + target, 0)


@Kernel
def _find_rows(start: int, stop: int, indptr: ndarray, targets: ndarray, spans: ndarray) -> None:
    """Note each target's first edge and degree."""
    for i in range(start, stop):
        prefetch(indptr, targets[min(i + AHEAD, stop - 1)])
        spans[i, 0] = indptr[targets[i]]
        spans[i, 1] = indptr[targets[i] + 1] - indptr[targets[i]]


@compiled
def _lay_out(spans: ndarray, num_edges: int, fanout: int, replace: bool, offsets: ndarray) -> int:
    """Fill `offsets` with where each target's picks start. Returns their total, or -1 if a row is not the graph's."""
    total = 0
    offsets[0] = 0
    for i in range(len(spans)):
        first = spans[i, 0]
        degree = spans[i, 1]
        if not (0 <= first <= num_edges and 0 <= degree <= num_edges - first):
            return -1
        if fanout < 0:
            total += degree
        elif replace and degree > 0:
            total += fanout
        else:
            total += min(degree, fanout)
        offsets[i + 1] = total
    return total


@register_jitable
def _below(bits: np.uint64, bound: int) -> np.int64:
    """floor(bits * bound / 2**64), for a bound under 2**32."""
    half = np.uint64(32)
    size = np.uint64(bound)
    high = (bits >> half) * size
    low = (bits & np.uint64(0xFFFFFFFF)) * size
    return np.int64((high + (low >> half)) >> half)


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
    gaps: ndarray,
    hidden_rows: ndarray,
    out: ndarray,
) -> None:
    """Fill an int32 `out` with the picked edges' sources, or an int64 one with their positions.

    Each turn of the loop has two stages. The first draws a row's ranks (places within the row) into `out`, and
    prefetches those edges. The second replaces the ranks of the row `lag` turns back, whose edges have arrived.

    Without replacement the draws follow Floyd's algorithm: pick j draws a rank up to `last`, which grows by one
    with each pick, and takes `last` itself if that rank is taken.
    """
    lag = AHEAD // 4
    wants_sources = out.itemsize == 4
    writes_at_once = not wants_sources and len(hidden_rows) == 0  # a whole row's positions need no second stage
    for i in range(start, stop + lag):
        if i < stop:
            first = spans[i, 0]
            degree = spans[i, 1]
            at = offsets[i]
            size = offsets[i + 1] - at
            stream = draw(key, targets[i])
            if replace:
                for j in range(size):
                    out[np.uint64(at + j)] = _below(draw(stream, j), degree)
            elif size == degree:  # the whole row, which needs no draw
                if wants_sources:
                    prefetch(indices, first)
                    prefetch(indices, first + degree - 1)
                elif writes_at_once:
                    write_run(out, at, at + size, offsets[stop], first, 1)
            elif size <= SCAN_LIMIT:
                for j in range(size):
                    last = degree - size + j
                    rank = _below(draw(stream, j), last + 1)
                    taken = False
                    for earlier in range(j):
                        taken |= out[np.uint64(at + earlier)] == rank
                    rank = last if taken else rank
                    out[np.uint64(at + j)] = rank
                    if wants_sources:
                        prefetch(indices, first + rank)
            else:
                marks = np.zeros(degree // 8 + 1, np.uint8)  # a bit for each rank, set once it is taken
                for j in range(size):
                    last = degree - size + j
                    rank = _below(draw(stream, j), last + 1)
                    mark = (marks[rank >> 3] >> (rank & 7)) & 1
                    rank = last if mark else rank
                    marks[rank >> 3] |= 1 << (rank & 7)
                    out[at + j] = rank

        row = i - lag
        if row >= start:
            first = spans[row, 0]
            degree = spans[row, 1]
            at = offsets[row]
            size = offsets[row + 1] - at
            is_whole = size == degree and not replace
            if is_whole and writes_at_once:
                continue
            if len(hidden_rows) and hidden_rows[row, 1]:
                for j in range(size):
                    position = first + (j if is_whole else out[at + j])
                    position += hidden_before(gaps, hidden_rows[row, 0], hidden_rows[row, 1], position)
                    out[at + j] = indices[position] if wants_sources else position
            elif is_whole:
                for j in range(size):
                    out[np.uint64(at + j)] = indices[np.uint64(first + j)] if wants_sources else first + j
            else:
                for j in range(size):
                    position = first + out[np.uint64(at + j)]
                    out[np.uint64(at + j)] = indices[np.uint64(position)] if wants_sources else position


@compiled
def _relabel(targets: ndarray, neighbours: ndarray, places: ndarray, sources: ndarray, local: ndarray) -> int:
    """Fill `sources` and `local`, and return the number of sources. `places` maps a node id to its place among them."""
    # `places` arrives uninitialised. Clearing only what will be read keeps the cost that of the batch.
    edges = len(neighbours)
    for e in range(edges):
        prefetch(places, neighbours[min(e + AHEAD, edges - 1)])
        places[np.uint32(neighbours[e])] = -1

    for i in range(len(targets) - 1, -1, -1):  # backwards, so that a repeated target keeps its first place
        places[np.uint32(targets[i])] = i
        sources[i] = targets[i]

    # Whether a node is new is unpredictable, so this loop has masks in place of a branch.
    count = np.int64(len(targets))
    for e in range(edges):
        prefetch(places, neighbours[min(e + AHEAD, edges - 1)])
        node = np.uint32(neighbours[e])
        place = np.int64(places[node])
        unseen = place >> 63  # -1 (all ones) for a new node, else 0
        place ^= (place ^ count) & unseen  # a new node takes the place `count`
        places[node] = place
        local[e] = place
        sources[np.uint64(count)] = node  # overwritten by the next edge, unless the node is new
        count -= unseen
    return int(count)
