"""Outputs that are too wide to hold for every node, such as the logits of 100,000 classes.

The last layer ends with one product, of `[aggregate | root]` and its weights. Where that input is the narrower,
it is kept in place of the outputs, and the product is made for a few nodes or a few outputs at a time.
"""

import copy
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model.conv import SAGEConv
from sagehop.model.graphsage import GraphSAGE
from sagehop.runtime.memory import pool

M = TypeVar("M", bound=nn.Module)

NARROW = 256  # up to this many outputs are always held whole
CELLS = 1 << 23  # of outputs that are made at once; with fewer, reading the weights would take longer than the product


def held_width(inputs: int, outputs: int) -> int:
    """The numbers that are kept for each node, for a last layer of these widths."""
    return outputs if outputs <= NARROW else min(outputs, 2 * inputs)


def spans(count: int, cells_each: int) -> list[slice]:
    """`range(count)` in runs of about `CELLS` cells."""
    step = max(1, CELLS // max(1, cells_each))
    return [slice(start, start + step) for start in range(0, count, step)]


@dataclass(frozen=True)
class DeferredOutputs:
    """A (nodes, outputs) table, of which `[rows]` and `[rows, columns]` compute a slice, in float32."""

    operands: Tensor
    layer: SAGEConv

    def __len__(self) -> int:
        return len(self.operands)

    def size(self, dim: int) -> int:
        return (len(self), self.layer.out_channels)[dim]

    def __getitem__(self, where: slice | tuple[slice, slice]) -> Tensor:
        rows, columns = where if isinstance(where, tuple) else (where, slice(None))
        aggregated, root = self.operands[rows].float().chunk(2, dim=1)
        lin_l, lin_r = self.layer.lin_l, self.layer.lin_r
        bias = lin_l.bias[columns]
        # Pooled, as the C allocator puts small results into each freed chunk, which it then cannot reuse.
        outputs = pool.empty(len(root), len(bias), dtype=torch.float32, device=root.device)
        with torch.no_grad():
            torch.addmm(bias, aggregated, lin_l.weight[columns].T, out=outputs)
            return outputs.addmm_(root, lin_r.weight[columns].T)

    def bound(self) -> float:
        """No output's magnitude is above this. It is not finite if one may not be."""
        lin_l, lin_r = self.layer.lin_l, self.layer.lin_r
        weight = largest(lin_l.weight) + largest(lin_r.weight)
        return float(largest(self.operands) * weight * self.operands.size(1) + largest(lin_l.bias))


Outputs = Tensor | DeferredOutputs


class Head:
    """A model as `fit` makes it, cut before its last product if that saves memory.

    Attributes:
        body: Gives what is kept for each node. It has the model's own weights, and so follows its training.
    """

    def __init__(self, model: GraphSAGE) -> None:
        *hidden, last = cast(list[SAGEConv], model.convs)
        self.body, self._deferred = model, None
        if held_width(last.in_channels, last.out_channels) < last.out_channels:
            self._deferred, passing = last, _passing_on(last)
            self.body = _replica(model, convs=nn.ModuleList([*hidden, passing]))
            self.body.out_channels = passing.out_channels

    def outputs(self, held: Tensor) -> Outputs:
        """The model's outputs, from the body's."""
        return held if self._deferred is None else DeferredOutputs(held, self._deferred)


def largest(values: Tensor) -> Tensor:
    """The largest magnitude, in float32 at least, or NaN if there is one."""
    ends = torch.stack(torch.aminmax(values.detach()))
    return ends.abs().max().to(torch.promote_types(values.dtype, torch.float32))


def _passing_on(layer: SAGEConv) -> SAGEConv:
    """`layer` with weights that make its output `[aggregate | root]`."""
    width = layer.in_channels
    identity = torch.eye(2 * width, device=layer.lin_l.weight.device)
    linears = {}
    for name, weight in zip(("lin_l", "lin_r"), identity.chunk(2, dim=1), strict=True):
        with torch.random.fork_rng(devices=[]):
            linears[name] = pyg.Linear(width, 2 * width, bias=False)
        linears[name].weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    passing = _replica(layer, **linears)
    passing.out_channels = 2 * width
    return passing


def _replica(module: M, **children: nn.Module) -> M:
    """A module with the same weights and children, but for those given."""
    twin = copy.copy(module)
    twin._modules = {**module._modules, **children}
    return twin
