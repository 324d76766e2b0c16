"""How large a batch can get, and so how large its padded buffers are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sagehop.graph import EdgeType, Graph
from sagehop.sampler.rules import EVERY_EDGE
from sagehop.sampler.sampling import Rules

SMALL = 4_000_000  # targets and edges in all hops; padding up to here costs less than the host's waits would
WASTE = 4  # beyond that, the most that padding may multiply a typical batch by


class HopSize(NamedTuple):
    """The sizes of one edge type in one hop. `sources` counts all the nodes of that type which the hop has reached."""

    targets: int
    edges: int
    sources: int


HopSizes = Mapping[EdgeType, HopSize]
Capacities = Sequence[HopSizes]  # from the seeds outward
SeedCounts = int | Mapping[str, int]  # of the labelled type, or by type


def capacities_for(graph: Graph, seeds: SeedCounts, rules: Rules, repeats: int = 0) -> Capacities | None:
    """Sizes that hold each hop of any batch, or None if most of it would be padding.

    `repeats` is the most seeds that may repeat an earlier one.
    """
    largest = hop_sizes(graph, seeds, rules, repeats, graph.max_degrees)
    if _total(largest) <= SMALL:
        return largest
    if any(rule.fanout == EVERY_EDGE for hop in rules for rule in hop.values()):
        return None
    mean_degrees = {each: -(-edges.num_edges // max(1, edges.num_dst)) for each, edges in graph.edges.items()}
    typical = hop_sizes(graph, seeds, rules, repeats, mean_degrees)
    return largest if _total(largest) <= WASTE * _total(typical) else None


def hop_sizes(
    graph: Graph, seeds: SeedCounts, rules: Rules, repeats: int, degrees: Mapping[EdgeType, int]
) -> Capacities:
    """The most that each hop can hold, if no node has more edges of a type than `degrees` says."""
    targets = dict(seeds) if isinstance(seeds, Mapping) else {graph.labelled: seeds}
    copies = sum(targets.values()) if graph.is_timed else 1  # of a node, which is listed once for each time
    repeated = {name: repeats if name == graph.labelled else 0 for name in graph.nodes}
    if graph.is_timed:  # two rows of labels may have one node and one time
        repeated.update(targets)
    sizes = []
    for hop in rules:
        edges = {}
        sources = dict(targets)
        for edge_type, rule in hop.items():
            per_target = rule.most_edges(degrees[edge_type])
            count = targets[edge_type.dst] * per_target
            if not rule.repeats_edges:  # then only a repeated seed can take an edge again
                count = min(count, copies * graph.edges[edge_type].num_edges + repeated[edge_type.dst] * per_target)
            edges[edge_type] = count
            most = copies * len(graph.nodes[edge_type.src]) + repeated[edge_type.src]
            sources[edge_type.src] = min(sources.get(edge_type.src, 0) + count, most)
        sizes.append({each: HopSize(targets[each.dst], count, sources[each.src]) for each, count in edges.items()})
        targets = sources
    return sizes


def seeds_in(capacities: Capacities) -> int:
    return next(iter(capacities[0].values())).targets


def sources_in(sizes: HopSizes, node_type: str) -> int:
    """The rows of this type that a hop reads."""
    as_sources = [size.sources for edge_type, size in sizes.items() if edge_type.src == node_type]
    as_targets = [size.targets for edge_type, size in sizes.items() if edge_type.dst == node_type]
    return max(as_sources + as_targets, default=0)


def targets_in(sizes: HopSizes, node_type: str) -> int:
    """A hop's targets of this type; or if no edges enter those, a bound."""
    as_targets = [size.targets for edge_type, size in sizes.items() if edge_type.dst == node_type]
    return as_targets[0] if as_targets else sources_in(sizes, node_type)


def _total(capacities: Capacities) -> int:
    return sum(size.targets + size.edges for hop in capacities for size in hop.values())
