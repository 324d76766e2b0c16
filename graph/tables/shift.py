"""Finding the columns of a later table that have shifted as a whole, as when fractions become percentages.

A model gives confident nonsense for them. A few outliers are ordinary, and pass.
"""

from typing import NamedTuple

import numpy as np

from sagehop.graph.tables import schema
from sagehop.graph.tables.encoders import Encoder, NumericEncoder, OneHotEncoder
from sagehop.graph.tables.sampling import sample_of
from sagehop.graph.tables.vocabulary import UNSEEN

MAX_NODES = 20_000  # of the sample
MAX_CELLS = 1 << 21  # of the sample, in one column
MAX_RANGES = 1024  # a wider vector's numbers are only taken together
DENSE_SHARE = 0.25  # of nonzeros. Among a vector's many sparser numbers, some would seem shifted by chance.
LEAST_CELLS = 5  # fewer are outliers, unless they are most of the column
FAR_SHARE = 0.25
FACTOR = 8  # of the typical size. Units differ by more.


class Range(NamedTuple):
    """Of one number. Zeros are left out of its quantiles, as no change of units moves them.

    Attributes:
        nonzero: The share of the given values that are not zero.
        low, high: Nearly all values lie between them, zero too if it occurs.
        small, typical, large: The quantiles 0.05, 0.5 and 0.95 of the magnitudes.
    """

    nonzero: float
    low: float
    high: float
    small: float
    typical: float
    large: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        nonzero = _nonzero(values)
        if not len(nonzero):
            return cls(0, 0, 0, 0, 0, 0)
        low, high = np.quantile(nonzero, [0.005, 0.995]).tolist()
        if (values == 0).any():
            low = min(low, 0)
            high = max(high, 0)
        share = len(nonzero) / int(np.count_nonzero(~np.isnan(values)))
        return cls(share, low, high, *np.quantile(np.abs(nonzero), [0.05, 0.5, 0.95]).tolist())

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """Outside it by more than its width, or on the other side of zero."""
        width = self.high - self.low
        is_far = (values < self.low - width) | (values > self.high + width)
        if self.low >= 0:
            is_far |= values < 0
        elif self.high <= 0:
            is_far |= values > 0
        return is_far


