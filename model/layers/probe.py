"""Tiny fixed inputs and weights, on which a layer that is not ours can be tried."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sagehop.runtime.process.generators import seeded

NEIGHBOURS: list[list[int]] = [[1, 6, 7], [4], [], [0, 2, 8, 9, 11], [3, 10], [1, 6, 9, 10]]  # each target's sources
SOURCES = 12
FEW_TARGETS = [4, 2, 1]  # neither the first rows, nor the target with the most edges


class Probe(NamedTuple):
    """A layer's input, whose targets are its first sources."""

    x: Tensor
    num_dst: int
    edge_index: Tensor

    def run(self, conv: nn.Module) -> Tensor:
        return conv((self.x, self.x[: self.num_dst]), self.edge_index)

    def repeated(self, times: int) -> "Probe":
        """With every edge there so many times."""
        return self._replace(edge_index=self.edge_index.repeat_interleave(times, dim=1))


@contextmanager
def probing() -> Iterator[None]:
    """Inside, a trial runs on the CPU in full precision, whatever the caller has set, and disturbs no generator."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        seeded(0),
    ):
        yield


def fixed_numbers(*shape: int) -> Tensor:
    """Normal float32 numbers on the CPU, which are the same in every version of every library."""
    return torch.from_numpy(np.random.RandomState(0).normal(size=shape).astype(np.float32))


def tiny_graph(in_channels: int) -> Probe:
    return _part_of_graph(in_channels, list(range(len(NEIGHBOURS))), list(range(len(NEIGHBOURS), SOURCES)))


def few_targets(in_channels: int) -> Probe:
    """The part of the tiny graph that `FEW_TARGETS` need, with its rows numbered afresh."""
    others = {source for target in FEW_TARGETS for source in NEIGHBOURS[target]} - set(FEW_TARGETS)
    return _part_of_graph(in_channels, FEW_TARGETS, sorted(others, reverse=True))


def with_fixed_weights(conv: nn.Module) -> nn.Module:
    """A copy in evaluation mode, in float32 on the CPU, whose saved state is fixed numbers that hide no term.

    A weight that starts at zero would. Buffers get positive numbers, as some are variances.
    """
    twin = copy.deepcopy(conv).to("cpu", torch.float32).eval()
    weights = dict(twin.named_parameters(remove_duplicate=False))
    state = {name: tensor for name, tensor in sorted(twin.state_dict().items()) if tensor.is_floating_point()}
    sizes = [tensor.numel() for tensor in state.values()]
    for (name, tensor), numbers in zip(state.items(), fixed_numbers(sum(sizes)).split(sizes), strict=True):
        inputs = tensor.size(-1) if tensor.dim() else 1
        values = numbers / math.sqrt(inputs) if name in weights else numbers.abs() + 0.5
        tensor.copy_(values.view_as(tensor))
    return twin


def agree(one: Tensor, other: Tensor, share: float = 1e-4) -> bool:
    """To within a share of the largest magnitude."""
    return one.shape == other.shape and bool((one - other).abs().max() <= share * other.abs().max())


def _part_of_graph(in_channels: int, targets: list[int], other_sources: list[int]) -> Probe:
    nodes = [*targets, *other_sources]
    edges = [(nodes.index(source), row) for row, target in enumerate(targets) for source in NEIGHBOURS[target]]
    edge_index = torch.tensor(edges, device="cpu").T.contiguous()
    return Probe(fixed_numbers(SOURCES, in_channels)[nodes], len(targets), edge_index)
