"""A shuffle that is never stored: each place's item is computed from it. A graph may have billions of links."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sagehop.runtime.cpu.jit import Kernel
from sagehop.runtime.hashing import draw

CHUNK = 16384  # places
ROUNDS = 6


def shuffled(places: Tensor, count: int, key: int) -> Tensor:
    """The items at these int64 places of the permutation of `range(count)` that `key` fixes. All on the CPU."""
    half_bits = max(1, ((count - 1).bit_length() + 1) // 2)
    items = torch.empty_like(places)
    _permute(len(places), CHUNK, places, np.uint64(count), np.uint64(half_bits), np.uint64(key), items)
    return items


@Kernel
def _permute(
    start: int, stop: int, places: ndarray, count: np.uint64, half_bits: np.uint64, key: np.uint64, items: ndarray
) -> None:
    """A Feistel network permutes a range up to four times as long, and is applied until the item is within `count`."""
    half = (np.uint64(1) << half_bits) - np.uint64(1)
    for i in range(start, stop):
        item = np.uint64(places[i]) % count
        while True:
            left = item >> half_bits
            right = item & half
            for number in range(ROUNDS):
                left, right = right, left ^ (draw(draw(key, number), np.int64(right)) & half)  # type: ignore[arg-type]
            item = (left << half_bits) | right
            if item < count:
                break
        items[i] = item
