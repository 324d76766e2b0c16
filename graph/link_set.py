"""The edges that a model of links learns and is scored on."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph.relation import Relation
from sagehop.graph.types import EdgeType


class Links(NamedTuple):
    """Edges as a list: the int64 nodes at their two ends, and their float64 times if they have any."""

    src: Tensor
    dst: Tensor
    time: Tensor | None = None

    @classmethod
    def at(cls, relation: Relation, positions: Tensor) -> "Links":
        """The edges at these checked positions."""
        dst = torch.searchsorted(relation.indptr, positions, right=True) - 1
        time = None if relation.time is None else relation.time[positions]
        return cls(relation.indices[positions].long(), dst, time)

    @property
    def size(self) -> int:
        return self.src.size(0)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self if tensor is not None)

    def among(self, places: Tensor | slice) -> "Links":
        return Links(self.src[places], self.dst[places], None if self.time is None else self.time[places])

    def to(self, device: torch.device | str) -> "Links":
        return Links(self.src.to(device), self.dst.to(device), None if self.time is None else self.time.to(device))


class Events(NamedTuple):
    """The training links of an edge type that has times.

    Attributes:
        positions: int64. Where they lie in their relation, in order of time.
        known: As `Graph.known_links`.
        repeats: The held-out events whose pair is a link of an earlier split.
        scores_repeats: Whether those are scored all the same. No earlier link is then left out of a ranking.
    """

    positions: Tensor
    known: Relation
    repeats: int = 0
    scores_repeats: bool = False

    def to(self, device: torch.device | str) -> "Events":
        return self._replace(positions=self.positions.to(device), known=self.known.to(device))


@dataclass(frozen=True, eq=False)
class LinkSet:
    """What a graph that is prepared for links has in place of labels and their split.

    Without time, the training links are all the edges that the graph has of `edge_type`. An undirected edge is two
    links, one each way.

    Attributes:
        reverse_type: It has the same edges the other way round. For undirected edges it is `edge_type` itself.
        valid, test: The held-out links. Without time they are no longer among the graph's edges.
    """

    edge_type: EdgeType
    reverse_type: EdgeType
    valid: Links
    test: Links
    events: Events | None = None

    @property
    def is_undirected(self) -> bool:
        return self.reverse_type == self.edge_type

    @property
    def held_out(self) -> dict[str, Links]:
        return {"valid": self.valid, "test": self.test}

    @property
    def nbytes(self) -> int:
        of_events = 0 if self.events is None else self.events.positions.nbytes + self.events.known.nbytes
        return self.valid.nbytes + self.test.nbytes + of_events

    def to(self, device: torch.device | str) -> "LinkSet":
        events = None if self.events is None else self.events.to(device)
        return LinkSet(self.edge_type, self.reverse_type, self.valid.to(device), self.test.to(device), events)
