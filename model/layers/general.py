"""Layers that need their sources as the dense rows of one tensor, with the targets first."""

from abc import abstractmethod
from contextlib import ExitStack

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.layers.layer import IGNORES_WEIGHTS, Cut, Finished, Footprint, Layer, Messages, Output
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.layers.sums import scaling_sums
from sagehop.model.layers.traits import bytes_of_each, refuse_sampling, traits_of
from sagehop.model.modes import evaluating
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import InputError
from sagehop.sampler.capacity import HopSize


class OnDenseRows(Layer):
    """Each update copies out the rows that it uses, so no whole table is ever made dense or read from disk."""

    uses_weights = False

    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        table = messages.sources
        if neighbourhood.block.shares is not None and not self.uses_weights:
            raise InputError(IGNORES_WEIGHTS)
        if neighbourhood.rows is not None:
            neighbourhood, used_rows = neighbourhood.compacted()
            table = table.take(used_rows)
        return self._update_rows(table.dense(), neighbourhood)

    def edge_elements(self, on_gpu: bool) -> int:
        return self.in_channels

    @abstractmethod
    def _update_rows(self, x: Tensor, neighbourhood: Neighbourhood) -> Output: ...


class Densified(OnDenseRows):
    """A layer for dense input, on sparse features."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self.uses_weights = True
        self.in_channels = layer.in_channels
        self.out_channels = layer.out_channels

    def check(self, table: Table) -> None:
        self._layer.check(table)

    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        dense_rows = Footprint(kept=size.sources * self.in_channels * torch.float32.itemsize)
        return dense_rows.then(self._layer.footprint(size, itemsize))

    def _update_rows(self, x: Tensor, neighbourhood: Neighbourhood) -> Output:
        layer = self._layer.fastest_for(neighbourhood.size)
        return layer.update(layer.messages(DenseTable(x)), neighbourhood)


class CalledLayer(OnDenseRows):
    """A module that is called as PyG's bipartite layers are: `conv((x_src, x_dst), edges)`."""

    def __init__(self, conv: nn.Module, in_channels: int, out_channels: int) -> None:
        self._conv = conv
        self.in_channels = in_channels
        self.out_channels = out_channels

    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        """In float32 whatever the precision, as PyG's layers do much of their work in it."""
        each = bytes_of_each(self._conv, self.in_channels)
        kept = each.target * size.targets + each.edge * size.edges + each.source * size.sources
        return Footprint(kept, transient=kept // 2)


class UnfusedSAGE(CalledLayer):
    """A `SAGEConv` whose call cannot be skipped. It takes a block, and scales its own sums."""

    def _update_rows(self, x: Tensor, neighbourhood: Neighbourhood) -> Output:
        block = neighbourhood.block
        edges = block if neighbourhood.edge_index is None else neighbourhood.edge_index
        return Finished(self._conv((x, x[: block.num_dst]), edges))


class LSTMSAGE(UnfusedSAGE):
    """A `SAGEConv` with an LSTM as its aggregator, and otherwise as PyG makes it by default."""

    _conv: pyg.SAGEConv

    def cut_before_product(self) -> Cut | None:
        lin_l, lin_r = self._conv.lin_l, self._conv.lin_r
        operands = _LSTMOperands(self._conv, self.in_channels, 2 * self.in_channels)
        return Cut(operands, lin_l.weight, lin_r.weight, lin_l.bias)


class _LSTMOperands(LSTMSAGE):
    def _update_rows(self, x: Tensor, neighbourhood: Neighbourhood) -> Output:
        block = neighbourhood.block
        roots = x[: block.num_dst]
        aggregates = self._conv.propagate(block.edge_index, x=(x, roots), size=block.size)
        return Finished(torch.cat([aggregates, roots], dim=1))


class OwnLayer(CalledLayer):
    """Any other of PyG's layers, or one of the user's. It takes an `edge_index`."""

    def __init__(self, conv: nn.Module, in_channels: int) -> None:
        self._traits = traits_of(conv, in_channels)
        super().__init__(conv, in_channels, self._traits.out_channels)

    def edge_elements(self, on_gpu: bool) -> int:
        return max(self.in_channels, self.out_channels, self._traits.edge_elements)

    def _update_rows(self, x: Tensor, neighbourhood: Neighbourhood) -> Output:
        block = neighbourhood.block
        dtype = ops.compute_dtype(x.dtype, x.device)
        if block.num_dst == 0:  # a rank's share may be empty, which not every layer expects
            return Finished(self._no_rows(x).to(dtype))
        if self._traits.needs_every_edge and block.scale is not None:
            raise refuse_sampling(self._conv)
        with ExitStack() as during_call:
            if self._traits.sums and block.scale is not None:
                during_call.enter_context(scaling_sums(self._conv, self._traits.sums, block.scale))
            if block.num_dst == 1 or block.num_edges == 1:  # one row has no statistics, so it takes the running ones
                for module in self._conv.modules():
                    if isinstance(module, nn.BatchNorm1d):
                        during_call.enter_context(evaluating(module))
            out = self._conv((x, x[: block.num_dst]), _edge_index(neighbourhood))
        return Finished(out.to(dtype))

    def _no_rows(self, x: Tensor) -> Tensor:
        """An empty output that depends on the input and the weights, so that the backward pass reaches them all."""
        nothing = sum(tensor.flatten()[:0].sum() for tensor in (x, *self._conv.parameters()))
        return x.new_zeros(0, self.out_channels) + nothing


def _edge_index(neighbourhood: Neighbourhood) -> Tensor:
    """Its edges, with every self-loop from a row to that very row, which is how PyG's layers know one.

    In a block, a node that is a target twice has both its self-loops from its first copy.
    """
    if neighbourhood.edge_index is not None:
        return neighbourhood.edge_index
    edge_index, nodes = neighbourhood.block.edge_index, neighbourhood.nodes
    if nodes is None:
        return edge_index
    sources, targets = edge_index
    from_a_target = sources < len(nodes)
    is_loop = from_a_target & (nodes[sources.clamp(max=len(nodes) - 1)] == nodes[targets])
    return torch.stack([torch.where(is_loop, targets, sources), targets])
