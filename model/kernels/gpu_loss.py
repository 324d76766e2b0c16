"""The cross-entropy of a batch's seeds with its gradient, as one Triton kernel."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_jit import Kernel, empty, items, tiling


class CrossEntropy(NamedTuple):
    """float32: each seed's loss, and its gradient in the seed's logits."""

    losses: Tensor
    slopes: Tensor


def cross_entropy(logits: Tensor, labels: Tensor, seeds: Tensor) -> CrossEntropy:
    """Row i's class is `labels[seeds[i]]`. Where the seed or the class is negative, both results are zero."""
    count, width = logits.shape
    losses = empty(logits, count, dtype=torch.float32)
    slopes = empty(logits, count, width, dtype=torch.float32)
    (programs, _), tile = tiling(count, width, triton_jit.TILE)
    _cross_entropy((programs,), losses, slopes, logits, labels, seeds, count, width=width, **tile)
    return CrossEntropy(losses, slopes)


@Kernel
def _cross_entropy(
    losses: tl.tensor,
    slopes: tl.tensor,
    logits: tl.tensor,
    labels: tl.tensor,
    seeds: tl.tensor,
    count: tl.int64,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """Two passes over a tile of rows, `breadth` classes at a time: for the softmax's denominator, then its terms."""
    row = items(height)[:, None]
    seed = tl.load(seeds + row, mask=row < count, other=-1)
    label = tl.load(labels + seed, mask=seed >= 0, other=-1)
    is_real = label >= 0

    largest = tl.full((height, 1), -3e38, tl.float32)  # finite, so that a run of impossible classes gives no NaN
    total = tl.full((height, 1), 0, tl.float32)
    of_label = tl.full((height, 1), 0, tl.float32)
    for left in range(0, width, breadth):
        column = left + tl.arange(0, breadth)[None, :]
        logit = tl.load(logits + row * width + column, mask=is_real & (column < width), other=0).to(tl.float32)
        of_label += tl.sum(tl.where(column == label, logit, 0.0), 1)[:, None]
        logit = tl.where(column < width, logit, -float("inf"))
        before = largest
        largest = tl.maximum(before, tl.max(logit, 1)[:, None])
        total = total * tl.exp(before - largest) + tl.sum(tl.exp(logit - largest), 1)[:, None]
    tl.store(losses + row, tl.where(is_real, tl.log(total) + (largest - of_label), 0.0), mask=row < count)

    for left in range(0, width, breadth):
        column = left + tl.arange(0, breadth)[None, :]
        logit = tl.load(logits + row * width + column, mask=is_real & (column < width), other=0).to(tl.float32)
        slope = tl.exp(logit - largest) / total - (column == label).to(tl.float32)
        tl.store(slopes + row * width + column, tl.where(is_real, slope, 0.0), mask=(row < count) & (column < width))
