"""Differentiable operations that spare a GPU launches or passes over memory. The CPU gains nothing by them.

Their kernels are imported late, as a machine with no GPU may have no Triton.
"""

import torch
from torch import Tensor

from sagehop.graph.checks import UNLABELLED
from sagehop.model import ops
from sagehop.model.kernels import Activation, kernels_for
from sagehop.runtime import backends
from sagehop.sampler import Block

MOST_FANOUT = 31  # of a block that activates what it reads; a tile holds all the rows of a target
MOST_READS = 2  # for each source, on average. Beyond that, activating each row once is less work.


def joined(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """`[left | right]`, two weights for a product in `dtype`. A GPU converts them as it joins them."""
    fit_together = left.dtype == right.dtype and len(left) == len(right)
    if fit_together and backends.on_triton(left, right) and dtype in backends.TRITON_DTYPES:
        return _Joined.apply(left.contiguous(), right.contiguous(), dtype)
    return torch.cat([left, right], dim=1)


def summed_cross_entropy(logits: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
    """Row i's class is `labels[seeds[i]]`. A seed of -1 is padding, and counts for nothing."""
    if backends.on_triton(logits, labels, seeds):
        return _CrossEntropy.apply(logits.contiguous(), labels.contiguous(), seeds.contiguous())
    classes = labels[seeds].masked_fill_(seeds < 0, UNLABELLED)
    return torch.nn.functional.cross_entropy(logits.float(), classes, ignore_index=UNLABELLED, reduction="sum")


def activates_as_it_reads(block: Block, reduce: str) -> bool:
    """Whether `aggregate_of_product` serves this block."""
    is_plain_mean = reduce == "mean" and block.shares is None
    return is_plain_mean and 0 < block.fanout <= MOST_FANOUT and block.num_edges <= MOST_READS * block.num_src


def aggregate_of_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, block: Block
) -> Tensor:
    """`[mean | root]` of `ops.linear(x, weight, bias, activation)`, whose first rows are the targets'."""
    ops.check_linear(x, weight, bias)
    return _AggregateOfProduct.apply(x.contiguous(), weight, bias, activation, block)


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: ops.Context, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
        kernels_for(left)  # which checks that Triton works
        from sagehop.model.kernels import gpu_weights

        ctx.left_width = left.size(1)
        ctx.dtype = left.dtype
        return gpu_weights.join(left, right, dtype)

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        from sagehop.model.kernels import gpu_weights

        return *gpu_weights.split(grad.contiguous(), ctx.left_width, ctx.dtype), None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: ops.Context, logits: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        from sagehop.model.kernels import gpu_loss

        losses, slopes = gpu_loss.cross_entropy(logits, labels, seeds)
        ctx.save_for_backward(slopes)
        ctx.dtype = logits.dtype
        return losses.sum()

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        (slopes,) = ops.saved(ctx)
        return torch.mul(slopes, grad, out=torch.empty_like(slopes, dtype=ctx.dtype)), None, None


class _AggregateOfProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: ops.Context, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, block: Block
    ) -> Tensor:
        from sagehop.model.kernels import gpu_deferred

        product = kernels_for(x).linear(x, weight, None, None)
        operands, gates = gpu_deferred.aggregate(product, bias, activation, block)
        ctx.save_for_backward(x, weight, gates, block.indptr, block.indices)  # so that autograd notices edited edges
        ctx.block = block
        ctx.scale = activation.scale
        return operands

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        from sagehop.model.kernels import gpu_deferred

        x, weight, gates, *_ = ops.saved(ctx)
        x_learns, _, bias_learns, *_ = ctx.needs_input_grad
        of_product, of_bias = gpu_deferred.aggregate_backward(grad.contiguous(), ctx.block, gates, ctx.scale)
        grad_x = of_product @ weight.to(x.dtype) if x_learns else None
        return grad_x, of_product.T @ x, of_bias if bias_learns else None, None, None
