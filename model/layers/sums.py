"""Sums over sampled edges in PyG's layers, scaled so that they estimate the sums over all the edges."""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

# For an aggregator, by its name in the layer: whether each of the equal parts of its output is a sum over the edges.
Sums = Mapping[str, Sequence[bool]]


def parts_of(aggregator: nn.Module) -> list[nn.Module]:
    """The aggregators whose results lie side by side in this one's."""
    if isinstance(aggregator, pyg.MultiAggregation) and aggregator.mode == "cat":
        return list(aggregator.aggrs)
    return [aggregator]


def scaled(aggregated: Tensor, is_sum: Sequence[bool], scale: Tensor) -> Tensor:
    """`aggregated` with the parts that are sums multiplied by `scale`, which broadcasts against it."""
    parts = list(aggregated.chunk(len(is_sum), dim=-1))
    for index, needs_scale in enumerate(is_sum):
        if needs_scale:
            parts[index] = parts[index] * scale
    return torch.cat(parts, dim=-1).to(aggregated.dtype)


@contextmanager
def scaling_sums(conv: nn.Module, sums: Sums, scale: Tensor) -> Iterator[None]:
    """Inside, and on this thread alone, these sums of `conv` are multiplied by each target's `scale`."""
    thread = threading.get_ident()

    def scale_output(is_sum: Sequence[bool], aggregator: nn.Module, inputs: object, output: Tensor) -> Tensor:
        if threading.get_ident() != thread:
            return output
        other_dimensions = [1] * (output.dim() - 1)  # the channels, and perhaps heads
        return scaled(output, is_sum, scale.view(-1, *other_dimensions))

    with ExitStack() as hooks:
        for name, is_sum in sums.items():
            hook = functools.partial(scale_output, is_sum)
            hooks.enter_context(conv.get_submodule(name).register_forward_hook(hook))
        yield
