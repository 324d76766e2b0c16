"""A generated year of events between users and items.

Each item has a hidden topic. Each user has a taste for one topic, which most of their events follow, and which changes
a few times in the year. A label is a user's taste at some time, so only the events just before it tell it.
"""

import dataclasses

import numpy as np
import torch
from numpy.random import Generator

from sagehop.graph import csr
from sagehop.graph.generating import CHUNK, check_request, measurements
from sagehop.graph.graph import Graph
from sagehop.graph.node_set import NodeSet
from sagehop.graph.population import Population
from sagehop.graph.relation import Relation
from sagehop.graph.tables.recipe import typed_recipe_for
from sagehop.graph.types import EdgeType
from sagehop.runtime.arguments import whole

USERS = 500_000
ITEMS = 100_000
EVENTS = 50_000_000
LABELS = 1_000_000
FEATURES = 32
TOPICS = 8
VIEWED = EdgeType("user", "viewed", "item")

USER_TAIL = 2.0  # the Pareto exponents of activity and of popularity
ITEM_TAIL = 1.2
LOYALTY = 0.8  # the share of events that follow the user's taste
SIGNAL = 0.4  # the deviation of a topic's mean in each of an item's features, beside noise of 1

# Times are whole seconds since 1970.
START = 1_704_067_200  # 2024-01-01
YEAR = 366 * 86_400
SPELLS = 3  # a taste lasts for this part of the year
FIRST_LABEL = START + YEAR * 6 // 10
SPLIT = (0.8, 0.9)  # the shares of the labels that come before validation, and before the test

NODE_BYTES_AT_SCALE_ONE = 300_000_000
BYTES_PER_EVENT = 70


class _Tastes:
    """Each user's topic in each spell. The users' spells start at different times."""

    def __init__(self, rng: Generator, num_users: int) -> None:
        self._topics = rng.integers(TOPICS, size=(num_users, SPELLS + 1), dtype=np.int8)
        self._head_starts = rng.integers(YEAR // SPELLS, size=num_users, dtype=np.int32)

    def at(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        spells = (times - START + self._head_starts[users]) // (YEAR // SPELLS)
        return self._topics[users, spells].astype(np.int64)


def generate_events(scale: float = 1.0, seed: int = 0, history: int = 1) -> Graph:
    """A graph with `scale` times 50 million events and their reverses, and timed labels that are split by time.

    `history` multiplies the events, and leaves the nodes, their features and the labels as they are.
    """
    whole(history, "history", 1)
    check_request(scale, seed, USERS + ITEMS, NODE_BYTES_AT_SCALE_ONE + history * EVENTS * BYTES_PER_EVENT)
    rng = np.random.default_rng(seed)
    users = Population(rng, round(USERS * scale), np.ones(1), USER_TAIL)
    items = Population(rng, round(ITEMS * scale), np.ones(TOPICS), ITEM_TAIL)
    tastes = _Tastes(rng, len(users))
    nodes = {
        "user": NodeSet(torch.from_numpy(rng.standard_normal((len(users), FEATURES), np.float32))),
        "item": NodeSet(torch.from_numpy(measurements(rng, items.topics, TOPICS, FEATURES, SIGNAL))),
    }

    num_labels = round(LABELS * scale)
    label_nodes = rng.integers(len(users), size=num_labels)
    label_times = _rising_times(rng, FIRST_LABEL, num_labels)
    first_times = label_times[[round(share * num_labels) for share in SPLIT]]
    train, valid, test = np.split(np.arange(num_labels), np.searchsorted(label_times, first_times))

    # The events are drawn last, so that their number changes nothing above.
    times = _rising_times(rng, START, history * round(EVENTS * scale))
    pairs = np.empty((2, len(times)), np.int64)
    for start in range(0, len(times), CHUNK):
        part = slice(start, start + CHUNK)
        viewers = users.draw(rng, len(times[part]))
        pairs[0, part] = viewers
        pairs[1, part] = items.draw_near(rng, tastes.at(viewers, times[part]), LOYALTY)
    edges = {
        VIEWED: _relation(torch.from_numpy(pairs), times, len(users), len(items)),
        VIEWED.reversed(): _relation(torch.from_numpy(pairs).flip(0), times, len(items), len(users)),
    }

    graph = Graph.from_parts(
        nodes,
        edges,
        "user",
        y=tastes.at(label_nodes, label_times),
        label_nodes=label_nodes,
        label_times=label_times.astype(np.float64),
        train=train,
        valid=valid,
        test=test,
    )
    return dataclasses.replace(graph, dated=True, recipe=typed_recipe_for(len(graph.train), timed=True))


def _rising_times(rng: Generator, first: int, count: int) -> np.ndarray:
    """int32 times from `first` to the end of the year."""
    times = rng.integers(first, START + YEAR, size=count, dtype=np.int32)
    times.sort()
    return times


def _relation(pairs: torch.Tensor, times: np.ndarray, num_sources: int, num_targets: int) -> Relation:
    """The events are in order of time, which each row keeps, so `Relation.from_edges` would sort them for nothing."""
    rows = csr.from_edges(pairs, num_sources, num_targets, with_order=True)
    in_row_order = times if rows.order is None else times[rows.order.numpy()]
    return Relation(rows.indptr, rows.indices, num_sources, time=torch.from_numpy(in_row_order).double())
