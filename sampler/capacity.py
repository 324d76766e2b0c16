"""How large a batch can get, and so how large its padded buffers are."""

from collections.abc import Sequence
from typing import NamedTuple

from sagehop.graph import Graph

SMALL = 4_000_000  # targets and edges in all hops; padding up to here costs less than the host's waits would
WASTE = 4  # beyond that, the most that padding may multiply a typical batch by


class HopSize(NamedTuple):
    """The sizes of one hop."""

    targets: int
    edges: int
    sources: int


def capacities_for(graph: Graph, seeds: int, fanouts: Sequence[int], repeats: int = 0) -> list[HopSize] | None:
    """HopSize for each hop of any batch, from the seeds outward, or None if most of it would be padding.

    `repeats` is the most seeds that may repeat an earlier one.
    """
    largest = _grow(graph, seeds, fanouts, repeats, graph.max_degree)
    typical = _grow(graph, seeds, fanouts, repeats, -(-graph.num_edges // graph.num_nodes))
    tight = -1 not in fanouts and _size(largest) <= WASTE * _size(typical)
    return largest if tight or _size(largest) <= SMALL else None


def _grow(graph: Graph, targets: int, fanouts: Sequence[int], repeats: int, degree: int) -> list[HopSize]:
    capacities = []
    for fanout in fanouts:
        each = degree if fanout < 0 else min(fanout, degree)
        edges = min(targets * each, graph.num_edges + repeats * each)
        capacities.append(HopSize(targets, edges, min(targets + edges, graph.num_nodes + repeats)))
        targets = capacities[-1].sources
    return capacities


def _size(capacities: list[HopSize]) -> int:
    return sum(capacity.targets + capacity.edges for capacity in capacities)
