"""How the kernels are told of edges that no target may get."""

from typing import NamedTuple

import torch
from torch import Tensor

FAR = 2**62  # past every position


class Hidden(NamedTuple):
    """Some edges of one relation. A row is sampled as if they had been taken out of it.

    Attributes:
        positions: int64 (H,), rising strictly up to any padding, which is `FAR`.
        gaps: int64 (H,). For each, the edges before it in the relation that are not hidden.
        sums: float64 (H + 1,). The weight of those before each, if the edges have weights.
        rows: int64 (targets, 2). For each target, the first of them in its row, and how many its row has.
    """

    positions: Tensor
    gaps: Tensor
    sums: Tensor | None = None
    rows: Tensor | None = None

    @classmethod
    def of(cls, positions: Tensor, weight: Tensor | None) -> "Hidden":
        """From positions in any order, which may repeat or be -1. The host does not wait."""
        rising = positions.sort().values
        is_new = rising.diff(prepend=rising.new_full((1,), -1)) > 0
        rising = torch.where(is_new, rising, FAR).sort().values
        gaps = rising - torch.arange(len(rising), device=rising.device)
        if weight is None:
            return cls(rising, gaps)
        weights = weight[rising.clamp(max=len(weight) - 1)].double()  # no row reads the sums of the padding
        return cls(rising, gaps, torch.nn.functional.pad(weights.cumsum(0), (1, 0)))
