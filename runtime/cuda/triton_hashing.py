"""The random hash of `hashing`, in Triton."""

import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime import splitmix
from sagehop.runtime.cuda.triton_jit import Kernel, empty

GAMMA = tl.constexpr(splitmix.GAMMA)
FIRST = tl.constexpr(splitmix.FIRST)
SECOND = tl.constexpr(splitmix.SECOND)


@triton.jit
def draw(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """64 random bits as uint64, from signed or unsigned integers."""
    z = key.to(tl.int64).to(tl.uint64) + (counter.to(tl.int64).to(tl.uint64) + 1) * GAMMA
    z = (z ^ (z >> 30)) * FIRST
    z = (z ^ (z >> 27)) * SECOND
    return z ^ (z >> 31)


def key_arguments(key: splitmix.Key) -> tuple[int, Tensor | None, int]:
    """A key as the three arguments from which a kernel takes its `key_of`."""
    if isinstance(key, splitmix.StepKey):
        return splitmix.signed(key.base), key.step, splitmix.signed(key.last_field)
    return splitmix.signed(key), None, 0


@triton.jit
def key_of(key: tl.tensor, step: tl.tensor, last_field: tl.tensor) -> tl.tensor:
    if step is not None:
        key = draw(draw(key, tl.load(step)), last_field).to(tl.int64)
    return key


def as_tensor(key: splitmix.StepKey) -> Tensor:
    """One int64, for torch's operations."""
    out = empty(key.step, 1)
    _derive((1,), out, *key_arguments(key), num_warps=1)
    return out


@Kernel
def _derive(out: tl.tensor, key: tl.int64, step: tl.tensor, last_field: tl.int64) -> None:
    tl.store(out, key_of(key, step, last_field))
