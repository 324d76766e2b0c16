"""Matrix products on the CPU, with the activation applied while each tile is still in cache.

Our threads each call a single-threaded BLAS on a tile of rows. SciPy's OpenBLAS is faster than
torch's MKL on AMD, and its own threads would fight OpenMP's. A processor with bfloat16
instructions multiplies that type in torch; any other widens each tile to float32.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding
import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from sagehop.model.kernels.cpu_activation import activate_backward, epilogue, finish, finish_rows
from sagehop.model.kernels.dropout import Activation
from sagehop.runtime import pool
from sagehop.runtime.intrinsics import widen
from sagehop.runtime.jit import Kernel, thread_count

TILE = 512


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    out = pool.empty(len(x), len(weight), dtype=x.dtype)
    steps = epilogue(len(weight), bias, activation)
    with _serial_blas():
        _multiply(len(x), TILE, x, weight.to(x.dtype).float().T.contiguous(), out, *steps)
    return out


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    if activated is not None:
        grad = activate_backward(grad, activated, scale)
    parts = 2 * thread_count()
    partial = pool.empty(parts, *weight.shape, dtype=torch.float32)
    with _serial_blas():
        _outer(parts, 1, grad, x, partial)
    return linear(grad, weight.T, None, None) if for_x else None, partial.sum(0), grad.sum(0)


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


def _serial_blas():
    return _blas().limit(limits=1)


@Kernel
def _multiply(start, stop, x, weight, out, bias, floor, threshold, scale, key, nodes) -> None:
    finish_rows(np.dot(x[start:stop], weight), out, start, bias, floor, threshold, scale, key, nodes)


@Kernel
def _outer(start, stop, grad, x, partial) -> None:
    lo, hi = len(x) * start // len(partial), len(x) * stop // len(partial)
    np.dot(grad[lo:hi].T, x[lo:hi], partial[start])
