"""Bias, ReLU and dropout in one pass, in Numba."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.kernels.dropout import LANES, Activation
from sagehop.runtime.cpu.intrinsics import narrow, widen
from sagehop.runtime.cpu.jit import Kernel, as_array
from sagehop.runtime.hashing import draw
from sagehop.runtime.memory import pool

CHUNK_ELEMENTS = 1 << 15


class Epilogue(NamedTuple):
    """What follows a product, as the last arguments of `finish_rows` and of the kernels that call it.

    Attributes:
        bias: float32, one for each column.
        floor: The least output: 0 for ReLU, else minus infinity.
        threshold, scale, key: Dropout's, as in `Activation`.
        nodes: int32, each row's node id. If it is empty, a row's number is its id.
    """

    bias: ndarray
    floor: np.float32
    threshold: np.int32
    scale: np.float32
    key: np.uint64
    nodes: ndarray


def activate(x: Tensor, activation: Activation) -> Tensor:
    steps = epilogue(x.size(1), None, activation)
    return finish(x, steps, out=pool.empty(*x.shape, dtype=x.dtype))


def activate_backward(grad: Tensor, activated: Tensor, scale: float) -> Tensor:
    out = pool.empty(*grad.shape, dtype=grad.dtype)
    _gate(len(out), _chunk_rows(out), grad, activated, np.float32(scale), out)
    return out


def epilogue(width: int, bias: Tensor | None, activation: Activation | None) -> Epilogue:
    """The bias and the activation of `width` columns. One that is None changes nothing."""
    if activation is None:
        activation = Activation(relu=False)
    return Epilogue(
        bias=np.zeros(width, np.float32) if bias is None else as_array(bias.float().contiguous()),
        floor=np.float32(0 if activation.relu else -np.inf),
        threshold=np.int32(activation.threshold),
        scale=np.float32(activation.scale),
        key=np.uint64(int(activation.key)),
        nodes=np.empty(0, np.int32) if activation.nodes is None else as_array(activation.nodes),
    )


def finish(x: Tensor, steps: Epilogue, out: Tensor) -> Tensor:
    """Apply `steps` to `x`, and write the result to `out`, which may be `x`."""
    _finish(len(x), _chunk_rows(x), x, out, *steps)
    return out


def _chunk_rows(x: Tensor) -> int:
    return max(1, CHUNK_ELEMENTS // max(1, x.size(1)))


@register_jitable
def finish_rows(
    tile: ndarray,
    out: ndarray,
    start: int,
    bias: ndarray,
    floor: float,
    threshold: int,
    scale: float,
    key: np.uint64,
    nodes: ndarray,
) -> None:
    """Write `dropout(max(tile + bias, floor))` to the rows of `out` from `start` on."""
    width = out.shape[1]
    words = np.zeros(-(-width // LANES), np.uint64)
    lanes = words.view(np.uint16)  # 16 random bits for each column
    for i in range(len(tile)):
        row = np.uint64(start + i)
        if threshold:
            stream = draw(key, nodes[row] if len(nodes) else start + i)
            for w in range(len(words)):
                words[w] = draw(stream, w)
        for c in range(width):
            value = widen(tile[i, c]) + bias[c]
            value = (floor if value < floor else value) * scale  # NaN passes, as in torch
            out[row, c] = narrow(value if np.int32(lanes[c]) >= threshold else np.float32(0), out)


@Kernel
def _finish(
    start: int,
    stop: int,
    x: ndarray,
    out: ndarray,
    bias: ndarray,
    floor: float,
    threshold: int,
    scale: float,
    key: np.uint64,
    nodes: ndarray,
) -> None:
    # `out` may be `x`, and LLVM does not vectorise a loop whose input and output overlap.
    tile = np.empty((stop - start, x.shape[1]), x.dtype)
    for i in range(stop - start):
        for c in range(x.shape[1]):
            tile[i, c] = x[np.uint64(start + i), c]
    finish_rows(tile, out, start, bias, floor, threshold, scale, key, nodes)


@Kernel
def _gate(start: int, stop: int, grad: ndarray, activated: ndarray, scale: float, out: ndarray) -> None:
    """`out = grad * scale` where `activated` is positive, else zero."""
    for row in range(start, stop):
        for c in range(out.shape[1]):
            value = widen(grad[row, c]) * scale
            out[row, c] = narrow(value if widen(activated[row, c]) > 0 else np.float32(0), out)
