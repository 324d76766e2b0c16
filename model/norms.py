"""The norms between layers, on rows that may end with padding."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.runtime.ranks import Ranks, total

NORMS = {
    None: lambda width: nn.Identity(),
    "layer": lambda width: pyg.LayerNorm(width, mode="node"),
    "batch": lambda width: pyg.BatchNorm(width, allow_single_element=True),
}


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
    with torch.no_grad():
        rate = (several * norm.momentum).to(norm.running_mean.dtype)
        norm.running_mean += rate * (mean - norm.running_mean)
        norm.running_var += rate * (squares / (count - 1).clamp(min=1) - norm.running_var)
        norm.num_batches_tracked += several
    return torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())
