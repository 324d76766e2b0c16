"""The graphs of the self-test. NumPy never changes `RandomState`'s numbers, so they are the same everywhere."""

import numpy as np
import torch

from sagehop.graph import EdgeType, Graph, NodeSet, Relation
from sagehop.graph.types import EDGE, NODE

NODES, FEATURES, CLASSES = 150, 20, 5
HUB_DEGREE = 300  # a GPU reduces a row this long in parts
TRAINING_NODES = 41
SEED = 5  # keeps every ReLU's input clear of zero, where float32's rounding could switch a gradient off
ITEMS, EVENTS, TIMES = 12, 900, 40
LINKED_NODES, LINKS = 40, 160


def plain_graph() -> Graph:
    """Degrees from 0 to above the fanout, and one hub."""
    random = np.random.RandomState(SEED)
    degrees = random.randint(10, size=NODES)
    degrees[0] = HUB_DEGREE
    with torch.device("cpu"):
        return Graph.from_csr(
            np.append(0, degrees.cumsum()),
            random.randint(NODES, size=degrees.sum()),
            x=random.normal(size=(NODES, FEATURES)).astype(np.float32),
            y=np.arange(NODES) % CLASSES,
            train=np.arange(TRAINING_NODES),
            valid=np.arange(TRAINING_NODES, NODES),
        )


def typed_graph() -> Graph:
    """Users rate items that have no features. Ratings have weights and times, with ties, and so have the labels."""
    random = np.random.RandomState(SEED)
    rates = EdgeType("user", "rates", "item")
    with torch.device("cpu"):
        users = NodeSet(torch.from_numpy(random.normal(size=(NODES, FEATURES)).astype(np.float32)))
        items = NodeSet(torch.empty(ITEMS, 0))
        pairs = np.stack([random.randint(NODES, size=EVENTS), random.randint(ITEMS, size=EVENTS)])
        details = {"weight": random.randint(4, size=EVENTS), "time": random.randint(TIMES, size=EVENTS)}
        edges = {
            rates: Relation.from_edges(pairs, users, items, **details),
            rates.reversed(): Relation.from_edges(pairs[::-1], items, users, **details),
        }
        return Graph.from_parts(
            {"user": users, "item": items},
            edges,
            "user",
            y=np.arange(NODES) % CLASSES,
            label_nodes=random.randint(NODES, size=NODES),
            label_times=random.randint(TIMES, size=NODES),
            train=np.arange(TRAINING_NODES),
            valid=np.arange(TRAINING_NODES, NODES),
        )


def links_graph() -> Graph:
    """Undirected edges with weights and no time. Most rows are longer than the fanout, and some negatives are known."""
    random = np.random.RandomState(SEED)
    pairs = random.randint(LINKED_NODES, size=(2, LINKS))
    weights = random.randint(1, 5, size=LINKS)
    with torch.device("cpu"):
        nodes = NodeSet(torch.from_numpy(random.normal(size=(LINKED_NODES, FEATURES)).astype(np.float32)))
        both_ways = Relation.from_edges(np.hstack([pairs, pairs[::-1]]), nodes, nodes, weight=np.tile(weights, 2))
        return Graph.from_parts({NODE: nodes}, {EDGE: both_ways}, NODE)
