"""From lists of nodes that may repeat to the distinct seeds of a sample."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.sampler.capacity import Capacities, targets_in
from sagehop.sampler.frontier import Frontier


class Wanted(NamedTuple):
    """Checked int64 nodes of one type. Under time each is seen at its own, or with None after the last event."""

    node_type: str
    nodes: Tensor
    times: Tensor | None = None


class Seeded(NamedTuple):
    """The seeds of each type that gets an output, and for each list that was wanted, its int32 places among those."""

    seeds: Mapping[str, Frontier]
    places: Sequence[Tensor]


def distinct_seeds(graph: Graph, wanted: Sequence[Wanted], capacities: Capacities | None = None) -> Seeded:
    """A node is a seed once, or under time once for each time."""
    lists = _frontiers(graph, wanted)
    seeds = {}
    places: dict[int, Tensor] = {}
    for name in graph.types.seeded:
        numbers = [number for number, each in enumerate(wanted) if each.node_type == name]
        seeds[name] = lists[0].after(lists[0].size)
        if numbers:
            capacity = targets_in(capacities[0], name) if capacities else None
            seeds[name], found = seeds[name].joined([lists[each] for each in numbers], len(graph.nodes[name]), capacity)
            places.update(zip(numbers, found, strict=True))
    return Seeded(seeds, [places[number] for number in range(len(wanted))])


def _frontiers(graph: Graph, wanted: Sequence[Wanted]) -> list[Frontier]:
    if not graph.is_timed:
        return [Frontier(each.nodes.int()) for each in wanted]

    def times_of(each: Wanted) -> Tensor:
        if each.times is None:
            return torch.full_like(each.nodes, graph.end, dtype=torch.float64)
        return each.times.expand(len(each.nodes))

    together = Frontier.of_seeds(torch.cat([each.nodes for each in wanted]).int(), torch.cat([*map(times_of, wanted)]))
    assert together.moments is not None
    sizes = [len(each.nodes) for each in wanted]
    parts = zip(together.nodes.split(sizes), together.moments.split(sizes), strict=True)
    return [Frontier(nodes, moments, together.seed_times) for nodes, moments in parts]
