"""Sampling weighted edges, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda.triton_jit import Kernel, count_in_rows, items
from sagehop.sampler.kernels.gpu_links import hidden_before

ROWS = 8  # of a program's tile
RUN = tl.constexpr(32)  # edges of each that it reads at once


def shares(weight: Tensor, indptr: Tensor, positions: Tensor, drawn: Tensor | None) -> Tensor:
    rows = len(indptr) - 1
    out = torch.zeros_like(positions, dtype=torch.float32)  # for the padding
    _shares.over(rows, out, weight, indptr, positions, drawn, rows, tile=ROWS)
    return out


@triton.jit
def rank_by_weight(bits: tl.tensor, cumulative: tl.tensor, first: tl.tensor, degree: tl.tensor) -> tl.tensor:
    """A draw is a point below the row's total, and takes the first edge whose sum is above it, or else the last."""
    total = tl.load(cumulative + first + degree - 1, mask=degree > 0, other=0)
    return count_in_rows(cumulative, first, tl.maximum(degree - 1, 0), _point(bits, total), False)


@triton.jit
def rank_among_unhidden(
    bits: tl.tensor,
    cumulative: tl.tensor,
    first: tl.tensor,
    degree: tl.tensor,
    gaps: tl.tensor,
    sums: tl.tensor,
    low: tl.tensor,
    hidden: tl.tensor,
) -> tl.tensor:
    """The same, as if a row's `hidden` edges had been taken out. The first of those is numbered `low`."""
    point = _point(bits, _running_sum(cumulative, gaps, sums, low, hidden, first + degree - 1, degree > 0))
    rank = tl.full(first.shape, 0, tl.int64)
    last = tl.maximum(degree - 1, 0)
    while tl.max(last - rank) > 0:
        middle = (rank + last) // 2
        is_open = rank < last
        is_later = _running_sum(cumulative, gaps, sums, low, hidden, first + middle, is_open) <= point
        rank = tl.where(is_open & is_later, middle + 1, rank)
        last = tl.where(is_open & ~is_later, middle, last)
    return rank


@triton.jit
def _point(bits: tl.tensor, total: tl.tensor) -> tl.tensor:
    return (bits >> 11).to(tl.int64).to(tl.float64) * 2.0**-53 * total


@triton.jit
def _running_sum(
    cumulative: tl.tensor,
    gaps: tl.tensor,
    sums: tl.tensor,
    low: tl.tensor,
    hidden: tl.tensor,
    place: tl.tensor,
    wanted: tl.tensor,
) -> tl.tensor:
    passed = hidden_before(gaps, low, tl.where(wanted, hidden, 0), place)
    of_hidden = tl.load(sums + low + passed, mask=wanted, other=0) - tl.load(sums + low, mask=wanted, other=0)
    return tl.load(cumulative + place + passed, mask=wanted, other=0) - of_hidden


@Kernel
def _shares(
    out: tl.tensor,
    weight: tl.tensor,
    indptr: tl.tensor,
    positions: tl.tensor,
    drawn: tl.tensor,
    rows: tl.int64,
    tile: tl.constexpr,
) -> None:
    """One pass adds up each row, and a second divides by that."""
    row = items(tile)[:, None]
    start = tl.load(indptr + row, mask=row < rows, other=0)
    length = tl.load(indptr + row + 1, mask=row < rows, other=0) - start
    counts_alike = row < 0 if drawn is None else tl.load(drawn + row, mask=row < rows, other=0) != 0
    longest = tl.max(length)
    place = tl.arange(0, RUN)[None, :]

    total = tl.full(row.shape, 0, tl.float64)
    done = 0
    while done < longest:
        values = _values(weight, positions, start + done + place, done + place < length, counts_alike)
        total += tl.sum(values, 1)[:, None]
        done += RUN
    done = 0
    while done < longest:
        present = done + place < length
        values = _values(weight, positions, start + done + place, present, counts_alike)
        tl.store(out + start + done + place, (values / tl.where(total > 0, total, 1)).to(tl.float32), mask=present)
        done += RUN


@triton.jit
def _values(
    weight: tl.tensor, positions: tl.tensor, edge: tl.tensor, present: tl.tensor, counts_alike: tl.tensor
) -> tl.tensor:
    value = tl.load(weight + tl.load(positions + edge, mask=present, other=0), mask=present, other=0).to(tl.float64)
    return tl.where(counts_alike, (value > 0).to(tl.float64), value)
