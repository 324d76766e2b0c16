"""The nodes of one type that a sample has reached."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.sampler.kernels import kernels_for


class Frontier(NamedTuple):
    """Under time a node has another past at each seed's time, so it is listed once for each *moment* that reaches it.

    Attributes:
        nodes: int32 ids, or -1 for padding.
        moments: int64. For each of them, a place in `seed_times`. Seeds of one time share a moment, and so their work.
        seed_times: float64.
    """

    nodes: Tensor
    moments: Tensor | None = None
    seed_times: Tensor | None = None

    @classmethod
    def of_seeds(cls, nodes: Tensor, times: Tensor | None) -> "Frontier":
        if times is None:
            return cls(nodes)
        return cls(nodes, kernels_for(nodes).first_places(times.view(torch.int64)).long(), times)

    @property
    def times(self) -> Tensor | None:
        """float64. The time at which each node is seen."""
        return (
            None if self.moments is None or self.seed_times is None else self.seed_times.index_select(0, self.moments)
        )

    @property
    def size(self) -> int:
        return self.nodes.size(0)

    def after(self, count: int) -> "Frontier":
        """Without its first nodes."""
        return Frontier(self.nodes[count:], None if self.moments is None else self.moments[count:], self.seed_times)

    def neighbours(self, indptr: Tensor, sources: Tensor) -> "Frontier":
        """The sources of some edges into these nodes, each at its target's moment."""
        if self.moments is None:
            return Frontier(sources)
        return Frontier(sources, self.moments[kernels_for(sources).rows_of(indptr, len(sources))], self.seed_times)

    def joined(
        self, neighbours: Sequence["Frontier"], num_nodes: int, capacity: int | None
    ) -> tuple["Frontier", Sequence[Tensor]]:
        """These nodes and then the new ones in order of first appearance; and each neighbour's place among those."""
        if self.moments is None:
            nodes, places = relabel_each(self.nodes, [each.nodes for each in neighbours], num_nodes, capacity)
            return Frontier(nodes), places

        # A (moment, node) pair is named by the place where it first appears, and the names are then relabelled.
        kernels = kernels_for(self.nodes)
        parts = [self, *neighbours]
        pairs = torch.cat([part.pairs() for part in parts])
        names = kernels.first_places(pairs).masked_fill_(pairs < 0, -1)
        own_names, *other_names = names.split([len(part.nodes) for part in parts])
        kept, places = relabel_each(own_names, other_names, len(pairs), capacity)
        kept_pairs = kernels.look_up(pairs, kept.long(), torch.int64)
        return Frontier(kept_pairs.int(), (kept_pairs >> 32).clamp_(min=0), self.seed_times), places

    def pairs(self) -> Tensor:
        """int64. Each node's moment above its id, or -1 for padding, whose id has every bit set."""
        assert self.moments is not None
        return (self.moments << 32) | self.nodes


def relabel_each(
    known: Tensor, neighbours: Sequence[Tensor], num_nodes: int, capacity: int | None
) -> tuple[Tensor, Sequence[Tensor]]:
    """The kernels' `relabel`, for several lists of neighbours at once."""
    kernels = kernels_for(known)
    if len(neighbours) == 1:
        sources, places = kernels.relabel(known, neighbours[0], num_nodes, capacity)
        return sources, [places]
    sources, places = kernels.relabel(known, torch.cat(list(neighbours)), num_nodes, capacity)
    return sources, places.split([len(each) for each in neighbours])
