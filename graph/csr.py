"""From a list of edges to CSR rows."""

from typing import Any, NamedTuple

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
AHEAD = 16
BAD, UNSORTED = 1, 2


class Rows(NamedTuple):
    """Row t lists the sources of the edges into target t.

    `order` gives each edge's place in the list that it came from. It is None if none moved, or if not asked for.
    """

    indptr: Tensor
    indices: Tensor
    order: Tensor | None = None


def from_edges(edge_index: Any, num_sources: int, num_targets: int, *, with_order: bool = False) -> Rows:
    """The checked rows of PyG's (source, target) pairs. Each target keeps its edges' order."""
    edges = edge_index
    if type(edges) is not Tensor or edges.dtype != torch.int64 or edges.dim() != 2 or edges.layout != torch.strided:
        edges = checks.as_integers(edge_index, "edge_index", dims=2).long()
    if edges.size(0) != 2:
        raise InputError(f"edge_index must have the shape (2, edges), not {tuple(edges.shape)}.")
    if max(num_sources, num_targets) > checks.MAX_NODES:
        raise InputError(f"A graph can have at most {checks.MAX_NODES:,} nodes.")
    if backends.on_numba(edges) and (rows := _counting_sort(edges.numpy(), num_sources, num_targets, with_order)):
        return rows
    checks.check_ids(edges[0], num_sources, "edge_index[0]")
    checks.check_ids(edges[1], num_targets, "edge_index[1]")
    targets, order = edges[1].int().sort(stable=True)
    indptr = torch.searchsorted(targets, torch.arange(num_targets + 1, dtype=torch.int32, device=edges.device))
    return Rows(indptr, edges[0].int()[order], order if with_order else None)


def _counting_sort(edges: ndarray, num_sources: int, num_targets: int, with_order: bool) -> Rows | None:
    """None if an id is out of range. Each thread has a run of the edges, and its own count for every target."""
    sources, targets = map(np.ascontiguousarray, edges)
    count = len(sources)
    parts = max(1, min(thread_count(), count // max(PART, 4 * num_targets))) if count > PART else 1
    cursors, findings = pool.array(parts, num_targets, dtype=np.int64), np.empty(parts, np.int64)
    _count(parts, 1, sources, targets, num_sources, cursors, findings)
    indptr, indices = pool.array(num_targets + 1, dtype=np.int64), pool.array(count, dtype=np.int32)
    if (found := _lay_out(cursors, findings, indptr)) & BAD:
        return None
    moved = with_order and found & UNSORTED
    order = pool.array(count if moved else 0, dtype=np.int32 if count < 2**31 else np.int64)
    if found & UNSORTED:
        _scatter(parts, 1, sources, targets, cursors, indices, order)
    else:
        indices[:] = sources
    return Rows(torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(order) if moved else None)


@Kernel
def _count(
    part: int, _: int, sources: ndarray, targets: ndarray, num_sources: int, counts: ndarray, findings: ndarray
) -> None:
    start, stop = len(sources) * part // len(counts), len(sources) * (part + 1) // len(counts)
    own = counts[part]
    bad: Any = False
    unsorted: Any = False
    for target in range(len(own)):
        own[target] = 0
    for e in range(start, stop):  # as unsigned numbers, negative ids are too large
        bad |= np.uint64(sources[np.uint64(e)]) >= np.uint64(num_sources)
        bad |= np.uint64(targets[np.uint64(e)]) >= np.uint64(len(own))
        unsorted |= targets[np.uint64(e)] < targets[np.uint64(max(e - 1, 0))]
    for e in range(start, start if bad else stop):
        prefetch(own, targets[np.uint64(min(e + 2 * AHEAD, stop - 1))])
        own[np.uint64(targets[np.uint64(e)])] += 1
    findings[part] = bad * BAD + unsorted * UNSORTED


@compiled
def _lay_out(cursors: ndarray, findings: ndarray, indptr: ndarray) -> int:
    """Turn each count into the position of its first edge, and join the threads' findings."""
    total = indptr[0] = found = 0
    for target in range(cursors.shape[1]):
        for part in range(len(cursors)):
            cursors[part, target], total = total, total + cursors[part, target]
        indptr[target + 1] = total
    for finding in findings:
        found |= finding
    return found


@Kernel
def _scatter(
    part: int, _: int, sources: ndarray, targets: ndarray, cursors: ndarray, indices: ndarray, order: ndarray
) -> None:
    start, stop = len(sources) * part // len(cursors), len(sources) * (part + 1) // len(cursors)
    own = cursors[part]
    for e in range(start, stop):
        prefetch(own, targets[np.uint64(min(e + 2 * AHEAD, stop - 1))])
        soon = own[np.uint64(targets[np.uint64(min(e + AHEAD, stop - 1))])]
        prefetch(indices, soon)
        at = np.uint64(own[np.uint64(targets[np.uint64(e)])])
        own[np.uint64(targets[np.uint64(e)])] += 1
        indices[at] = sources[np.uint64(e)]
        if len(order):
            prefetch(order, soon)
            order[at] = e
