"""A generated graph with the shape of ogbn-mag: papers, their authors and fields, and the authors' institutions.

Every node has a hidden topic, and most edges stay within one. A paper's label is its topic, of which its own features
say little.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from sagehop.graph.generating import check_request, measurements
from sagehop.graph.graph import Graph
from sagehop.graph.node_set import NodeSet
from sagehop.graph.population import Population
from sagehop.graph.relation import Relation
from sagehop.graph.tables.recipe import typed_recipe_for
from sagehop.graph.types import EdgeType


class Kind(NamedTuple):
    """A node type: its nodes at scale 1, and the Pareto exponent of their popularity."""

    nodes: int
    tail: float


# The counts are ogbn-mag's own. The exponents are not fitted to it.
KINDS = {
    "paper": Kind(736_389, tail=2.0),
    "author": Kind(1_134_649, tail=1.8),
    "institution": Kind(8_740, tail=1.2),
    "field_of_study": Kind(59_965, tail=1.1),
}
EDGES = {
    EdgeType("author", "writes", "paper"): 7_145_660,
    EdgeType("paper", "cites", "paper"): 5_416_271,
    EdgeType("paper", "has_topic", "field_of_study"): 7_505_078,
    EdgeType("author", "affiliated_with", "institution"): 1_043_998,
}
TRAIN = 629_571
VALID = 64_879
FEATURES = 128
CLASSES = 349

LOYALTY = 0.7  # the share of edges that are drawn within a topic
SIGNAL = 0.2  # a class mean's deviation in each feature, beside noise of 1
BYTES_AT_SCALE_ONE = 1_900_000_000


def generate_mag(scale: float = 1.0, seed: int = 0) -> Graph:
    """A graph with `scale` times the nodes and edges of ogbn-mag, and the reverse of each edge type.

    Only papers have features. However small the scale, each node type has a node for each class.
    """
    check_request(scale, seed, sum(kind.nodes for kind in KINDS.values()), BYTES_AT_SCALE_ONE)
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(10, CLASSES + 10)
    populations = {
        name: Population(rng, max(CLASSES, round(kind.nodes * scale)), shares, kind.tail)
        for name, kind in KINDS.items()
    }
    y = populations["paper"].topics
    nodes = {name: NodeSet(torch.empty(len(population), 0)) for name, population in populations.items()}
    nodes["paper"] = NodeSet(torch.from_numpy(measurements(rng, y, CLASSES, FEATURES, SIGNAL)))

    edges = {}
    for edge_type, count in EDGES.items():
        pairs = _distinct_pairs(rng, populations[edge_type.src], populations[edge_type.dst], round(count * scale))
        sources, targets = nodes[edge_type.src], nodes[edge_type.dst]
        edges[edge_type] = Relation.from_edges(pairs, sources, targets)
        edges[edge_type.reversed()] = Relation.from_edges(pairs.flip(0), targets, sources)

    cuts = [round(TRAIN * scale), round((TRAIN + VALID) * scale)]
    train, valid, test = map(np.sort, np.split(rng.permutation(len(y)), cuts))
    graph = Graph.from_parts(nodes, edges, "paper", y=y, train=train, valid=valid, test=test)
    return dataclasses.replace(graph, recipe=typed_recipe_for(len(graph.train), timed=False))


def _distinct_pairs(rng: Generator, sources: Population, targets: Population, count: int) -> torch.Tensor:
    """(2, count) sources and targets, with no repeat and no self-loop."""
    packed = np.empty(0, np.int64)
    loyalty = LOYALTY
    while len(packed) < count:  # draw again for what repeats and self-loops took away
        source = sources.draw(rng, count - len(packed)).astype(np.int64)
        target = targets.draw_near(rng, sources.topics[source], loyalty)
        drawn = source << 32 | target
        if sources is targets:
            drawn = drawn[source != target]
        packed = np.concatenate([packed, np.sort(drawn)])
        packed.sort(kind="stable")  # merges the two sorted runs
        packed = packed[np.diff(packed, prepend=-1) != 0]
        loyalty = 0  # within their topics, the hubs have run out of new neighbours
    return torch.from_numpy(np.stack([packed >> 32, packed & 0xFFFFFFFF]))
