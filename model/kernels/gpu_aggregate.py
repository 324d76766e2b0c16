"""Aggregation over a block's edges, forward and backward, in Triton."""

import torch
import triton.language as tl
from torch import Tensor

from sagehop.model.kernels.columns import Columns
from sagehop.model.kernels.gpu_reduce import ADD, MAX, ROUTE, from_column, plan_launch, reduce_hubs, reduce_rows
from sagehop.runtime.cuda.triton_jit import Kernel, columns, empty, items
from sagehop.sampler import Block


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
    into: Columns | None = None,
) -> tuple[Tensor, Tensor | None]:
    width = x_src.size(1)
    root_width = 0 if x_dst is None else x_dst.size(1)
    mode = MAX.value if reduce == "max" else ADD.value
    scales = block.scale if reduce == "sum" else None
    out, first_column = into or Columns(empty(x_src, block.num_dst, width + root_width, dtype=dtype))
    winners = None
    if for_backward and reduce == "max":
        winners = empty(block.indices, block.num_dst, width)

    partials = reduce_hubs(x_src, block, mode, width)
    grid, tile = plan_launch(block, max(width, root_width))
    _forward(
        grid,
        from_column(out, first_column),
        x_src,
        block.indptr,
        block.indices,
        block.shares,
        partials.totals,
        partials.winners,
        x_dst,
        rows,
        winners,
        scales,
        block.num_dst,
        mean=reduce == "mean" and block.shares is None,
        out_stride=out.size(1),
        root_width=root_width,
        mode=mode,
        width=width,
        stride=width,
        **tile,
    )
    return out, winners


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool, first: int = 0
) -> Tensor:
    reverse = block.transposed()
    mode = ADD.value if winners is None else ROUTE.value
    mean_indptr = block.indptr if reduce == "mean" and block.shares is None else None
    scales = block.scale if reduce == "sum" else None
    out = empty(grad, block.num_src, width)

    partials = reduce_hubs(
        grad, reverse, mode, width, first=first, mean_indptr=mean_indptr, scales=scales, winners=winners
    )
    grid, tile = plan_launch(reverse, width)
    _backward(
        grid,
        out,
        from_column(grad, first),
        reverse.indptr,
        reverse.indices,
        reverse.shares,
        partials.totals,
        mean_indptr,
        scales,
        winners,
        block.num_src,
        block.num_dst if with_root else 0,
        mode=mode,
        width=width,
        stride=grad.size(1),
        **tile,
    )
    return out


def mean_log_age(ages: Tensor, block: Block, unit: float) -> Tensor:
    logarithms = (ages / unit).log1p_()[:, None]
    return aggregate(logarithms, block.with_a_source_for_each_edge(), "mean", None, None, torch.float32, False)[0]


@Kernel
def _forward(
    out: tl.tensor,
    x: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    shares: tl.tensor,
    partials: tl.tensor,
    partial_winners: tl.tensor,
    root: tl.tensor,
    rows: tl.tensor,
    winners: tl.tensor,
    scales: tl.tensor,
    count: tl.int64,
    mean: tl.constexpr,
    out_stride: tl.constexpr,
    root_width: tl.constexpr,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    unroll: tl.constexpr,
) -> None:
    """Write `[aggregate | root]` for a tile of targets, and max's winners if they are asked for."""
    target = items(height)
    column = columns(breadth)
    inside = (target < count)[:, None]
    at = target[:, None] * out_stride + column
    if root is not None:
        row = target[:, None] if rows is None else tl.load(rows + target[:, None], mask=inside, other=-1).to(tl.int64)
        own = tl.load(root + row * root_width + column, mask=inside & (row >= 0) & (column < root_width), other=0)
    total, winner, degree = reduce_rows(
        x,
        indptr,
        indices,
        shares,
        partials,
        partial_winners,
        None,
        None,
        None,
        target,
        count,
        column,
        mode,
        width,
        stride,
        unroll,
    )
    if root is not None:  # only now, so that its load was in flight with the others
        tl.store(out + at + width, own.to(tl.float32), mask=inside & (column < root_width))
    if mean:
        total *= (1.0 / tl.maximum(degree, 1).to(tl.float32))[:, None]
    if scales is not None:
        total *= tl.load(scales + target[:, None], mask=inside, other=0)
    tl.store(out + at, total, mask=inside & (column < width))
    if winners is not None:
        tl.store(winners + target[:, None] * width + column, winner, mask=inside & (column < width))


@Kernel
def _backward(
    out: tl.tensor,
    grad: tl.tensor,
    indptr: tl.tensor,
    targets: tl.tensor,
    shares: tl.tensor,
    partials: tl.tensor,
    mean_indptr: tl.tensor,
    scales: tl.tensor,
    winners: tl.tensor,
    count: tl.int64,
    roots: tl.int64,
    mode: tl.constexpr,
    width: tl.constexpr,
    stride: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    unroll: tl.constexpr,
) -> None:
    """Each source gathers from its targets, along the transposed block."""
    source = items(height)
    column = columns(breadth)
    row = source[:, None]
    own = tl.load(grad + row * stride + width + column, mask=(row < roots) & (column < width), other=0)
    total, _, _ = reduce_rows(
        grad, indptr, targets, shares, partials, None, mean_indptr, scales, winners,
        source, count, column, mode, width, stride, unroll,
    )  # fmt: skip
    tl.store(out + row * width + column, total + own.to(tl.float32), mask=(row < count) & (column < width))
