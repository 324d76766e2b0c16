"""The nodes of one type in a generated graph, from which the ends of edges are drawn."""

import numpy as np
from numpy.random import Generator

STUBS = 4  # of the least popular node; with fewer, rounding would show in the degrees


class Population:
    """Nodes that each have a topic and a popularity, neither of which follows from the id.

    Args:
        shares: Of the nodes, in each topic. Every topic gets at least one.
        tail: The Pareto exponent of popularity. The nearer to 1, the larger the hubs.

    Attributes:
        topics: int64 (count,). Each node's.
    """

    def __init__(self, rng: Generator, count: int, shares: np.ndarray, tail: float) -> None:
        num_topics = len(shares)
        sizes = 1 + rng.multinomial(count - num_topics, shares / shares.sum())
        by_topic = rng.permutation(count).astype(np.int32)
        self.topics = np.empty(count, np.int64)
        self.topics[by_topic] = np.arange(num_topics).repeat(sizes)

        # The law's quantiles, where draws from it would give each seed hubs of a very different size.
        popularity = ((1 + rng.permutation(count)) / count) ** (-1 / tail)
        stubs = np.round(STUBS * popularity).astype(np.int64)
        # A node owns stubs in proportion to its popularity, so a uniform draw from a range of them follows it.
        self._owners = by_topic.repeat(stubs)
        self._first_stubs = np.concatenate([[0], stubs.cumsum()[sizes.cumsum() - 1]])  # of each topic

    def __len__(self) -> int:
        return len(self.topics)

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        """Node ids, in proportion to popularity."""
        return self._owners[rng.integers(len(self._owners), size=count)]

    def draw_near(self, rng: Generator, topics: np.ndarray, loyalty: float) -> np.ndarray:
        """A node id for each of `topics`. The share `loyalty` is drawn within the topic, and the rest from all."""
        is_loyal = rng.random(len(topics)) < loyalty
        starts = np.where(is_loyal, self._first_stubs[topics], 0)
        ends = np.where(is_loyal, self._first_stubs[topics + 1], len(self._owners))
        return self._owners[rng.integers(starts, ends)]
