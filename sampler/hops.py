"""The hop loop, which every loader samples with."""

from collections.abc import Mapping
from typing import NamedTuple

from sagehop.graph import EdgeType
from sagehop.graph.types import by_source
from sagehop.runtime.hashing import Purpose, Step, derive, stream_of
from sagehop.sampler.capacity import Capacities
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.sampling import Rules
from sagehop.sampler.topology import Picked, Topology


class SampledHop(NamedTuple):
    """The edges of one hop.

    Attributes:
        targets: The nodes of each type that were expanded.
        edges: Their sources are places in `Sample.nodes`; or node ids, if the hop was not relabelled.
        num_src: By node type, every source is below this: the nodes reached so far, or else all the graph's.
    """

    targets: Mapping[str, Frontier]
    edges: Mapping[EdgeType, Picked]
    num_src: Mapping[str, int]


class Sample(NamedTuple):
    """What the hop loop found.

    Attributes:
        hops: From the seeds outward.
        nodes: By type, the seeds, and then each other node that a relabelled hop reached, in order of first appearance.
    """

    hops: list[SampledHop]
    nodes: Mapping[str, Frontier]


def sample_outward(
    topology: Topology,
    seeds: Mapping[str, Frontier],
    rules: Rules,
    seed: int,
    step: Step = 0,
    *,
    frontier_only: bool = False,
    relabel_last: bool = True,
    capacities: Capacities | None = None,
) -> Sample:
    """Sample one hop for each item of `rules`, from the `seeds` outward. The caller has checked the arguments.

    Args:
        seed, step: With the hop's number, the edge type and a node's id, they fix that node's edges.
        frontier_only: Expand each node once, in the hop after the one that reached it. By default every node
            reached so far is expanded afresh at each hop.
        relabel_last: False leaves node ids in the last hop, for a model that reads the features by id.
        capacities: On a GPU, the sizes to pad each hop to with -1. Then `seeds` may end with -1 and `step` may be a
            tensor. It does not go with `frontier_only`, as the host does not know where a padded frontier starts.
    """
    hops = []
    nodes = dict(seeds)
    targets = dict(seeds)
    for depth, rule_by_type in enumerate(rules):
        sizes = capacities[depth] if capacities else {}
        edges = {}
        for number, (edge_type, rule) in enumerate(rule_by_type.items()):
            key = derive(Purpose.NEIGHBOURS, seed, step, stream_of(depth, number))
            capacity = sizes[edge_type].edges if sizes else None
            edges[edge_type] = topology.expand(edge_type, targets[edge_type.dst], rule, key, capacity)

        if depth == len(rules) - 1 and not relabel_last:
            hops.append(SampledHop(targets, edges, {each.src: topology.count(each.src) for each in edges}))
            break

        num_src = {}
        known_before = {}
        for name, leaving in by_source(edges).items():
            neighbours = [targets[each.dst].neighbours(edges[each].indptr, edges[each].sources) for each in leaving]
            known = nodes[name] if name in nodes else neighbours[0].after(neighbours[0].size)
            capacity = sizes[leaving[0]].sources if sizes else None
            nodes[name], places = known.joined(neighbours, topology.count(name), capacity)
            for edge_type, sources in zip(leaving, places, strict=True):
                edges[edge_type] = edges[edge_type].with_sources(sources)
            num_src[name] = nodes[name].size
            known_before[name] = known.size
        hops.append(SampledHop(targets, edges, num_src))
        targets = dict(nodes)
        if frontier_only and depth < len(rules) - 1:
            targets = {name: each.after(known_before.get(name, each.size)) for name, each in nodes.items()}
    return Sample(hops, nodes)
