"""Popularity, Adamic-Adar and item-to-item neighbours, as `Scores`. They learn from the links that the model sees.

All is on the CPU, and an edge's weight plays no part.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.link_set import Links
from sagehop.train.evaluation.links.adjacency import Adjacency, count_seen, degrees
from sagehop.train.links.scores import Queries, Scores, Tile

POPULARITY, ADAMIC_ADAR, ITEM_NEIGHBOURS = "popularity", "adamic_adar", "item_neighbours"
NUMBERS_AT_ONCE = 1 << 23  # about, in the products and the scores of one chunk


class _Baseline(Scores):
    """A chunk is one tile."""

    def __init__(self, graph: Graph, candidates: Tensor) -> None:
        assert graph.links is not None
        self.candidates = candidates
        self._created = graph.nodes[graph.links.edge_type.dst].time

    def _as_tile(self, scores: Tensor, queries: Queries) -> Tile:
        if self._created is not None and queries.time is not None:
            scores.masked_fill_(self._created[self.candidates] > queries.time[:, None], -torch.inf)
        return Tile(0, self.candidates, scores)


class Popularity(_Baseline):
    """The target's training links; or under time, its events before the link's own time."""

    def __init__(self, graph: Graph, candidates: Tensor) -> None:
        super().__init__(graph, candidates)
        assert graph.links is not None
        self._by_target = graph.edges[graph.links.edge_type]

    def of_links(self, links: Links) -> Tensor:
        return count_seen(self._by_target, links.dst, links.time).float()

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        if queries.time is None:
            scores = self._by_target.degrees(self.candidates).float().repeat(len(queries.src), 1)
        else:
            times, rows = queries.time.unique(return_inverse=True)
            pairs = self.candidates.repeat(len(times)), times.repeat_interleave(len(self.candidates))
            scores = count_seen(self._by_target, *pairs).view(len(times), -1).float()[rows]
        yield self._as_tile(scores, queries)

    def chunks(self, queries: Queries) -> Sequence[int]:
        return _runs(np.full(len(queries.src), len(self.candidates)))


class _Step(NamedTuple):
    """From each node along its row of `matrix`, with that node's weight."""

    weights: np.ndarray
    matrix: csr_array


class Walks(_Baseline):
    """The sum of the weights of the walks from a source to a target: to a neighbour, and on along each of `steps`.

    Under time a source's neighbours are those before the link's own time, and the steps stay as they were made.

    Args:
        columns: In rising order, the targets that the last step's columns stand for. It is asked about no other.
    """

    def __init__(
        self, graph: Graph, candidates: Tensor, columns: Tensor, neighbours: Adjacency, steps: Sequence[_Step]
    ) -> None:
        super().__init__(graph, candidates)
        self._columns = columns
        self._neighbours = neighbours
        self._steps = steps
        self._latest: tuple[Queries, Tensor] | None = None
        self._work_by_step = [self._work_of(number) for number in range(len(steps))]

    def of_links(self, links: Links) -> Tensor:
        starts_a_query = torch.ones(links.size, dtype=torch.bool)
        starts_a_query[1:] = links.src.diff() != 0
        if links.time is not None:
            starts_a_query[1:] |= links.time.diff() != 0
        scores = self._scores(Queries(links.src, links.time).among(starts_a_query))
        return scores[starts_a_query.cumsum(0) - 1, torch.searchsorted(self._columns, links.dst)]

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        scores = self._scores(queries).index_select(1, torch.searchsorted(self._columns, self.candidates))
        yield self._as_tile(scores, queries)

    def chunks(self, queries: Queries) -> Sequence[int]:
        sources = queries.src.numpy()
        reached = sum(work[sources] for work in self._work_by_step[:-1])
        return _runs(self._neighbours.most_neighbours(queries.src) + reached + len(self._columns))

    def work(self, queries: Queries) -> float:
        """At most, in multiply-adds."""
        return float(sum(work[queries.src.numpy()].sum(dtype=np.float64) for work in self._work_by_step))

    def _scores(self, queries: Queries) -> Tensor:
        """The latest are kept, as a chunk's links and then its tile are asked for."""
        if self._latest is None or not _are_same(self._latest[0], queries):
            reached = self._neighbours.rows(queries)
            for weights, matrix in self._steps:
                reached.data *= weights[reached.indices]
                reached = reached @ matrix
            self._latest = queries, torch.from_numpy(reached.toarray())
        return self._latest[1]

    def _work_of(self, number: int) -> np.ndarray:
        """Each source's in that step: an edge for each walk, but no edge twice."""
        *earlier, matrix = (step.matrix for step in self._steps[: number + 1])
        walks = degrees(matrix)
        for each in reversed(earlier):
            walks = each @ walks
        return np.minimum(self._neighbours.summed(walks), matrix.nnz)


def adamic_adar(graph: Graph, candidates: Tensor, links: Links) -> Walks:
    """For ranking `links`. Each common neighbour, in either direction, counts 1 / log(its degree)."""
    neighbours = Adjacency.either_way(graph)
    matrix = neighbours.before(_start_of(links))
    weights = 1 / np.log(np.maximum(degrees(matrix), 2))
    columns = _wanted(candidates, links)
    return Walks(graph, candidates, columns, neighbours, [_Step(weights, _only(columns, matrix))])


def item_neighbours(graph: Graph, candidates: Tensor, links: Links) -> Walks:
    """For ranking `links`. The sum of a target's cosines with each of the source's, as sets of sources."""
    items = Adjacency.by_source(graph)
    users_of_items = Adjacency.by_target(graph).before(_start_of(links))
    inverse_norms = 1 / np.sqrt(np.maximum(degrees(users_of_items), 1))
    columns = _wanted(candidates, links)
    items_of_users = _only(columns, items.before(_start_of(links)))
    items_of_users.data *= inverse_norms[columns.numpy()][items_of_users.indices]
    every_user = np.ones(items_of_users.shape[0], np.float32)
    steps = [_Step(inverse_norms, users_of_items), _Step(every_user, items_of_users)]
    return Walks(graph, candidates, columns, items, steps)


def _start_of(links: Links) -> float | None:
    return None if links.time is None else float(links.time.min())


def _wanted(candidates: Tensor, links: Links) -> Tensor:
    return torch.cat([candidates, links.dst]).unique()


def _only(columns: Tensor, matrix: csr_array) -> csr_array:
    return matrix if len(columns) == matrix.shape[1] else matrix[:, columns.numpy()]


def _are_same(one: Queries, other: Queries) -> bool:
    same_times = one.time is None or other.time is None or torch.equal(one.time, other.time)
    return same_times and torch.equal(one.src, other.src)


def _runs(numbers: np.ndarray) -> list[int]:
    """The lengths of runs of queries, each of which holds so many numbers."""
    return np.unique(numbers.cumsum(dtype=np.float64) // NUMBERS_AT_ONCE, return_counts=True)[1].tolist()
