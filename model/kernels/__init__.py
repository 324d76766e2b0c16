"""The model's kernels. They know nothing of autograd, and write only to memory that it has not seen.

Matrices are contiguous, offsets int64 and ids int32. Callers have checked every index and shape.
Half precision accumulates in float32. On a GPU a block may be padded, and a row number of -1 reads zeros.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from sagehop.model.kernels import cpu, plain
from sagehop.model.kernels.adam import AdamTables
from sagehop.model.kernels.columns import Columns
from sagehop.model.kernels.dropout import Activation
from sagehop.model.kernels.normalisation import Normalisation, Normalised, NormGradients
from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.sampler import Block

__all__ = ["Activation", "Columns", "Kernels", "kernels_for", "kernels_to_aggregate"]


class Kernels(Protocol):
    def aggregate(
        self,
        x_src: Tensor,
        block: Block,
        reduce: str,
        x_dst: Tensor | None,
        rows: Tensor | None,
        dtype: torch.dtype,
        for_backward: bool,
        into: Columns | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`[reduce(x_src over each target's edges) | x_dst[rows]]` in `dtype`, and max's winners.

        With no `rows`, target t takes row t. A target with no edges aggregates to zero, and a sum is multiplied
        by `block.scale`. The winners, made only `for_backward`, name each output's first maximal source, or -1.
        A mean is weighted by `block.shares`. The result is a new matrix, or else that of `into`.
        """

    def aggregate_backward(
        self,
        grad: Tensor,
        block: Block,
        reduce: str,
        winners: Tensor | None,
        width: int,
        with_root: bool,
        first: int = 0,
    ) -> Tensor:
        """The gradient of `x_src`, from `width` columns of `grad` that start at `first`.

        `with_root` says that the targets were the first sources, and adds the other columns to them.
        """

    def adam_rows(self, tables: AdamTables, rows: Tensor, grad: Tensor, rate: Tensor) -> None:
        """Update these distinct rows in place, from their float32 gradient. `rate` has the bias correction in it."""

    def mean_log_age(self, ages: Tensor, block: Block, unit: float) -> Tensor:
        """float32 (targets, 1): `aggregate`'s mean of log(1 + age / unit), from a float32 age for each edge."""

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        """`x[rows]`."""

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
        """`activation(x @ weight.T + bias)` in `x`'s dtype."""

    def linear_backward(
        self, grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """The gradients of x (if `for_x`), weight and bias. `activated` is the output, if it was activated."""

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        """ReLU if asked for, then dropout."""

    def activate_backward(self, grad: Tensor, activated: Tensor, scale: float) -> Tensor:
        """`grad * scale` where `activated` is positive, else zero."""

    def column_moments(self, x: Tensor, nodes: Tensor | None) -> Tensor:
        """float64 (3, width): each column's count, sum and sum of squares, without the rows whose node is -1."""

    def normalise(self, x: Tensor, norm: Normalisation, activation: Activation) -> Normalised:
        """`activation(norm(x))` in `x`'s dtype."""

    def norm_parameter_gradients(
        self, grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation
    ) -> Tensor:
        """Only the `parameters` of `normalise_backward`, for a batch norm."""

    def normalise_backward(
        self, grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation, pull: Tensor | None
    ) -> NormGradients:
        """`pull` is given where the statistics are the batch's own: the parameters' gradients over its count."""


def kernels_for(*tensors: Tensor) -> Kernels:
    if backends.on_triton(*tensors):
        devices.require_triton(tensors[0].device)
        from sagehop.model.kernels import gpu

        return gpu
    return cpu if backends.on_numba(*tensors) else plain


def kernels_to_aggregate(tables: Sequence[Tensor], dtype: torch.dtype) -> Kernels:
    """Into an output of `dtype`. The CPU's aggregation reads float16, which its other kernels cannot."""
    others = [table for table in tables if table.dtype != torch.float16 or table.requires_grad]
    return kernels_for(tables[0].new_empty(0, dtype=dtype), *others)
