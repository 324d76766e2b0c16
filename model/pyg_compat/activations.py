"""PyG's `act`: a name, a function, a module or None."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch_geometric.nn.resolver import activation_resolver

from sagehop.model import fusing
from sagehop.model.norms.norm import CalledNorm, Graphs, Norm, norm_for
from sagehop.runtime import InputError
from sagehop.runtime.distributed.ranks import Ranks

Act = Callable[[Tensor], Tensor]

RELUS = (torch.relu, torch.relu_, nn.functional.relu)


def new_act(act: str | Act | None, act_kwargs: Mapping[str, object] | None) -> Act | None:
    if isinstance(act, str):
        try:
            return activation_resolver(act, **(act_kwargs or {}))
        except (TypeError, ValueError) as error:
            raise InputError(f"act={act!r} with act_kwargs={act_kwargs!r} makes no activation: {error}") from error
    if act is not None and (not callable(act) or isinstance(act, type)):
        raise InputError(f"act must be a name, a function, a module or None, not {act!r}.")
    if act_kwargs:
        raise InputError(f"act_kwargs serves an act that is given by its name, and act is {act!r}.")
    return act


def after_layer(norm: nn.Module, act: Act | None, act_first: bool, ranks: Ranks, graphs: Graphs | None) -> Norm | None:
    """The kernels have ReLU after the norm. With no norm, that is the first as well."""
    if not _is_plain_relu(act):
        return CalledNorm(norm, act, act_first, graphs)
    fused = norm_for(norm, ranks)
    if fused is not None and (act_first or isinstance(fused, CalledNorm)):
        return CalledNorm(norm, torch.relu, act_first, graphs)
    return fused


def _is_plain_relu(act: Act | None) -> bool:
    """Whether the kernels' ReLU may stand in for it."""
    if isinstance(act, nn.Module):
        return type(act) is nn.ReLU and not fusing.has_hooks(act)
    return act in RELUS
