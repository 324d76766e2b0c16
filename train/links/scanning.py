"""One pass over a tile of scores: counting those above a link's, or keeping the best. On a GPU, in torch."""

from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.model.head import spans
from sagehop.runtime import backends
from sagehop.runtime.cpu.intrinsics import fetch
from sagehop.runtime.cpu.jit import Kernel

CHUNK = 256  # rows
AHEAD = 1024  # scores between asking for one and reading it
RUN = 128  # scores that are compared at once with the worst that is kept; late in a scan nearly none is above it


class Best(NamedTuple):
    """(queries, K) each: float32 scores and their int64 nodes, in no order. An empty place has -inf and -1."""

    scores: Tensor
    nodes: Tensor

    @classmethod
    def empty(cls, queries: int, count: int, device: torch.device) -> "Best":
        return cls(
            torch.full((queries, count), -torch.inf, device=device), torch.full((queries, count), -1, device=device)
        )

    def in_order(self) -> "Best":
        """Best first, and of equal scores the lower node."""
        nodes, by_node = self.nodes.sort(dim=1)
        scores, by_score = self.scores.gather(1, by_node).sort(dim=1, descending=True, stable=True)
        return Best(scores, nodes.gather(1, by_score))


def count_ahead(scores: Tensor, rows: Tensor, own: Tensor, tolerance: float) -> Tensor:
    """float64. For each link, the scores in its row that are above its `own`, with a tie counting half."""
    halves = torch.empty(len(rows), dtype=torch.int64, device=scores.device)
    if backends.on_numba(scores):
        _count_ahead(len(rows), CHUNK, scores, rows, own - tolerance, own + tolerance, halves)
        return halves.double() / 2
    for part in spans(len(rows), scores.size(1)):
        of_links = scores[rows[part]]
        halves[part] = (of_links >= own[part, None] - tolerance).sum(1) + (of_links > own[part, None] + tolerance).sum(
            1
        )
    return halves.double() / 2


def keep_best(best: Best, scores: Tensor, candidates: Tensor) -> Best:
    """The best of those kept so far and of a tile. On the CPU that is `best` itself, whose rows are heaps."""
    if backends.on_numba(scores):
        _keep_best(len(scores), CHUNK, scores, candidates, best.scores, best.nodes)
        return best
    count = best.scores.size(1)
    of_tile, columns = scores.topk(min(count, scores.size(1)), sorted=False)
    kept, places = torch.cat([best.scores, of_tile], dim=1).topk(count, sorted=False)
    return Best(kept, torch.cat([best.nodes, candidates[columns]], dim=1).gather(1, places))


@Kernel
def _count_ahead(
    start: int, stop: int, scores: ndarray, rows: ndarray, lows: ndarray, highs: ndarray, halves: ndarray
) -> None:
    for link in range(start, stop):
        row = scores[rows[link]]
        low = lows[link]
        high = highs[link]
        total = np.int32(0)
        for column in range(len(row)):
            total = np.int32(total + np.int32(row[column] >= low) + np.int32(row[column] > high))
        halves[link] = total


@register_jitable(_nrt=False)
def _replace_worst(scores: ndarray, nodes: ndarray, score: float, node: int) -> None:
    """In a heap whose root is the worst: the lowest score, and of those the highest node."""
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores) and (scores[child + 1], -nodes[child + 1]) < (scores[child], -nodes[child]):
            child += 1
        if (score, -node) <= (scores[child], -nodes[child]):
            break
        scores[place] = scores[child]
        nodes[place] = nodes[child]
        place = child
    scores[place] = score
    nodes[place] = node


@Kernel
def _keep_best(
    start: int, stop: int, scores: ndarray, candidates: ndarray, best_scores: ndarray, best_nodes: ndarray
) -> None:
    width = scores.shape[1]
    for row in range(start, stop):
        for first in range(0, width, RUN):
            worst = best_scores[row, 0]
            if first + RUN <= width:
                fetch(scores, row * width + first + AHEAD, row * width + first + AHEAD + RUN)
                better = np.int32(0)
                for column in range(RUN):
                    better = np.int32(better + np.int32(scores[np.uint64(row), np.uint64(first + column)] > worst))
                if better == 0:
                    continue
            for column in range(first, min(first + RUN, width)):
                if scores[row, column] > best_scores[row, 0]:
                    _replace_worst(best_scores[row], best_nodes[row], scores[row, column], candidates[column])
