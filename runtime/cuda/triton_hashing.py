"""The random hash of `hashing`, in Triton."""

import torch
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


def on_device(key: splitmix.Key, like: Tensor) -> Tensor:
    """A key as kernels read it. A fill, unlike a copy from the host, does not wait for the device."""
    if isinstance(key, Tensor):
        return key
    return torch.full((1,), splitmix.signed(key), dtype=torch.int64, device=like.device)


def derive(key: int, step: Tensor, last: int) -> Tensor:
    """`draw(draw(key, step), last)`, made on the device."""
    out = empty(step, 1)
    _derive((1,), step, out, splitmix.signed(key), splitmix.signed(last), num_warps=1)
    return out


@Kernel
def _derive(step: tl.tensor, out: tl.tensor, key: tl.int64, last: tl.int64) -> None:
    tl.store(out, draw(draw(key, tl.load(step)), last).to(tl.int64))
