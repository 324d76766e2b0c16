"""Whether amounts are learned as log(offset + amount), and with which offset. Only training labels come here."""

import math

import numpy as np
from torch import Tensor

from sagehop.runtime import InputError

TAIL = 0.02  # of the positive amounts, left out at each end, so that outliers decide nothing
SPAN = 30  # the least ratio of the two ends; a log-normal has it from a deviation of 0.83
SKEW = 4  # the least ratio of their distances from the median; a uniform has 1, and a half-normal 2.5


def log_offset(amounts: Tensor, target_scale: str) -> float | None:
    """None for a linear scale. It is 1 for counts, and for smaller amounts a power of ten near the least of them."""
    if target_scale == "linear":
        return None
    values = amounts.numpy(force=True)
    if values.min() < 0:
        if target_scale == "log":
            raise InputError(
                f"A log scale needs amounts of at least 0, but a training node has {values.min():g}. "
                "Pass --target-scale linear."
            )
        return None
    positive = values[values > 0]
    if len(positive) == 0:
        return 1.0 if target_scale == "log" else None

    # Each end is rounded inward, so that even among few amounts it is not the outermost.
    low = float(np.quantile(positive, TAIL, method="higher"))
    median = float(np.quantile(positive, 0.5, method="lower"))
    high = float(np.quantile(positive, 1 - TAIL, method="lower"))
    spans_magnitudes = high >= SPAN * low and high - median >= SKEW * (median - low)
    if target_scale == "auto" and not spans_magnitudes:
        return None
    return 10.0 ** min(0, round(math.log10(low)))
