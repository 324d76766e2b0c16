"""The picture of a run's loss and validation score."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sagehop.runtime.disk.files import atomic
from sagehop.runtime.disk.manifest import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


LARGEST_DRAWN = 1e300  # matplotlib's axes overflow near the end of float64


def drawable(values: ArrayLike) -> np.ndarray:
    return np.clip(np.asarray(values, float), -LARGEST_DRAWN, LARGEST_DRAWN)


def two_panels() -> tuple["Figure", "Axes", "Axes"]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes in (left, right):
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure, left, right


def training_curves(history: list[Json], metric: str, best_epoch: int) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    figure, left, right = two_panels()
    epochs = [line["epoch"] for line in history]
    for axes, key, title in ((left, "loss", "Training loss"), (right, "valid", f"Validation {metric}")):
        axes.plot(epochs, drawable([line[key] for line in history]), marker="." if len(epochs) <= 50 else "")
        axes.axvline(best_epoch, color="grey", linestyle=":", label=f"best epoch, {best_epoch}")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    right.legend()
    return figure


def draw_curves(path: Path, history: list[Json], metric: str, best_epoch: int) -> None:
    with atomic(path) as draft:
        training_curves(history, metric, best_epoch).savefig(draft, format="png", dpi=120)
