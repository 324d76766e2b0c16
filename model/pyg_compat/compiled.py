"""The aggregation over an `edge_index` as an operator of torch's, so that a compiled graph can hold the kernel."""

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import kernels_for
from sagehop.sampler import Block
from sagehop.sampler.adjacency import as_block


@torch.library.custom_op("sagehop::aggregate", mutates_args=(), device_types="cpu")
def aggregate(x: Tensor, edge_index: Tensor, num_dst: int, reduce: str) -> tuple[Tensor, Tensor]:
    """`reduce(x over each target's edges)`, and max's winners, which for another `reduce` have no columns."""
    x = x.detach().contiguous()
    block = _block(edge_index, len(x), num_dst)
    out, winners = kernels_for(x).aggregate(x, block, reduce, None, None, x.dtype, for_backward=True)
    return out, x.new_empty(num_dst, 0, dtype=torch.int32) if winners is None else winners


@torch.library.custom_op("sagehop::aggregate_backward", mutates_args=(), device_types="cpu")
def _aggregate_backward(grad: Tensor, edge_index: Tensor, winners: Tensor, num_src: int, reduce: str) -> Tensor:
    grad = grad.detach().contiguous()
    block = _block(edge_index, num_src, len(grad))
    won = winners.contiguous() if reduce == "max" else None
    return kernels_for(grad).aggregate_backward(grad, block, reduce, won, grad.size(1), with_root=False)


@aggregate.register_fake
def _output_shapes(x: Tensor, edge_index: Tensor, num_dst: int, reduce: str) -> tuple[Tensor, Tensor]:
    winners = x.new_empty(num_dst, x.size(1) if reduce == "max" else 0, dtype=torch.int32)
    return x.new_empty(num_dst, x.size(1)), winners


@_aggregate_backward.register_fake
def _gradient_shape(grad: Tensor, edge_index: Tensor, winners: Tensor, num_src: int, reduce: str) -> Tensor:
    return grad.new_empty(num_src, grad.size(1))


def _save(ctx: ops.Context, inputs: tuple[Tensor, Tensor, int, str], output: tuple[Tensor, Tensor]) -> None:
    x, edge_index, _, ctx.reduce = inputs
    ctx.num_src = x.size(0)
    ctx.save_for_backward(edge_index, output[1])


def _backward(ctx: ops.Context, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    edge_index, winners = ctx.saved_tensors
    return _aggregate_backward(grad, edge_index, winners, ctx.num_src, ctx.reduce), None, None, None


aggregate.register_autograd(_backward, setup_context=_save)


def _block(edge_index: Tensor, num_src: int, num_dst: int) -> Block:
    block = as_block(edge_index, num_src, num_dst)
    assert block is not None
    return block
