"""The kernels as differentiable operations."""

from typing import Any

import torch
from torch import Tensor

from sagehop.model.kernels import Activation, kernels_for
from sagehop.runtime import InputError, backends
from sagehop.runtime.memory import pool
from sagehop.sampler import Block


def aggregate(
    x_src: Tensor, block: Block, reduce: str, x_dst: Tensor | None, rows: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """`[reduce(x_src over each target's edges) | x_dst[rows]]` in `dtype`.

    With no `rows`, the targets take the first rows of `x_dst`, which may be `x_src` itself. With
    `rows`, `x_dst` gets no gradient.
    """
    block.check()
    shared = x_dst is x_src
    if shared or x_dst is None:
        x_dst = None
    elif rows is None and len(x_dst) > block.num_dst:
        x_dst = prefix(x_dst, block.num_dst)
    return _Aggregate.apply(_dense(x_src), None if x_dst is None else _dense(x_dst), shared, block, reduce, rows, dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)` in `x`'s dtype. An activation must have its ReLU."""
    if weight.shape[1:] != x.shape[1:] or (bias is not None and bias.shape != weight.shape[:1]):
        shapes = [None if tensor is None else tuple(tensor.shape) for tensor in (x, weight, bias)]
        raise InputError(f"The shapes of a layer's input, weight and bias do not fit together: {shapes}.")
    return _Linear.apply(x.contiguous(), weight, bias, activation)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """ReLU if asked for, then dropout."""
    return _Activate.apply(x.contiguous(), activation)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`. A row of padding gets finite values."""
    if x.requires_grad or not x.is_contiguous():
        return x.index_select(0, rows.clamp(min=0))
    return kernels_for(x).take(x, rows)


def add(one: Tensor, other: Tensor) -> Tensor:
    """`one + other` for two of one shape and type, in pooled memory."""
    return (
        _Add.apply(one, other)
        if backends.on_numba(one) and one.dtype == other.dtype and one.nbytes > pool.SMALLEST
        else one + other
    )


def prefix(x: Tensor, count: int) -> Tensor:
    """`x[:count]`, with the gradient of `x` in pooled memory."""
    return (
        _Prefix.apply(x, count) if x.requires_grad and backends.on_numba(x) and x.nbytes > pool.SMALLEST else x[:count]
    )


def compute_dtype(x: Any) -> torch.dtype:
    """Autocast's dtype where it applies, else that of `x`."""
    if x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype


def _dense(x: Tensor) -> Tensor:
    """Contiguous, and detached if gradients are off: `needs_input_grad` takes no notice of that."""
    return (x if torch.is_grad_enabled() else x.detach()).contiguous()


def saved(ctx: Any) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("sagehop's fused layers have no second derivative, so create_graph cannot be used.")
    return ctx.saved_tensors


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x_src: Tensor,
        x_dst: Tensor | None,
        shared: bool,
        block: Block,
        reduce: str,
        rows: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        root = x_src if shared else x_dst
        ctx.kernels = kernels_for(x_src, x_src if root is None else root, x_src.new_empty(0, dtype=dtype))
        out, winners = ctx.kernels.aggregate(x_src, block, reduce, root, rows, dtype, ctx.needs_input_grad[0])
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(winners, block.indptr, block.indices)  # so that autograd notices edited edges
        ctx.block, ctx.reduce, ctx.width, ctx.shared = block, reduce, x_src.size(1), shared
        assert rows is None or not ctx.needs_input_grad[0 if shared else 1]
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_src, tensors = None, saved(ctx)
        if ctx.needs_input_grad[0]:
            grad_src = ctx.kernels.aggregate_backward(
                grad.contiguous(), ctx.block, ctx.reduce, tensors[0], ctx.width, ctx.shared
            )
        return grad_src, grad[:, ctx.width :] if ctx.needs_input_grad[1] else None, *[None] * 5


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
        out = kernels_for(x).linear(x, weight, bias, activation)
        ctx.save_for_backward(x, weight, None if activation is None else out)
        ctx.scale = 1.0 if activation is None else activation.scale
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = saved(ctx)
        grad_x, grad_weight, grad_bias = kernels_for(x).linear_backward(
            grad.contiguous(), x, weight, activated, ctx.scale, ctx.needs_input_grad[0]
        )
        return grad_x, grad_weight, grad_bias if ctx.needs_input_grad[2] else None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        out = kernels_for(x).activate(x, activation)
        ctx.save_for_backward(out if activation.relu else None)
        ctx.activation = activation
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (activated,) = saved(ctx)
        if activated is None:  # dropout alone is its own transpose
            return kernels_for(grad).activate(grad.contiguous(), ctx.activation), None
        return kernels_for(grad).activate_backward(grad.contiguous(), activated, ctx.activation.scale), None


class _Prefix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, count: int) -> Tensor:
        ctx.shape = x.shape
        return x[:count]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        out = pool.empty(*ctx.shape, dtype=grad.dtype)
        out[: len(grad)], out[len(grad) :] = grad, 0
        return out, None


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, one: Tensor, other: Tensor) -> Tensor:
        return torch.add(one, other, out=pool.empty(*one.shape, dtype=one.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad
