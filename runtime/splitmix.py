"""SplitMix64 (Steele, Lea and Flood 2014) on Python's integers, and what its forms for each device share."""

from typing import NamedTuple, overload

from torch import Tensor

GAMMA = 0x9E3779B97F4A7C15
FIRST = 0xBF58476D1CE4E5B9
SECOND = 0x94D049BB133111EB
BITS = 2**64 - 1

Step = int | Tensor  # a step's number, or one int64 on a GPU: a replayed step cannot change a number on the host


class StepKey(NamedTuple):
    """`draw_each(base, step, last_field)` for a step on a GPU. Each kernel that uses it works it out."""

    base: int
    step: Tensor
    last_field: int

    def __int__(self) -> int:
        return draw_each(self.base, self.step, self.last_field)


Key = int | StepKey  # 64 bits


def draw_each(key: int, *counters: Step) -> int:
    """Draw with each counter in turn, taking each result as the next key."""
    for counter in counters:
        key = (key + (int(counter) + 1) * GAMMA) & BITS
        key = ((key ^ (key >> 30)) * FIRST) & BITS
        key = ((key ^ (key >> 27)) * SECOND) & BITS
        key ^= key >> 31
    return key


@overload
def signed(value: int) -> int: ...
@overload
def signed(value: Tensor) -> Tensor: ...
def signed(value: int | Tensor) -> int | Tensor:
    """A Python int wrapped as int64 arithmetic would wrap it. A tensor has done so itself."""
    if isinstance(value, int):
        return (value + 2**63) % 2**64 - 2**63
    return value
