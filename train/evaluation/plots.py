"""The report's plots. None holds a user's text, which matplotlib would parse and may have no glyphs for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve

from sagehop.train.evaluation.markup import Html, element, name_of, picture
from sagehop.train.runs.curves import drawable, two_panels

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # told apart by the colour-blind too
CURVE_POINTS = 400
CALIBRATION_BINS = 10
NODES_IN_A_BIN = 10  # at least
DOTS = 2_000


class Probabilities(NamedTuple):
    """How likely the model thinks something is for each node, and whether it is so."""

    name: object
    predicted: np.ndarray
    is_true: np.ndarray


def legend(names: Sequence[object]) -> Html:
    """For lines in the order of `COLOURS`."""
    keys = [
        element("span", element("i", style=f"background: {colour}"), name_of(name))
        for name, colour in zip(names, COLOURS, strict=False)
    ]
    return element("p", *keys, class_="legend")


def precision_and_calibration(curves: Sequence[Probabilities]) -> Html:
    """Each of the curves is true of at least one node."""
    figure, ranking, calibration = two_panels()
    for curve, colour in zip(curves, COLOURS, strict=False):
        ranking.plot(*_recall_and_precision(curve), color=colour, drawstyle="steps-post")
        calibration.plot(*_calibration(curve), color=colour, marker=".")
    if len(curves) == 1:
        ranking.axhline(curves[0].is_true.mean(), color="grey", linestyle=":")  # what chance gives
    calibration.axline((0, 0), slope=1, color="grey", linestyle=":")
    ranking.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    calibration.set(title="Calibration", xlabel="predicted probability", ylabel="share that is true")
    for axes in (ranking, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return picture(figure, "Precision against recall, and the true share against the predicted probability")


def residuals(predicted: np.ndarray, true: np.ndarray, unit: str) -> Html:
    figure, scatter, histogram = two_panels()
    predicted = drawable(predicted)
    errors = drawable(true) - predicted
    step = max(1, len(errors) // DOTS)
    scatter.plot(predicted[::step], errors[::step], ".", color=COLOURS[0], alpha=0.35, markeredgewidth=0)
    scatter.axhline(0, color="grey", linestyle=":")
    scatter.set(title="Residuals", xlabel=f"predicted {unit}", ylabel="true less predicted")
    reach = np.abs(errors).max() or 1
    histogram.hist(errors, bins=41, range=(-reach, reach), color=COLOURS[0])
    histogram.set(title="Their distribution", xlabel=f"true less predicted {unit}", ylabel="nodes")
    return picture(figure, "The residuals against the predictions, and their histogram")


def by_degree(degrees: Sequence[str], scores: np.ndarray, metric: str) -> Html:
    """A line for each row of scores, with a gap at NaN."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    for line, colour in zip(scores, COLOURS, strict=False):
        axes.plot(drawable(line), color=colour, marker="o")
    axes.set_xticks(range(len(degrees)), degrees)
    axes.set(xlabel="degree", ylabel=metric)
    axes.grid(alpha=0.3)
    return picture(figure, "The scores of the table below")


def _recall_and_precision(curve: Probabilities) -> tuple[np.ndarray, np.ndarray]:
    """At thresholds that are spread evenly over the recall, so that a rare class keeps its detail."""
    precision, recall, _ = precision_recall_curve(curve.is_true, curve.predicted)  # by falling recall
    kept = np.unique(np.searchsorted(-recall, np.linspace(-1, 0, CURVE_POINTS), side="right") - 1)
    return recall[kept], precision[kept]


def _calibration(curve: Probabilities) -> tuple[np.ndarray, np.ndarray]:
    """The mean probability and the true share, in each bin that holds enough nodes to be worth a point."""
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)
    counts, _ = np.histogram(curve.predicted, edges)
    predicted, _ = np.histogram(curve.predicted, edges, weights=curve.predicted)
    true, _ = np.histogram(curve.predicted, edges, weights=curve.is_true.astype(float))
    kept = counts >= min(NODES_IN_A_BIN, counts.max())
    return predicted[kept] / counts[kept], true[kept] / counts[kept]
