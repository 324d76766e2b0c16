"""Weighted draws by PyG's law, in Numba. They have no form for a GPU."""

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import draw

CHUNK = 512  # rows
SCAN_LIMIT = 128  # up to this fanout, a draw is compared with each one before it
TRIES = 4  # for each edge that is wanted, before the rest of the row is read whole


@Kernel
def draw_in_turn(
    start: int,
    stop: int,
    weights: ndarray,
    cumulative: ndarray,
    streams: ndarray,
    spans: ndarray,
    offsets: ndarray,
    key: np.uint64,
    replace: bool,
    out: ndarray,
) -> None:
    """Fill `out` with positions, each drawn in proportion to weight; without `replace`, among those not yet drawn.

    Drawing again after a repeat keeps that law, and reads little of a long row.
    """
    for i in range(start, stop):
        first = spans[i, 0]
        degree = spans[i, 1]
        picks = out[offsets[i] : offsets[i + 1]]
        size = len(picks)
        if size == 0 or (size == degree and not replace):
            for j in range(size):
                picks[j] = first + j
            continue

        stream = draw(key, streams[i])
        sums = cumulative[first : first + degree]
        if replace:
            for j in range(size):
                picks[j] = first + _rank(sums, _fraction(stream, j))
            continue

        tries = TRIES * size if size <= SCAN_LIMIT and sums[-1] > 0 else 0
        count = 0
        for j in range(tries):
            picks[count] = first + _rank(sums, _fraction(stream, j))
            is_repeat = False
            for earlier in range(count):
                is_repeat |= picks[earlier] == picks[count]
            count += not is_repeat
            if count == size:
                break
        if count < size:
            _finish_by_race(weights[first : first + degree], first, draw(stream, tries), picks, count)


@register_jitable
def _fraction(stream: np.uint64, counter: int) -> float:
    """Uniform in [0, 1)."""
    return float(draw(stream, counter) >> np.uint64(11)) * 2.0**-53


@register_jitable
def _rank(sums: ndarray, fraction: float) -> int:
    """The first edge whose running sum is above this fraction of the total. In a row of no weight, all count alike."""
    if sums[-1] == 0:
        return int(fraction * len(sums))
    point = fraction * sums[-1]
    rank = 0
    length = len(sums)
    while length > 1:
        half = length // 2
        rank += half * (sums[rank + half - 1] <= point)
        length -= half
    return rank


@register_jitable
def _finish_by_race(weights: ndarray, first: int, stream: np.uint64, picks: ndarray, count: int) -> None:
    """Fill `picks` past `count`. Each edge waits an exponential time at the rate of its weight, and the first win.

    Edges of no weight come after all the others, in a random order.
    """
    waits = np.empty(len(weights))
    for rank in range(len(weights)):
        fraction = _fraction(stream, rank)
        waits[rank] = -np.log1p(-fraction) / weights[rank] if weights[rank] > 0 else 1e300 * (1 + fraction)
    for earlier in range(count):
        waits[picks[earlier] - first] = np.inf
    winners = np.argsort(waits)
    for j in range(count, len(picks)):
        picks[j] = first + winners[j - count]
