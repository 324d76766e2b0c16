"""Compiling and launching Triton kernels. Only code that has a GPU's tensor imports this."""

import inspect
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda import triton_cache

TILE = 1024  # elements that a program of four warps holds at once: 16 bytes of bf16 for each thread
MAX_COLUMNS = 256  # so that one warp can hold a whole row of a tile


class Kernel:
    """Decorates a Triton kernel. Sizes are annotated `tl.int64`, so that a new one never means a new compilation."""

    def __init__(self, body: Callable[..., None]) -> None:
        sizes = [name for name, kind in inspect.get_annotations(body).items() if kind is tl.int64]
        self.compiled = triton.jit(body, do_not_specialize=sizes)

    def __call__(self, grid: tuple[int, ...], *args: object, **constants: object) -> None:
        """Launch on the device of the first argument, and on its current stream."""
        if all(grid):
            with torch.cuda.device_of(args[0]), triton_cache.in_use():
                # Fusion is named because Triton's default for it is due to change.
                self.compiled[grid](*args, **constants, enable_fp_fusion=True)

    def over(self, count: int, *args: object, tile: int, **constants: object) -> None:
        """Launch a kernel that has a `tile`, for `count` of its `items`."""
        programs = _ceil_div(count, tile)
        self((programs,), *args, tile=tile, **constants)


def tiling(count: int, width: int, elements: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid that covers a matrix with tiles of about `elements`, and their `height` and `breadth`."""
    next_power_of_two = 1 << (width - 1).bit_length()
    breadth = min(max(4, next_power_of_two), MAX_COLUMNS)
    height = max(1, elements // breadth)
    grid = (_ceil_div(count, height), _ceil_div(width, breadth))
    return grid, {"height": height, "breadth": breadth}


def scattered() -> int:
    """The tile of a kernel that waits on dependent loads: two items for each thread, for many programs."""
    return TILE // 4


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Uninitialised memory on the device of `like`."""
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device)


def _ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


@triton.jit
def items(tile: tl.constexpr) -> tl.tensor:
    """This program's items or rows, as int64."""
    return tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)


@triton.jit
def columns(breadth: tl.constexpr) -> tl.tensor:
    """This program's columns, in the shape (1, breadth)."""
    return (tl.program_id(1) * breadth + tl.arange(0, breadth))[None, :]


@triton.jit
def count_at_most(rising: tl.tensor, length: tl.tensor, values: tl.tensor) -> tl.tensor:
    """How many of `rising[:length]`, which is not empty, are at most each value. A search with no branch."""
    low = tl.full(values.shape, 0, tl.int64)
    while length > 1:
        half = length // 2
        low = tl.where(tl.load(rising + low + half) <= values, low + half, low)
        length -= half
    return low + (tl.load(rising + low) <= values).to(tl.int64)


@triton.jit
def count_in_rows(
    rising: tl.tensor, first: tl.tensor, length: tl.tensor, bounds: tl.tensor, strictly: tl.constexpr
) -> tl.tensor:
    """How many of each row `rising[first : first + length]` are at most its bound, or `strictly` below it."""
    low = tl.full(first.shape, 0, tl.int64)
    high = length
    while tl.max(high - low) > 0:
        middle = (low + high) // 2
        is_open = low < high
        value = tl.load(rising + first + middle, mask=is_open, other=0)
        counts = value < bounds if strictly else value <= bounds
        low = tl.where(is_open & counts, middle + 1, low)
        high = tl.where(is_open & ~counts, middle, high)
    return low
