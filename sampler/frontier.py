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
        return Frontier(sources, kernels_for(sources).spread(self.moments, indptr, sources.size(0)), self.seed_times)

    def joined(
        self, neighbours: Sequence["Frontier"], num_nodes: int, capacity: int | None
    ) -> tuple["Frontier", Sequence[Tensor]]:
        """These nodes and then the new ones in order of first appearance; and each neighbour's place among those."""
        if self.moments is None:
            nodes, places = relabel_each(self.nodes, [each.nodes for each in neighbours], num_nodes, capacity)
            return Frontier(nodes), places

        ids = _together([each.nodes for each in neighbours])
        moments = _together([each.moments for each in neighbours if each.moments is not None])
        nodes, moments, found = kernels_for(ids).relabel_pairs(self.nodes, self.moments, ids, moments, capacity)
        return Frontier(nodes, moments, self.seed_times), _apart(found, [each.nodes for each in neighbours])


def relabel_each(
    known: Tensor, neighbours: Sequence[Tensor], num_nodes: int, capacity: int | None
) -> tuple[Tensor, Sequence[Tensor]]:
    """The kernels' `relabel`, for several lists of neighbours at once."""
    sources, places = kernels_for(known).relabel(known, _together(neighbours), num_nodes, capacity)
    return sources, _apart(places, neighbours)


def _together(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _apart(whole: Tensor, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """In pieces as long as `parts`."""
    return [whole] if len(parts) == 1 else whole.split_with_sizes([each.size(0) for each in parts])
