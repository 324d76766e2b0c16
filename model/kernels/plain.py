"""The model's kernels in plain torch operations, for the types that neither Numba nor Triton serves here."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sagehop.model.kernels import adam, torch_norm
from sagehop.model.kernels.columns import Columns
from sagehop.model.kernels.dropout import LANES, Activation
from sagehop.runtime.hashing import draw_tensor
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

MESSAGE_ELEMENTS = 1 << 25  # held at once, so that nothing grows to edges x features


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
    into: Columns | None = None,
) -> tuple[Tensor, Tensor | None]:
    width = x_src.size(1)
    degree = block.indptr.diff()[:, None]
    out = x_src.new_full((block.num_dst, width), -torch.inf if reduce == "max" else 0, dtype=_wide(dtype))
    for positions, sources, targets in _edge_slices(block, width):
        messages = _weighted(x_src[sources].to(out.dtype), block, positions)
        if reduce == "max":
            out.scatter_reduce_(0, targets[:, None].expand_as(messages), messages, "amax")
        else:
            out.index_put_((targets,), messages, accumulate=True)  # unlike index_add_, repeatable on CUDA
    winners = _first_maxima(x_src, block, out) if reduce == "max" and for_backward else None
    if reduce == "sum" and block.scale is not None:
        out *= block.scale[:, None]
    if reduce == "mean" and block.shares is None:
        out /= degree.clamp(min=1)
    out = out.masked_fill_(degree == 0, 0).to(dtype)
    if x_dst is not None:
        roots = x_dst[: block.num_dst] if rows is None else x_dst[rows]
        out = torch.cat([out, roots.to(dtype)], 1)
    if into is None:
        return out, winners
    into.matrix[:, into.first : into.first + out.size(1)] = out
    return into.matrix, winners


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool, first: int = 0
) -> Tensor:
    grad = grad[:, first:]
    out = grad.new_zeros(block.num_src, width, dtype=_wide(grad.dtype))
    share = grad[:, :width].to(out.dtype)
    if winners is not None:
        target, channel = (winners >= 0).nonzero(as_tuple=True)
        out.index_put_((winners[target, channel].long(), channel), share[target, channel], accumulate=True)
    else:
        if reduce == "mean" and block.shares is None:
            share = share / block.indptr.diff().clamp(min=1)[:, None]
        elif reduce == "sum" and block.scale is not None:
            share = share * block.scale[:, None]
        for positions, sources, targets in _edge_slices(block, width):
            out.index_put_((sources,), _weighted(share[targets], block, positions), accumulate=True)
    if with_root:
        out[: block.num_dst] += grad[:, width:]
    return out.to(grad.dtype)


def mean_log_age(ages: Tensor, block: Block, unit: float) -> Tensor:
    logarithms = (ages / unit).log1p_()[:, None]
    return aggregate(logarithms, block.with_a_source_for_each_edge(), "mean", None, None, torch.float32, False)[0]


def adam_rows(tables: adam.AdamTables, rows: Tensor, grad: Tensor, rate: Tensor) -> None:
    mean = tables.mean[rows].lerp(grad, 1 - adam.MEAN_DECAY)
    square = tables.square[rows].lerp(grad * grad, 1 - adam.SQUARE_DECAY)
    tables.mean[rows] = mean
    tables.square[rows] = square
    tables.weight[rows] -= rate * mean / (square.sqrt() + adam.EPSILON)


def take(x: Tensor, rows: Tensor) -> Tensor:
    return pool.take(x, rows)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    out = torch.nn.functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
    return out if activation is None else activate(out, activation)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    if activated is not None:
        grad = activate_backward(grad, activated, scale)
    grad_x = grad @ weight.to(x.dtype) if for_x else None
    return grad_x, grad.T @ x, grad.sum(0, dtype=_wide(x.dtype))


def activate(x: Tensor, activation: Activation) -> Tensor:
    out = x.relu() if activation.relu else x.clone()
    if activation.p == 0:
        return out
    nodes = torch.arange(len(x), device=x.device) if activation.nodes is None else activation.nodes.long()
    words = torch.arange(-(-x.size(1) // LANES), device=x.device)
    bits = draw_tensor(draw_tensor(activation.key, nodes)[:, None], words)
    lanes = bits.view(torch.int16)[:, : x.size(1)].int() & 0xFFFF
    return out.mul_(activation.scale).masked_fill_(lanes < activation.threshold, 0)


def activate_backward(grad: Tensor, activated: Tensor, scale: float) -> Tensor:
    return torch.where(activated > 0, grad * scale, 0)


_norms = torch_norm.WithActivation(activate, activate_backward)
column_moments = torch_norm.column_moments
normalise = _norms.normalise
norm_parameter_gradients = _norms.norm_parameter_gradients
normalise_backward = _norms.normalise_backward


def _weighted(of_edges: Tensor, block: Block, positions: Tensor) -> Tensor:
    return of_edges if block.shares is None else of_edges * block.shares[positions, None]


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _edge_slices(block: Block, width: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """(positions, sources, targets) of the edges, a bounded number at a time."""
    step = max(1, MESSAGE_ELEMENTS // max(1, width))
    for start in range(0, block.num_edges, step):
        positions = torch.arange(start, min(start + step, block.num_edges), device=block.indptr.device)
        targets = torch.searchsorted(block.indptr, positions, right=True) - 1
        yield positions, block.indices[positions].long(), targets


def _first_maxima(x_src: Tensor, block: Block, maxima: Tensor) -> Tensor:
    first = torch.full_like(maxima, block.num_edges, dtype=torch.int64)
    for positions, sources, targets in _edge_slices(block, x_src.size(1)):
        candidates = torch.where(x_src[sources] == maxima[targets], positions[:, None], block.num_edges)
        first.scatter_reduce_(0, targets[:, None].expand_as(candidates), candidates, "amin")
    return torch.nn.functional.pad(block.indices, (0, 1), value=-1)[first]
