"""A norm's module, from our name for it or PyG's."""

import copy
import inspect
from collections.abc import Mapping

import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.nn.resolver import normalization_resolver
from torch_geometric.resolver import normalize_string

from sagehop.runtime import InputError


def kind_of(norm: str | None) -> str | None:
    """None, "layer" or "batch", for a model that has only those."""
    if norm is None or norm == "layer":
        return norm
    if not _names_batch_norm(norm):
        raise InputError(f"norm must be None, 'layer' or 'batch', not {norm!r}.")
    return "batch"


def new_norm(norm: str | nn.Module | None, width: int, norm_kwargs: Mapping[str, object] | None = None) -> nn.Module:
    """As in PyG, but "layer" is over each node, and a batch norm takes a single row."""
    if not isinstance(norm, str):
        if norm is not None and not isinstance(norm, nn.Module):
            raise InputError(f"norm must be a name, a module or None, not {norm!r}.")
        if norm_kwargs:
            raise InputError(f"norm_kwargs serves a norm that is given by its name, and norm is {norm!r}.")
        return nn.Identity() if norm is None else copy.deepcopy(norm)

    defaults: dict[str, object] = {}
    if norm == "layer":
        defaults["mode"] = "node"
    elif _names_batch_norm(norm):
        defaults["allow_single_element"] = True
    try:
        return normalization_resolver(norm, width, **{**defaults, **(norm_kwargs or {})})
    except (TypeError, ValueError) as error:
        raise InputError(f"norm={norm!r} with norm_kwargs={norm_kwargs!r} makes no norm: {error}") from error


def takes_batch(norm: nn.Module) -> bool:
    """Whether it is called with PyG's `batch`, which says to which graph each row belongs, and `batch_size`."""
    return "batch" in inspect.signature(norm.forward).parameters


def mixes_rows_in_evaluation(norm: nn.Module) -> bool:
    """Whether it is of a kind that takes statistics over a whole graph."""
    if isinstance(norm, nn.Identity):
        return False
    if isinstance(norm, pyg.LayerNorm):
        return norm.mode != "node"
    has_no_running_statistics = (
        isinstance(module, nn.BatchNorm1d) and not module.track_running_stats for module in norm.modules()
    )
    return takes_batch(norm) or any(has_no_running_statistics)


def may_mix_rows(norm: nn.Module) -> bool:
    """Whether one row's output may now depend on the other rows. That is assumed of a module that we do not know."""
    if isinstance(norm, nn.Identity | nn.LayerNorm):
        return False
    if isinstance(norm, pyg.LayerNorm):
        return norm.mode != "node"
    return not isinstance(norm, pyg.BatchNorm) or norm.module.training or mixes_rows_in_evaluation(norm)


def _names_batch_norm(norm: object) -> bool:
    return isinstance(norm, str) and normalize_string(norm).removesuffix("norm") == "batch"
