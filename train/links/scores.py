"""The scores of some sources with many candidates, a tile at a time. A model gives them, and so does a baseline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.graph.link_set import Links
from sagehop.model.kernels import kernels_for
from sagehop.runtime import backends
from sagehop.sampler.links.seeding import Wanted
from sagehop.train.links.embedding import Embedder
from sagehop.train.tasks.similarity import Similarity

QUERIES_AT_ONCE = 4096
CPU_KEY_NUMBERS = 1 << 17  # of the keys of one tile, which then stay in a core's own cache
MOST_CPU_COLUMNS = 2048
GPU_COLUMNS = 1 << 12
EMBEDDED_AT_ONCE = 1 << 15  # under time
ROUNDING = 2e-7  # of a cosine in float32, for each square root of the width


class Queries(NamedTuple):
    """Distinct int64 sources; or under time distinct (time, source) pairs, in order of time."""

    src: Tensor
    time: Tensor | None = None

    def among(self, places: Tensor | slice) -> "Queries":
        return Queries(self.src[places], None if self.time is None else self.time[places])


class Tile(NamedTuple):
    """float32 (queries, candidates) `scores`, which the reader may overwrite, from the candidate numbered `first`."""

    first: int
    candidates: Tensor
    scores: Tensor


class Scores(ABC):
    """Higher is likelier.

    Attributes:
        candidates: int64 nodes of the targets' type, in rising order.
        tolerance: Scores that differ by no more are tied.
    """

    candidates: Tensor
    tolerance = 0.0

    @abstractmethod
    def of_links(self, links: Links) -> Tensor:
        """float32, and finite. A link's target need not be a candidate."""

    @abstractmethod
    def tiles(self, queries: Queries) -> Iterator[Tile]:
        """For one of the `chunks`. A candidate that does not exist at a query's time gets -inf."""

    def chunks(self, queries: Queries) -> Sequence[int]:
        """The lengths of the runs of queries that it takes at once."""
        return [len(run) for run in queries.src.split(QUERIES_AT_ONCE)]


class Cosines(Scores):
    """Where a node has one embedding, whichever link asks.

    Args:
        sources, targets: All that it will be asked about, beside the candidates.
        time: In a timed graph, the one at which all are seen. By default that is after the last event.
    """

    def __init__(
        self,
        embedder: Embedder,
        similarity: Similarity,
        candidates: Tensor,
        sources: Tensor,
        targets: Tensor,
        time: Tensor | None = None,
    ) -> None:
        src_type, _, dst_type = _edge_type(embedder)
        tables = embedder.tables(
            [Wanted(src_type, sources, time), Wanted(dst_type, torch.cat([candidates, targets]), time)]
        )
        self.candidates = candidates
        self.tolerance = _tolerance(embedder)
        self._similarity = similarity
        self._sources = tables[src_type]
        self._targets = tables[dst_type]
        self._keys = similarity.keys(self._targets.of(candidates))

    def of_links(self, links: Links) -> Tensor:
        queries = self._similarity.queries(self._sources.of(links.src))
        return (queries * self._similarity.keys(self._targets.of(links.dst))).sum(1)

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        rows = self._similarity.queries(self._sources.of(queries.src))
        columns = GPU_COLUMNS
        if not backends.is_gpu(rows.device):
            columns = min(MOST_CPU_COLUMNS, max(1, CPU_KEY_NUMBERS // (64 * rows.size(1))) * 64)
        for first in range(0, len(self.candidates), columns):
            part = slice(first, first + columns)
            yield Tile(first, self.candidates[part], kernels_for(rows).linear(rows, self._keys[part], None, None))


class CosinesInTime(Scores):
    """A link's source, its target and each candidate are all embedded as of the link's own time."""

    def __init__(self, embedder: Embedder, similarity: Similarity, candidates: Tensor) -> None:
        self.candidates = candidates
        self.tolerance = _tolerance(embedder)
        self._embedder = embedder
        self._similarity = similarity
        self._src_type, _, self._dst_type = _edge_type(embedder)

    def of_links(self, links: Links) -> Tensor:
        return (self._queries(links.src, links.time) * self._keys(links.dst, links.time)).sum(1)

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        assert queries.time is not None
        times, counts = queries.time.unique_consecutive(return_counts=True)
        rows_by_time = self._queries(queries.src, queries.time).split(counts.tolist())
        created = self._embedder.graph.nodes[self._dst_type].time
        for number, candidates in enumerate(self.candidates.split(EMBEDDED_AT_ONCE)):
            keys = self._keys(candidates.repeat(len(times)), times.repeat_interleave(len(candidates)))
            by_time = zip(rows_by_time, keys.split(len(candidates)), strict=True)
            scores = torch.cat([rows @ keys_then.T for rows, keys_then in by_time])
            if created is not None:
                scores.masked_fill_(created[candidates] > queries.time[:, None], -torch.inf)
            yield Tile(number * EMBEDDED_AT_ONCE, candidates, scores)

    def chunks(self, queries: Queries) -> Sequence[int]:
        assert queries.time is not None
        _, counts = queries.time.unique_consecutive(return_counts=True)
        times_at_once = max(1, EMBEDDED_AT_ONCE // len(self.candidates))
        runs = queries.src.split([int(group.sum()) for group in counts.split(times_at_once)])
        return [len(part) for run in runs for part in run.split(QUERIES_AT_ONCE)]

    def _queries(self, nodes: Tensor, times: Tensor | None) -> Tensor:
        return self._similarity.queries(self._embedder.sampled(Wanted(self._src_type, nodes, times)))

    def _keys(self, nodes: Tensor, times: Tensor | None) -> Tensor:
        return self._similarity.keys(self._embedder.sampled(Wanted(self._dst_type, nodes, times)))


def model_scores(embedder: Embedder, similarity: Similarity, links: Sequence[Links], candidates: Tensor) -> Scores:
    """For ranking some held-out links."""
    if links[0].time is not None:
        return CosinesInTime(embedder, similarity, candidates)
    sources = torch.cat([each.src for each in links])
    return Cosines(embedder, similarity, candidates, sources, torch.cat([each.dst for each in links]))


def _edge_type(embedder: Embedder) -> EdgeType:
    assert embedder.graph.links is not None
    return embedder.graph.links.edge_type


def _tolerance(embedder: Embedder) -> float:
    """A link's own score and a tile's are added up in other orders, and equal embeddings must still tie."""
    return ROUNDING * math.sqrt(embedder.network.out_channels)
