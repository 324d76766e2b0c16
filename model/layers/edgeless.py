"""A product for targets of which the last have no edges, as in a `NeighborLoader`'s batch.

With one product for all of them, a step of `GraphSAGE` on one hop of 50 neighbours takes 1.7 times as long.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu_linear
from sagehop.model.layers.layer import Product
from sagehop.model.tables import Table
from sagehop.runtime import backends
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

LEAST_SHARE = 0.5  # of the targets that have no edges, from which a second product pays
LEAST_ROWS = 2048  # likewise


def with_edges(block: Block, roots: Table) -> Block | None:
    """The block without its last targets that have no edges, or None if leaving them out would not pay."""
    if block.num_dst < LEAST_ROWS or block.origin is not None or block.shares is not None:
        return None
    dtype = ops.compute_dtype(roots.dtype, roots.device)
    if roots.width == 0 or not backends.on_numba(*roots.tensors, torch.empty(0, dtype=dtype)):
        return None
    block.check()
    count = int(torch.searchsorted(block.indptr, block.num_edges))
    if count == 0 or block.num_dst - count < LEAST_SHARE * block.num_dst:
        return None
    return Block.trusted(block.indptr[: count + 1], block.indices, block.num_src, block.fanout)


class TwoProducts(NamedTuple):
    """`first` for the targets with edges. The others' aggregates are zero, so only their `roots` are multiplied."""

    first: Product
    roots: Tensor

    def compute(self, activation: Activation | None = None) -> Tensor:
        x, weight, bias = self.first
        ops.check_linear(x, weight, bias)
        return _TwoProducts.apply(x, self.roots.to(x.dtype).contiguous(), weight, bias, activation)


class _TwoProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: ops.Context, x: Tensor, roots: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None
    ) -> Tensor:
        out = pool.empty(len(x) + len(roots), len(weight), dtype=x.dtype)
        of_the_rest = activation
        if activation is not None and activation.p:
            of_the_rest = activation._replace(nodes=torch.arange(len(x), len(out), dtype=torch.int32))
        cpu_linear.linear(x, weight, bias, activation, out[: len(x)])
        cpu_linear.linear(roots, weight[:, -roots.size(1) :], bias, of_the_rest, out[len(x) :])
        ctx.save_for_backward(x, roots, weight, None if activation is None else out)
        ctx.scale = 1.0 if activation is None else activation.scale
        return out

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, roots, weight, activated = ops.saved(ctx)
        x_learns, roots_learn, _, bias_learns, _ = ctx.needs_input_grad
        grad = grad.contiguous()
        root_columns = slice(-roots.size(1), None)
        gates = (None, None) if activated is None else activated.tensor_split([len(x)])
        grad_x, grad_weight, grad_bias = cpu_linear.linear_backward(
            grad[: len(x)], x, weight, gates[0], ctx.scale, x_learns
        )
        grad_roots, grad_root_weight, grad_rest_bias = cpu_linear.linear_backward(
            grad[len(x) :], roots, weight[:, root_columns], gates[1], ctx.scale, roots_learn
        )
        grad_weight[:, root_columns] += grad_root_weight
        return grad_x, grad_roots, grad_weight, grad_bias + grad_rest_bias if bias_learns else None, None
