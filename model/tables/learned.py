"""A learned row for each node, of which a step reads and updates only a few."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.tables.dense import DenseTable
from sagehop.model.tables.table import FeatureTable
from sagehop.runtime.memory import pool

ROWS_AT_ONCE = 1 << 14


class Touched(NamedTuple):
    """The int32 numbers of some rows, with -1 for padding, and their gradient."""

    rows: Tensor
    grad: Tensor


class IdEmbedding(nn.Module):
    """The rows start as zeros, which is also what a node gets that a run never saw.

    `weight` is a buffer, so that nothing which runs over a model's parameters has a cost that grows with it.

    Attributes:
        touched: What each backward pass has found since `RowAdam`'s last step. With no `RowAdam` it is None, and the
            rows stay as they are.
    """

    weight: Tensor

    def __init__(self, num_nodes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", pool.table(num_nodes, width, dtype=torch.float32).zero_())
        self.touched: list[Touched] | None = None

    def collect(self, rows: Tensor, values: Tensor) -> None:
        """Take over the gradient of `values`, which are a copy of these rows."""
        if self.touched is not None:
            self.touched.append(Touched(rows, torch.zeros_like(values) if values.grad is None else values.grad))
        values.grad = None


class LearnedTable(DenseTable):
    def __init__(self, embedding: IdEmbedding) -> None:
        super().__init__(embedding.weight)
        self._embedding = embedding

    @property
    def readable_in_place(self) -> bool:
        return not torch.is_grad_enabled()

    def take(self, rows: Tensor) -> DenseTable:
        values = ops.take(self._embedding.weight, rows)
        if torch.is_grad_enabled():
            values.requires_grad_().register_post_accumulate_grad_hook(partial(self._embedding.collect, rows))
        return DenseTable(values)


class LearnedWithFeatures(LearnedTable):
    """Each learned row plus `weight` times its node's `features`, after those have been through `transform`."""

    def __init__(
        self,
        embedding: IdEmbedding,
        features: FeatureTable,
        transform: Callable[[FeatureTable], FeatureTable],
        weight: Tensor,
    ) -> None:
        super().__init__(embedding)
        self._features = features
        self._transform = transform
        self._weight = weight

    @property
    def readable_in_place(self) -> bool:
        return False

    def take(self, rows: Tensor) -> DenseTable:
        projected = self._transform(self._features.take(rows)).linear(self._weight)
        return DenseTable(ops.add(super().take(rows).dense(), projected))

    def stored(self) -> Tensor:
        return self.dense()

    def dense(self) -> Tensor:
        out = pool.table(*self.shape, dtype=self.dtype, device=self.device)
        every_row = torch.arange(len(self), dtype=torch.int32, device=self.device)
        for rows, part in zip(every_row.split(ROWS_AT_ONCE), out.split(ROWS_AT_ONCE), strict=True):
            part.copy_(self.take(rows).dense())
        return out
