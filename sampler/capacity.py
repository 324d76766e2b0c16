"""How large a batch can get, and so how large its padded buffers are."""

from collections.abc import Sequence
from typing import NamedTuple

from sagehop.graph import Graph
from sagehop.sampler.rules import EVERY_EDGE, Rule, rule_for

SMALL = 4_000_000  # targets and edges in all hops; padding up to here costs less than the host's waits would
WASTE = 4  # beyond that, the most that padding may multiply a typical batch by


class HopSize(NamedTuple):
    """The sizes of one hop."""

    targets: int
    edges: int
    sources: int


def capacities_for(graph: Graph, seeds: int, fanouts: Sequence[int], repeats: int = 0) -> list[HopSize] | None:
    """Sizes that hold each hop of any batch, from the seeds outward, or None if most of it would be padding.

    `repeats` is the most seeds that may repeat an earlier one.
    """
    rules = [rule_for(fanout) for fanout in fanouts]
    largest = hop_sizes(graph, seeds, rules, repeats, graph.max_degree)
    if _total(largest) <= SMALL:
        return largest
    if any(rule.fanout == EVERY_EDGE for rule in rules):
        return None
    mean_degree = -(-graph.num_edges // graph.num_nodes)  # rounded up
    typical = hop_sizes(graph, seeds, rules, repeats, mean_degree)
    return largest if _total(largest) <= WASTE * _total(typical) else None


def hop_sizes(graph: Graph, seeds: int, rules: Sequence[Rule], repeats: int, degree: int) -> list[HopSize]:
    """The most that each hop can hold, if no node has more than `degree` edges."""
    sizes = []
    targets = seeds
    for rule in rules:
        per_target = rule.most_edges(degree)
        edges = targets * per_target
        if not rule.repeats_edges:  # then only a repeated seed can take an edge again
            edges = min(edges, graph.num_edges + repeats * per_target)
        sources = min(targets + edges, graph.num_nodes + repeats)
        sizes.append(HopSize(targets, edges, sources))
        targets = sources
    return sizes


def _total(sizes: list[HopSize]) -> int:
    return sum(size.targets + size.edges for size in sizes)
