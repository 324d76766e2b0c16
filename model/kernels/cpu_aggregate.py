"""Aggregation over a block's edges, forward and backward, in Numba."""

import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray
from torch import Tensor

from sagehop.runtime import pool
from sagehop.runtime.intrinsics import narrow, prefetch, widen
from sagehop.runtime.jit import Kernel
from sagehop.sampler import Block

CHUNK_ELEMENTS = 1 << 18  # read by one chunk; enough to hide the prefetcher's cold start
AHEAD_BYTES = 4096  # of source rows requested before they are needed
LINE = 64


def aggregate(
    x_src: Tensor,
    block: Block,
    reduce: str,
    x_dst: Tensor | None,
    rows: Tensor | None,
    dtype: torch.dtype,
    for_backward: bool,
) -> tuple[Tensor, Tensor | None]:
    count, width = block.num_dst, x_src.size(1)
    root = x_src[:, :0].contiguous() if x_dst is None else x_dst
    rows = block.indices[:0] if rows is None else rows
    out = pool.empty(count, width + root.size(1), dtype=dtype)
    shared = (count, _chunk(block, width), x_src, block.indptr, block.indices, root, rows, out)
    if reduce != "max":
        _add_up(*shared, reduce == "mean")
        return out, None
    winners = pool.empty(count if for_backward else 0, width, dtype=torch.int32)
    _take_maxima(*shared, winners)
    return out, winners if for_backward else None


def aggregate_backward(
    grad: Tensor, block: Block, reduce: str, winners: Tensor | None, width: int, with_root: bool
) -> Tensor:
    reverse = block.transposed()
    out = pool.empty(block.num_src, width, dtype=grad.dtype)
    shares = block.indptr.diff().float().reciprocal_() if reduce == "mean" else grad.new_ones(len(grad)).float()
    winners = block.indices.new_empty(0, 0) if winners is None else winners
    roots = block.num_dst if with_root else 0
    _pull_back(len(out), _chunk(reverse, width), grad, reverse.indptr, reverse.indices, shares, winners, roots, out)
    return out


def _chunk(block: Block, width: int) -> int:
    return max(1, CHUNK_ELEMENTS * block.num_dst // max(1, (block.num_edges + block.num_dst) * width))


@register_jitable
def _request(table: ndarray, row: int, width: int) -> None:
    """Prefetch the first `width` elements of a row. The hardware follows longer rows by itself."""
    first, span = row * table.shape[1], min(width, AHEAD_BYTES // table.itemsize)
    for offset in range(0, span, LINE // table.itemsize):
        prefetch(table, first + offset)
    prefetch(table, first + span - 1)


@register_jitable
def _lead(table: ndarray, width: int) -> int:
    """How many rows ahead to prefetch."""
    return max(2, min(32, AHEAD_BYTES // max(1, width * table.itemsize)))


@register_jitable
def _write(out: ndarray, target: int, total: ndarray, scale: float, root: ndarray, rows: ndarray) -> None:
    """Fill one row of `out` with `[total * scale | the target's root features]`."""
    left, right = out[target], out[target, len(total) :]
    for c in range(len(total)):
        left[c] = narrow(total[c] * scale, out)
    if root.shape[1]:
        if len(rows):
            _request(root, rows[min(target + 2, len(rows) - 1)], root.shape[1])
        own = root[rows[target] if len(rows) else target]
        for c in range(len(own)):
            right[c] = narrow(widen(own[c]), out)


@Kernel
def _add_up(
    start: int,
    stop: int,
    x: ndarray,
    indptr: ndarray,
    indices: ndarray,
    root: ndarray,
    rows: ndarray,
    out: ndarray,
    mean: bool,
) -> None:
    width = x.shape[1]
    total, lead, last = np.empty(width, np.float32), _lead(x, width), indptr[stop] - 1
    for target in range(start, stop):
        for c in range(width):
            total[c] = 0
        for e in range(indptr[target], indptr[target + 1]):
            _request(x, indices[min(e + lead, last)], width)
            source = np.uint32(indices[e])
            for c in range(width):
                total[c] += widen(x[source, c])
        degree = indptr[target + 1] - indptr[target]
        _write(out, target, total, np.float32(1 / degree if mean and degree else 1), root, rows)


@Kernel
def _take_maxima(
    start: int,
    stop: int,
    x: ndarray,
    indptr: ndarray,
    indices: ndarray,
    root: ndarray,
    rows: ndarray,
    out: ndarray,
    winners: ndarray,
) -> None:
    width = x.shape[1]
    best, winner = np.empty(width, np.float32), np.empty(width, np.int32)
    lead, last = _lead(x, width), indptr[stop] - 1
    for target in range(start, stop):
        first, end = indptr[target], indptr[target + 1]
        floor, opener = (np.float32(-np.inf), indices[first]) if end > first else (np.float32(0), np.int32(-1))
        for c in range(width):
            best[c], winner[c] = floor, opener
        for e in range(first, end):
            _request(x, indices[min(e + lead, last)], width)
            source = indices[e]
            for c in range(width):
                value, held, holder = widen(x[np.uint32(source), c]), best[c], winner[c]
                wins = (value > held) | (value != value)  # NaN wins, so that it is not hidden
                # Plain stores of blends: LLVM turns conditional ones into masked stores, which are slow on AMD.
                best[c] = np.maximum(held, value)
                winner[c] = holder + (source - holder) * wins
        _write(out, target, best, np.float32(1), root, rows)
        if len(winners):
            for c in range(width):
                winners[target, c] = winner[c]


@Kernel
def _pull_back(
    start: int,
    stop: int,
    grad: ndarray,
    indptr: ndarray,
    targets: ndarray,
    shares: ndarray,
    winners: ndarray,
    roots: int,
    out: ndarray,
) -> None:
    """Each source gathers from its targets, so no two threads write one row and sums keep their order."""
    width = out.shape[1]
    total, lead, last = np.empty(width, np.float32), _lead(grad, width), indptr[stop] - 1
    for source in range(start, stop):
        if source < roots:
            own = grad[source, width:]
            for c in range(width):
                total[c] = widen(own[c])
        else:
            for c in range(width):
                total[c] = 0
        for e in range(indptr[source], indptr[source + 1]):
            _request(grad, targets[min(e + lead, last)], width)
            target = np.uint32(targets[e])
            if len(winners) == 0:
                share = shares[target]
                for c in range(width):
                    total[c] += share * widen(grad[target, c])
            elif e == indptr[source] or targets[e - 1] != target:  # a repeated edge wins only once
                for c in range(width):
                    value = widen(grad[target, c])
                    total[c] += value if winners[target, c] == source else np.float32(0)
        for c in range(width):
            out[source, c] = narrow(total[c], out)
