"""`lin_l(aggregate(x_src)) + lin_r(x_dst)` on our kernels, in each order in which it can be computed."""

from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.model import gpu_ops, ops
from sagehop.model.kernels import Activation
from sagehop.model.layers import edgeless
from sagehop.model.layers.layer import Cut, Finished, Footprint, Layer, Messages, Output, Product
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import InputError
from sagehop.sampler.capacity import HopSize

GATHER_COST = 24  # multiply-adds that a core does in the time it reads one number from memory
WINNER_BYTES = 4  # max notes which source gave each of its outputs


class Projection(NamedTuple):
    """A learned layer with ReLU, which each source passes before it is aggregated."""

    weight: Tensor
    bias: Tensor | None


class SAGEWeights(NamedTuple):
    """All that a `SAGEConv` computes with.

    Attributes:
        reduce: mean, sum or max.
        neighbour, bias: Those of `lin_l`.
        root: The weight of `lin_r`, or None if the targets' own features play no part.
        normalize: Whether each output is scaled to unit length.
    """

    reduce: str
    neighbour: Tensor
    bias: Tensor | None
    root: Tensor | None
    projection: Projection | None
    normalize: bool

    @property
    def commutes(self) -> bool:
        """Whether aggregating and multiplying can change places."""
        return self.reduce != "max"

    @property
    def is_linear(self) -> bool:
        """Whether the output is just the sum of an aggregated product, the root's product and the bias."""
        return self.commutes and self.root is not None and self.projection is None and not self.normalize

    def check(self, x_src: Table, x_dst: Table) -> None:
        _check_input(self.neighbour, x_src, "x_src")
        if self.root is not None:
            _check_input(self.root, x_dst, "x_dst")


class FusedSAGE(Layer):
    """One kernel writes `[aggregate | root]`, and one product applies both weights."""

    takes_padding = True
    reduce: str

    def __init__(self, weights: SAGEWeights) -> None:
        self.weights = weights
        self.reduce = weights.reduce
        self.out_channels, self.in_channels = weights.neighbour.shape
        if weights.projection is not None:
            self.message_width = self.in_channels

    def messages(self, table: Table) -> Messages:
        projection = self.weights.projection
        if projection is None:
            return Messages(table, table)
        x = table.dense().to(ops.compute_dtype(table.dtype, table.device))
        projected = ops.linear(x, projection.weight, projection.bias, Activation())
        return Messages(DenseTable(projected), table)

    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        weight = self._aggregates_weight()
        if self.weights.root is not None:
            dtype = ops.compute_dtype(messages.sources.dtype, messages.sources.device)
            weight = gpu_ops.joined(weight, self.weights.root, dtype)
        output = self._product(messages, neighbourhood, weight)
        if not self.weights.normalize:
            return output
        values = output.compute()
        return Finished(torch.nn.functional.normalize(values, dim=-1).to(values.dtype))

    def check(self, table: Table) -> None:
        self.weights.check(table, table)

    def reads_in_place(self, table: Table) -> bool:
        return table.readable_in_place and self.weights.projection is None

    def fastest_for(self, size: HopSize) -> Layer:
        if self.weights.commutes and multiplying_first_pays(size, self.in_channels, self.out_channels):
            return MultiplyFirst(self.weights)
        return self

    def narrowed(self) -> Layer | None:
        if self.weights.is_linear and 2 * self.out_channels < self.in_channels:
            return Premultiplied(self.weights)
        return None

    def cut_before_product(self) -> Cut | None:
        weights = self.weights
        if weights.root is None or weights.bias is None or weights.normalize:
            return None
        return Cut(_OperandsOnly(weights), weights.neighbour, weights.root, weights.bias)

    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        kept = size.targets * 2 * self.in_channels * itemsize  # the operands
        if self.reduce == "max":
            kept += size.targets * self.in_channels * WINNER_BYTES
        if self.weights.projection is not None:
            kept += 3 * size.sources * self.in_channels * itemsize  # the sources' copy, their messages, its gradient
        return Footprint(kept)

    def edge_elements(self, on_gpu: bool) -> int:
        return edge_elements(self.in_channels, on_gpu)

    def _product(self, messages: Messages, neighbourhood: Neighbourhood, weight: Tensor) -> Output:
        first = None
        if neighbourhood.may_end_edgeless and self.weights.root is not None:
            first = edgeless.with_edges(neighbourhood.block, messages.roots)
        if first is None:
            return Product(self._operands(messages, neighbourhood), weight, self.weights.bias)
        operands = self._operands(messages, Neighbourhood(dict.fromkeys(neighbourhood.blocks, first)))
        other_roots = messages.roots.run(first.num_dst, neighbourhood.num_targets).dense()
        return edgeless.TwoProducts(Product(operands, weight, self.weights.bias), other_roots)

    def _operands(self, messages: Messages, neighbourhood: Neighbourhood) -> Tensor:
        """`[aggregate | root]` for each target, or the aggregate alone if there is no root weight."""
        roots = None if self.weights.root is None else messages.roots
        return self._aggregate(messages.sources, neighbourhood, roots)

    def _aggregates_weight(self) -> Tensor:
        return self.weights.neighbour

    def _aggregate(self, sources: Table, neighbourhood: Neighbourhood, roots: Table | None = None) -> Tensor:
        block = neighbourhood.block
        if block.indptr.device != sources.device:
            raise InputError(f"The graph is on {block.indptr.device}, but the features on {sources.device}.")
        return sources.aggregate(block, self.reduce, roots, neighbourhood.rows)


