"""The split of labels that have times: the earlier ones train, and the later ones validate and test."""

import numpy as np

from sagehop.graph.label_forms import is_labelled
from sagehop.graph.tables.split import HELD_OUT, NONE, TEST, TRAIN, VALID, Given, Split, as_given
from sagehop.graph.tables.times import time_as_text
from sagehop.runtime import InputError


def settle(given: Given | None, y: np.ndarray, times: np.ndarray, dated: bool, needs_validation: bool) -> Split:
    """The given split of the labelled rows, or one by time."""
    if given is None:
        parts = np.where(is_labelled(y), TRAIN, NONE).astype(np.int8)
        method = "by time"
        held = [VALID, TEST]
    else:
        parts, method = as_given(given, y)
        held = [VALID] if needs_validation and not (parts == VALID).any() else []
        if held:
            method += "; it has no validation rows, so its latest training rows are"
    if held:
        starts = _starts(times[parts == TRAIN], len(held))
        if needs_validation and not starts and (parts == TRAIN).any():
            raise InputError(
                f"All the labels to train on have the time {time_as_text(times[parts == TRAIN][0], dated)}, so none is "
                "later to validate on. Give them a column of train, valid and test, and name it with --split."
            )
        movable = parts == TRAIN
        for part, start in zip(held, starts, strict=False):
            parts[movable & (times >= start)] = part
            method += f", {'valid' if part == VALID else 'test'} from {time_as_text(start, dated)}"
    return Split(parts, method)


def count_late_training_rows(split: Split, times: np.ndarray) -> int:
    """Those that are later than some row that validates or tests."""
    first_held = times[split.parts > TRAIN].min(initial=np.inf)
    return int(np.count_nonzero(times[split.parts == TRAIN] > first_held))


def _starts(times: np.ndarray, count: int) -> list[float]:
    """The first time of each of `count` last parts, of about a tenth each. Too few distinct times give fewer."""
    distinct, sizes = np.unique(times, return_counts=True)
    count = min(count, len(distinct) - 1)
    earlier_share = (sizes.cumsum() - sizes) / max(1, len(times))
    starts = []
    first = 1
    for parts_left in range(count, 0, -1):
        past = len(distinct) - parts_left + 1  # each later part needs a time of its own
        nearest = first + int(np.abs(earlier_share[first:past] - (1 - HELD_OUT * parts_left)).argmin())
        starts.append(float(distinct[nearest]))
        first = nearest + 1
    return starts
