"""The sampling kernels. Every implementation gives the same result, bit for bit.

Offsets are int64 and node ids int32. Callers have checked every index.
"""

from typing import Protocol

from torch import Tensor

from sagehop.runtime import backends
from sagehop.sampler.kernels import cpu, plain


class Kernels(Protocol):
    def sample(self, indptr: Tensor, indices: Tensor, targets: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
        """CSR rows of min(degree, fanout) in-edges for each target, holding the graph's node ids.

        A row depends on `key` and its node alone. A fanout of -1 takes every edge, in order.
        """

    def relabel(self, targets: Tensor, neighbours: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
        """(sources, local), where `sources[local] == neighbours`.

        The sources are the targets, then each other neighbour in order of first appearance. An edge
        from a repeated target points at its first copy.
        """

    def transpose(self, indptr: Tensor, indices: Tensor, num_src: int) -> tuple[Tensor, Tensor]:
        """CSR rows that list each source's targets, in rising order."""


def kernels_for(tensor: Tensor) -> Kernels:
    return cpu if backends.on_numba(tensor) else plain
