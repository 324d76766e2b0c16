"""What `fit` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sagehop.graph.printing import ShownAsPrinted
from sagehop.model.base import Model
from sagehop.model.layers.building import MakeConv
from sagehop.runtime.disk.manifest import Json
from sagehop.train.runs import model_file
from sagehop.train.spelling import format_score


@dataclass(frozen=True)
class Result(ShownAsPrinted):
    """A finished run. The scores are exact.

    Attributes:
        test: None if the graph has no test split.
        history: The lines of metrics.jsonl.
        scores: By every metric, for each split. It is empty for a run of an earlier release.
        threshold: That of the positive class, or a list with each label's. None if result.json has none.
        conv: The one that `fit` was given, if any.
    """

    folder: Path
    metric: str
    best_epoch: int
    valid: float
    test: float | None
    history: list[Json] = field(repr=False)
    scores: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    threshold: float | list[float] | None = field(default=None, repr=False)
    conv: MakeConv | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        scores = f"valid {format_score(self.valid)}"
        if self.test is not None:
            scores += f", test {format_score(self.test)}"
        return (
            f"{self.metric}: {scores}\nBest epoch: {self.best_epoch} of {len(self.history)}\nRun folder: {self.folder}"
        )

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "conv": None}  # a lambda cannot be pickled

    @cached_property
    def model(self) -> Model:
        """The best epoch's model, on the CPU and in evaluation mode."""
        return model_file.load_model(self.folder, conv=self.conv)
