"""The setting `threshold`: a probability, or how to choose one. It imports no torch, as `Config` checks it."""

import math
import numbers
from typing import NamedTuple

from sagehop.runtime import InputError

DEFAULT = 0.5
FIXED = "fixed"
MACRO_F1 = "macro-f1"
PRECISION = "precision"
RECALL = "recall"

Threshold = float | str  # the setting's value, such as 0.3 or "recall=0.8"


class ThresholdRule(NamedTuple):
    """`level` is the fixed probability, or the precision or recall to reach. Macro F1 has no use for it."""

    goal: str
    level: float = DEFAULT

    @classmethod
    def parse(cls, value: object) -> "ThresholdRule":
        if isinstance(value, numbers.Real) and 0 < float(value) < 1:
            return cls(FIXED, float(value))
        text = value.strip().lower() if isinstance(value, str) else ""
        if text == MACRO_F1:
            return cls(MACRO_F1)
        if 0 < _number(text) < 1:
            return cls(FIXED, _number(text))
        goal, _, level = text.partition("=")
        if goal.strip() in (PRECISION, RECALL) and 0 < _number(level) <= 1:
            return cls(goal.strip(), _number(level))
        raise InputError(
            f"threshold must be a probability between 0 and 1 such as 0.3, or {MACRO_F1}, or a share to reach "
            f"such as {PRECISION}=0.9 or {RECALL}=0.8, not {value!r}."
        )

    @property
    def is_fixed(self) -> bool:
        return self.goal == FIXED

    @property
    def setting(self) -> Threshold:
        """Its one spelling, so that equal rules make the same run."""
        if self.is_fixed:
            return self.level
        return MACRO_F1 if self.goal == MACRO_F1 else f"{self.goal}={self.level}"


def _number(text: str) -> float:
    """NaN for text that is none."""
    try:
        return float(text)
    except ValueError:
        return math.nan
