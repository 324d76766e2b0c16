"""A learned row for each node, of which a step reads and updates only a few."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.tables.dense import DenseTable
from sagehop.runtime.memory import pool


class Touched(NamedTuple):
    """The int32 numbers of some rows, with -1 for padding, and the copy of them that takes their gradient."""

    rows: Tensor
    values: Tensor


class IdEmbedding(nn.Module):
    """The rows start as zeros, which is also what a node gets that training never reached.

    `weight` is a buffer, so that nothing which runs over a model's parameters has a cost that grows with it.

    Attributes:
        touched: What the last forward pass with gradients read. `RowAdam` updates those rows.
    """

    weight: Tensor

    def __init__(self, num_nodes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", pool.table(num_nodes, width, dtype=torch.float32).zero_())
        self.touched: Touched | None = None


class LearnedTable(DenseTable):
    def __init__(self, embedding: IdEmbedding) -> None:
        super().__init__(embedding.weight)
        self._embedding = embedding

    @property
    def readable_in_place(self) -> bool:
        return not torch.is_grad_enabled()

    def take(self, rows: Tensor) -> DenseTable:
        values = ops.take(self.dense(), rows)
        if torch.is_grad_enabled():
            self._embedding.touched = Touched(rows, values.requires_grad_())
        return DenseTable(values)
