"""The scores of the model and of baselines on the same rows, and on the same resamples of those."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sagehop.train.evaluation.result import MODEL, Row
from sagehop.train.evaluation.sampling import Bootstrap, Estimate, Scorable
from sagehop.train.tasks.metrics import metric_named


@dataclass(frozen=True)
class Paired:
    """`compared` has the model first. `scores` has the same keys, and each one's score by every metric."""

    metric: str
    compared: Mapping[str, Scorable]
    scores: Mapping[str, dict[str, float]]
    bootstrap: Bootstrap

    def rows(self, names: Mapping[str, str]) -> dict[str, Row]:
        return {
            key: Row(
                names[key],
                self.bootstrap.estimate(self.value(key), self._resampled[key]),
                None if key == MODEL else self.gain(MODEL, key),
                self.scores[key],
            )
            for key in self.compared
        }

    def value(self, key: str) -> float:
        return self.scores[key][self.metric]

    def gain(self, one: str, other: str) -> Estimate:
        """Positive where `one` is the better."""
        if metric_named(self.metric).lower_is_better:
            one, other = other, one
        differences = self._resampled[one] - self._resampled[other]
        return self.bootstrap.estimate(self.value(one) - self.value(other), differences)

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        return {key: self.bootstrap.scores(each, self.metric) for key, each in self.compared.items()}
