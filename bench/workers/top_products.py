"""The floor under `predict --top`: its multiply-adds at the best speed that we can find, and nothing else."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.bench.workers.protocol import Job
from sagehop.graph import Graph
from sagehop.model.kernels import kernels_for

SOURCE_STEP = 10  # every tenth node is a source
TILE_ROWS = (512, 2048, 8192)
TILE_COLUMNS = (256, 512, 1024, 2048, 4096)
TRIAL_KEYS = 16_384
TRIALS = 3

Multiply = Callable[[Tensor, Tensor, Tensor], Tensor]  # queries, keys, and room for their products


class Tiling(NamedTuple):
    """A way to multiply every query by every key, `rows` by `columns` at a time."""

    multiply: Multiply
    rows: int
    columns: int

    def tiles(self, queries: Tensor, keys: Tensor) -> Iterator[Tensor]:
        room = torch.empty(self.rows * self.columns)
        for some_queries, some_keys in itertools.product(queries.split(self.rows), keys.split(self.columns)):
            yield self.multiply(some_queries, some_keys, room)

    def seconds(self, queries: Tensor, keys: Tensor) -> float:
        started = time.perf_counter()
        for _ in self.tiles(queries, keys):
            pass
        return time.perf_counter() - started


def by_torch(queries: Tensor, keys: Tensor, room: Tensor) -> Tensor:
    out = room[: len(queries) * len(keys)].view(len(queries), len(keys))
    return torch.mm(queries, keys.T, out=out)


def by_our_kernel(queries: Tensor, keys: Tensor, _room: Tensor) -> Tensor:
    return kernels_for(queries).linear(queries, keys, None, None)


TILINGS = [Tiling(*each) for each in itertools.product((by_torch, by_our_kernel), TILE_ROWS, TILE_COLUMNS)]


def sources_of(graph: Graph) -> range:
    return range(0, graph.num_nodes, SOURCE_STEP)


def top_products(job: Job) -> Iterator[float | None]:
    """On random embeddings. The choice of a tiling is not timed."""
    graph = Graph.open(job.store)
    queries = torch.randn(len(sources_of(graph)), job.hidden)
    keys = torch.randn(graph.num_nodes, job.hidden)
    fastest = _fastest(queries[: max(TILE_ROWS)], keys[:TRIAL_KEYS])
    yield None
    yield fastest.seconds(queries, keys)


def _fastest(queries: Tensor, keys: Tensor) -> Tiling:
    """By each one's best trial. They take turns, so that a busy moment falls on all alike."""
    return min(TILINGS * TRIALS, key=lambda tiling: tiling.seconds(queries, keys))
