"""Layer and batch norm, with the ReLU and dropout that follow, in Numba.

With torch's norms a reference step takes 1.45x as long under layer norm, and 1.7x under batch norm.

One kernel serves both. It subtracts each column's `shift` and, if there are `rows`, each row's own mean.
"""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_activation import epilogue, finish_rows
from sagehop.model.kernels.cpu_tiles import fetch_rows, gated_row
from sagehop.model.kernels.dropout import Activation
from sagehop.model.kernels.normalisation import Normalisation, Normalised, NormGradients
from sagehop.runtime.cpu.intrinsics import narrow, widen
from sagehop.runtime.cpu.jit import Kernel, thread_count
from sagehop.runtime.memory import pool

CHUNK_ELEMENTS = 1 << 16
TILE = 16  # rows
FLUSH = 256  # rows that are added up in float32


def column_moments(x: Tensor, nodes: Tensor | None) -> Tensor:
    """The CPU's blocks have no padding."""
    sums = torch.zeros(_parts(x), 3, x.size(1), dtype=torch.float64)
    _moments(len(sums), 1, x, sums)
    sums[0, 0] = len(x)
    return sums.sum(0)


def normalise(x: Tensor, norm: Normalisation, activation: Activation) -> Normalised:
    out = pool.empty(*x.shape, dtype=x.dtype)
    rows = pool.empty(len(x) if norm.columns is None else 0, 2, dtype=torch.float32)
    shift, spread = _column_statistics(norm)
    steps = epilogue(x.size(1), norm.bias, activation)
    chunk = CHUNK_ELEMENTS // x.size(1) + 1
    _normalise(len(x), chunk, x, shift, spread * norm.weight, np.float32(norm.eps), rows, out, *steps)
    return Normalised(x, out, rows)


def norm_parameter_gradients(grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation) -> Tensor:
    no_rows = passed.x.new_empty(0, passed.x.size(1))
    return _gradients(grad, passed, norm, activation, None, no_rows).parameters


def normalise_backward(
    grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation, pull: Tensor | None
) -> NormGradients:
    return _gradients(grad, passed, norm, activation, pull, pool.empty(*passed.x.shape, dtype=passed.x.dtype))


def _gradients(
    grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation, pull: Tensor | None, grad_x: Tensor
) -> NormGradients:
    """`grad_x` is filled in, unless it has no rows."""
    x, out, rows = passed
    sums = torch.zeros(_parts(x), 2, x.size(1), dtype=torch.float64)
    shift, spread = _column_statistics(norm)
    gain = spread * norm.weight
    scale = np.float32(activation.scale)
    if pull is None:
        pull = torch.zeros(2, x.size(1))
    _backward(len(sums), 1, grad, out, scale, x, rows, shift, spread, gain, pull, grad_x, sums)
    return NormGradients(grad_x, sums.sum(0).float())


def _parts(x: Tensor) -> int:
    return max(1, min(thread_count(), x.numel() // CHUNK_ELEMENTS))


def _column_statistics(norm: Normalisation) -> tuple[Tensor, Tensor]:
    """Each column's mean and spread. Under layer norm, those that change nothing."""
    if norm.columns is None:
        return torch.zeros(len(norm.weight)), torch.ones(len(norm.weight))
    return norm.columns[0], norm.columns[1]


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
    tile = np.empty((TILE, width), np.float32)
    ones = np.ones(width, np.float32)
    for top in range(start, stop, TILE):
        for row in range(top, min(top + TILE, stop)):
            fetch_rows(x, row + 4, 1, 0, 1)
            fetch_rows(out, row, 1, 0, 1)
            own = tile[row - top]
            spread = np.float32(1)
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
    """One share of the rows. `own` is a row's gradient, and `standard` its input with no weight or bias applied."""
    width = x.shape[1]
    stop = len(x) * (part + 1) // len(sums)
    own = np.empty(width, np.float32)
    standard = np.empty(width, np.float32)
    ones = np.ones(width, np.float32)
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
