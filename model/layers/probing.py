"""Learning what a layer that is not ours does, by running it on a tiny graph."""

import copy
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model.layers.sums import Sums, parts_of
from sagehop.runtime.process.generators import seeded
from sagehop.sampler.capacity import HopSize

# Each target's sources. The first three targets read only the first eight sources, and not the most edges.
NEIGHBOURS: list[list[int]] = [[1, 6, 7], [4], [], [0, 2, 8, 9, 11], [3, 10], [1, 6, 9, 10]]
SOURCES = 12
FEW_TARGETS, THEIR_SOURCES = 3, 8
ROUNDING = 1e-4  # of an output's largest magnitude
TRAITS = "sagehop_traits"  # the attribute under which a module keeps them, so that they follow its copies


class Probe(NamedTuple):
    """A layer's input, whose targets are its first sources."""

    x: Tensor
    num_dst: int
    edge_index: Tensor

    def run(self, conv: nn.Module) -> Tensor:
        return conv((self.x, self.x[: self.num_dst]), self.edge_index)


class Traits(NamedTuple):
    """What was found when a layer was built: its sums, and the numbers that it holds for each edge."""

    sums: Sums
    edge_elements: int


class BytesOfEach(NamedTuple):
    target: int
    edge: int
    source: int


def traits_of(conv: nn.Module) -> Traits:
    return getattr(conv, TRAITS, Traits(sums={}, edge_elements=0))


def fixed_numbers(*shape: int) -> Tensor:
    """Normal float32 numbers on the CPU, which are the same in every version of every library."""
    return torch.from_numpy(np.random.RandomState(0).normal(size=shape).astype(np.float32))


def tiny_graph(conv: nn.Module, in_channels: int) -> Probe:
    """On the device of the layer's weights, and in their type."""
    like = next(conv.parameters(), torch.empty(0))
    x = fixed_numbers(SOURCES, in_channels).to(like.device, like.dtype)
    edges = [(source, target) for target, sources in enumerate(NEIGHBOURS) for source in sources]
    return Probe(x, len(NEIGHBOURS), torch.tensor(edges, device=like.device).T.contiguous())


def is_local(conv: nn.Module, probe: Probe) -> bool:
    """Whether a target's output is the same when other targets and their sources are left out."""
    edges_of_few = probe.edge_index[:, probe.edge_index[1] < FEW_TARGETS]
    few = Probe(probe.x[:THEIR_SOURCES], FEW_TARGETS, edges_of_few)
    return _agree(few.run(conv), probe.run(conv)[:FEW_TARGETS])


def find_sums(conv: nn.Module, probe: Probe) -> Sums:
    """The aggregates that double when every edge is there twice. Attention also adds up, but its weights halve."""
    once = _aggregates(conv, probe)
    twice = _aggregates(conv, probe._replace(edge_index=probe.edge_index.repeat_interleave(2, dim=1)))
    sums = {}
    for name, aggregate in once.items():
        count = len(parts_of(conv.get_submodule(name)))
        pairs = zip(aggregate.chunk(count, dim=-1), twice[name].chunk(count, dim=-1), strict=True)
        is_sum = [bool(single.any()) and _agree(double, 2 * single) for single, double in pairs]
        if any(is_sum) and len(aggregate) == probe.num_dst:
            sums[name] = is_sum
    return sums


def bytes_of_each(conv: nn.Module, in_channels: int) -> BytesOfEach:
    """What a training pass holds for one more target, edge or source, from the tensors that autograd saves."""
    base, step = HopSize(targets=8, edges=64, sources=32), 8
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"), seeded(0):
        twin = copy.deepcopy(conv).to("cpu", torch.float32).train()
        saved = _saved_bytes(twin, in_channels, base)

        def slope(larger: HopSize) -> int:
            return max(0, _saved_bytes(twin, in_channels, larger) - saved) // step

        gathered_row = in_channels * torch.float32.itemsize  # a plain sum makes it, but need not save it
        return BytesOfEach(
            target=slope(base._replace(targets=base.targets + step)),
            edge=max(gathered_row, slope(base._replace(edges=base.edges + step))),
            source=max(gathered_row, slope(base._replace(sources=base.sources + step))),
        )


def _agree(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool((one - other).abs().max() <= ROUNDING * other.abs().max())


def _aggregates(conv: nn.Module, probe: Probe) -> dict[str, Tensor]:
    """What each aggregator of the layer's message passing gives, by its name."""
    passing = [module for module in conv.modules() if isinstance(module, pyg.MessagePassing)]
    aggregators = {module.aggr_module for module in passing}
    names = {module: name for name, module in conv.named_modules() if module in aggregators}
    found: dict[str, Tensor] = {}

    def note(aggregator: nn.Module, inputs: object, output: Tensor) -> None:
        found[names[aggregator]] = output.clone()  # the layer may go on to edit it

    with ExitStack() as hooks:
        for aggregator in names:
            hooks.enter_context(aggregator.register_forward_hook(note))
        probe.run(conv)
    return found


def _saved_bytes(conv: nn.Module, in_channels: int, size: HopSize) -> int:
    storages: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            storages[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    edges = torch.arange(size.edges)
    edge_index = torch.stack([edges % size.sources, edges * size.targets // size.edges])
    probe = Probe(fixed_numbers(size.sources, in_channels).requires_grad_(), size.targets, edge_index)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        probe.run(conv)
    return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())
