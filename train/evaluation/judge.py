"""What an evaluation asks of a kind of label: how baselines learn it, what a score costs, and the report's sections."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sagehop.train.evaluation.boosting import Booster
from sagehop.train.evaluation.plots import Probabilities
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.sampling import sample
from sagehop.train.evaluation.sections import Section

SAMPLE = 50_000  # nodes; an accuracy on them is within 0.005
RESAMPLES = 500
ENOUGH_NODES = 30  # with fewer, the bootstrap's intervals are far too narrow


class Judge(ABC):
    """For the model's outputs on all the scored nodes. `names` has the user's name for each output."""

    def __init__(self, model: Predicted, names: Sequence[object]) -> None:
        self.model = model
        self.task = model.task
        self.names = names

    @property
    def trees_per_round(self) -> int:
        return self.task.num_outputs

    @property
    def sample_size(self) -> int:
        """The most nodes that are compared, resampled or plotted."""
        return SAMPLE

    @property
    def resamples(self) -> int:
        """0 where scoring is too slow to repeat."""
        return RESAMPLES

    @cached_property
    def scorable_model(self) -> Predicted:
        return self.scorable(self.model)

    def scorable(self, predicted: Predicted) -> Predicted:
        """With the same scores, in the form that is quickest to score again and again."""
        return predicted

    def is_enough(self, labels: Tensor) -> bool:
        """Whether a difference on nodes with these labels can be told from chance."""
        return len(labels) >= ENOUGH_NODES

    def notes(self) -> list[str]:
        """What the summary should say beside the score."""
        return []

    @abstractmethod
    def constant(self, labels: Tensor) -> Tensor:
        """The one row of outputs that suits these training labels best."""

    @abstractmethod
    def booster(self, inputs: np.ndarray, labels: Tensor, rounds: int) -> Booster: ...

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def _plotted(self) -> Predicted:
        return self.model.take(sample(torch.arange(len(self.model)), self.sample_size))

    def _curves_of(self, plotted: Predicted, outputs: Tensor, is_true: Tensor) -> list[Probabilities]:
        """One for each of these outputs that is true of some node. `is_true` has a column for each."""
        probabilities = plotted.each_part(lambda part: self._probabilities(part)[:, outputs])
        return [
            Probabilities(self.names[output], predicted.numpy(), true.numpy())
            for output, predicted, true in zip(outputs.tolist(), probabilities.T, is_true.T, strict=True)
            if true.any()
        ]

    def _probabilities(self, outputs: Tensor) -> Tensor:
        probabilities = self.task.probabilities(outputs)
        assert probabilities is not None
        return probabilities
