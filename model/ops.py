"""The kernels as differentiable operations."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sagehop.model.kernels import Activation, kernels_for
from sagehop.sampler import Block


def aggregate(
    x_src: Tensor, block: Block, reduce: str, x_dst: Tensor | None, rows: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """`[reduce(x_src over each target's edges) | x_dst[rows]]` in `dtype`.

    With no `rows`, the targets take the first rows of `x_dst`, which may be `x_src` itself. With
    `rows`, `x_dst` gets no gradient.
    """
    block.check()
    contiguous = x_src.contiguous()
    if x_dst is x_src:
        return _Aggregate.apply(contiguous, None, True, block, reduce, rows, dtype)
    if x_dst is not None:
        x_dst = (x_dst if rows is not None or len(x_dst) == block.num_dst else x_dst[: block.num_dst]).contiguous()
    return _Aggregate.apply(contiguous, x_dst, False, block, reduce, rows, dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)` in `x`'s dtype."""
    return _Linear.apply(x.contiguous(), weight, bias, activation)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """ReLU, then dropout."""
    return _Activate.apply(x.contiguous(), activation)


def compute_dtype(x: Tensor) -> torch.dtype:
    """Autocast's dtype where it applies, else that of `x`."""
    if x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype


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
        out, ctx.winners = ctx.kernels.aggregate(x_src, block, reduce, root, rows, dtype, ctx.needs_input_grad[0])
        ctx.block, ctx.reduce, ctx.width, ctx.shared = block, reduce, x_src.size(1), shared
        assert rows is None or not ctx.needs_input_grad[0 if shared else 1]
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_src = None
        if ctx.needs_input_grad[0]:
            grad_src = ctx.kernels.aggregate_backward(
                grad.contiguous(), ctx.block, ctx.reduce, ctx.winners, ctx.width, ctx.shared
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
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        grad_x, grad_weight, grad_bias = kernels_for(x).linear_backward(
            grad.contiguous(), x, weight, activated, ctx.scale, ctx.needs_input_grad[0]
        )
        return grad_x, grad_weight, grad_bias if ctx.needs_input_grad[2] else None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        out = kernels_for(x).activate(x, activation)
        ctx.save_for_backward(out)
        ctx.scale = activation.scale
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (activated,) = ctx.saved_tensors
        return kernels_for(grad).activate_backward(grad.contiguous(), activated, ctx.scale), None
