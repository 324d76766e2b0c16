"""Sampling weighted edges, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool
from sagehop.sampler.kernels.cpu_links import hidden_before

CHUNK = 2048  # rows
AHEAD = 64  # edges between asking for a weight and reading it
ROWS_AHEAD = 4  # likewise, for a row's sums
NONE_DRAWN = np.empty(0, np.bool_)


def shares(weight: Tensor, indptr: Tensor, positions: Tensor, drawn: Tensor | None) -> Tensor:
    out = pool.empty(len(positions), dtype=torch.float32)
    _shares(len(indptr) - 1, CHUNK, weight, indptr, positions, NONE_DRAWN if drawn is None else drawn, out)
    return out


@register_jitable(_nrt=False)
def _running_sum(cumulative: ndarray, gaps: ndarray, sums: ndarray, low: int, hidden: int, place: int) -> float:
    """A row's up to `place`, as if its `hidden` edges had been taken out. The first of those is numbered `low`."""
    if hidden == 0:
        return cumulative[np.uint64(place)]
    passed = hidden_before(gaps, low, hidden, place)
    return cumulative[place + passed] - (sums[low + passed] - sums[low])


@Kernel
def draw_by_weight(
    start: int,
    stop: int,
    cumulative: ndarray,
    targets: ndarray,
    spans: ndarray,
    offsets: ndarray,
    key: np.uint64,
    gaps: ndarray,
    sums: ndarray,
    hidden_rows: ndarray,
    out: ndarray,
) -> None:
    """Fill `out` with positions. A draw is a point below the row's total: the first edge whose sum is above it."""
    for i in range(start, stop):
        coming = min(i + ROWS_AHEAD, stop - 1)
        prefetch(cumulative, spans[coming, 0] + spans[coming, 1] - 1)
        prefetch(cumulative, spans[coming, 0] + spans[coming, 1] // 2)
        first = spans[i, 0]
        degree = spans[i, 1]
        at = offsets[i]
        size = offsets[i + 1] - at
        stream = draw(key, targets[i])
        low = hidden_rows[i, 0] if len(hidden_rows) else 0
        hidden = hidden_rows[i, 1] if len(hidden_rows) else 0
        total = _running_sum(cumulative, gaps, sums, low, hidden, first + degree - 1) if size < degree else 0.0
        for j in range(size):
            position = first + j
            if size < degree:
                point = (draw(stream, j) >> np.uint64(11)) * 2.0**-53 * total
                position = first
                length = degree
                while length > 1:
                    half = length // 2
                    position += half * (_running_sum(cumulative, gaps, sums, low, hidden, position + half - 1) <= point)
                    length -= half
            out[np.uint64(at + j)] = position + hidden_before(gaps, low, hidden, position)


@Kernel
def _shares(
    start: int, stop: int, weight: ndarray, indptr: ndarray, positions: ndarray, drawn: ndarray, out: ndarray
) -> None:
    last_edge = indptr[stop] - 1
    for row in range(start, stop):
        counts_alike = len(drawn) > 0 and drawn[row]
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            prefetch(weight, positions[np.uint64(min(edge + AHEAD, last_edge))])
            value = weight[np.uint64(positions[np.uint64(edge)])]
            out[np.uint64(edge)] = np.float32(value > 0) if counts_alike else value
            total += out[np.uint64(edge)]
        if total > 0:
            for edge in range(indptr[row], indptr[row + 1]):
                out[np.uint64(edge)] = out[np.uint64(edge)] / total
