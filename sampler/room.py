"""How large a batch can get, and so how large its padded buffers are."""

from collections.abc import Sequence
from typing import NamedTuple

from sagehop.graph import Graph

SMALL = 4_000_000  # targets and edges in all hops; padding up to here costs less than the host's waits would
WASTE = 4  # beyond that, the most that padding may multiply a typical batch by


class Room(NamedTuple):
    """The sizes of one hop."""

    targets: int
    edges: int
    sources: int


def rooms_for(graph: Graph, seeds: int, fanouts: Sequence[int], repeats: int = 0) -> list[Room] | None:
    """Room for each hop of any batch, from the seeds outward, or None if most of it would be padding.

    `repeats` is the most seeds that may repeat an earlier one.
    """
    largest = _grow(graph, seeds, fanouts, repeats, graph.max_degree)
    typical = _grow(graph, seeds, fanouts, repeats, -(-graph.num_edges // graph.num_nodes))
    tight = -1 not in fanouts and _size(largest) <= WASTE * _size(typical)
    return largest if tight or _size(largest) <= SMALL else None


def _grow(graph: Graph, targets: int, fanouts: Sequence[int], repeats: int, degree: int) -> list[Room]:
    rooms = []
    for fanout in fanouts:
        each = degree if fanout < 0 else min(fanout, degree)
        edges = min(targets * each, graph.num_edges + repeats * each)
        rooms.append(Room(targets, edges, min(targets + edges, graph.num_nodes + repeats)))
        targets = rooms[-1].sources
    return rooms


def _size(rooms: list[Room]) -> int:
    return sum(room.targets + room.edges for room in rooms)
