"""A norm's module, from our name for it or PyG's."""

import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.resolver import normalize_string

from sagehop.runtime import InputError


def kind_of(norm: str | None, norm_kwargs: dict[str, str] | None) -> str | None:
    """None, "layer" or "batch". Names by which PyG would compute something else are refused."""
    kind = normalize_string(norm).removesuffix("norm") if isinstance(norm, str) else norm
    if kind not in (None, "layer", "batch"):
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


def new_norm(kind: str | None, width: int) -> nn.Module:
    if kind == "layer":
        return pyg.LayerNorm(width, mode="node")
    if kind == "batch":
        return pyg.BatchNorm(width, allow_single_element=True)
    return nn.Identity()
