"""Features that are kept in float16, for a model in float32."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables.dense import DenseTable, moved
from sagehop.runtime.memory import pinned, pool

if TYPE_CHECKING:
    from scipy.sparse import csc_array

WIDENED_AT_ONCE = 1 << 22  # elements


class HalfTable(DenseTable):
    """It counts as float32. The aggregation widens each row as it reads it, and all else a few rows at a time."""

    is_half = True

    def __init__(self, tensor: Tensor, *, in_host: bool = False) -> None:
        super().__init__(tensor)
        self.dtype = torch.float32
        self.in_host = in_host

    def take(self, rows: Tensor) -> DenseTable:
        return DenseTable(super().take(rows).dense().float())

    def run(self, start: int, stop: int) -> DenseTable:
        return DenseTable(self._tensor[start:stop].float())

    def dense(self) -> Tensor:
        return self._tensor.float()

    def linear(self, weight: Tensor) -> Tensor:
        if torch.is_grad_enabled():  # the backward pass needs the widened rows anyway
            return self.run(0, len(self)).linear(weight)
        out = pool.table(len(self), len(weight), dtype=ops.compute_dtype(self.dtype, self.device), device=self.device)
        return self._filled(out, lambda rows: rows.linear(weight))

    def column_magnitudes(self) -> Tensor:
        return super().column_magnitudes().float()

    def by_column(self) -> "csc_array":
        return self.run(0, len(self)).by_column()

    def scaled(self, scaling: FeatureScaling) -> "HalfTable":
        return self._edited(lambda rows: rows.scaled(scaling).dense())

    def normalized(self) -> "HalfTable":
        return self._edited(lambda rows: rows.normalized().dense())

    def dropped(self, dropout: Activation) -> DenseTable:
        return self.run(0, len(self)).dropped(dropout)

    def placed(self, device: torch.device, *, in_host: bool, dtype: torch.dtype = torch.float32) -> "HalfTable":
        """It stays float16."""
        return HalfTable(moved(self._tensor, device, in_host=in_host), in_host=in_host)

    def placed_bytes(self, dtype: torch.dtype) -> int:
        return self.nbytes

    def _edited(self, edit: Callable[[DenseTable], Tensor]) -> "HalfTable":
        allocate = pinned.empty if self.in_host else pool.table
        out = allocate(*self.shape, dtype=torch.float16, device=self.device)
        return HalfTable(self._filled(out, edit), in_host=self.in_host)

    def _filled(self, out: Tensor, function: Callable[[DenseTable], Tensor]) -> Tensor:
        step = max(1, WIDENED_AT_ONCE // max(1, self.width))
        for start in range(0, len(self), step):
            out[start : start + step] = function(self.run(start, start + step))
        return out
