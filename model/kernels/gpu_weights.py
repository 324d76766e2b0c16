"""Two weights side by side in the type of their product, and their gradient apart again, in Triton."""

import torch
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_jit import Kernel, columns, empty, items, tiling


def join(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    whole = empty(left, len(left), left.size(1) + right.size(1), dtype=dtype)
    _copy(whole, left, right, joining=True)
    return whole


def split(whole: Tensor, left_width: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each part is contiguous, so that autograd takes it as a weight's gradient with no copy."""
    left = empty(whole, len(whole), left_width, dtype=dtype)
    right = empty(whole, len(whole), whole.size(1) - left_width, dtype=dtype)
    _copy(whole, left, right, joining=False)
    return left, right


def _copy(whole: Tensor, left: Tensor, right: Tensor, *, joining: bool) -> None:
    count, width = whole.shape
    grid, tile = tiling(count, width, triton_jit.TILE)
    _copy_parts(grid, whole, left, right, count, joining=joining, left_width=left.size(1), width=width, **tile)


@Kernel
def _copy_parts(
    whole: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    count: tl.int64,
    joining: tl.constexpr,
    left_width: tl.constexpr,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    row = items(height)[:, None]
    column = columns(breadth)
    inside = (row < count) & (column < width)
    is_left = column < left_width
    in_left = left + row * left_width + column
    in_right = right + row * (width - left_width) + (column - left_width)
    if joining:
        of_left = tl.load(in_left, mask=inside & is_left, other=0).to(tl.float32)
        of_right = tl.load(in_right, mask=inside & ~is_left, other=0).to(tl.float32)
        tl.store(whole + row * width + column, tl.where(is_left, of_left, of_right), mask=inside)
    else:
        value = tl.load(whole + row * width + column, mask=inside, other=0).to(tl.float32)
        tl.store(in_left, value, mask=inside & is_left)
        tl.store(in_right, value, mask=inside & ~is_left)
