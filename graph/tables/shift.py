"""Finding the columns of a later table that have shifted as a whole, as when fractions become percentages.

A model gives confident nonsense for them. A few outliers are ordinary, and pass.
"""

from typing import NamedTuple

import numpy as np

from sagehop.graph.tables import schema
from sagehop.graph.tables.encoders import Encoder, NumericEncoder, OneHotEncoder
from sagehop.graph.tables.sampling import sample_of
from sagehop.graph.tables.vocabulary import UNSEEN

MAX_NODES, MAX_CELLS = 20_000, 1 << 21  # of the sample
MAX_RANGES = 1024  # a wider vector's numbers are taken together
LEAST_CELLS = 5  # fewer are outliers, unless they are the whole column
FAR_SHARE = 0.25
FACTOR = 10  # of the typical size. Units differ by more.


class Range(NamedTuple):
    """Of one number. Zeros are left out of its quantiles, as no change of units moves them.

    Attributes:
        low, high: Nearly all values lie between them, zero too if it occurs.
        small, typical, large: The quantiles 0.05, 0.5 and 0.95 of the magnitudes.
    """

    low: float
    high: float
    small: float
    typical: float
    large: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        nonzero = _nonzero(values)
        if not len(nonzero):
            return cls(0, 0, 0, 0, 0)
        low, high = np.quantile(nonzero, [0.005, 0.995]).tolist()
        if (values == 0).any():
            low, high = min(low, 0), max(high, 0)
        return cls(low, high, *np.quantile(np.abs(nonzero), [0.05, 0.5, 0.95]).tolist())

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """Outside it by more than its width."""
        width = self.high - self.low
        return (values < self.low - width) | (values > self.high + width)


class ShiftFinder:
    """Measures a table's columns, and holds them against what a run saw."""

    def __init__(self, hashes: np.ndarray, listed: int) -> None:
        self._hashes = hashes
        self._sample = sample_of(np.arange(listed), hashes, MAX_NODES)

    def spread_of(self, encoder: Encoder) -> schema.Spread:
        if isinstance(encoder, NumericEncoder):
            variables = self._variables(encoder)
            return schema.Spread(float(np.mean(~np.isnan(variables))), [list(Range.of(own)) for own in variables])
        if isinstance(encoder, OneHotEncoder):
            rows, _ = encoder.places(self._sample)
            return schema.Spread(len(np.unique(rows)) / len(self._sample), [])
        return schema.Spread(1.0, [])

    def shift_in(self, encoder: Encoder, seen: schema.Spread | None) -> str | None:
        """How the column has shifted, if it has. `seen` is None for a run that kept no spreads."""
        if isinstance(encoder, OneHotEncoder):
            _, places = encoder.places(self._sample)
            unseen = np.count_nonzero(places == UNSEEN)
            if unseen >= LEAST_CELLS and 2 * unseen > len(places):
                return f"{unseen / len(places):.0%} of its values are ones that the run never saw"
            return self._emptied(len(places), seen)
        assert isinstance(encoder, NumericEncoder)
        variables = self._variables(encoder)
        if isinstance(encoder.feature, schema.Boolean):
            for odd in self._untruths(encoder):
                return f"it holds {odd:g}, where the run saw only true and false"
        elif seen is not None:
            shifts = (_moved(values, Range(*own)) for values, own in zip(variables, seen.ranges, strict=True))
            for shift in filter(None, shifts):
                return shift
        elif isinstance(encoder.feature, schema.Number):
            return _far_from_the_mean(variables[0], encoder.feature)
        return self._emptied(int(np.count_nonzero(~np.isnan(variables))), seen)

    def _variables(self, encoder: NumericEncoder) -> np.ndarray:
        """A row of values for each of the encoder's numbers."""
        values = encoder.values(sample_of(self._sample, self._hashes, max(100, MAX_CELLS // encoder.size)))
        return values.reshape(1, -1) if encoder.size > MAX_RANGES else values.T

    def _untruths(self, encoder: NumericEncoder) -> list[float]:
        values = encoder.values(slice(None))
        return values[~np.isnan(values) & (values != 0) & (values != 1)][:1].tolist()

    def _emptied(self, given: int, seen: schema.Spread | None) -> str | None:
        if not given and seen is not None and seen.given * len(self._sample) >= 2 * LEAST_CELLS:
            return f"it is empty, where {seen.given:.0%} of the run's nodes had a value"
        return None


def _moved(values: np.ndarray, seen: Range) -> str | None:
    nonzero = _nonzero(values)
    far = np.count_nonzero(seen.is_far(nonzero))
    is_whole = far == np.count_nonzero(~np.isnan(values)) > 1
    if seen.typical and (is_whole or (far >= LEAST_CELLS and far > FAR_SHARE * len(nonzero))):
        now = Range.of(values)
        return f"it lies from {now.low:.3g} to {now.high:.3g}, where the run saw {seen.low:.3g} to {seen.high:.3g}"
    if not seen.typical or len(nonzero) < 2 * LEAST_CELLS:
        return None
    typical = float(np.median(np.abs(nonzero)))
    if typical > max(seen.large, FACTOR * seen.typical) or typical < min(seen.small, seen.typical / FACTOR):
        return f"its typical size is {typical:.3g}, where the run saw {seen.typical:.3g}"
    return None


def _far_from_the_mean(values: np.ndarray, feature: schema.Number) -> str | None:
    """At most one in 36 of any values lies over six deviations from their mean."""
    given = values[~np.isnan(values)]
    far = np.count_nonzero(np.abs(given - feature.mean) > 6 * feature.scale)
    if far >= LEAST_CELLS and far > FAR_SHARE * len(given):
        return f"its mean is {given.mean():.3g}, where the run saw {feature.mean:.3g} ± {feature.scale:.3g}"
    return None


def _nonzero(values: np.ndarray) -> np.ndarray:
    return values[np.abs(values) > 0].astype(np.float64)
