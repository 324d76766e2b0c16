"""A layer over several edge types: `sum of lin_l[type](aggregate[type]) + lin_r(root) + lin_context(context)`.

Each summand is a *term*: some columns, and the weight for them. One product applies all the weights.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.model import ops
from sagehop.model.layers.context import Context
from sagehop.model.layers.join import Join, JoinCut, Layers
from sagehop.model.layers.layer import Finished, Footprint, Layer, Messages, Output, Product
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.layers.sage import WINNER_BYTES, edge_elements, multiplying_first_pays
from sagehop.model.operands import Aggregate, Operand, Rows, side_by_side
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import InputError
from sagehop.sampler import Block
from sagehop.sampler.capacity import HopSize


class Term(NamedTuple):
    operand: Operand
    weight: Tensor


class EdgeLayer(Layer):
    """One edge type's part of the sum. `weight` is its `lin_l`."""

    takes_padding = True
    reduce: str

    def __init__(self, weight: Tensor, reduce: str) -> None:
        self.weight = weight
        self.reduce = reduce
        self.out_channels, self.in_channels = weight.shape

    @abstractmethod
    def term(self, sources: Table, block: Block) -> Term: ...

    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        return _product([self.term(messages.sources, neighbourhood.block)], None, neighbourhood.num_targets)

    def check(self, table: Table) -> None:
        _check_input(self.weight, table)

    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        winner_bytes = WINNER_BYTES if self.reduce == "max" else 0
        messages = 2 * size.sources * (self.message_width or 0) * itemsize  # with their gradient
        return Footprint(messages + size.targets * self.target_elements() * (itemsize + winner_bytes))

    def edge_elements(self, on_gpu: bool) -> int:
        return edge_elements(self.in_channels, on_gpu)

    def target_elements(self) -> int:
        return self.message_width or self.in_channels


class AggregateFirst(EdgeLayer):
    """The usual order. With `keeps_order` it is never swapped, so that no rounding depends on a batch's size."""

    def __init__(self, weight: Tensor, reduce: str, *, keeps_order: bool) -> None:
        super().__init__(weight, reduce)
        self._may_swap = reduce != "max" and not keeps_order

    def term(self, sources: Table, block: Block) -> Term:
        return Term(Aggregate(sources.stored(), block, self.reduce), self.weight)

    def reads_in_place(self, table: Table) -> bool:
        return table.readable_in_place

    def fastest_for(self, size: HopSize) -> Layer:
        if self._may_swap and multiplying_first_pays(size, self.in_channels, self.out_channels):
            return ProductFirst(self.weight, self.reduce)
        return self


class ProductFirst(EdgeLayer):
    """For a mean or a sum of sources that are sparse, or much wider than the output."""

    def __init__(self, weight: Tensor, reduce: str) -> None:
        super().__init__(weight, reduce)
        self.message_width = self.out_channels

    def messages(self, table: Table) -> Messages:
        return Messages(DenseTable(table.linear(self.weight)), table)

    def term(self, sources: Table, block: Block) -> Term:
        return Term(Aggregate(sources.dense(), block, self.reduce), _identity_for(self.weight))


class Featureless(EdgeLayer):
    """Each source has the one feature 1, so the aggregate follows from the block alone."""

    def term(self, sources: Table, block: Block) -> Term:
        if block.shares is not None:
            each_edge = block.from_rows(torch.zeros_like(block.indices), num_src=1)
            return Term(Aggregate(self.weight.new_ones(1, 1), each_edge, self.reduce), self.weight)
        column = block.degrees() if self.reduce == "sum" else block.indptr.diff() > 0
        return Term(Rows(column.to(self.weight)[:, None]), self.weight)

    def check(self, table: Table) -> None:
        _check_featureless(table)

    def reads_in_place(self, table: Table) -> bool:
        return True


