"""A linear layer on the CPU, with its activation applied while each tile is still in cache.

Our threads each call a single-threaded BLAS on a tile of rows: SciPy's OpenBLAS is faster than
torch's MKL on AMD, and its own threads would fight OpenMP's. A processor with bfloat16
instructions multiplies that type in torch; any other widens each tile to float32. Gradients and
inputs that have enough zeros go to `cpu_sparse`.
"""

import functools
import os
import threading

import numpy as np
import torch
from numpy import ndarray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from sagehop.model.kernels.cpu_activation import activate_backward, epilogue, finish, finish_rows
from sagehop.model.kernels.cpu_sparse import products
from sagehop.model.kernels.dropout import Activation
from sagehop.runtime import pool, simd
from sagehop.runtime.intrinsics import widen
from sagehop.runtime.jit import Kernel, as_array, thread_count

NATIVE_BF16 = bool(simd.CPU_FEATURES & {"avx512bf16", "amx-bf16"})
SPARSE_BELOW = 0.15  # share of nonzero inputs
DENSE_ABOVE = 0.7  # share of a gradient, from which BLAS beats skipping its zeros
PROBE_ROWS = 16  # from which those shares are estimated
MAX_TILE = 2048  # rows; BLAS repacks the weight for each tile
MIN_PART = 512  # rows for each thread's own sum of the weight's gradient
MIN_TILE_WORK = 1 << 21  # multiply-adds that are worth waking a thread

_limiting = threading.Lock()  # BLAS's thread count is the whole process's
os.register_at_fork(before=_limiting.acquire, after_in_parent=_limiting.release, after_in_child=_limiting.release)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    steps, weight = epilogue(len(weight), bias, activation), weight.to(x.dtype)
    if _density(x) < SPARSE_BELOW:
        out = products(x, right=weight.T)[0]
        return finish(out, steps, out)
    out = pool.empty(len(x), len(weight), dtype=x.dtype)
    if x.dtype == torch.bfloat16 and NATIVE_BF16:
        return finish(torch.mm(x, weight.T, out=out), steps, out)
    threads = thread_count()
    tiles = threads * (len(x) // (threads * MAX_TILE) + 1)  # as many for each thread
    tile = max(-(-len(x) // tiles), MIN_TILE_WORK // max(1, weight.numel()), 1)
    with _limiting, _blas().limit(limits=1):
        _multiply(len(x), tile, x, weight.float().contiguous(), out, *steps)
    return out


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    if not for_x and _density(x) < SPARSE_BELOW:
        grad = grad if activated is None else activate_backward(grad, activated, scale)
        return None, products(x, right=None, paired=grad)[1].T, grad.sum(0, dtype=torch.float32)
    large = x.dtype == torch.float32 and len(x) >= MAX_TILE
    if large and activated is None and _density(grad) > DENSE_ABOVE and _has_openblas():
        return _dense_backward(grad, x, weight, for_x)
    right = weight.to(x.dtype) if for_x else None
    grad_x, grad_weight, grad_bias = products(grad, right=right, paired=x, gate=activated, scale=scale)
    return grad_x if for_x else None, grad_weight, grad_bias


def _dense_backward(grad: Tensor, x: Tensor, weight: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor, Tensor]:
    grad_x, parts = (
        pool.empty(len(x) if for_x else 0, x.size(1), dtype=x.dtype),
        min(thread_count(), len(x) // MIN_PART),
    )
    partial, sums = pool.empty(parts, *weight.shape, dtype=x.dtype).zero_(), x.new_zeros(parts, len(weight))
    with _limiting, _blas().limit(limits=1):
        _multiply_back(parts, 1, grad, x, weight.float().contiguous(), grad_x, partial, sums)
    return grad_x if for_x else None, partial.sum(0), sums.sum(0)


def _density(x: Tensor) -> float:
    probe = as_array(x)[:: len(x) // PROBE_ROWS + 1]
    return np.count_nonzero(probe != 0) / probe.size if probe.size else 1.0


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401  (loads the library that Numba's np.dot calls)

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _has_openblas() -> bool:
    """MKL, which conda's SciPy may bring, is slower on AMD than our own product even with no zeros to skip."""
    return bool(_blas().select(internal_api="openblas").lib_controllers)


@Kernel
def _multiply(
    start: int,
    stop: int,
    x: ndarray,
    weight: ndarray,
    out: ndarray,
    bias: ndarray,
    floor: float,
    threshold: int,
    scale: float,
    key: np.uint64,
    nodes: ndarray,
) -> None:
    if x.itemsize == 4:
        tile = x[start:stop].view(np.float32)
    else:
        tile = np.empty((stop - start, x.shape[1]), np.float32)
        for i in range(stop - start):
            for c in range(x.shape[1]):
                tile[i, c] = widen(x[np.uint64(start + i), c])
    finish_rows(np.dot(tile, weight.T), out, start, bias, floor, threshold, scale, key, nodes)


@Kernel
def _multiply_back(
    part: int, _: int, grad: ndarray, x: ndarray, weight: ndarray, grad_x: ndarray, partial: ndarray, sums: ndarray
) -> None:
    stop = len(x) * (part + 1) // len(partial)
    for top in range(len(x) * part // len(partial), stop, MAX_TILE):
        end = min(top + MAX_TILE, stop)
        if len(grad_x):
            np.dot(grad[top:end], weight, grad_x[top:end])
        product, total = np.dot(grad[top:end].T, x[top:end]), np.zeros(len(weight), np.float32)
        for row in range(top, end):
            for c in range(len(total)):
                total[c] += grad[np.uint64(row), c]
        for c in range(len(total)):
            sums[part, c] += total[c]
            for j in range(x.shape[1]):
                partial[part, c, j] += product[c, j]
