"""Sampling weighted edges, in Numba."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool

CHUNK = 2048  # rows
AHEAD = 64  # edges between asking for a weight and reading it
ROWS_AHEAD = 4  # likewise, for a row's sums
NONE_DRAWN = np.empty(0, np.bool_)


def shares(weight: Tensor, indptr: Tensor, positions: Tensor, drawn: Tensor | None) -> Tensor:
    out = pool.empty(len(positions), dtype=torch.float32)
    _shares(len(indptr) - 1, CHUNK, weight, indptr, positions, NONE_DRAWN if drawn is None else drawn, out)
    return out


@Kernel
def draw_by_weight(
    start: int,
    stop: int,
    cumulative: ndarray,
    targets: ndarray,
    spans: ndarray,
    offsets: ndarray,
    key: np.uint64,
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
        for j in range(size):
            position = first + j
            if size < degree:
                point = (draw(stream, j) >> np.uint64(11)) * 2.0**-53 * cumulative[first + degree - 1]
                position = first
                length = degree
                while length > 1:
                    half = length // 2
                    position += half * (cumulative[np.uint64(position + half - 1)] <= point)
                    length -= half
            out[np.uint64(at + j)] = position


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
