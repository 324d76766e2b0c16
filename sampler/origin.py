"""How a sampled block knows its targets' whole degrees."""

from typing import NamedTuple

import torch
from torch import Tensor


class Origin(NamedTuple):
    """What a block's edges are a sample of: the graph's `indptr`, and each target's node id, or -1 for padding."""

    indptr: Tensor
    targets: Tensor

    def degrees(self) -> Tensor:
        """Each target's edges in the whole graph. Padding gets those of node 0."""
        nodes = self.targets.clamp(min=0)
        return self.indptr[1:].index_select(0, nodes) - self.indptr.index_select(0, nodes)

    def first(self, count: int) -> "Origin":
        return Origin(self.indptr, self.targets[:count])

    def __reduce__(self) -> tuple[type, tuple[Tensor, Tensor]]:
        """A saved or copied block takes its own targets' offsets with it, not the whole graph's."""
        indptr = torch.nn.functional.pad(self.degrees().cumsum(0), (1, 0))
        return Origin, (indptr, torch.arange(len(self.targets), device=indptr.device))


class SeenDegrees(NamedTuple):
    """Under time, or where some are hidden: the edges that each target sees."""

    counts: Tensor

    def degrees(self) -> Tensor:
        return self.counts

    def first(self, count: int) -> "SeenDegrees":
        return SeenDegrees(self.counts[:count])
