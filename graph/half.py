"""Features in half precision, which a store may hold in place of float32."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sagehop.graph import npy
from sagehop.runtime import InputError

FLOAT16 = np.finfo(np.float16)
LARGEST = float(FLOAT16.max)
MOST_ROUNDING = 0.01  # as a part of a feature's range
BLOCK = 1 << 22  # numbers converted at once


def halved(blocks: Iterable[np.ndarray], width: int) -> Iterator[np.ndarray]:
    """One table's finite features as float16. After the last block, it refuses one that rounding has blurred."""
    lowest = np.full(width, np.inf)
    highest = np.full(width, -np.inf)
    rounding = np.zeros(width)
    for rows in blocks:
        lowest = np.minimum(lowest, rows.min(axis=0, initial=np.inf))
        highest = np.maximum(highest, rows.max(axis=0, initial=-np.inf))
        magnitude = np.maximum(-lowest, highest)
        largest = magnitude.max(initial=0)
        if largest > LARGEST:
            raise InputError(f"A feature is {largest:g}, and half precision ends at {LARGEST:,.0f}. Leave out --half.")
        rounded = rows.astype(np.float16)

        # Measuring costs more than converting, so it is spared where the range is already wide enough.
        widest_step = np.maximum(magnitude * FLOAT16.eps, FLOAT16.smallest_subnormal)
        at_risk = widest_step > MOST_ROUNDING * (highest - lowest)
        moved = np.abs(rows[:, at_risk] - rounded[:, at_risk])
        rounding[at_risk] = np.maximum(rounding[at_risk], moved.max(axis=0, initial=0))
        yield rounded
    _refuse_blurred(lowest, highest, rounding)


def _refuse_blurred(lowest: np.ndarray, highest: np.ndarray, rounding: np.ndarray) -> None:
    """Such as a latitude within one city, or a probability of about 1e-9. A constant has nothing to lose."""
    extent = highest - lowest
    is_blurred = (extent > 0) & (rounding > MOST_ROUNDING * extent)
    if is_blurred.any():
        feature = is_blurred.argmax()
        raise InputError(
            f"Feature {feature} runs from {lowest[feature]:.7g} to {highest[feature]:.7g}, and half precision would "
            f"move it by up to {rounding[feature]:.2g}. Standardise it, or leave out --half."
        )


def halve_features_in(folder: Path) -> None:
    """Those of each node type of a store that is being written. Sparse ones stay as they are."""
    for file in list(folder.rglob("x.npy")):
        x = np.load(file, mmap_mode="r")
        if x.size == 0:
            continue
        file.unlink()  # the mapping keeps its content
        count, width = x.shape
        rows_at_once = max(1, BLOCK // width)
        blocks = (x[start : start + rows_at_once] for start in range(0, count, rows_at_once))
        with npy.appending(file, np.float16, width) as append:
            for rows in halved(blocks, width):
                append(rows)
