"""A search's time, over all of its attempts."""

import math
import time


class Clock:
    """It runs from its making on, and counts what was spent before.

    Args:
        budget: In seconds, or 0 for none.
        spent_before: By earlier attempts.
        started: When this attempt did, by `time.monotonic`.
    """

    def __init__(self, budget: float, spent_before: float, started: float) -> None:
        self._budget = budget or math.inf
        self._origin = started - spent_before

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        return self._budget - self.spent