class Summed(Join):
    """`root` and `bias` are `lin_r`'s. Targets that are `featureless` have the one feature 1."""

    def __init__(self, root: Tensor, bias: Tensor, context: Context | None, *, featureless: bool) -> None:
        self._root = root
        self._bias = bias
        self._context = context
        self._featureless = featureless

    def __call__(
        self, layers: Layers, sources: Mapping[EdgeType, Table], roots: Table, neighbourhood: Neighbourhood
    ) -> Output:
        terms = []
        for edge_type, layer in layers.items():
            assert isinstance(layer, EdgeLayer)
            terms.append(layer.term(sources[edge_type], neighbourhood.blocks[edge_type]))
        terms.append(self._root_term(roots, neighbourhood))
        if self._context is not None:
            terms.append(Term(Rows(self._context.columns(neighbourhood)), self._context.weight))
        return self._output(_product(terms, self._bias, neighbourhood.num_targets))

    def out_channels(self, layers: Layers) -> int:
        return len(self._root)

    def target_elements(self, layers: Layers) -> int:
        return max(self.out_channels(layers), self._operands_width(layers))

    def footprint(self, layers: Layers, targets: int, itemsize: int) -> Footprint:
        return Footprint(kept=targets * self._own_width() * itemsize)

    def check(self, roots: Table) -> None:
        if self._featureless:
            _check_featureless(roots)
        else:
            _check_input(self._root, roots)

    def cut_before_product(self, layers: Layers) -> JoinCut | None:
        if any(layer.message_width is not None for layer in layers.values()):
            return None
        weights = [layer.weight for layer in layers.values() if isinstance(layer, EdgeLayer)]
        weights += [self._root] if self._context is None else [self._root, self._context.weight]
        operands = _OperandsOnly(self._root, self._bias, self._context, featureless=self._featureless)
        return JoinCut(operands, layers, (torch.cat(weights, dim=1),), self._bias)

    def _output(self, product: Product) -> Output:
        return product

    def _sparse_root_term(self, own_rows: Table) -> Term:
        return Term(Rows(own_rows.linear(self._root)), _identity_for(self._root))

    def _root_term(self, roots: Table, neighbourhood: Neighbourhood) -> Term:
        if self._featureless:
            return Term(Rows(self._root.new_ones(neighbourhood.num_targets, 1)), self._root)
        if roots.is_sparse:
            return self._sparse_root_term(neighbourhood.own_rows(roots))
        x, rows = roots.locate(neighbourhood.rows)
        if rows is None:
            return Term(Rows(x), self._root)
        # As a sum over one edge each, the rows go straight to their columns. Padding reads any row.
        return Term(Aggregate(x, Block.one_edge_each(rows.clamp(min=0), len(x)), "sum"), self._root)

    def _operands_width(self, layers: Layers) -> int:
        return self._own_width() + sum(layer.target_elements() for layer in layers.values())

    def _own_width(self) -> int:
        return self._root.size(1) + (0 if self._context is None else self._context.weight.size(1))


class _OperandsOnly(Summed):
    """The sum without its product."""

    def out_channels(self, layers: Layers) -> int:
        return self._operands_width(layers)

    def _output(self, product: Product) -> Output:
        return Finished(product.x)

    def _sparse_root_term(self, own_rows: Table) -> Term:
        return Term(Rows(own_rows.dense()), self._root)


def _product(terms: list[Term], bias: Tensor | None, num_targets: int) -> Product:
    weight = torch.cat([term.weight for term in terms], dim=1)
    dtype = ops.compute_dtype(weight.dtype, weight.device)
    return Product(side_by_side([term.operand for term in terms], num_targets, dtype), weight, bias)


def _identity_for(weight: Tensor) -> Tensor:
    """The weight of columns that have been through `weight` already."""
    return torch.eye(len(weight), dtype=weight.dtype, device=weight.device)


def _check_input(weight: Tensor, table: Table) -> None:
    if not table.dtype.is_floating_point or table.width != weight.size(1) or table.device != weight.device:
        raise InputError(
            f"The model takes {weight.size(1)} floating-point features on {weight.device}, but is given "
            f"{table.width} of {table.dtype} on {table.device}."
        )


def _check_featureless(table: Table) -> None:
    if table.width != 0:
        raise InputError(f"The model takes no features for a node type that is given {table.width}.")
