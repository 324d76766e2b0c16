"""Layer and batch norm, with the ReLU and dropout that follow, in Numba.

`columns` is (2, width): batch norm's mean and reciprocal deviation of each column. With none it is layer
norm, whose own for each row are `rows`, of (rows, 2).
"""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_activation import epilogue, finish_rows
from sagehop.model.kernels.cpu_tiles import fetch_rows, gated_row
from sagehop.model.kernels.dropout import Activation
from sagehop.runtime.cpu.intrinsics import narrow, widen
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

CHUNK_ELEMENTS = 1 << 16
TILE = 16  # rows
FLUSH = 256  # rows that are added up in float32


def moments(x: Tensor) -> Tensor:
    """float64 (3, width): each column's count, sum and sum of squares."""
    sums = torch.zeros(_parts(x), 3, x.size(1), dtype=torch.float64)
    _moments(len(sums), 1, x, sums)
    sums[0, 0] = len(x)
    return sums.sum(0)


def normalise(
    x: Tensor, columns: Tensor | None, eps: float, weight: Tensor, bias: Tensor, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output, and `rows`."""
    out, rows = pool.empty(*x.shape, dtype=x.dtype), pool.empty(len(x) * (columns is None), 2, dtype=torch.float32)
    shift, spread = _or_neutral(columns, x)
    steps = epilogue(x.size(1), bias, activation)
    _normalise(len(x), CHUNK_ELEMENTS // x.size(1) + 1, x, shift, spread * weight, np.float32(eps), rows, out, *steps)
    return out, rows


def backward(
    grad: Tensor,
    scale: float,
    x: Tensor,
    out: Tensor,
    rows: Tensor,
    columns: Tensor | None,
    weight: Tensor,
    pull: Tensor | None,
    for_x: bool,
) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and those of bias and weight as (2, width). `pull` is the latter's mean over a batch."""
    grad_x = pool.empty(len(x) * for_x, x.size(1), dtype=x.dtype)
    sums = torch.zeros(_parts(x), 2, x.size(1), dtype=torch.float64)
    shift, spread = _or_neutral(columns, x)
    pull = torch.zeros(2, x.size(1)) if pull is None else pull
    _backward(len(sums), 1, grad, out, np.float32(scale), x, rows, shift, spread, spread * weight, pull, grad_x, sums)
    return grad_x, sums.sum(0).float()


def _parts(x: Tensor) -> int:
    return max(1, min(thread_count(), x.numel() // CHUNK_ELEMENTS))


def _or_neutral(columns: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    return (torch.zeros(x.size(1)), torch.ones(x.size(1))) if columns is None else (columns[0], columns[1])


@register_jitable(_nrt=False, fastmath={"reassoc", "contract"})
def _mean_product(one: ndarray, other: ndarray) -> np.float32:
    total = np.float32(0)
    for c in range(len(one)):
        total += one[c] * other[c]
    return total / np.float32(len(one))


@Kernel
def _moments(part: int, _: int, x: ndarray, sums: ndarray) -> None:
    plain, squares = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for row in range(len(x) * part // len(sums), len(x) * (part + 1) // len(sums)):
        fetch_rows(x, row + 4, 1, 0, 1)
        for c in range(x.shape[1]):
            value = np.float64(widen(x[np.uint64(row), c]))
            plain[c] += value
            squares[c] += value * value
    for c in range(x.shape[1]):
        sums[part, 1, c], sums[part, 2, c] = plain[c], squares[c]


@Kernel
def _normalise(
    start: int,
    stop: int,
    x: ndarray,
    shift: ndarray,
    gain: ndarray,
    eps: float,
    rows: ndarray,
    out: ndarray,
    bias: ndarray,
    floor: float,
    threshold: int,
    scale: float,
    key: np.uint64,
    nodes: ndarray,
) -> None:
    width = x.shape[1]
    tile, ones = np.empty((TILE, width), np.float32), np.ones(width, np.float32)
    for top in range(start, stop, TILE):
        for row in range(top, min(top + TILE, stop)):
            fetch_rows(x, row + 4, 1, 0, 1)
            fetch_rows(out, row, 1, 0, 1)
            own, spread = tile[row - top], np.float32(1)
            for c in range(width):
                own[c] = widen(x[np.uint64(row), c]) - shift[c]
            if len(rows):
                mean = _mean_product(own, ones)
                for c in range(width):
                    own[c] -= mean
                spread = np.float32(1) / np.sqrt(_mean_product(own, own) + eps)
                rows[row, 0], rows[row, 1] = mean, spread
            for c in range(width):
                own[c] *= spread * gain[c]
        finish_rows(tile[: stop - top], out, top, bias, floor, threshold, scale, key, nodes)


@Kernel
def _backward(
    part: int,
    _: int,
    grad: ndarray,
    gate: ndarray,
    scale: float,
    x: ndarray,
    rows: ndarray,
    shift: ndarray,
    spread: ndarray,
    gain: ndarray,
    pull: ndarray,
    grad_x: ndarray,
    sums: ndarray,
) -> None:
    width, stop = x.shape[1], len(x) * (part + 1) // len(sums)
    own, standard, ones = np.empty(width, np.float32), np.empty(width, np.float32), np.ones(width, np.float32)
    for top in range(len(x) * part // len(sums), stop, FLUSH):
        of_bias, of_weight = np.zeros(width, np.float32), np.zeros(width, np.float32)
        for row in range(top, min(top + FLUSH, stop)):
            fetch_rows(grad, row + 4, 1, 0, 1)
            fetch_rows(gate, row + 4, 1, 0, 1)
            fetch_rows(x, row + 4, 1, 0, 1)
            fetch_rows(grad_x, row + 4, 1, 0, 1)
            gated_row(grad, gate, scale, row, own, 0)
            mean, factor = (rows[row, 0], rows[row, 1]) if len(rows) else (np.float32(0), np.float32(1))
            for c in range(width):
                standard[c] = (widen(x[np.uint64(row), c]) - mean - shift[c]) * factor * spread[c]
            for c in range(width):
                of_bias[c] += own[c]
                of_weight[c] += own[c] * standard[c]
            if len(grad_x):
                for c in range(width):
                    own[c] = (own[c] - pull[0, c] - standard[c] * pull[1, c]) * gain[c]
                level = _mean_product(own, ones) if len(rows) else np.float32(0)
                slope = _mean_product(own, standard) if len(rows) else np.float32(0)
                for c in range(width):
                    grad_x[np.uint64(row), c] = narrow((own[c] - level - standard[c] * slope) * factor, grad_x)
        for c in range(width):
            sums[part, 0, c] += of_bias[c]
            sums[part, 1, c] += of_weight[c]