class MultiplyFirst(FusedSAGE):
    """The sources are multiplied by `lin_l` before they are aggregated, so that each edge moves a narrower row.

    Without it, exact inference on Squirrel's 3,148 features takes 3.7x as long.
    """

    def __init__(self, weights: SAGEWeights) -> None:
        super().__init__(weights)
        self.message_width = self.out_channels

    def messages(self, table: Table) -> Messages:
        sources = super().messages(table).sources
        return Messages(DenseTable(sources.linear(self.weights.neighbour)), table)

    def fastest_for(self, size: HopSize) -> Layer:
        return self

    def _aggregates_weight(self) -> Tensor:
        weight = self.weights.neighbour
        return torch.eye(self.out_channels, dtype=weight.dtype, device=weight.device)


class SparseSAGE(MultiplyFirst):
    """For linear weights and sparse input: the roots are multiplied apart too, so that no row is made dense."""

    takes_padding = False

    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        out = self._root_terms(neighbourhood.own_rows(messages.roots))
        out += self._aggregate(messages.sources, neighbourhood)
        if self.weights.bias is not None:
            out += self.weights.bias
        return Finished(out)

    def cut_before_product(self) -> Cut | None:
        return None

    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        messages = size.sources * self.out_channels * itemsize
        aggregates = size.targets * self.out_channels * itemsize
        return Footprint(kept=2 * messages + aggregates)  # with the messages' gradient

    def target_elements(self) -> int:
        return 2 * self.out_channels

    def _root_terms(self, roots: Table) -> Tensor:
        """`lin_r` of the roots, in a tensor that may be overwritten."""
        assert self.weights.root is not None
        return roots.linear(self.weights.root)


class Premultiplied(SparseSAGE):
    """For linear weights: a row's messages are its products with both, so that the wider input need not be kept.

    It serves inference, whose neighbourhoods name their targets' rows.
    """

    def messages(self, table: Table) -> Messages:
        assert self.weights.root is not None
        both = table.linear(torch.cat([self.weights.neighbour, self.weights.root]))
        sources, roots = both.split(self.out_channels, dim=1)
        return Messages(DenseTable(sources.contiguous()), DenseTable(roots.contiguous()))

    def _root_terms(self, roots: Table) -> Tensor:
        return roots.dense()


class _OperandsOnly(FusedSAGE):
    """The layer without its product."""

    def __init__(self, weights: SAGEWeights) -> None:
        super().__init__(weights)
        self.out_channels = 2 * self.in_channels

    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        return Finished(self._operands(messages, neighbourhood))

    def fastest_for(self, size: HopSize) -> Layer:
        return self


def multiplying_first_pays(size: HopSize, wide: int, narrow: int) -> bool:
    """Whether a weight from `wide` to `narrow` channels is cheaper to apply to the sources than to the aggregates."""
    cost_of_a_column = size.edges * GATHER_COST + size.targets * narrow  # to aggregate it, and then multiply it
    aggregating_first = cost_of_a_column * wide
    multiplying_first = cost_of_a_column * narrow + size.sources * wide * (narrow + GATHER_COST)
    if torch.is_grad_enabled():
        multiplying_first *= 2  # only this order has a gradient for each source's message
    return multiplying_first < aggregating_first


def edge_elements(channels: int, on_gpu: bool) -> int:
    """The numbers that the kernels hold at once for each edge."""
    ids = 2  # the source's, and its row
    partial_sums = channels // 64 if on_gpu else 0
    return ids + partial_sums


def _check_input(weight: Tensor, x: Table, name: str) -> None:
    if not x.dtype.is_floating_point or x.width != weight.size(1) or x.device != weight.device:
        raise InputError(
            f"SAGEConv({weight.size(1)}, {len(weight)}) takes {weight.size(1)} floating-point channels on "
            f"{weight.device}, but {name} has {x.width} of {x.dtype} on {x.device}."
        )
