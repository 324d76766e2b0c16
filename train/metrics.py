"""Scores of a model's outputs: logits, or for a regression the values. They equal scikit-learn's."""

from collections.abc import Callable

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime import InputError

RARE = 0.1  # below this share of positives, ROC-AUC is high even where most alarms are false
DOMINANT = 0.8  # above this share of one class, so is the accuracy of always naming it
RANKINGS = ("roc-auc", "average-precision")

Metric = Callable[[Tensor, Tensor], float]


def accuracy(logits: Tensor, y: Tensor) -> float:
    """With several labels, a node counts if all of them are right."""
    right = logits.argmax(1) == y if y.dim() == 1 else ((logits > 0) == y).all(1)
    return int(right.sum()) / len(y)


def f1(logits: Tensor, y: Tensor) -> float:
    """The positive class's of two, the mean over several classes, and over all pairs of node and label."""
    if y.dim() == 2:
        return 2 * int(((logits > 0) & (y > 0)).sum()) / max(1, int((logits > 0).sum()) + int(y.sum()))
    predicted, classes = logits.argmax(1), logits.size(1)
    both = torch.bincount(predicted, minlength=classes) + torch.bincount(y, minlength=classes)
    scores = 2 * torch.bincount(y[predicted == y], minlength=classes).double() / both.clamp(min=1)
    return float(scores[1] if classes == 2 else scores[both > 0].mean())


def rmse(values: Tensor, y: Tensor) -> float:
    return float((values[:, 0] - y).square().mean().sqrt())


def _over_rankings(score: Callable[[Tensor, Tensor], float]) -> Metric:
    """With several labels, the mean over those that some nodes have and some lack."""

    def metric(logits: Tensor, y: Tensor) -> float:
        if y.dim() == 1:
            logits, y = (logits[:, 1].double() - logits[:, 0].double())[:, None], y[:, None]
        columns = _mixed(y).nonzero()[:, 0].tolist()
        return sum(score(*(logits[y[:, c] == k, c].sort().values for k in (0, 1))) for c in columns) / len(columns)

    return metric


@_over_rankings
def roc_auc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a positive outranks a negative, a tie counting half."""
    halves = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return int(halves.sum()) / (2 * len(negatives) * len(positives))


@_over_rankings
def average_precision(negatives: Tensor, positives: Tensor) -> float:
    """The mean precision at each positive's score."""
    hits, misses = (len(ranked) - torch.searchsorted(ranked, positives) for ranked in (positives, negatives))
    return float((hits.double() / (hits + misses)).mean())


METRICS: dict[str, tuple[Metric, tuple[str, ...]]] = {  # with the tasks that each serves
    "accuracy": (accuracy, ("binary", "multi-class", "multi-label")),
    "f1": (f1, ("binary", "multi-class", "multi-label")),
    "roc-auc": (roc_auc, ("binary", "multi-label")),
    "average-precision": (average_precision, ("binary", "multi-label")),
    "rmse": (rmse, ("regression",)),
}


def is_better(metric: str, score: float, best: float | None) -> bool:
    """A ranking can be perfect long before the probabilities are of use, so there the later of two equals wins."""
    if best is None:
        return True
    return score < best if metric == "rmse" else score >= best if metric in RANKINGS else score > best


def choose_metric(metric: str, graph: Graph) -> str:
    """What auto means for this graph. A metric that its labels leave undefined is refused."""
    if metric == "auto":
        return next(name for name in (*_preferred(graph), "f1") if _objection(name, graph) is None)
    if objection := _objection(metric, graph):
        raise InputError(objection)
    return metric


def _preferred(graph: Graph) -> list[str]:
    if graph.task in ("regression", "multi-label"):
        return ["rmse", "average-precision"]
    shares = torch.bincount(graph.y[graph.train], minlength=2) / len(graph.train)
    if graph.task == "binary":
        return ["average-precision" if shares[1] < RARE else "roc-auc"]
    return ["accuracy"] if shares.max() <= DOMINANT else []


def _objection(metric: str, graph: Graph) -> str | None:
    if graph.task not in (tasks := METRICS[metric][1]):
        needs = " or ".join("two classes" if task == "binary" else f"a {task} label" for task in tasks)
        return f"{metric} needs {needs}, but the graph's is {graph.task}."
    for name, nodes in (("valid", graph.valid), ("test", graph.test)):
        if metric in RANKINGS and len(nodes) and not _mixed(graph.y[nodes]).any():
            return f"{metric} needs both classes in the {name} split, which has only one."
    return None


def _mixed(y: Tensor) -> Tensor:
    return y.amin(0) != y.amax(0)
