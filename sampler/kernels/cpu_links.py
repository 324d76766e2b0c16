"""Hiding a batch's own edges and striking out known ones, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph.links.pairs import count_below, row_bounds
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool
from sagehop.sampler.kernels.hidden import FAR, Hidden

CHUNK = 4096  # targets
STRUCK_ROWS = 128  # in a chunk
NO_GAPS = np.empty(0, np.int64)
NO_SUMS = np.empty(0, np.float64)
NO_ROWS = np.empty((0, 2), np.int64)


def hide(spans: Tensor, positions: Tensor) -> Tensor:
    rows = pool.array(len(spans), 2, dtype=np.int64)
    rising = positions.numpy()
    rising = rising[: max(1, np.searchsorted(rising, FAR))]
    _hide(len(rows), CHUNK, spans, rising, *_buckets(rising), rows)
    return torch.from_numpy(rows)


def strike(scores: Tensor, indptr: Tensor, indices: Tensor, sources: Tensor, candidates: Tensor, own: bool) -> None:
    if len(candidates):
        nodes = candidates.numpy()
        _strike(len(sources), STRUCK_ROWS, scores, indptr, indices, sources, nodes, *_buckets(nodes), own)


def as_arrays(hidden: Hidden | None) -> tuple[ndarray, ndarray, ndarray]:
    """Its gaps, sums and rows, which are empty if nothing is hidden."""
    if hidden is None or hidden.rows is None:
        return NO_GAPS, NO_SUMS, NO_ROWS
    return hidden.gaps.numpy(), NO_SUMS if hidden.sums is None else hidden.sums.numpy(), hidden.rows.numpy()


@register_jitable(_nrt=False)
def hidden_before(gaps: ndarray, low: int, count: int, place: int) -> int:
    """How many of a row's hidden edges come before the edge that would be at `place` if the row had none."""
    return count_below(gaps, low, low + count, place - low + 1) - low


def _buckets(rising: ndarray) -> tuple[ndarray, int]:
    """(starts, shift): where each run of `1 << shift` values starts, from the least on. Most runs have none.

    With a binary search over all the values in their place, a step on users and places takes 1.1 times as long.
    """
    shift = int((rising[-1] - rising[0]) // (4 * len(rising))).bit_length()
    return np.searchsorted(rising, np.arange(rising[0], rising[-1] + 1 + (1 << shift), 1 << shift)), shift


@register_jitable(_nrt=False)
def _first_at_least(rising: ndarray, starts: ndarray, shift: int, value: int) -> int:
    if value > rising[-1]:
        return len(rising)
    bucket = np.uint64(max(0, value - rising[0]) >> shift)
    return count_below(rising, starts[bucket], starts[bucket + np.uint64(1)], value)


@Kernel
def _hide(
    start: int, stop: int, spans: ndarray, positions: ndarray, starts: ndarray, shift: int, rows: ndarray
) -> None:
    for i in range(start, stop):
        past = spans[i, 0] + spans[i, 1]
        low = _first_at_least(positions, starts, shift, spans[i, 0])
        high = low
        if low < len(positions) and positions[low] < past:
            high = _first_at_least(positions, starts, shift, past)
        rows[i, 0] = low
        rows[i, 1] = high - low
        spans[i, 1] -= high - low


@register_jitable(_nrt=False)
def _strike_node(scores: ndarray, row: int, candidates: ndarray, starts: ndarray, shift: int, node: int) -> None:
    column = _first_at_least(candidates, starts, shift, node)
    while column < len(candidates) and candidates[np.uint64(column)] == node:
        scores[row, column] = -np.inf
        column += 1


@Kernel
def _strike(
    start: int,
    stop: int,
    scores: ndarray,
    indptr: ndarray,
    indices: ndarray,
    sources: ndarray,
    candidates: ndarray,
    starts: ndarray,
    shift: int,
    own: bool,
) -> None:
    """Each item of the shorter list, a source's row or the candidates, is looked up in the longer."""
    for i in range(start, stop):
        first, past = row_bounds(indptr, indices, sources[i])
        first = count_below(indices, first, past, candidates[0])
        past = count_below(indices, first, past, candidates[-1] + 1)
        if past - first <= len(candidates):
            for position in range(first, past):
                _strike_node(scores, i, candidates, starts, shift, indices[position])
        else:
            for column in range(len(candidates)):
                position = count_below(indices, first, past, candidates[column])
                if position < past and indices[position] == candidates[column]:
                    scores[i, column] = -np.inf
        if own:
            _strike_node(scores, i, candidates, starts, shift, sources[i])
