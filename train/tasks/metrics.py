"""The metrics by name, and those of a ranking. Each equals scikit-learn's."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor


class Metric(NamedTuple):
    """A way to score a model.

    Attributes:
        needs: The labels that it is defined for.
        needs_variety: What the scored nodes must have, if one value among them is too few.
        ranks: Only the outputs' order counts, and so no threshold does.
        for_links: Whether links have it. They have no other.
    """

    needs: str
    needs_variety: str | None = None
    ranks: bool = False
    lower_is_better: bool = False
    for_links: bool = False


METRICS = {
    "accuracy": Metric("classes or a multi-label label"),
    "f1": Metric("classes or a multi-label label"),
    "roc-auc": Metric("two classes or a multi-label label", "both classes", ranks=True, for_links=True),
    "average-precision": Metric("two classes or a multi-label label", "both classes", ranks=True),
    "rmse": Metric("a regression label", lower_is_better=True),
    "mae": Metric("a regression label", lower_is_better=True),
    "r2": Metric("a regression label", "several values"),
    "rmsle": Metric("a regression label", lower_is_better=True),
    "log-rmse": Metric("a regression label", lower_is_better=True),
    **dict.fromkeys(("mrr", "hits", "recall", "ndcg"), Metric("links (--task links)", for_links=True)),
}


def metric_named(name: str) -> Metric:
    """The name may end with a cutoff, as recall@20 does."""
    return METRICS[name.partition("@")[0]]


def is_better(metric: str, score: float, best: float | None) -> bool:
    if best is None:
        return True
    if score == best:  # a ranking can be perfect long before the probabilities are of use, so there the later wins
        return metric_named(metric).ranks
    return score < best if metric_named(metric).lower_is_better else score > best


class Ranking(NamedTuple):
    """The scores of the negative nodes and of the positive ones, each in rising order. Neither is empty."""

    negatives: Tensor
    positives: Tensor

    @classmethod
    def of(cls, scores: Tensor, is_positive: Tensor) -> "Ranking":
        return cls(scores[~is_positive].sort().values, scores[is_positive].sort().values)

    def scores(self, metrics: Collection[str]) -> dict[str, float]:
        """By those of the metrics that rank."""
        functions = {"roc-auc": self.roc_auc, "average-precision": self.average_precision}
        return {name: function() for name, function in functions.items() if name in metrics}

    def roc_auc(self) -> float:
        """The chance that a positive outranks a negative, a tie counting half."""
        return int(self._halves_below(0).sum()) / (2 * len(self.negatives) * len(self.positives))

    def outranked(self, tolerance: float) -> Tensor:
        """float64. That chance for each positive, in any order. Scores that differ by `tolerance` or less are tied."""
        return self._halves_below(tolerance).double() / (2 * len(self.negatives))

    def average_precision(self) -> float:
        """The mean precision at each positive's score."""
        hits = len(self.positives) - torch.searchsorted(self.positives, self.positives)
        false_alarms = len(self.negatives) - torch.searchsorted(self.negatives, self.positives)
        return float((hits.double() / (hits + false_alarms)).mean())

    def _halves_below(self, tolerance: float) -> Tensor:
        below = torch.searchsorted(self.negatives, self.positives - tolerance)
        below_or_tied = torch.searchsorted(self.negatives, self.positives + tolerance, right=True)
        return below + below_or_tied
