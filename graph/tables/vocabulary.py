"""The distinct values of a column, and finding them again in a later table."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import mask, normalised
from sagehop.graph.tables.numbers import numbers

MAX_CATEGORIES = 50_000  # in one column, for tokens too
FEW_VALUES = 20  # so few distinct values are categories, even if each is in one row
MISSING = -1
UNSEEN = -2


def tally(chunks: Iterable[pa.Array], limit: int) -> Counter[str]:
    """How often each value occurs, as text. It stops once there are more than `limit`."""
    counts: Counter[str] = Counter()
    for cells in chunks:
        given = cells.filter(pc.invert(cells.is_null(nan_is_null=True)))
        values, times = pc.value_counts(given)[: limit + 1].flatten()
        counts.update(dict(zip(values.cast(pa.string()).to_pylist(), times.to_pylist(), strict=True)))
        if len(counts) > limit:
            break
    return counts


class Vocabulary:
    """Gives each of `known` its place. `found` are the values that a column has.

    Another program may write 1 as 1.0, 02134 as 2134 or True as true. Such a value takes a known one's place only if
    each is alone in its table with that meaning, so that two values never become one.
    """

    def __init__(self, known: Sequence[str], found: Iterable[str]) -> None:
        known = normalised(pa.array(known, pa.string())).to_pylist()
        places = {value: place for place, value in enumerate(known)}
        found = list(found)
        if not places.keys() >= set(found):
            ours = _sole_spellings(known)
            for meaning, value in _sole_spellings(found).items():
                if meaning in ours:
                    places.setdefault(value, places[ours[meaning]])
        self._values = pa.array(list(places), pa.string())
        self._places = np.array([*places.values(), UNSEEN])

    def find(self, cells: pa.Array) -> np.ndarray:
        """Each cell's place, or MISSING or UNSEEN."""
        found = pc.index_in(cells.cast(pa.string()), self._values).fill_null(len(self._values))
        is_missing = mask(cells.is_null(nan_is_null=True))
        return np.where(is_missing, MISSING, self._places[found.to_numpy()])


def _sole_spellings(values: Sequence[str]) -> dict[float | str, str]:
    """The values that stand for a number, a yes or a no that no other does, by that meaning."""
    meanings: dict[str, float | str] = {}
    words: dict[str, float | str] = {"true": 1.0, "false": 0.0, "yes": "yes", "no": "no"}
    for value, number in zip(values, numbers(pa.array(values, pa.string())).tolist(), strict=True):
        if value.lower() in words:
            meanings[value] = words[value.lower()]
        elif not math.isnan(number) and abs(number) < 2**53:
            meanings[value] = number
    counts = Counter(meanings.values())
    return {meaning: value for value, meaning in meanings.items() if counts[meaning] == 1}
