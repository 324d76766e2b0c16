"""The norms between layers, on rows that may end with padding."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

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


def apply(norm: Any, x: Tensor, nodes: Tensor | None) -> Tensor:
    """`norm(x)` in `x`'s dtype. Rows whose entry in `nodes` is -1 are padding, and enter no statistic."""
    if nodes is not None and type(norm) is pyg.BatchNorm and norm.training:
        return _batch_norm(norm.module, x.float(), (nodes >= 0)[:, None]).to(x.dtype)
    # In its weights' type: given bf16, the CPU's layer norm would add up their gradients in bf16.
    return norm(x.to(next(norm.parameters(), x).dtype)).to(x.dtype)


def _batch_norm(norm: Any, x: Tensor, real: Tensor) -> Tensor:
    """As in PyG, a single row takes the running statistics and leaves them alone."""
    count = real.sum()
    several = count > 1
    mean = torch.where(several, torch.where(real, x, 0).sum(0) / count.clamp(min=1), norm.running_mean)
    centred = torch.where(real, x - mean, 0)
    squares = centred.square().sum(0)
    variance = torch.where(several, squares / count.clamp(min=1), norm.running_var)
    with torch.no_grad():
        rate = (several * norm.momentum).to(norm.running_mean.dtype)
        norm.running_mean += rate * (mean - norm.running_mean)
        norm.running_var += rate * (squares / (count - 1).clamp(min=1) - norm.running_var)
        norm.num_batches_tracked += several
    return torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())
