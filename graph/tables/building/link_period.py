"""The training period of edges that have times. It ends before any that `links/splitting.py` would hold out."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sagehop.graph.edge_records import Edges
from sagehop.graph.links.splitting import MOST_HELD_OUT, ONE_IN

Pieces = Callable[[], Iterable[Edges]]  # each call goes over all the edges again


def last_training_time(pieces: Pieces, count: int, one_type: bool) -> float | None:
    """Of `count` edges, within `one_type` of node or between two. None if they cannot be split by time."""
    most = 2 * MOST_HELD_OUT if one_type else MOST_HELD_OUT  # an undirected edge is stored twice
    held_out = min(count // ONE_IN, most)
    if not held_out:
        return None
    test_start = _start_of_latest(_times_before(pieces, math.inf), held_out)
    if test_start is None:
        return None
    valid_start = _start_of_latest(_times_before(pieces, test_start), held_out)
    if valid_start is None:
        return None
    last = _start_of_latest(_times_before(pieces, valid_start), 1)
    return valid_start if last is None else last  # the earliest events always train


def _times_before(pieces: Pieces, end: float) -> Iterator[np.ndarray]:
    return (edges.time[edges.time < end] for edges in pieces() if edges.time is not None)


def _start_of_latest(pieces: Iterable[np.ndarray], count: int) -> float | None:
    """The earliest of the `count` latest times, or None if there is no time."""
    latest = np.empty(0)
    for times in pieces:
        latest = np.sort(np.concatenate([latest, times]))[-count:]
    return float(latest[0]) if len(latest) else None
