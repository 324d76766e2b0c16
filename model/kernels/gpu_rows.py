"""What treats each row alone, in Triton: gathering, and bias, ReLU and dropout around cuBLAS's products."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.model.kernels import dropout
from sagehop.model.kernels.dropout import Activation
from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_hashing import draw, key_arguments, key_of
from sagehop.runtime.cuda.triton_jit import Kernel, columns, empty, items, tiling

LANES = tl.constexpr(dropout.LANES)


class Gated(NamedTuple):
    """The gradient before the activation, and each tile's column sums of it, which spare the bias a pass."""

    grad: Tensor
    tile_sums: Tensor


def take(x: Tensor, rows: Tensor) -> Tensor:
    out = empty(x, len(rows), *x.shape[1:])
    width = x.shape[1:].numel()
    grid, tile = tiling(len(rows), width, 2 * triton_jit.TILE)
    _take(grid, out, x, rows, len(rows), width=width, **tile)
    return out


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    out = torch.mm(x, weight.to(x.dtype).T, out=empty(x, len(x), len(weight)))  # `out` keeps autocast away
    if bias is None and activation is None:
        return out
    if bias is not None:
        bias = bias.contiguous()
    if activation is None:
        activation = Activation(relu=False)
    return _activated(out, bias, activation, out)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    bias_terms = grad
    if activated is not None:
        grad, bias_terms = _gated(grad, activated, scale)
    grad_x = grad @ weight.to(x.dtype) if for_x else None
    return grad_x, grad.T @ x, bias_terms.sum(0, dtype=torch.float32)


def activate(x: Tensor, activation: Activation) -> Tensor:
    return _activated(x, None, activation, empty(x, *x.shape))


def activate_backward(grad: Tensor, activated: Tensor, scale: float) -> Tensor:
    return _gated(grad, activated, scale).grad


def _activated(x: Tensor, bias: Tensor | None, activation: Activation, out: Tensor) -> Tensor:
    count, width = x.shape
    grid, tile = tiling(count, width, 2 * triton_jit.TILE)
    _finish(
        grid,
        x,
        bias,
        *key_arguments(activation.key),
        activation.nodes,
        out,
        count,
        activation.threshold,
        activation.scale,
        relu=activation.relu,
        drops=activation.threshold > 0,
        width=width,
        **tile,
    )
    return out


def _gated(grad: Tensor, activated: Tensor, scale: float) -> Gated:
    count, width = grad.shape
    grid, tile = tiling(count, width, 8 * triton_jit.TILE)
    out = empty(grad, count, width)
    tile_sums = empty(grad, grid[0], width, dtype=torch.float32)
    _gate(grid, grad, activated, out, tile_sums, count, scale, width=width, num_warps=8, **tile)
    return Gated(out, tile_sums)


@Kernel
def _take(
    out: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    count: tl.int64,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """`out = x[rows]`, where a row number of -1 gives zeros."""
    row = items(height)[:, None]
    column = columns(breadth)
    source = tl.load(rows + row, mask=row < count, other=-1).to(tl.int64)
    values = tl.load(x + source * width + column, mask=(source >= 0) & (column < width), other=0)
    tl.store(out + row * width + column, values, mask=(row < count) & (column < width))


@Kernel
def _finish(
    x: tl.tensor,
    bias: tl.tensor,
    key: tl.int64,
    step: tl.tensor,
    last_field: tl.int64,
    nodes: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    threshold: tl.int64,
    scale: tl.tensor,
    relu: tl.constexpr,
    drops: tl.constexpr,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """`out` may be `x`: each element is read and written by one thread."""
    row = items(height)[:, None]
    column = columns(breadth)
    inside = (row < count) & (column < width)
    node = row if nodes is None else tl.load(nodes + row, mask=row < count, other=-1).to(tl.int64)
    value = tl.load(x + row * width + column, mask=inside & (node >= 0), other=0).to(tl.float32)
    value = finished(value, bias, node, column, key_of(key, step, last_field), threshold, scale, relu, drops, width)
    tl.store(out + row * width + column, value, mask=inside)


@triton.jit
def finished(
    value: tl.tensor,
    bias: tl.tensor,
    node: tl.tensor,
    column: tl.tensor,
    key: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    relu: tl.constexpr,
    drops: tl.constexpr,
    width: tl.constexpr,
) -> tl.tensor:
    """A float32 tile after bias, ReLU and dropout. A row whose node is -1 is padding, and comes out as zeros."""
    if bias is not None:
        value += tl.load(bias + column, mask=column < width, other=0).to(tl.float32)
    if relu:
        value = tl.where(value < 0, 0.0, value)  # NaN passes, as in torch
    value *= scale
    if drops:
        bits = draw(draw(key, node), column // LANES)
        lane = (bits >> (column % LANES * 16).to(tl.uint64)).to(tl.int32) & 0xFFFF
        value = tl.where(lane >= threshold.to(tl.int32), value, 0.0)
    return tl.where(node >= 0, value, 0.0)


@Kernel
def _gate(
    grad: tl.tensor,
    activated: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    count: tl.int64,
    scale: tl.tensor,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """`out = grad * scale` where `activated` is positive, else zero. `sums` gets a row for each tile of rows."""
    row = items(height)[:, None]
    column = columns(breadth)
    at = row * width + column
    inside = (row < count) & (column < width)
    passed = tl.load(activated + at, mask=inside, other=0).to(tl.float32) > 0
    value = tl.where(passed, tl.load(grad + at, mask=inside, other=0).to(tl.float32) * scale, 0.0)
    tl.store(out + at, value, mask=inside)
    tl.store(sums + tl.program_id(0).to(tl.int64) * width + column, tl.sum(value, 0)[None, :], mask=column < width)
