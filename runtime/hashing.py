"""Randomness as a pure function of its inputs.

The hash is SplitMix64 (Steele, Lea and Flood 2014): `draw(key, i)` is output i of the generator
whose state is `key`. Each field passes through its own round, so no two fields can cancel.
"""

import enum
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from sagehop.runtime import backends

GAMMA = 0x9E3779B97F4A7C15
FIRST = 0xBF58476D1CE4E5B9
SECOND = 0x94D049BB133111EB
BITS = 2**64 - 1

Key = int | Tensor  # 64 bits, or one int64 on a GPU: a replayed step cannot change a number on the host


class Purpose(enum.IntEnum):
    """Keeps the streams of one seed apart."""

    SHUFFLE = 1
    NEIGHBOURS = 2
    DROPOUT = 3


@register_jitable
def draw(key: np.uint64, counter: int) -> np.uint64:
    """64 random bits, in a kernel or from NumPy."""
    z = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(GAMMA)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(FIRST)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(SECOND)
    return z ^ (z >> np.uint64(31))


def draw_tensor(key: Tensor | int, counter: Tensor | int) -> Tensor:
    """The bits of `draw` as int64, on any device. One argument must be an int64 tensor."""
    z = signed(key) + signed((counter + 1) * signed(GAMMA))
    z = (z ^ shift_right(z, 30)) * signed(FIRST)
    z = (z ^ shift_right(z, 27)) * signed(SECOND)
    return z ^ shift_right(z, 31)


def shift_right(z: Tensor, bits: int) -> Tensor:
    """A logical shift of int64 values."""
    return (z >> bits) & ((1 << 64 - bits) - 1)


def derive(purpose: Purpose, *fields: Key) -> Key:
    """The key of one stream, such as (NEIGHBOURS, seed, step, hop). The last field but one may be on a GPU."""
    if len(fields) > 1 and isinstance(step := fields[-2], Tensor) and backends.on_triton(step):
        from sagehop.runtime.cuda import triton_hashing

        return triton_hashing.derive(int(derive(purpose, *fields[:-2])), step.long(), int(fields[-1]))
    key = 0
    for field in (purpose, *fields):  # `draw` on Python's integers, which is ten times as fast as on NumPy's
        key = (key + (int(field) + 1) * GAMMA) & BITS
        key = (key ^ key >> 30) * FIRST & BITS
        key = (key ^ key >> 27) * SECOND & BITS
        key ^= key >> 31
    return key


def fresh_seed(generator: torch.Generator | None = None) -> int:
    """A seed from `generator`, or from torch's global one, so that `torch.manual_seed` governs it."""
    return int(
        torch.randint(2**63 - 1, (), generator=generator, device="cpu" if generator is None else generator.device)
    )


def signed(value: Any) -> Any:
    """A Python int wrapped as int64 arithmetic would wrap it. A tensor has done so itself."""
    return (value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value
