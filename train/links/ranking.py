"""Where each held-out link ranks among the candidates for its source."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.links.pairs import by_source
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Purpose, derive, draw_tensor, shift_right
from sagehop.sampler.kernels import kernels_for
from sagehop.train.links.ranked import Ranked
from sagehop.train.links.scanning import count_ahead
from sagehop.train.links.scores import Queries, Scores, Tile

AUC_NEGATIVES = 100_000  # in all, if each link then has no more than `MOST_DRAWS`
MOST_DRAWS = 32


class Exam(NamedTuple):
    """Some held-out links, grouped by query, and what is left out of their rankings.

    Attributes:
        targets: Row q lists the targets of the links of query q.
        earlier: By source, the links of the splits before this one.
        at_other_times: Under time, by source, all the links of this split.
        one_type: Whether a source may be among the candidates.
    """

    queries: Queries
    targets: Relation
    earlier: Sequence[Relation]
    at_other_times: Sequence[Relation]
    one_type: bool

    @classmethod
    def of(cls, graph: Graph, split: str, most_queries: int | None = None) -> "Exam":
        """That of valid or test, or of a fixed sample of its queries. Validation knows nothing of the test links."""
        assert graph.links is not None
        earlier = [graph.links.valid] if split == "test" else []
        return cls.of_links(graph, graph.links.held_out[split], earlier, most_queries)

    @classmethod
    def of_links(cls, graph: Graph, links: Links, earlier: Sequence[Links], most_queries: int | None = None) -> "Exam":
        """The graph's training links are left out, and so are the `earlier` ones."""
        assert graph.links is not None
        src_type, _, dst_type = graph.links.edge_type
        num_dst = len(graph.nodes[dst_type])

        def as_relation(some: Links) -> Relation:
            return by_source(some, len(graph.nodes[src_type]), num_dst).to(graph.device)

        left_out = [graph.known_links, *map(as_relation, earlier)]
        at_other_times = [] if links.time is None else [as_relation(links)]
        if graph.links.events is not None and graph.links.events.scores_repeats:
            left_out, at_other_times = [as_relation(links.among(slice(0)))], []  # by which a source is still left out
        queries, numbers = _grouped(links)
        if most_queries is not None and most_queries < len(queries.src):
            hashes = draw_tensor(derive(Purpose.SCORING, 0), torch.arange(len(queries.src), device=graph.device))
            links = links.among(hashes[numbers] <= hashes.kthvalue(most_queries).values)
            queries, numbers = _grouped(links)
        targets = by_source(Links(numbers, links.dst), len(queries.src), num_dst).to(graph.device)
        return cls(queries, targets, left_out, at_other_times, src_type == dst_type)

    @property
    def links(self) -> Links:
        """In the order of their queries. One that is there twice at one time counts once."""
        queries = self.queries.among(self.query_numbers)
        return Links(queries.src, self.targets.indices.long(), queries.time)

    @property
    def query_numbers(self) -> Tensor:
        """Each link's."""
        return torch.repeat_interleave(self.targets.indptr.diff())

    @property
    def num_times(self) -> int:
        return 1 if self.queries.time is None else len(self.queries.time.unique_consecutive())


def rank(exam: Exam, scores: Scores, ranks: Ranks | None = None) -> Ranked:
    """`ranks` share the work, and each gets all of the result."""
    links = exam.links
    numbers = exam.query_numbers
    draws = drawn_columns(links.size, len(scores.candidates), numbers.device)

    def work(chunk: Tensor) -> tuple[Tensor, ...]:
        own = scores.of_links(links.among(chunk)) if len(chunk) else torch.empty(0, device=chunk.device)
        ahead = torch.zeros(len(chunk), 2, dtype=torch.float64, device=chunk.device)
        drawn = torch.full(draws[chunk].shape, -torch.inf, device=chunk.device)
        if len(chunk):
            query_numbers, rows = numbers[chunk].unique_consecutive(return_inverse=True)
            for tile in scores.tiles(exam.queries.among(query_numbers)):
                ahead += _count_in(tile, exam, query_numbers, rows, own, scores.tolerance)
                _note_drawn(tile, rows, draws[chunk], drawn)
        return own[:, None], ahead, drawn

    ends = torch.tensor(scores.chunks(exam.queries), device=numbers.device).cumsum(0)
    chunks = torch.arange(links.size, device=numbers.device).tensor_split(exam.targets.indptr[ends[:-1]].tolist())
    own, ahead, drawn = (torch.cat(parts).cpu() for parts in zip(*(ranks or Ranks()).share(work, chunks), strict=True))
    return Ranked.of(links.src.cpu(), numbers.cpu(), own[:, 0], ahead[:, 0], ahead[:, 1], drawn, scores.tolerance)


def strike_out(tile: Tile, known: Relation, rows: Tensor, *, own: bool = False) -> None:
    """Give -inf to the candidates that these rows of `known` list, and with `own` to each row's very node."""
    kernels_for(rows).strike(tile.scores, known.indptr, known.indices, rows, tile.candidates, own)


def _count_in(tile: Tile, exam: Exam, query_numbers: Tensor, rows: Tensor, own: Tensor, tolerance: float) -> Tensor:
    """(links, 2): the candidates ahead of each link that are no known link of its source, and those in its list."""
    sources = exam.queries.src[query_numbers]
    for known in exam.earlier:
        strike_out(tile, known, sources, own=exam.one_type)
    strike_out(tile, exam.targets, query_numbers)
    in_list = unknown = count_ahead(tile.scores, rows, own, tolerance)
    for known in exam.at_other_times:
        strike_out(tile, known, sources)
        unknown = count_ahead(tile.scores, rows, own, tolerance)
    return torch.stack([unknown, in_list], dim=1)


def drawn_columns(num_links: int, num_candidates: int, device: torch.device) -> Tensor:
    """(links, draws): the candidates that are each link's negatives for ROC-AUC."""
    draws = min(MOST_DRAWS, math.ceil(AUC_NEGATIVES / num_links))
    bits = draw_tensor(derive(Purpose.SCORING, 1), torch.arange(num_links * draws, device=device))
    return (shift_right(bits, 1) % num_candidates).view(num_links, draws)


def _note_drawn(tile: Tile, rows: Tensor, columns: Tensor, drawn: Tensor) -> None:
    """Fill in the scores of those drawn candidates that lie in this tile."""
    is_here = (columns >= tile.first) & (columns < tile.first + len(tile.candidates))
    links, draws = is_here.nonzero().unbind(1)
    drawn[links, draws] = tile.scores[rows[links], columns[links, draws] - tile.first]


def _grouped(links: Links) -> tuple[Queries, Tensor]:
    """The links' queries, and each link's number among those."""
    if links.time is None:
        sources, numbers = links.src.unique(return_inverse=True)
        return Queries(sources), numbers
    times, moments = links.time.unique(return_inverse=True)
    pairs, numbers = ((moments << 32) | links.src).unique(return_inverse=True)
    return Queries(pairs & 0xFFFFFFFF, times[pairs >> 32]), numbers
