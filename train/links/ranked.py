"""The metrics of links, from their ranks. MRR and Hits@K equal ogb's, and NDCG@K and ROC-AUC scikit-learn's."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.train.tasks.metrics import Ranking

REPORTED = ("mrr", "hits@10", "hits@50", "recall@20", "ndcg@20", "roc-auc")


class BySource(NamedTuple):
    """float64, with an item for each source. A metric is the sum of `values` over that of `weights`."""

    values: Tensor
    weights: Tensor


class Ranked(NamedTuple):
    """An item for each link, on the CPU. Ranks count from 1, and a link that ties with others gets their mean rank.

    Attributes:
        source: Its source's number among the scored ones.
        rank: Among itself and the candidates that are no known link of its source.
        place: In the list that its source would be shown, which has that source's other scored links too.
        ideal_place: Among those links alone.
        outranked: The share of all the drawn negatives that it is above.
    """

    source: Tensor
    rank: Tensor
    place: Tensor
    ideal_place: Tensor
    outranked: Tensor

    @classmethod
    def of(
        cls, src: Tensor, query: Tensor, own: Tensor, unknown: Tensor, in_list: Tensor, drawn: Tensor, tolerance: float
    ) -> "Ranked":
        """From each link's `own` score and the candidates ahead of it. `query` rises. A struck draw is -inf."""
        by_score = own.argsort(descending=True, stable=True)
        order = by_score[query[by_score].argsort(stable=True)]
        ideal_place = torch.empty(len(own), dtype=torch.float64)
        ideal_place[order] = (torch.arange(len(own)) - torch.searchsorted(query, query) + 1).double()
        negatives = drawn[drawn.isfinite()].sort().values
        outranked = Ranking(negatives, own).outranked(tolerance) if len(negatives) else torch.ones_like(ideal_place)
        return cls(src.unique(return_inverse=True)[1], unknown + 1, in_list + ideal_place, ideal_place, outranked)

    def score(self, metric: str) -> float:
        values, weights = self.by_source(metric)
        return float(values.sum() / weights.sum())

    def scores(self, metrics: Iterable[str] = REPORTED) -> dict[str, float]:
        return {metric: self.score(metric) for metric in metrics}

    def by_source(self, metric: str) -> BySource:
        """Recall@K and NDCG@K count each source alike, and the others each link."""
        name, _, cutoff = metric.partition("@")
        links = self._summed(torch.ones_like(self.rank))
        if name == "mrr":
            return BySource(self._summed(1 / self.rank), links)
        if name == "roc-auc":
            return BySource(self._summed(self.outranked), links)
        if name == "hits":
            return BySource(self._summed(self.rank <= int(cutoff)), links)
        if name == "recall":
            return BySource(self._summed(self.place <= int(cutoff)) / links, torch.ones_like(links))
        gain, ideal_gain = (
            self._summed((each <= int(cutoff)) / (each + 1).log2()) for each in (self.place, self.ideal_place)
        )
        return BySource(gain / ideal_gain, torch.ones_like(links))

    def _summed(self, of_links: Tensor) -> Tensor:
        return torch.bincount(self.source, of_links.double())
