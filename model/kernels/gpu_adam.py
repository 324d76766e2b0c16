"""Adam's update of some rows of a table, in Triton."""

import triton.language as tl
from torch import Tensor

from sagehop.model.kernels import adam
from sagehop.model.kernels.adam import AdamTables
from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_jit import Kernel, columns, items, tiling

MEAN_DECAY = tl.constexpr(adam.MEAN_DECAY)
SQUARE_DECAY = tl.constexpr(adam.SQUARE_DECAY)
EPSILON = tl.constexpr(adam.EPSILON)


def adam_rows(tables: AdamTables, rows: Tensor, grad: Tensor, rate: Tensor) -> None:
    width = grad.size(1)
    grid, tile = tiling(len(rows), width, triton_jit.TILE)
    _adam_rows(grid, *tables, rows, grad, rate, len(rows), width=width, **tile)


@Kernel
def _adam_rows(
    weight: tl.tensor,
    mean: tl.tensor,
    square: tl.tensor,
    rows: tl.tensor,
    grad: tl.tensor,
    rate: tl.tensor,
    count: tl.int64,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    place = items(height)[:, None]
    column = columns(breadth)
    row = tl.load(rows + place, mask=place < count, other=-1).to(tl.int64)
    real = (row >= 0) & (column < width)
    at = row * width + column
    slope = tl.load(grad + place * width + column, mask=real, other=0)
    new_mean = MEAN_DECAY * tl.load(mean + at, mask=real, other=0) + (1 - MEAN_DECAY) * slope
    new_square = SQUARE_DECAY * tl.load(square + at, mask=real, other=0) + (1 - SQUARE_DECAY) * slope * slope
    change = tl.load(rate) * new_mean / (tl.sqrt(new_square) + EPSILON)
    tl.store(mean + at, new_mean, mask=real)
    tl.store(square + at, new_square, mask=real)
    tl.store(weight + at, tl.load(weight + at, mask=real, other=0) - change, mask=real)
