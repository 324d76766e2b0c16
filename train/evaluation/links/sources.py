"""Ranked links by their sources, which are what is resampled: one source's links are far from independent."""

from dataclasses import dataclass

from torch import Tensor

from sagehop.train.links.ranked import BySource


@dataclass(frozen=True)
class Sources:
    """A `Scorable` with a row for each source, by the one metric that it was made for."""

    metric: str
    parts: BySource

    def __len__(self) -> int:
        return len(self.parts.values)

    def take(self, rows: Tensor) -> "Sources":
        return Sources(self.metric, BySource(self.parts.values[rows], self.parts.weights[rows]))

    def score(self, metric: str) -> float:
        assert metric == self.metric
        return float(self.parts.values.sum() / self.parts.weights.sum())
