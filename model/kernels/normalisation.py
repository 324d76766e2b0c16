"""What defines a layer or batch norm, for every implementation of the kernels."""

from typing import NamedTuple

from torch import Tensor


class Normalisation(NamedTuple):
    """`(x - mean) * spread * weight + bias`, where the spread is `1 / sqrt(variance + eps)`.

    Attributes:
        weight, bias: (width,), in float32 unless `x` is float64.
        columns: (2, width). Batch norm's mean and spread of each column. With None it is layer norm, in which each
            row has its own.
    """

    weight: Tensor
    bias: Tensor
    eps: float
    columns: Tensor | None


class Normalised(NamedTuple):
    """A norm's input and output, and for layer norm each row's mean and spread as (rows, 2)."""

    x: Tensor
    out: Tensor
    rows: Tensor


class NormGradients(NamedTuple):
    """`parameters` is (2, width): the gradient of the bias, and below it that of the weight."""

    x: Tensor
    parameters: Tensor
