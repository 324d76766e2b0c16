"""A first layer on sparse features. They are multiplied first, and only the products are dense."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sagehop.graph import SparseRows
from sagehop.model import ops
from sagehop.model.conv import FUSED, Messages, is_plain_linear
from sagehop.model.kernels import Activation, cpu_bags
from sagehop.model.kernels.dropout import LANES
from sagehop.runtime import backends
from sagehop.runtime.hashing import draw_tensor
from sagehop.sampler import Block
from sagehop.sampler.batch import Hop, relabel

if TYPE_CHECKING:
    from sagehop.model.graphsage import GraphSAGE


def serves(model: "GraphSAGE", x: SparseRows) -> bool:
    """Whether the model's first layer can take `x` as it is. Any other gets dense rows."""
    conv: Any = model.convs[0]
    like = x.values.new_empty(0, x.width)
    return (
        model._fused(0, like)
        and conv._is_linear
        and conv.root_weight
        and not (conv.project or conv.normalize)
        and (model.residual is None or is_plain_linear(model.residual, like))
    )


def convolve(conv: Any, x: SparseRows, block: Block, rows: Tensor, messages: Messages | None, by_id: bool) -> Tensor:
    """The layer's output for the targets `x[rows]`. `by_id` says that the block uses few of its sources."""
    if messages is None:
        block, sources = relabel(Hop(block, rows)) if by_id else (block, None)
        messages = Messages(linear(x, sources, conv.lin_l.weight), True)
    out = linear(x, rows, conv.lin_r.weight)
    out += ops.aggregate(messages.rows, block, FUSED[type(conv.aggr_module)], None, None, out.dtype)
    return out if conv.lin_l.bias is None else out.add_(conv.lin_l.bias)


def linear(x: SparseRows, rows: Tensor | None, weight: Tensor) -> Tensor:
    """`x[rows] @ weight.T`, in autocast's dtype."""
    x.check()
    dtype = ops.compute_dtype(weight)
    if backends.on_numba(x.values, weight, weight.new_empty(0, dtype=dtype)):
        return _Linear.apply(weight, x, torch.arange(len(x), dtype=torch.int32) if rows is None else rows, dtype)
    x = x if rows is None else x.take(rows)
    x.check_indices()
    bags = x.indices.long(), weight.T.contiguous(), x.indptr[:-1]
    return torch.nn.functional.embedding_bag(*bags, mode="sum", per_sample_weights=x.values.to(weight)).to(dtype)


def dropped(x: SparseRows, dropout: Activation) -> SparseRows:
    """With the very mask that dense features would get."""
    if dropout.p == 0:
        return x
    x.check_indices()
    nodes = torch.arange(len(x), device=x.device) if dropout.nodes is None else dropout.nodes.long()
    streams, columns = torch.repeat_interleave(draw_tensor(dropout.key, nodes), x.indptr.diff()), x.indices.long()
    lanes = draw_tensor(streams, columns // LANES) >> 16 * (columns % LANES) & 0xFFFF
    return x.with_values(torch.where(lanes >= dropout.threshold, x.values * dropout.scale, 0))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: SparseRows, rows: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.x = x
        ctx.save_for_backward(rows, x.indptr, x.indices, x.values)  # so that autograd notices an edit
        return cpu_bags.multiply(x, rows, weight, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return cpu_bags.multiply_back(ctx.x, ops.saved(ctx)[0], grad.contiguous()), None, None, None
