"""The norms between layers, on rows that may end with padding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.resolver import normalize_string

from sagehop.model import ops
from sagehop.model.conv import being_traced, has_hooks
from sagehop.model.kernels import Activation, cpu_gram, cpu_norm
from sagehop.runtime import InputError, backends
from sagehop.runtime.distributed.ranks import Ranks, total

NORMS = {
    None: lambda width: nn.Identity(),
    "layer": lambda width: pyg.LayerNorm(width, mode="node"),
    "batch": lambda width: pyg.BatchNorm(width, allow_single_element=True),
}
# The least rows for each input, and the most inputs for each output, at which folding is faster.
FOLD_ROWS, FOLD_WIDTH = 24, 2
CANCELLATION = 1000  # by how much the sizes of a variance's terms may exceed it. Independent inputs give their number.
PROBE_ROWS = 64


def kind_of(norm: str | None, norm_kwargs: dict[str, str] | None) -> str | None:
    """The key in `NORMS` for our names and for PyG's. Those by which PyG would compute something else are refused."""
    kind = normalize_string(norm).removesuffix("norm") if isinstance(norm, str) else norm
    if kind not in NORMS:
        raise InputError(f"norm must be None, 'layer' or 'batch', not {norm!r}.")
    over_nodes = kind == "layer" and norm_kwargs == {"mode": "node"}
    if norm_kwargs and not over_nodes:
        raise InputError(f"norm_kwargs can only be {{'mode': 'node'}}, for a layer norm, not {norm_kwargs!r}.")
    if kind == "layer" and norm != "layer" and not over_nodes:
        raise InputError(
            f"In PyG, norm={norm!r} normalises over the whole graph, which sagehop does not do. For a norm over "
            "each node pass norm='layer', or add norm_kwargs={'mode': 'node'}, which means that in PyG too."
        )
    return kind


def takes_padding(norm: Any) -> bool:
    """Whether `apply` can keep padding out of this norm's result."""
    if type(norm) is pyg.BatchNorm:
        inner = norm.module
        usual = type(inner) is nn.BatchNorm1d and inner.affine and inner.track_running_stats
        return usual and inner.momentum is not None and norm.allow_single_element and inner.training == norm.training
    return type(norm) is nn.Identity or (type(norm) is pyg.LayerNorm and norm.mode == "node")


def share(model: nn.Module, ranks: Ranks) -> None:
    """Have the model's batch norms take their statistics over every rank's rows."""
    for norm in model.modules():
        if type(norm) is pyg.BatchNorm and not ranks.alone:
            vars(norm)["ranks"] = ranks


@contextmanager
def tracking_in_proportion(layers: nn.Module, fullness: float | Tensor) -> Iterator[None]:
    """Inside, the batch norms among `layers` move their running statistics only `fullness` of the usual way.

    Otherwise the few rows of a short batch would weigh as much as a full one's, and just before validation.
    """
    if not isinstance(fullness, Tensor) and fullness == 1:
        yield
        return
    training = [norm for norm in layers.modules() if isinstance(norm, nn.BatchNorm1d) and norm.training]
    statistics = [each for norm in training for each in (norm.running_mean, norm.running_var) if each is not None]
    earlier = [each.clone() for each in statistics]
    yield
    for before, after in zip(earlier, statistics, strict=True):
        # Through `data`, as torch's batch norm saves them for a backward pass that does not read them.
        after.data.copy_(before.lerp(after, fullness))


def after_linear(
    norm: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, padded: bool, wanted: int | None
) -> Tensor:
    """`activation(norm(x @ weight.T + bias))`, or at least its first `wanted` rows."""
    if type(norm) is nn.Identity:
        return ops.linear(x, weight, bias, activation)
    foldable = type(norm) is pyg.BatchNorm and x.dtype == torch.float32 and _is_plain(norm, x, len(weight))
    if foldable and (folded := _folded(norm, x, weight, bias)):
        return ops.linear(x[:wanted], *folded, activation)
    return activated(norm, ops.linear(x, weight, bias), activation, padded)


def activated(norm: Any, x: Tensor, activation: Activation, padded: bool) -> Tensor:
    """`activation(norm(x))`. On the CPU, a plain norm takes one pass for both."""
    if _is_plain(norm, x, x.size(-1)):
        inner, ranks = getattr(norm, "module", norm), vars(norm).get("ranks") or Ranks()
        return _Fused.apply(x.contiguous(), inner.weight, inner.bias, inner, activation, ranks)
    return ops.activate(apply(norm, x, activation.nodes if padded else None), activation)


def _is_plain(norm: Any, x: Tensor, width: int) -> bool:
    """Whether the CPU's kernels can stand in for this norm."""
    inner = norm.module if type(norm) is pyg.BatchNorm else norm
    weights = getattr(inner, "weight", None), getattr(inner, "bias", None)
    plain = takes_padding(norm) and not (has_hooks(norm) or has_hooks(inner) or being_traced(x))
    fitting = all(w is not None and w.is_cpu and w.dtype == torch.float32 and w.shape == (width,) for w in weights)
    return plain and fitting and x.dim() == 2 and backends.on_numba(x)


