"""The kernels as differentiable operations."""

from typing import Any

import torch
from torch import Tensor

from sagehop.model.kernels import Activation, kernels_for, kernels_to_aggregate
from sagehop.runtime import InputError, backends
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

Context = Any  # autograd's, which takes any attribute


def aggregate(
    x_src: Tensor, block: Block, reduce: str, x_dst: Tensor | None, rows: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """`[reduce(x_src over each target's edges) | x_dst[rows]]` in `dtype`.

    With no `rows`, the targets take the first rows of `x_dst`, which may be `x_src` itself. With
    `rows`, `x_dst` gets no gradient.
    """
    block.check()
    if block.shares is not None and reduce != "mean":
        raise InputError(f"These edges have weights, which only the aggregator mean uses. {reduce} would ignore them.")
    targets_are_sources = x_dst is x_src
    if x_dst is None or targets_are_sources:
        return _Aggregate.apply(as_input(x_src), None, targets_are_sources, block, reduce, rows, dtype)
    if rows is None and len(x_dst) > block.num_dst:
        x_dst = prefix(x_dst, block.num_dst)
    return _Aggregate.apply(as_input(x_src), as_input(x_dst), False, block, reduce, rows, dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)` in `x`'s dtype. An activation must have its ReLU."""
    check_linear(x, weight, bias)
    return _Linear.apply(x.contiguous(), weight, bias, activation)


def check_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if weight.shape[1:] != x.shape[1:] or (bias is not None and bias.shape != weight.shape[:1]):
        shapes = [None if tensor is None else tuple(tensor.shape) for tensor in (x, weight, bias)]
        raise InputError(f"The shapes of a layer's input, weight and bias do not fit together: {shapes}.")


def activate(x: Tensor, activation: Activation) -> Tensor:
    """ReLU if asked for, then dropout."""
    return _Activate.apply(x.contiguous(), activation)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`. A row of padding gets finite values."""
    if x.requires_grad or not x.is_contiguous():
        return x.index_select(0, rows.clamp(min=0))
    return kernels_for(x).take(x, rows)


def gather(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]` for int32 rows that may repeat. As a sum over one edge each, its gradient adds up in a fixed order."""
    capacity = len(x) if backends.on_triton(x) else None  # which spares a GPU's host the check of the rows
    return aggregate(x, Block.one_edge_each(rows, len(x), capacity), "sum", None, None, x.dtype)


def add(one: Tensor, other: Tensor) -> Tensor:
    """`one + other` for two of one shape, in pooled memory. With `+`, a step with residuals takes 1.12x as long."""
    if _is_pooled(one) and one.dtype == other.dtype:
        return _Add.apply(one, other)
    return one + other


def prefix(x: Tensor, count: int) -> Tensor:
    """`x[:count]`, with its gradient in pooled memory. With a slice, a step with residuals takes 1.16x as long."""
    if x.requires_grad and _is_pooled(x):
        return _Prefix.apply(x, count)
    return x[:count]


def compute_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Autocast's dtype where it applies, else `dtype`."""
    if dtype != torch.float64 and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return dtype


def saved(ctx: Context) -> tuple[Any, ...]:
    """The tensors that a forward pass saved, with None where it saved None."""
    if torch.is_grad_enabled():
        raise NotImplementedError("sagehop's fused layers have no second derivative, so create_graph cannot be used.")
    return ctx.saved_tensors


def _is_pooled(x: Tensor) -> bool:
    return backends.on_numba(x) and x.nbytes > pool.SMALLEST


def as_input(x: Tensor) -> Tensor:
    """Contiguous, and detached if gradients are off, of which `needs_input_grad` takes no notice."""
    return (x if torch.is_grad_enabled() else x.detach()).contiguous()


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context,
        x_src: Tensor,
        x_dst: Tensor | None,
        targets_are_sources: bool,
        block: Block,
        reduce: str,
        rows: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        sources_learn, targets_learn = ctx.needs_input_grad[:2]
        if targets_are_sources:
            x_dst = x_src
            targets_learn = sources_learn
        assert rows is None or not targets_learn
        ctx.kernels = kernels_to_aggregate([x_src, x_src if x_dst is None else x_dst], dtype)
        out, winners = ctx.kernels.aggregate(x_src, block, reduce, x_dst, rows, dtype, sources_learn)
        if sources_learn:
            ctx.save_for_backward(winners, block.indptr, block.indices)  # so that autograd notices edited edges
        ctx.block = block
        ctx.reduce = reduce
        ctx.width = x_src.size(1)
        ctx.targets_are_sources = targets_are_sources
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = saved(ctx)
        sources_learn, targets_learn = ctx.needs_input_grad[:2]
        grad_src = None
        if sources_learn:
            winners = tensors[0]
            grad_src = ctx.kernels.aggregate_backward(
                grad.contiguous(), ctx.block, ctx.reduce, winners, ctx.width, ctx.targets_are_sources
            )
        grad_dst = grad[:, ctx.width :] if targets_learn else None
        return grad_src, grad_dst, None, None, None, None, None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
        out = kernels_for(x).linear(x, weight, bias, activation)
        ctx.save_for_backward(x, weight, None if activation is None else out)
        ctx.scale = 1.0 if activation is None else activation.scale
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = saved(ctx)
        x_learns, _, bias_learns, _ = ctx.needs_input_grad
        grad_x, grad_weight, grad_bias = kernels_for(x).linear_backward(
            grad.contiguous(), x, weight, activated, ctx.scale, x_learns
        )
        return grad_x, grad_weight, grad_bias if bias_learns else None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, activation: Activation) -> Tensor:
        out = kernels_for(x).activate(x, activation)
        ctx.save_for_backward(out if activation.relu else None)
        ctx.activation = activation
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, None]:
        (activated,) = saved(ctx)
        if activated is None:  # dropout alone is its own transpose
            return kernels_for(grad).activate(grad.contiguous(), ctx.activation), None
        return kernels_for(grad).activate_backward(grad.contiguous(), activated, ctx.activation.scale), None


class _Prefix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, count: int) -> Tensor:
        ctx.shape = x.shape
        return x[:count]

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, None]:
        out = pool.empty(*ctx.shape, dtype=grad.dtype)
        out[: len(grad)] = grad
        out[len(grad) :] = 0
        return out, None


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, one: Tensor, other: Tensor) -> Tensor:
        return torch.add(one, other, out=pool.empty(*one.shape, dtype=one.dtype))

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad
