"""From a list of edges to CSR rows."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError, backends
from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel, compiled, thread_count
from sagehop.runtime.memory import pool

PART = 1 << 17  # the fewest edges that are worth a thread
AHEAD = 16  # edges between prefetching a place and writing to it
# The bits of what a thread finds in its edges.
OUT_OF_RANGE = 1
UNSORTED = 2


class Rows(NamedTuple):
    """Row t lists the sources of the edges into target t.

    `order` gives each edge's place in the list that it came from. It is None if none moved, or if not asked for.
    """

    indptr: Tensor
    indices: Tensor
    order: Tensor | None = None


def from_edges(edge_index: object, num_sources: int, num_targets: int, *, with_order: bool = False) -> Rows:
    """The checked rows of PyG's (source, target) pairs. Each target keeps its edges' order."""
    edges = _as_int64_matrix(edge_index)
    if edges.size(0) != 2:
        raise InputError(f"edge_index must have the shape (2, edges), not {tuple(edges.shape)}.")
    checks.check_node_count(max(num_sources, num_targets))
    if backends.on_numba(edges):
        rows = _counting_sort(edges.numpy(), num_sources, num_targets, with_order)
        if rows is not None:  # else the checks below name the bad id
            return rows
    checks.check_ids(edges[0], num_sources, "edge_index[0]")
    checks.check_ids(edges[1], num_targets, "edge_index[1]")
    targets, order = edges[1].int().sort(stable=True)
    indptr = torch.searchsorted(targets, torch.arange(num_targets + 1, dtype=torch.int32, device=edges.device))
    return Rows(indptr, edges[0].int()[order], order if with_order else None)


def _as_int64_matrix(edge_index: object) -> Tensor:
    """A layer comes here at each call, so a tensor that is one already skips the conversion's checks."""
    if (
        type(edge_index) is Tensor
        and edge_index.dtype == torch.int64
        and edge_index.dim() == 2
        and edge_index.layout == torch.strided
    ):
        return edge_index
    return checks.as_integers(edge_index, "edge_index", dims=2).long()


def _counting_sort(edges: ndarray, num_sources: int, num_targets: int, with_order: bool) -> Rows | None:
    """None if an id is out of range. Each thread has a run of the edges, and its own count for every target.

    With torch's sort in its place, `SAGEConv` on 5 M edges takes 1.5 times as long, and building a `NeighborLoader`
    20 times as long.
    """
    sources, targets = map(np.ascontiguousarray, edges)
    num_edges = len(sources)
    parts = _num_parts(num_edges, num_targets)
    cursors = pool.array(parts, num_targets, dtype=np.int64)
    findings = np.empty(parts, np.int64)
    _count(parts, 1, sources, targets, num_sources, cursors, findings)
    indptr = pool.array(num_targets + 1, dtype=np.int64)
    found = _lay_out(cursors, findings, indptr)
    if found & OUT_OF_RANGE:
        return None

    indices = pool.array(num_edges, dtype=np.int32)
    if not found & UNSORTED:
        indices[:] = sources
        return Rows(torch.from_numpy(indptr), torch.from_numpy(indices))
    order = pool.array(num_edges if with_order else 0, dtype=np.int32 if num_edges < 2**31 else np.int64)
    _scatter(parts, 1, sources, targets, cursors, indices, order)
    return Rows(torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(order) if with_order else None)


def _num_parts(num_edges: int, num_targets: int) -> int:
    """Each part has a count for every target, so it needs several edges a target to be worth a thread."""
    if num_edges <= PART:
        return 1
    return max(1, min(thread_count(), num_edges // max(PART, 4 * num_targets)))


# The kernels index with unsigned numbers, for which Numba adds no test for a negative index.
@Kernel
def _count(
    part: int, _: int, sources: ndarray, targets: ndarray, num_sources: int, counts: ndarray, findings: ndarray
) -> None:
    """Count this part's edges into each target, and note whether they are in range and sorted by target."""
    start = len(sources) * part // len(counts)
    stop = len(sources) * (part + 1) // len(counts)
    own = counts[part]
    for target in range(len(own)):
        own[target] = 0
    out_of_range: np.bool_ = np.False_
    unsorted: np.bool_ = np.False_
    for edge in range(start, stop):  # as unsigned numbers, negative ids are too large
        out_of_range |= np.uint64(sources[np.uint64(edge)]) >= np.uint64(num_sources)
        out_of_range |= np.uint64(targets[np.uint64(edge)]) >= np.uint64(len(own))
        unsorted |= targets[np.uint64(edge)] < targets[np.uint64(max(edge - 1, 0))]
    if out_of_range:
        findings[part] = OUT_OF_RANGE
        return
    findings[part] = UNSORTED if unsorted else 0
    for edge in range(start, stop):
        prefetch(own, targets[np.uint64(min(edge + 2 * AHEAD, stop - 1))])
        own[np.uint64(targets[np.uint64(edge)])] += 1


@compiled
def _lay_out(cursors: ndarray, findings: ndarray, indptr: ndarray) -> int:
    """Turn each count into the position of its first edge, and join the threads' findings."""
    position = 0
    indptr[0] = 0
    for target in range(cursors.shape[1]):
        for part in range(len(cursors)):
            count = cursors[part, target]
            cursors[part, target] = position
            position += count
        indptr[target + 1] = position
    found = 0
    for finding in findings:
        found |= finding
    return found


@Kernel
def _scatter(
    part: int, _: int, sources: ndarray, targets: ndarray, cursors: ndarray, indices: ndarray, order: ndarray
) -> None:
    """Write each of this part's edges at its target's cursor. An empty `order` is left alone."""
    start = len(sources) * part // len(cursors)
    stop = len(sources) * (part + 1) // len(cursors)
    own = cursors[part]
    for edge in range(start, stop):
        prefetch(own, targets[np.uint64(min(edge + 2 * AHEAD, stop - 1))])
        upcoming = own[np.uint64(targets[np.uint64(min(edge + AHEAD, stop - 1))])]
        prefetch(indices, upcoming)
        target = np.uint64(targets[np.uint64(edge)])
        position = np.uint64(own[target])
        own[target] += 1
        indices[position] = sources[np.uint64(edge)]
        if len(order):
            prefetch(order, upcoming)
            order[position] = edge