def _folded(norm: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor] | None:
    """A weight and bias that have the batch norm in them, or None if that would be slower or less exact.

    The norm then takes no pass over the output, and the gradient keeps the activation's zeros.
    """
    inner, ranks = norm.module, vars(norm).get("ranks") or Ranks()
    bias = inner.bias.new_zeros(len(weight)) if bias is None else bias
    mean, variance = inner.running_mean, inner.running_var
    if norm.training:
        if (statistics := _product_statistics(x, weight, inner.eps, ranks)) is None:
            return None
        count, mean, variance = statistics
        mean = mean + bias
        _track(inner, mean.detach(), variance.detach() * count, count)
    gain = inner.weight * (variance + inner.eps).rsqrt()
    return gain.float()[:, None] * weight, (inner.bias + gain * (bias - mean)).float()


def _product_statistics(x: Tensor, weight: Tensor, eps: float, ranks: Ranks) -> tuple[Tensor, Tensor, Tensor] | None:
    """The count, mean and variance of `x @ weight.T`, from the covariance of `x`. Every rank declines, or none."""
    wide = x.size(1) > min(FOLD_WIDTH * len(weight), CANCELLATION)
    unfit = wide or x.requires_grad or not weight.requires_grad  # as on a rank that has multiplied first
    count, objections = ranks.add_up_in_step(torch.tensor([len(x), unfit]))
    if objections or count < FOLD_ROWS * max(1, x.size(1)):
        return None
    # Around the median, a value that most rows share is exactly zero.
    median = x[:: len(x) // PROBE_ROWS + 1].median(0).values if len(x) else x.new_zeros(x.size(1))
    centre = (ranks.add_up_in_step(median.double() * len(x)) / count).float()
    moments, exact = ranks.add_up_in_step(cpu_gram.gram(x, centre)) / count, weight.double()
    variance = (exact @ torch.addr(moments[:-1], moments[-1], moments[-1], alpha=-1) * exact).sum(1)
    terms = (exact.detach().abs() @ moments.diagonal().sqrt()).square()
    return (
        (count, exact @ (moments[-1] + centre), variance) if (terms < CANCELLATION * (variance + eps)).all() else None
    )


def apply(norm: Any, x: Tensor, nodes: Tensor | None) -> Tensor:
    """`norm(x)` in `x`'s dtype. Rows whose entry in `nodes` is -1 are padding, and enter no statistic."""
    ranks = vars(norm).get("ranks")
    if (ranks or nodes is not None) and type(norm) is pyg.BatchNorm and norm.training:
        real = x.new_ones(len(x), dtype=torch.bool) if nodes is None else nodes >= 0
        return _batch_norm(norm.module, x.float(), real[:, None], ranks).to(x.dtype)
    # In its weights' type: given bf16, the CPU's layer norm would add up their gradients in bf16.
    return norm(x.to(next(norm.parameters(), x).dtype)).to(x.dtype)


def _batch_norm(norm: Any, x: Tensor, real: Tensor, ranks: Ranks | None) -> Tensor:
    """As in PyG, a single row takes the running statistics and leaves them alone."""
    sums = total(torch.cat([torch.where(real, x, 0).sum(0), real.sum(0)]), ranks)
    count = sums[-1].detach()
    several = count > 1
    mean = torch.where(several, sums[:-1] / count.clamp(min=1), norm.running_mean)
    centred = torch.where(real, x - mean, 0)
    squares = total(centred.square().sum(0), ranks)
    variance = torch.where(several, squares / count.clamp(min=1), norm.running_var)
    _track(norm, mean.detach(), squares.detach(), count)
    return torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())


def _track(norm: Any, mean: Tensor, squares: Tensor, count: Tensor) -> None:
    """Move the running statistics toward those of `count` rows, whose squared deviations add up to `squares`."""
    rate = ((count > 1) * norm.momentum).to(norm.running_mean.dtype)
    norm.running_mean += rate * (mean - norm.running_mean)
    norm.running_var += rate * (squares / (count - 1).clamp(min=1) - norm.running_var)
    norm.num_batches_tracked += count > 1


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, activation: Activation, ranks: Ranks
    ) -> Tensor:
        columns, ctx.count = None, 0
        if isinstance(norm, nn.BatchNorm1d):
            mean: Any = norm.running_mean
            variance: Any = norm.running_var
            if norm.training:
                counts, sums, squares = ranks.add_up_in_step(cpu_norm.moments(x))
                if (count := counts[0]) > 1:
                    mean, squares, ctx.count = sums / count, (squares - sums * sums / count).clamp(min=0), int(count)
                    variance = squares / count
                    _track(norm, mean, squares, count)
            columns = torch.stack([mean, (variance + norm.eps).rsqrt()]).float()
        out, rows = cpu_norm.normalise(x, columns, norm.eps, weight, bias, activation)
        ctx.save_for_backward(x, out, rows, columns, weight)
        ctx.scale, ctx.ranks = activation.scale, ranks
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out, rows, columns, weight = ops.saved(ctx)
        grad, tensors, pull = grad.contiguous(), (x, out, rows, columns, weight), None
        if ctx.count:  # the batch's statistics depend on every row
            sums = cpu_norm.backward(grad, ctx.scale, *tensors, pull=None, for_x=False)[1]
            pull = ctx.ranks.add_up_in_step(sums.clone()) / ctx.count
        grad_x, (grad_bias, grad_weight) = cpu_norm.backward(grad, ctx.scale, *tensors, pull=pull, for_x=True)
        return grad_x, grad_weight, grad_bias, None, None, None
