"""A product's input made of several parts, each written straight into its own columns: `[agg₁ | agg₂ | … | root]`."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Columns, kernels_to_aggregate
from sagehop.runtime.memory import pool
from sagehop.sampler import Block


class Aggregate(NamedTuple):
    """`reduce(x over each target's edges)`."""

    x: Tensor
    block: Block
    reduce: str


class Rows(NamedTuple):
    """The first rows of `x`, one for each target."""

    x: Tensor


Operand = Aggregate | Rows


def side_by_side(operands: Sequence[Operand], num_targets: int, dtype: torch.dtype) -> Tensor:
    """A matrix in `dtype`, with a row for each target. A table that several operands read gets one gradient."""
    tables = {id(operand.x): operand.x for operand in operands}
    places = [list(tables).index(id(operand.x)) for operand in operands]
    for operand in operands:
        if isinstance(operand, Aggregate):
            operand.block.check()
    inputs = [ops.as_input(table) for table in tables.values()]
    return _SideBySide.apply(_Layout.of(operands, places, num_targets, dtype), *inputs)


class _Part(NamedTuple):
    """An operand without its tensor, which is the input numbered `table`. With no `block` it is `Rows`."""

    table: int
    columns: slice
    block: Block | None
    reduce: str


class _Layout(NamedTuple):
    parts: list[_Part]
    num_targets: int
    dtype: torch.dtype

    @classmethod
    def of(cls, operands: Sequence[Operand], tables: Sequence[int], num_targets: int, dtype: torch.dtype) -> "_Layout":
        ends = itertools.accumulate(operand.x.size(1) for operand in operands)
        parts = []
        for operand, table, end in zip(operands, tables, ends, strict=True):
            columns = slice(end - operand.x.size(1), end)
            if isinstance(operand, Aggregate):
                parts.append(_Part(table, columns, operand.block, operand.reduce))
            else:
                parts.append(_Part(table, columns, None, ""))
        return cls(parts, num_targets, dtype)


class _SideBySide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: ops.Context, layout: _Layout, *tables: Tensor) -> Tensor:
        learns = ctx.needs_input_grad[1:]
        width = layout.parts[-1].columns.stop
        out = pool.empty(layout.num_targets, width, dtype=layout.dtype, device=tables[0].device)
        ctx.kernels = kernels_to_aggregate(tables, out.dtype)
        winners = []
        for table, columns, block, reduce in layout.parts:
            won = None
            if block is None:
                out[:, columns] = tables[table][: layout.num_targets]
            else:
                into = Columns(out, columns.start)
                _, won = ctx.kernels.aggregate(tables[table], block, reduce, None, None, out.dtype, learns[table], into)
            winners.append(won)
        ctx.save_for_backward(*winners)
        ctx.layout = layout
        ctx.shapes = [table.shape for table in tables]
        return out

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        learns = ctx.needs_input_grad[1:]
        grad = grad.contiguous()
        totals: dict[int, Tensor] = {}
        parts = [(part, won) for part, won in zip(ctx.layout.parts, ops.saved(ctx), strict=True) if learns[part.table]]
        for (table, columns, block, reduce), winners in parts:
            if block is not None:
                width = columns.stop - columns.start
                own = ctx.kernels.aggregate_backward(grad, block, reduce, winners, width, False, columns.start)
                totals[table] = totals[table].add_(own) if table in totals else own
        for (table, columns, block, _), _ in parts:
            if block is None:
                if table not in totals:
                    totals[table] = pool.empty(*ctx.shapes[table], dtype=grad.dtype, device=grad.device).zero_()
                totals[table][: len(grad)] += grad[:, columns]
        return None, *(totals.get(table) for table in range(len(learns)))
