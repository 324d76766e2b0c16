"""The parts of the report below its summary."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.runtime.disk.manifest import Json
from sagehop.train.evaluation import plots
from sagehop.train.evaluation.markup import Html, element, name_of, picture, table
from sagehop.train.evaluation.paired import Paired
from sagehop.train.evaluation.plots import Probabilities
from sagehop.train.evaluation.result import Row, shown_score
from sagehop.train.runs.curves import training_curves
from sagehop.train.runs.origin import Origin

MOST_ROWS = 50
MOST_CONFUSED = 12  # with more, counts in the thousands are wider than the page
CROWDED = 4  # classes, above which the confusion matrix turns its headings upright
DEGREE_BINS = 8
NODES_IN_A_BIN = 50  # about, at least


class Section(NamedTuple):
    """`figures` has its tables' numbers, for programs."""

    title: str
    explanation: str
    content: Sequence[Html]
    figures: Json


class ClassCounts(NamedTuple):
    """For each of these outputs, the nodes that are rightly predicted to have it, predicted to, and that have it."""

    outputs: Tensor
    hits: Tensor
    flagged: Tensor
    support: Tensor

    def rows(self) -> list[list[int]]:
        return torch.stack(list(self), dim=1).tolist()


def figures_of(parts: Sequence[Section]) -> Json:
    return {key: value for part in parts for key, value in part.figures.items()}


def commonest(support: Tensor, most: int) -> Tensor:
    return support.argsort(descending=True, stable=True)[:most]


def all_metrics(comparison: Mapping[str, Row], noun: str, choices: Sequence[str]) -> Section:
    """`noun` is nodes or links, and `choices` says how outputs became predictions."""
    metrics = list(next(iter(comparison.values())).metrics)
    rows = [[row.name, *(shown_score(row.metrics[metric]) for metric in metrics)] for row in comparison.values()]
    explanation = " ".join([f"On the {noun} of the table above.", *choices])
    return Section("Every metric", explanation, [table(["", *metrics], rows)], {})


def of_each(noun: str, names: Sequence[object], counts: ClassCounts) -> Section:
    """`noun` is class or label."""
    figures = []
    rows = []
    for output, hits, flagged, support in counts.rows():
        shares = {
            "precision": _ratio(hits, flagged),
            "recall": _ratio(hits, support),
            "f1": _ratio(2 * hits, flagged + support),
        }
        figures.append({"name": names[output], "nodes": support, "predicted": flagged, **shares})
        rows.append([name_of(names[output]), f"{support:,}", f"{flagged:,}", *map(shown_score, shares.values())])
    explanation = (
        f"Precision is the share of a {noun}'s predictions that are right, and recall the share of its nodes that "
        f"are found.{_only_commonest(len(rows), len(names))}"
    )
    content = table([noun, "nodes", "predicted", "precision", "recall", "f1"], rows)
    return Section(f"Each {noun}", explanation, [content], {"classes": figures})


def confusion(names: Sequence[object], true: Tensor, predicted: Tensor, classes: Tensor) -> Section:
    """Any but these classes share a last row and column."""
    shown = [names[number] for number in classes.tolist()]
    headings = [name_of(name) for name in shown]
    if len(classes) < len(names):
        headings.append(element("em", name_of("all others")))
    size = len(headings)
    places = torch.full((len(names),), len(classes))
    places[classes] = torch.arange(len(classes))
    matrix = torch.bincount(places[true] * size + places[predicted], minlength=size * size).view(size, size).tolist()

    rows = [element("tr", element("th", "true \\ predicted"), *(element("th", heading) for heading in headings))]
    for heading, counts in zip(headings, matrix, strict=True):
        rows.append(element("tr", element("td", heading), *(_shaded(count, sum(counts)) for count in counts)))
    content = element("table", *rows, class_="matrix crowded" if size > CROWDED else "matrix")
    explanation = f"A cell's shade is its share of its row.{_only_commonest(len(classes), len(names))}"
    if len(classes) < len(names):
        explanation += " The last cell also holds the mistakes among the others."
    return Section("Confusion matrix", explanation, [content], {"confusion": {"classes": shown, "counts": matrix}})


