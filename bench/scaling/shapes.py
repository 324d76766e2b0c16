"""Generated graphs of other shapes than ogbn-products'. They are for timing: their labels cannot be learned."""

import dataclasses
import math

import numpy as np
import torch

from sagehop.graph import Graph, Relation, csr, generate
from sagehop.graph.generator import FEATURES
from sagehop.graph.types import EDGE
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

HUB_EDGES = 1_000_000
VOCABULARY = 50_000


def make(shape: str, scale: float, features: int) -> Graph:
    """A graph of one of `sweeps.SHAPES`. Bags of words have their own width, whatever `features` is."""
    if shape == "words":
        return generate(scale, vocabulary=VOCABULARY)
    graph = generate(scale)
    rng = np.random.default_rng(0)
    if features != FEATURES:
        graph = graph.with_features(_random_features(graph.num_nodes, features, rng))
    if shape == "road":
        road = _road(graph.num_nodes, rng)
        return _with_edges(graph, [road, road.flip(0)])
    if shape == "hub":
        hub = _hub(graph, rng)
        return _with_edges(graph, [graph.to_pyg().edge_index, hub, hub.flip(0)])
    return graph


def _random_features(count: int, width: int, rng: np.random.Generator) -> torch.Tensor:
    size = 4 * count * width
    if size > free_memory():
        raise InputError(f"The features need {size / 1e9:.1f} GB of memory.")
    return torch.from_numpy(rng.standard_normal((count, width), np.float32))


def _with_edges(graph: Graph, edge_indexes: list[torch.Tensor]) -> Graph:
    """The graph with these edges in place of its own."""
    indptr, indices, _ = csr.from_edges(torch.cat(edge_indexes, 1), graph.num_nodes, graph.num_nodes)
    return dataclasses.replace(graph, edges={EDGE: Relation(indptr, indices, graph.num_nodes)})


def _road(count: int, rng: np.random.Generator) -> torch.Tensor:
    """The joints of a brick wall, where three edges meet at a node, in one direction and with shuffled ids."""
    places = np.arange(count)
    side = math.isqrt(count) | 1  # odd, so that no node has both an edge up and an edge down
    along = np.stack([places[:-1], places[1:]])
    down = np.stack([places[:-side:2], places[side::2]])
    ids = rng.permutation(count)
    return torch.from_numpy(ids[np.concatenate([along, down], 1)])


def _hub(graph: Graph, rng: np.random.Generator) -> torch.Tensor:
    """`HUB_EDGES` edges from the first training node. In a graph with fewer nodes than that, they repeat."""
    hub = np.full(HUB_EDGES, int(graph.train[0]))
    others = np.resize(rng.permutation(graph.num_nodes), HUB_EDGES)
    return torch.from_numpy(np.stack([hub, others]))
