"""Outputs that are too wide to hold for every node, such as the logits of 100,000 classes.

The last layer ends with one product, of `[aggregate | root]` and its weights. Where that input is the narrower,
it is kept in place of the outputs, and the product is made for a few nodes or a few outputs at a time.
"""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.network import Network
from sagehop.runtime.memory import pool

NARROW = 256  # up to this many outputs are always held whole
CELLS = 1 << 23  # of outputs that are made at once; with fewer, reading the weights would take longer than the product

ALL = slice(None)


def spans(count: int, cells_each: int) -> list[slice]:
    """`range(count)` in runs of about `CELLS` cells."""
    step = max(1, CELLS // max(1, cells_each))
    return [slice(start, start + step) for start in range(0, count, step)]


def largest(values: Tensor) -> Tensor:
    """The largest magnitude, in float32 at least, or NaN if there is one."""
    ends = torch.stack(torch.aminmax(values.detach()))
    return ends.abs().max().to(torch.promote_types(values.dtype, torch.float32))


@dataclass(frozen=True)
class Outputs:
    """A model's (nodes, width) outputs, which are read a part at a time."""

    held: Tensor

    def __len__(self) -> int:
        return len(self.held)

    @property
    def width(self) -> int:
        return self.held.size(1)

    def part(self, rows: slice = ALL, columns: slice = ALL) -> Tensor:
        return self.held[rows, columns]

    def bound(self) -> float:
        """No output's magnitude is above this. It is not finite if one may not be."""
        return float(largest(self.held))

    def cpu(self) -> "Outputs":
        return Outputs(self.held.cpu())


@dataclass(frozen=True)
class DeferredOutputs(Outputs):
    """What is held is the last product's input, whose columns go with each of `weights` in turn.

    A part is computed when it is read, in float32.
    """

    weights: tuple[Tensor, ...]
    bias: Tensor

    @property
    def width(self) -> int:
        return len(self.bias)

    def part(self, rows: slice = ALL, columns: slice = ALL) -> Tensor:
        held = self.held[rows].float()
        bias = self.bias[columns]
        if len(self.weights) == 1:  # a typed model's, which must round alike however many rows there are
            return ops.linear(held, self.weights[0][columns], bias, None)
        aggregated, root = held.chunk(2, dim=1)
        neighbour_weight, root_weight = self.weights
        # Pooled, as the C allocator puts small results into each freed chunk, which it then cannot reuse.
        outputs = pool.empty(len(root), len(bias), dtype=torch.float32, device=root.device)
        torch.addmm(bias, aggregated, neighbour_weight[columns].T, out=outputs)
        return outputs.addmm_(root, root_weight[columns].T)

    def bound(self) -> float:
        weight = sum(map(largest, self.weights))
        return float(largest(self.held) * weight * self.held.size(1) + largest(self.bias))

    def cpu(self) -> "DeferredOutputs":
        return DeferredOutputs(self.held.cpu(), tuple(weight.cpu() for weight in self.weights), self.bias.cpu())


class Head:
    """A network, cut before its last product if that saves memory.

    Attributes:
        body: Gives what is held for each node.
    """

    def __init__(self, network: Network) -> None:
        last = network.last
        cut = last.join.cut_before_product(last.layers)
        is_wide = cut is not None and last.out_channels > max(NARROW, cut.join.out_channels(cut.layers))
        self._cut = cut if is_wide and len(network.stages[-1]) == 1 else None
        self.body = network
        if self._cut is not None:
            operands = dataclasses.replace(last, join=self._cut.join, layers=self._cut.layers)
            self.body = dataclasses.replace(network, stages=[*network.stages[:-1], {last.node_type: operands}])

    @property
    def defers(self) -> bool:
        return self._cut is not None

    def outputs(self, held: Tensor) -> Outputs:
        """The network's outputs, from the body's."""
        cut = self._cut
        if cut is None:
            return Outputs(held)
        return DeferredOutputs(held, tuple(weight.detach() for weight in cut.weights), cut.bias.detach())