def confusion_of_labels(names: Sequence[object], counts: ClassCounts, nodes: int) -> Section:
    rows = []
    for output, hits, flagged, support in counts.rows():
        cells = (hits, support - hits, flagged - hits, nodes - support - flagged + hits)
        rows.append([name_of(names[output]), *(f"{count:,}" for count in cells)])
    content = table(["label", "true positives", "false negatives", "false positives", "true negatives"], rows)
    explanation = f"A node may have several labels, so each has its own.{_only_commonest(len(rows), len(names))}"
    return Section("Confusion matrices", explanation, [content], {})


def curves(each: Sequence[Probabilities], scored: int) -> list[Section]:
    """No section, if there is no curve to draw."""
    if not each:
        return []
    which = "For one class against the rest." if len(each) == 1 else "For the commonest, each against the rest."
    explanation = (
        f"{which} Each point on the left is a threshold. On the right, probabilities that can be taken at their "
        f"word lie on the diagonal.{_only_a_sample(len(each[0].predicted), scored)}"
    )
    content = [plots.precision_and_calibration(each), plots.legend([curve.name for curve in each])]
    return [Section("Precision, recall and calibration", explanation, content, {})]


def residuals(predicted: np.ndarray, true: np.ndarray, unit: str, scored: int) -> Section:
    explanation = "On the scale that the model learned. A dot above the line is an underestimate."
    explanation += _only_a_sample(len(true), scored)
    return Section("Residuals", explanation, [plots.residuals(predicted, true, unit)], {})


def by_degree(paired: Paired, comparison: Mapping[str, Row], degrees: Tensor, noun: str, explanation: str) -> Section:
    """`degrees` has one for each of the paired rows, which are nodes or sources, as `noun` says."""
    compared, metric = paired.compared, paired.metric
    names = [row.name for row in comparison.values()]
    figures = []
    spans = []
    scores_by_bin = []
    rows = []
    for members in _degree_bins(degrees):
        low, high = (int(end) for end in degrees[members].aminmax())
        scores = {key: predicted.take(members).score(metric) for key, predicted in compared.items()}
        figures.append({"min_degree": low, "max_degree": high, "nodes": len(members), "scores": scores})
        scores_by_bin.append(list(scores.values()))
        spans.append(f"{low:,}" if low == high else f"{low:,} to {high:,}")
        rows.append([spans[-1], f"{len(members):,}", *map(shown_score, scores.values())])
    lines = np.transpose(scores_by_bin)
    content = [plots.by_degree(spans, lines, metric), plots.legend(names), table(["degree", noun, *names], rows)]
    return Section("Score by degree", explanation, content, {"by_degree": figures})


def training(origin: Origin) -> list[Section]:
    """No section, if the run's history cannot be read."""
    history, best_epoch = origin.history, origin.best_epoch
    if not history:
        return []
    curves = training_curves(history, origin.metric, best_epoch)
    content = picture(curves, "Training loss and validation score by epoch")
    explanation = "The model has the best epoch's weights. If that is among the last, more epochs may help."
    return [Section("Training", explanation, [content], {"best_epoch": best_epoch, "epochs": len(history)})]


def _degree_bins(degrees: Tensor) -> list[Tensor]:
    """The rows in each of a few bins of like size. Nodes with no edge get their own."""
    count = int(np.clip(len(degrees) // NODES_IN_A_BIN, 2, DEGREE_BINS))
    tops = np.unique([0, *np.quantile(degrees.numpy(), np.arange(1, count) / count, method="lower")])
    bins = torch.bucketize(degrees, torch.from_numpy(tops))
    return [(bins == number).nonzero()[:, 0] for number in bins.unique()]


def _shaded(count: int, total: int) -> Html:
    opacity = 0.6 * math.sqrt(count / max(1, total))  # by the root, so that small confusions show
    return element("td", f"{count:,}", style=f"background: rgba(0, 114, 178, {opacity:.2f})")


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def _only_commonest(shown: int, total: int) -> str:
    return f" Only the {shown} commonest of {total:,} are listed." if shown < total else ""


def _only_a_sample(drawn: int, scored: int) -> str:
    return f" Drawn from a sample of {drawn:,} nodes." if drawn < scored else ""
