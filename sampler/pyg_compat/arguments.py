"""Checks of the arguments that the PyG-compatible loaders share."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole


def as_fanouts(values: object, name: str) -> list[int]:
    """PyG's fanouts: unlike a `BlockLoader`'s, there may be none, and one may be 0."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, Sequence) or isinstance(values, str):
        raise InputError(f"{name} must list a number for each hop, such as [15, 10, 5], not {values!r}.")
    return [whole(value, f"Each of {name}", -1) for value in values]


def as_seeds(values: ArrayLike | Tensor | None, num_nodes: int, name: str) -> Tensor:
    """A checked int64 copy on the CPU of the seed nodes, from ids, a mask, or None for every node."""
    if values is None:
        return torch.arange(num_nodes)
    tensor = checks.as_tensor(values, name)
    is_scalar_or_column = tensor.dim() == 0 or tensor.shape[1:] == (1,)
    if is_scalar_or_column:
        tensor = tensor.reshape(-1)
    return checks.as_nodes(tensor, num_nodes, name).to("cpu", copy=True)
