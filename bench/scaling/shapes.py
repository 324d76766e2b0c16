"""Generated graphs of other shapes than ogbn-products'. They are for timing: their labels cannot be learned."""

import dataclasses
import math

import numpy as np
import torch

from sagehop.graph import Graph, csr, generate
from sagehop.graph.generator import FEATURES
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

HUB_EDGES = 1_000_000
VOCABULARY = 50_000


def make(shape: str, scale: float, features: int) -> Graph:
    graph, rng = generate(scale, vocabulary=VOCABULARY * (shape == "words")), np.random.default_rng(0)
    if features != FEATURES and shape != "words":
        if (size := 4 * features * graph.num_nodes) > free_memory():
            raise InputError(f"The features need {size / 1e9:.1f} GB of memory.")
        graph = dataclasses.replace(graph, x=torch.from_numpy(rng.standard_normal((len(graph.x), features), "f")))
    if shape in ("road", "hub"):
        pairs = _road(graph.num_nodes, rng) if shape == "road" else _hub(graph, rng)
        kept = [] if shape == "road" else [graph.to_pyg().edge_index]
        edges = torch.cat([*kept, pairs, pairs.flip(0)], 1)
        indptr, indices, _ = csr.from_edges(edges, graph.num_nodes, graph.num_nodes)
        graph = dataclasses.replace(graph, indptr=indptr, indices=indices)
    return graph


def _road(count: int, rng: np.random.Generator) -> torch.Tensor:
    """A brick wall, whose corners have three neighbours, with its ids shuffled."""
    places, side = np.arange(count), math.isqrt(count) | 1
    pairs = np.concatenate([[places[:-1], places[1:]], [places[:-side:2], places[side::2]]], 1)
    return torch.from_numpy(rng.permutation(count)[pairs])


def _hub(graph: Graph, rng: np.random.Generator) -> torch.Tensor:
    """From the first training node. In a graph with fewer nodes than that, its edges repeat."""
    others = np.resize(rng.permutation(graph.num_nodes), HUB_EDGES)
    return torch.from_numpy(np.stack([np.full(HUB_EDGES, int(graph.train[0])), others]))
