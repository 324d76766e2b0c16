"""How edges with times are split, as `links/splitting.py` will have it, but in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sagehop.graph.edge_records import Edges
from sagehop.graph.links.splitting import MOST_HELD_OUT, ONE_IN, require_order_of_time
from sagehop.graph.relation import TEST, VALID

Pieces = Callable[[], Iterable[Edges]]  # each call goes over all the edges again


def last_training_time(pieces: Pieces, count: int, one_type: bool) -> float | None:
    """Of `count` edges, within `one_type` of node or between two. None if they cannot be split by time.

    It may be somewhat early, but is never late.
    """
    most = 2 * MOST_HELD_OUT if one_type else MOST_HELD_OUT  # an undirected edge is stored twice
    held_out = max(1, min(count // ONE_IN, most))
    given = _starts(pieces)
    if given is None and count < ONE_IN:
        return None
    test_start = _start_of_latest(pieces, held_out, before=math.inf) if given is None else given[TEST]
    if given is not None and given[VALID] < math.inf:
        valid_start = float(given[VALID])
    else:
        valid_start = _start_of_latest(pieces, held_out, before=test_start)
    if valid_start == -math.inf:
        return None
    last = _start_of_latest(pieces, 1, before=valid_start)
    return valid_start if last == -math.inf else last  # the earliest events always train


def require_split_to_follow_time(pieces: Pieces) -> None:
    """Only the first edges of each part, and those that are too late for theirs, are held at once."""
    starts = _starts(pieces)
    if starts is None:
        return
    deadlines = np.array([min(starts[VALID], starts[TEST]), starts[TEST], math.inf])
    telling_times = []
    telling_splits = []
    for times, split in _with_splits(pieces):
        is_telling = (times == starts[split]) | (times > deadlines[split])
        telling_times.append(times[is_telling])
        telling_splits.append(split[is_telling])
    require_order_of_time(np.concatenate(telling_times), np.concatenate(telling_splits))


def _with_splits(pieces: Pieces) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((edges.time, edges.split) for edges in pieces() if edges.time is not None and edges.split is not None)


def _starts(pieces: Pieces) -> np.ndarray | None:
    """The first time of each part of the split, which is infinite for an empty one. None with no split or no time."""
    starts = np.full(TEST + 1, math.inf)
    for times, split in _with_splits(pieces):
        np.minimum.at(starts, split, times)
    return starts if np.isfinite(starts).any() else None


def _start_of_latest(pieces: Pieces, count: int, before: float) -> float:
    """The earliest of the `count` latest times `before` that one, or minus infinity if there is none."""
    latest = np.empty(0)
    for edges in pieces():
        if edges.time is not None:
            latest = np.sort(np.concatenate([latest, edges.time[edges.time < before]]))[-count:]
    return float(latest[0]) if len(latest) else -math.inf
