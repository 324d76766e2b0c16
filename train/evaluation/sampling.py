"""Seeded samples of nodes, and the bootstrap's intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

SEED = 0
QUANTILES = (0.025, 0.975)


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are None if it has none."""

    value: float
    low: float | None = None
    high: float | None = None


class Scorable(Protocol):
    """What the model or a baseline gives for some rows: labelled nodes, or the sources of links."""

    def take(self, rows: Tensor) -> "Scorable": ...

    def score(self, metric: str) -> float:
        """NaN if these rows leave it undefined."""


def sample(nodes: Tensor, most: int) -> Tensor:
    """All of them if they are few enough, and in their order."""
    if len(nodes) <= most:
        return nodes
    places = np.random.default_rng(SEED).choice(len(nodes), most, replace=False)
    return nodes[torch.from_numpy(np.sort(places))]


@dataclass(frozen=True)
class Bootstrap:
    """`resamples` draws with replacement from `rows` rows, each of `size`. They are the same at every use.

    Draws that are smaller than the whole scatter more, by the root of the ratio, and the interval is narrowed by that.
    """

    rows: int
    size: int
    resamples: int

    def scores(self, predicted: Scorable, metric: str) -> np.ndarray:
        """Of each draw, or NaN where it is undefined. Those of two predictors are paired."""
        generator = np.random.default_rng(SEED)
        draws = (generator.integers(self.rows, size=self.size) for _ in range(self.resamples))
        return np.array([predicted.take(torch.from_numpy(rows)).score(metric) for rows in draws])

    def estimate(self, value: float, scores: np.ndarray) -> Estimate:
        """The percentile interval, widened to hold the value: the draws of a mean over rare classes are biased."""
        defined = scores[np.isfinite(scores)]
        if not len(defined) or not math.isfinite(value):
            return Estimate(value)
        low, high = value + math.sqrt(self.size / self.rows) * (np.quantile(defined, QUANTILES) - value)
        return Estimate(value, min(value, float(low)), max(value, float(high)))
