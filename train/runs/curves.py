"""The picture of a run's loss and validation score."""

from pathlib import Path

from sagehop.runtime.disk.files import atomic
from sagehop.runtime.disk.manifest import Json


def draw_curves(path: Path, history: list[Json], metric: str, best_epoch: int) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    epochs = [line["epoch"] for line in history]
    panels = {"loss": "Training loss", "valid": f"Validation {metric}"}
    for axes, (key, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot(epochs, [line[key] for line in history], marker="." if len(epochs) <= 50 else "")
        axes.axvline(best_epoch, color="grey", linestyle=":", label=f"best epoch, {best_epoch}")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    axes.legend()
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=120)
