"""Hiding a batch's own edges and striking out known ones, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.graph.links.pairs import count_below, row_bounds
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool
from sagehop.sampler.kernels.hidden import Hidden

CHUNK = 4096  # targets
STRUCK_ROWS = 128  # in a chunk
NO_GAPS = np.empty(0, np.int64)
NO_SUMS = np.empty(0, np.float64)
NO_ROWS = np.empty((0, 2), np.int64)


def hide(spans: Tensor, positions: Tensor) -> Tensor:
    rows = pool.array(len(spans), 2, dtype=np.int64)
    _hide(len(rows), CHUNK, spans, positions, rows)
    return torch.from_numpy(rows)


def strike(scores: Tensor, indptr: Tensor, indices: Tensor, sources: Tensor, candidates: Tensor, own: bool) -> None:
    if len(candidates):
        _strike(len(sources), STRUCK_ROWS, scores, indptr, indices, sources, candidates, own)


def as_arrays(hidden: Hidden | None) -> tuple[ndarray, ndarray, ndarray]:
    """Its gaps, sums and rows, which are empty if nothing is hidden."""
    if hidden is None or hidden.rows is None:
        return NO_GAPS, NO_SUMS, NO_ROWS
    return hidden.gaps.numpy(), NO_SUMS if hidden.sums is None else hidden.sums.numpy(), hidden.rows.numpy()


@register_jitable
def hidden_before(gaps: ndarray, low: int, count: int, place: int) -> int:
    """How many of a row's hidden edges come before the edge that would be at `place` if the row had none."""
    return count_below(gaps, low, low + count, place - low + 1) - low


@Kernel
def _hide(start: int, stop: int, spans: ndarray, positions: ndarray, rows: ndarray) -> None:
    for i in range(start, stop):
        past = spans[i, 0] + spans[i, 1]
        low = count_below(positions, 0, len(positions), spans[i, 0])
        high = low
        if low < len(positions) and positions[low] < past:
            high = count_below(positions, low, len(positions), past)
        rows[i, 0] = low
        rows[i, 1] = high - low
        spans[i, 1] -= high - low


@register_jitable
def _strike_node(scores: ndarray, candidates: ndarray, node: int) -> None:
    column = count_below(candidates, 0, len(candidates), node)
    while column < len(candidates) and candidates[column] == node:
        scores[column] = -np.inf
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
    own: bool,
) -> None:
    """Each item of the shorter list, a source's row or the candidates, is looked up in the longer."""
    for i in range(start, stop):
        first, past = row_bounds(indptr, indices, sources[i])
        first = count_below(indices, first, past, candidates[0])
        past = count_below(indices, first, past, candidates[-1] + 1)
        if past - first <= len(candidates):
            for position in range(first, past):
                _strike_node(scores[i], candidates, indices[position])
        else:
            for column in range(len(candidates)):
                position = count_below(indices, first, past, candidates[column])
                if position < past and indices[position] == candidates[column]:
                    scores[i, column] = -np.inf
        if own:
            _strike_node(scores[i], candidates, sources[i])
