"""Checks of the arguments that the PyG-compatible loaders share."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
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


def as_seeds(values: object, num_nodes: int, name: str) -> Tensor:
    """A checked int64 copy on the CPU of the seed nodes, from ids, a mask, or None for every node."""
    if values is None:
        return torch.arange(num_nodes)
    tensor = checks.as_tensor(values, name)
    is_scalar_or_column = tensor.dim() == 0 or tensor.shape[1:] == (1,)
    if is_scalar_or_column:
        tensor = tensor.reshape(-1)
    return checks.as_nodes(tensor, num_nodes, name).to("cpu", copy=True)


def as_times(values: object, count: int, name: str, items: str) -> Tensor:
    """One time for each of `count` items, in the user's own type."""
    times = one_each(checks.as_tensor(values, name), count, name, items)
    if times.is_floating_point():
        checks.refuse(times, times.isnan(), name, "which is no time")
    return times


def one_each(values: Tensor, count: int, name: str, items: str) -> Tensor:
    """A vector of `count` values, from that or from a column."""
    if values.shape == (count,):
        return values
    if values.shape != (count, 1):
        shape = tuple(values.shape)
        raise InputError(f"{name} must have one entry for each of the {count:,} {items}, but has the shape {shape}.")
    return values.reshape(count)


def as_rows(values: object, count: int, name: str, items: str) -> Tensor | None:
    """An optional argument with a row for each of `count` items."""
    if values is None:
        return None
    rows = values if isinstance(values, Tensor) else checks.as_tensor(values, name)
    if rows.shape[:1] != (count,):
        raise InputError(f"{name} has the shape {tuple(rows.shape)}, but there are {count:,} {items}.")
    return rows


def check_node_type(name: object, counts: Mapping[str, int], argument: str) -> None:
    if not isinstance(name, str) or name not in counts:
        raise InputError(f"{argument} names the node type {name!r}, but the graph has {', '.join(counts) or 'none'}.")


def checked_seeds(nodes: Tensor, count: int) -> Tensor:
    """An int32 copy of some seeds, which a caller of the sampler may have chosen."""
    if nodes.dtype != torch.int64 or nodes.dim() != 1:
        nodes = checks.as_integers(nodes, "A batch's seeds").long()
    ids = nodes.numpy()
    if len(ids) > 0 and ids.view(np.uint64).max() >= count:  # as unsigned numbers, negative ids are too large
        checks.check_ids(nodes, count, "A batch's seeds")
    return torch.from_numpy(ids.astype(np.int32))
