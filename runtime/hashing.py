"""Randomness as a pure function of its inputs.

The hash is SplitMix64: `draw(key, i)` is output i of the generator whose state is `key`. Each field of a key passes
through its own round, so no two fields can cancel.
"""

import enum

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from sagehop.runtime import backends
from sagehop.runtime.splitmix import FIRST, GAMMA, SECOND, Key, Step, StepKey, draw_each, signed


class Purpose(enum.IntEnum):
    """Keeps the streams of one seed apart."""

    SHUFFLE = 1
    NEIGHBOURS = 2
    DROPOUT = 3
    OWN_CODE = 4  # torch's generators, while the user's layers and loss run
    EDGE_SPLIT = 5
    NEGATIVES = 6
    SCORING = 7  # the samples by which links are scored


@register_jitable
def draw(key: np.uint64, counter: int) -> np.uint64:
    """64 random bits, in a kernel or from NumPy."""
    z = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(GAMMA)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(FIRST)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(SECOND)
    return z ^ (z >> np.uint64(31))


def draw_tensor(key: Tensor | Key, counter: Tensor | int) -> Tensor:
    """The bits of `draw` as int64, on any device. One argument must be an int64 tensor."""
    if isinstance(key, StepKey):
        from sagehop.runtime.cuda import triton_hashing  # a machine with no GPU may have no Triton

        key = triton_hashing.as_tensor(key)
    z = signed(key) + signed((counter + 1) * signed(GAMMA))
    assert isinstance(z, Tensor)
    z = (z ^ shift_right(z, 30)) * signed(FIRST)
    z = (z ^ shift_right(z, 27)) * signed(SECOND)
    return z ^ shift_right(z, 31)


def shift_right(z: Tensor, bits: int) -> Tensor:
    """A logical shift of int64 values."""
    return (z >> bits) & ((1 << (64 - bits)) - 1)


def derive(purpose: Purpose, *fields: Step) -> Key:
    """The key of one stream, such as (NEIGHBOURS, seed, step, hop). The last field but one may be on a GPU."""
    step = fields[-2] if len(fields) > 1 else None
    if isinstance(step, Tensor) and backends.on_triton(step):
        return StepKey(draw_each(0, purpose, *fields[:-2]), step.long(), int(fields[-1]))
    return draw_each(0, purpose, *fields)  # `draw` on NumPy's integers takes ten times as long


def stream_of(depth: int, type_number: int) -> int:
    """The last field of a key, for one type at one hop or layer. The first type's is the depth itself."""
    return depth + (type_number << 32)


def fresh_seed(generator: torch.Generator | None = None) -> int:
    """A seed from `generator`, or from torch's global one, so that `torch.manual_seed` governs it."""
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))
