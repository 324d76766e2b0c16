"""A linear layer on the CPU, with its activation applied while each tile is still in cache.

Our threads each call a single-threaded BLAS on a tile of rows: SciPy's OpenBLAS is faster than
torch's MKL on AMD, and its own threads would fight OpenMP's. A processor with bfloat16
instructions multiplies that type in torch; any other widens each tile to float32. Gradients, and
inputs that are mostly zeros, go to `cpu_sparse`.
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
PROBE_ROWS = 16  # from which that share is estimated
MAX_TILE = 2048  # rows; BLAS repacks the weight for each tile
MIN_TILE_WORK = 1 << 21  # multiply-adds that are worth waking a thread

_limiting = threading.Lock()  # BLAS's thread count is the whole process's
os.register_at_fork(before=_limiting.acquire, after_in_parent=_limiting.release, after_in_child=_limiting.release)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    steps, weight = epilogue(len(weight), bias, activation), weight.to(x.dtype)
    if _mostly_zeros(x):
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
    if not for_x and _mostly_zeros(x):
        grad = grad if activated is None else activate_backward(grad, activated, scale)
        return None, products(x, right=None, paired=grad)[1].T, grad.sum(0, dtype=torch.float32)
    right = weight.to(x.dtype) if for_x else None
    grad_x, grad_weight, grad_bias = products(grad, right=right, paired=x, gate=activated, scale=scale)
    return grad_x if for_x else None, grad_weight, grad_bias


def _mostly_zeros(x: Tensor) -> bool:
    probe = as_array(x)[:: len(x) // PROBE_ROWS + 1]
    return bool(np.count_nonzero(probe != 0) < SPARSE_BELOW * probe.size)


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401  (loads the library that Numba's np.dot calls)

    return ThreadpoolController().select(user_api="blas")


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
