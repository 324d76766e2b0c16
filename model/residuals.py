"""What a hidden layer adds to its output, from its targets' own input."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from sagehop.model import fusing
from sagehop.model.tables import Table


class Residual:
    """The input as it is."""

    takes_padding = True

    def __call__(self, own_rows: Table, dtype: torch.dtype) -> Tensor:
        return own_rows.dense().to(dtype)


class ProjectedResidual(Residual):
    """The input through a learned weight, for the first layer, whose input has another width."""

    def __init__(self, linear: pyg.Linear, in_channels: int) -> None:
        self._linear = linear
        weight_says_all = not fusing.being_traced() and fusing.is_plain_linear(linear, in_channels)
        self.is_plain = weight_says_all and linear.bias is None
        self.takes_padding = weight_says_all

    def __call__(self, own_rows: Table, dtype: torch.dtype) -> Tensor:
        if self.is_plain:
            return own_rows.linear(self._linear.weight)
        return self._linear(own_rows.dense().to(dtype))
