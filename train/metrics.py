"""Scores of a model's outputs: logits, or for a regression the values. They equal scikit-learn's."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs, spans
from sagehop.runtime import InputError
from sagehop.train.objective import unit_of

RARE = 0.1  # below this share of positives, ROC-AUC is high even where most alarms are false
DOMINANT = 0.8  # above this share of one class, so is the accuracy of always naming it
RANKINGS = ("roc-auc", "average-precision")

Metric = Callable[[Outputs, Tensor], float]


def accuracy(logits: Outputs, y: Tensor) -> float:
    """With several labels, a node counts if all of them are right."""
    if y.dim() == 1:
        return int((_classes(logits) == y).sum()) / len(y)
    return sum(int((predicted == true).all(1).sum()) for predicted, true in _label_sets(logits, y)) / len(y)


def f1(logits: Outputs, y: Tensor) -> float:
    """The positive class's of two, the mean over several classes, and over all pairs of node and label."""
    if y.dim() == 2:
        hits = named = 0
        for predicted, true in _label_sets(logits, y):
            hits += int((predicted & true).count_nonzero())
            named += int(predicted.count_nonzero()) + int(true.count_nonzero())
        return 2 * hits / max(1, named)
    predicted, classes = _classes(logits), logits.size(1)
    both = torch.bincount(predicted, minlength=classes) + torch.bincount(y, minlength=classes)
    scores = 2 * torch.bincount(y[predicted == y], minlength=classes).double() / both.clamp(min=1)
    return float(scores[1] if classes == 2 else scores[both > 0].mean())


def rmse(values: Outputs, y: Tensor) -> float:
    """The squares are taken in units near the largest value, as those of 1e200 would overflow."""
    predicted = values[:][:, 0]
    unit = unit_of(torch.stack([predicted, y]))
    errors = predicted / unit - y / unit
    error_unit = unit_of(errors)
    return float((errors / error_unit).square().mean().sqrt()) * error_unit * unit


def _classes(logits: Outputs) -> Tensor:
    return torch.cat([logits[rows].argmax(1) for rows in spans(len(logits), logits.size(1))])


def _label_sets(logits: Outputs, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The predicted labels and the true ones, as masks, for a few nodes at a time."""
    for rows in spans(len(logits), logits.size(1)):
        yield logits[rows] > 0, y[rows] > 0


def _rankings(logits: Outputs, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The nodes' scores and whether each is positive, for each label that some nodes have and some lack."""
    if y.dim() == 1:
        negative, positive = logits[:].double().unbind(1)
        yield positive - negative, y == 1
        return
    for columns in spans(logits.size(1), len(logits)):
        scores, labels = logits[:, columns], y[:, columns]
        for column in _mixed(labels).nonzero()[:, 0].tolist():
            yield scores[:, column], labels[:, column] == 1


def _over_rankings(score: Callable[[Tensor, Tensor], float]) -> Metric:
    """With several labels, the mean over those that some nodes have and some lack."""

    def metric(logits: Outputs, y: Tensor) -> float:
        each = [
            score(scores[~positive].sort().values, scores[positive].sort().values)
            for scores, positive in _rankings(logits, y)
        ]
        return sum(each) / len(each)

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


def format_score(score: float) -> str:
    """With four decimals, or with an exponent where those would be too few or too many."""
    return f"{score:.4f}" if score == 0 or 1e-3 <= abs(score) < 1e9 else f"{score:.4e}"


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