class ShiftFinder:
    """Measures a table's columns, and holds them against what a run saw."""

    def __init__(self, hashes: np.ndarray, listed: int) -> None:
        self._hashes = hashes
        self._sample = sample_of(np.arange(listed), hashes, MAX_NODES)

    def spread_of(self, encoder: Encoder, is_from_a_period: bool) -> schema.Spread:
        """`is_from_a_period` is whether only some rows decided its feature, so that others may not fit it."""
        if isinstance(encoder, NumericEncoder):
            variables = self._variables(encoder)
            ranges = [list(Range.of(values)) for values in variables]
            untruths = _untruths(encoder) if is_from_a_period and isinstance(encoder.feature, schema.Boolean) else ()
            return schema.Spread(_given_share(variables[0]), ranges, len(untruths) / len(self._hashes))
        if isinstance(encoder, OneHotEncoder):
            rows, places = encoder.places(self._sample)
            unseen = int(np.count_nonzero(places == UNSEEN)) / max(1, len(places))
            return schema.Spread(len(np.unique(rows)) / len(self._sample), [], unseen)
        return schema.Spread(1.0, [])

    def shift_in(self, encoder: Encoder, seen: schema.Spread | None) -> str | None:
        """How the column has shifted, if it has. `seen` is None for a run that kept no spreads."""
        if isinstance(encoder, OneHotEncoder):
            rows, places = encoder.places(self._sample)
            unseen = np.count_nonzero(places == UNSEEN)
            expected = round(seen.unseen * len(places)) if seen else 0  # the run's own later rows had such too
            more = unseen - expected
            others = len(places) - expected
            if (more >= LEAST_CELLS and 2 * more > others) or more == others > 2:
                return f"{unseen / len(places):.0%} of its values are ones that the run never saw"
            return self._emptied(len(np.unique(rows)) / len(self._sample), seen)
        assert isinstance(encoder, NumericEncoder)
        variables = self._variables(encoder)
        if isinstance(encoder.feature, schema.Boolean) and not (seen and seen.unseen):
            untruths = _untruths(encoder)
            if len(untruths):
                return f"it holds {untruths[0]:g}, where the run saw only true and false"
        elif seen is not None:
            shift = _first_shift(variables, [Range(*fields) for fields in seen.ranges])
            if shift:
                return shift
        elif isinstance(encoder.feature, schema.Number):
            return _far_from_the_mean(variables[0], encoder.feature)
        return self._emptied(_given_share(variables[0]), seen)

    def _variables(self, encoder: NumericEncoder) -> list[np.ndarray]:
        """All its values, and then those of each of a vector's numbers."""
        values = encoder.values(sample_of(self._sample, self._hashes, max(100, MAX_CELLS // encoder.size)))
        if 1 < encoder.size <= MAX_RANGES:
            return [values.ravel(), *values.T]
        return [values.ravel()]

    def _emptied(self, given: float, seen: schema.Spread | None) -> str | None:
        if seen is not None and _has_vanished(given, seen.given, len(self._sample)):
            return f"{given:.1%} of the nodes have a value, where {seen.given:.1%} of the run's had"
        return None


def _untruths(encoder: NumericEncoder) -> np.ndarray:
    """The values of all the nodes that are neither missing, 0 nor 1."""
    values = encoder.values(slice(None))
    return values[~np.isnan(values) & (values != 0) & (values != 1)]


def _first_shift(variables: list[np.ndarray], ranges: list[Range]) -> str | None:
    for place, (values, seen) in enumerate(zip(variables, ranges, strict=True)):
        is_one_of_many = place > 0
        if is_one_of_many and (seen.nonzero < DENSE_SHARE or len(values) < 4 * LEAST_CELLS):
            continue
        shift = _moved(values, seen)
        if shift:
            return f"in its number {place}, {shift}" if is_one_of_many else shift
    return None


def _moved(values: np.ndarray, seen: Range) -> str | None:
    given = int(np.count_nonzero(~np.isnan(values)))
    if not (given and seen.nonzero):
        return None
    now = Range.of(values)
    if _has_vanished(now.nonzero, seen.nonzero, given):
        return f"{1 - now.nonzero:.1%} of its values are zero, where {1 - seen.nonzero:.1%} of the run's were"
    nonzero = _nonzero(values)
    far = np.count_nonzero(seen.is_far(nonzero))
    outside = np.count_nonzero((nonzero < seen.low) | (nonzero > seen.high))
    many_are_far = (far >= LEAST_CELLS and far > FAR_SHARE * len(nonzero)) or far > max(1, given / 2)
    if many_are_far or outside > max(2 * LEAST_CELLS, 2 * given / 3):
        return f"it lies from {now.low:.10g} to {now.high:.10g}, where the run saw {seen.low:.10g} to {seen.high:.10g}"
    was_varied = seen.small < seen.typical < seen.large
    if was_varied and len(nonzero) >= 4 * LEAST_CELLS and np.ptp(nonzero) == 0:
        return f"it holds only {nonzero[0]:.10g}, where the run saw {seen.low:.10g} to {seen.high:.10g}"
    if len(nonzero) >= 2 * LEAST_CELLS and (_is_larger(now, seen) or _is_larger(seen, now)):
        return f"its typical size is {now.typical:.3g}, where the run saw {seen.typical:.3g}"
    return None


def _is_larger(one: Range, other: Range) -> bool:
    """The median alone may jump, between two heaps of values, so it is held against the ends too."""
    have_ends_moved = one.small > 3 * other.small and one.large > 3 * other.large
    has_grown = one.typical > FACTOR * other.typical and (have_ends_moved or one.typical > other.large)
    is_past_the_bulk = one.small > other.large or one.typical > 2 * other.large
    return has_grown or is_past_the_bulk


def _has_vanished(share: float, seen_share: float, count: int) -> bool:
    return seen_share * count >= 2 * LEAST_CELLS and share < seen_share / 20


def _far_from_the_mean(values: np.ndarray, feature: schema.Number) -> str | None:
    """At most one in 36 of any values lies over six deviations from their mean."""
    given = values[~np.isnan(values)]
    far = np.count_nonzero(np.abs(given - feature.mean) > 6 * feature.scale)
    if far >= LEAST_CELLS and far > FAR_SHARE * len(given):
        return f"its mean is {given.mean():.3g}, where the run saw {feature.mean:.3g} ± {feature.scale:.3g}"
    return None


def _given_share(values: np.ndarray) -> float:
    return float(np.mean(~np.isnan(values)))


def _nonzero(values: np.ndarray) -> np.ndarray:
    return values[np.abs(values) > 0].astype(np.float64)
