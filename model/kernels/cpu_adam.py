"""Adam's update of some rows of a table, in Numba."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.adam import EPSILON, MEAN_DECAY, SQUARE_DECAY, AdamTables
from sagehop.runtime.cpu.intrinsics import fetch
from sagehop.runtime.cpu.jit import Kernel

CHUNK = 1024  # rows
AHEAD = 6  # rows between asking for one and reading it
# A moment that only decays becomes subnormal, and each operation on it then takes a hundred times as long.
NEGLIGIBLE = 1e-30


def adam_rows(tables: AdamTables, rows: Tensor, grad: Tensor, rate: Tensor) -> None:
    _update(len(rows), CHUNK, *tables, rows, grad, np.float32(rate.item()))


@Kernel
def _update(
    start: int, stop: int, weight: ndarray, mean: ndarray, square: ndarray, rows: ndarray, grad: ndarray, rate: float
) -> None:
    width = weight.shape[1]
    for i in range(start, stop):
        coming = rows[min(i + AHEAD, stop - 1)] * width
        fetch(weight, coming, coming + width)
        fetch(mean, coming, coming + width)
        fetch(square, coming, coming + width)
        row = np.uint64(rows[i])
        for column in range(np.uint64(width)):
            slope = grad[np.uint64(i), column]
            new_mean = np.float32(MEAN_DECAY) * mean[row, column] + np.float32(1 - MEAN_DECAY) * slope
            new_square = np.float32(SQUARE_DECAY) * square[row, column] + np.float32(1 - SQUARE_DECAY) * slope * slope
            mean[row, column] = np.float32(0) if abs(new_mean) < np.float32(NEGLIGIBLE) else new_mean
            square[row, column] = np.float32(0) if new_square < np.float32(NEGLIGIBLE) else new_square
            weight[row, column] -= rate * new_mean / (np.sqrt(new_square) + np.float32(EPSILON))
