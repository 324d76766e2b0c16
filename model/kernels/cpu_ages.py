"""The mean logarithm of each target's edges' ages, in Numba."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.cpu_aggregate import NO_SCALES
from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

CHUNK = 2048  # targets
LARGE_PRODUCT = 1e200  # one more factor of any two float32 numbers' ratio still fits a float64


def mean_log_age(ages: Tensor, block: Block, unit: float) -> Tensor:
    out = pool.empty(block.num_dst, 1, dtype=torch.float32)
    shares = NO_SCALES if block.shares is None else block.shares
    _mean_log_age(block.num_dst, CHUNK, ages, block.indptr, shares, np.float32(unit), out)
    return out


@Kernel
def _mean_log_age(
    start: int, stop: int, ages: ndarray, indptr: ndarray, shares: ndarray, unit: float, out: ndarray
) -> None:
    """With no `shares`, a sum of logarithms is taken as the logarithm of a product, so most rows need only one."""
    per_unit = 1 / np.float64(unit)
    for target in range(start, stop):
        first = indptr[target]
        end = indptr[target + 1]
        total = 0.0
        product = 1.0
        for edge in range(first, end):
            factor = 1 + ages[np.uint64(edge)] * per_unit
            if len(shares):
                total += shares[np.uint64(edge)] * math.log(factor)
            else:
                product *= factor
            if product > LARGE_PRODUCT:
                total += math.log(product)
                product = 1.0
        out[target, 0] = total if len(shares) else (total + math.log(product)) / max(1, end - first)
