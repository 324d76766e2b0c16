"""Each source's best targets among all, exactly, in memory that does not grow with the number of sources."""

from collections.abc import Iterator

from torch import Tensor

from sagehop.graph import Relation
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.train.links.ranking import strike_out
from sagehop.train.links.scanning import Best, keep_best
from sagehop.train.links.scores import QUERIES_AT_ONCE, Queries, Scores

PLACES_AT_ONCE = 1 << 22  # of sources and ranks


def best_targets(
    scores: Scores, sources: Tensor, count: int, known: Relation, *, one_type: bool, ranks: Ranks
) -> Iterator[tuple[Tensor, Best]]:
    """For one run of `sources` after another, best first. What `known` lists is left out, and so is the source."""
    count = min(count, len(scores.candidates))

    def work(chunk: Tensor) -> tuple[Tensor, ...]:
        best = Best.empty(len(chunk), count, chunk.device)
        for tile in scores.tiles(Queries(chunk)):
            strike_out(tile, known, chunk, own=one_type)
            best = keep_best(best, tile.scores, tile.candidates)
        return best.in_order()

    chunks = sources.split(max(1, min(QUERIES_AT_ONCE, PLACES_AT_ONCE // count)))
    for chunk, best in zip(chunks, ranks.share(work, chunks), strict=True):
        yield chunk, Best(*best)
