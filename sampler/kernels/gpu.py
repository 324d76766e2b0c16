"""The sampling kernels in Triton. Each edge has its own thread, so a hub costs only what its edges do."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.runtime.cuda.triton_hashing import draw, key_arguments, key_of
from sagehop.runtime.cuda.triton_jit import Kernel, count_at_most, empty, items, scattered
from sagehop.runtime.hashing import Key
from sagehop.sampler.kernels.gpu_links import hidden_before, hide, locate, strike
from sagehop.sampler.kernels.gpu_relabel import relabel
from sagehop.sampler.kernels.gpu_time import first_places, follow_timed, spans, whole_row
from sagehop.sampler.kernels.gpu_weights import rank_among_unhidden, rank_by_weight, shares
from sagehop.sampler.kernels.hidden import Hidden

__all__ = [
    "first_places",
    "follow_timed",
    "hide",
    "locate",
    "look_up",
    "pairs",
    "relabel",
    "relabel_pairs",
    "sample",
    "shares",
    "spans",
    "spread",
    "strike",
    "transpose",
]


def sample(
    indptr: Tensor,
    indices: Tensor | None,
    targets: Tensor,
    fanout: int,
    key: Key,
    capacity: int | None = None,
    replace: bool = False,
    *,
    spans: Tensor | None = None,
    cumulative: Tensor | None = None,
    hidden: Hidden | None = None,
) -> tuple[Tensor, Tensor]:
    count = len(targets)
    replace = replace and fanout >= 0
    tile = scattered()

    offsets_to_read = indptr if spans is None else None
    spans = empty(indptr, count, 2) if spans is None else spans
    sizes = empty(indptr, count + 1)
    _find_rows.over(count + 1, targets, offsets_to_read, spans, sizes, count, fanout, replace=replace, tile=tile)
    offsets = sizes.cumsum(0)

    if capacity is None:
        capacity = int(offsets[-1])  # the host waits here
    out = empty(indptr if indices is None else indices, capacity)  # int64 positions, or int32 node ids
    of_hidden = (None, None, None) if hidden is None else (hidden.gaps, hidden.sums, hidden.rows)
    tables = indices, cumulative, *of_hidden
    keys = key_arguments(key)
    _pick.over(capacity, targets, *tables, spans, offsets, *keys, out, count, capacity, replace=replace, tile=tile)
    return offsets, out


def look_up(table: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
    out = empty(positions, len(positions), dtype=dtype)
    _look_up.over(len(out), out, table, positions, len(out), tile=scattered())
    return out


def spread(values: Tensor, indptr: Tensor, num_edges: int) -> Tensor:
    rows = empty(indptr, num_edges)
    _rows_of.over(num_edges, rows, indptr, len(indptr) - 1, num_edges, tile=scattered())
    return values[rows]


def pairs(indptr: Tensor, indices: Tensor, first_target: int = 0, out: Tensor | None = None, at: int = 0) -> Tensor:
    count = len(indices)
    if out is None:
        out = empty(indptr, 2, count)
    out[0, at : at + count] = indices
    out[1, at : at + count] = torch.repeat_interleave(indptr.diff(), output_size=count) + first_target
    return out


def relabel_pairs(
    targets: Tensor, moments: Tensor, neighbours: Tensor, their_moments: Tensor, capacity: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """A (moment, node) pair is named by the place where it first appears, and the names are then relabelled."""
    # Each node's moment lies above its id. Padding is -1, as its id has every bit set.
    keys = torch.cat([(moments << 32) | targets, (their_moments << 32) | neighbours])
    names = first_places(keys).masked_fill_(keys < 0, -1)
    kept, local = relabel(names[: len(targets)], names[len(targets) :], len(keys), capacity)
    kept_keys = look_up(keys, kept.long(), torch.int64)
    return kept_keys.int(), (kept_keys >> 32).clamp_(min=0), local


def transpose(
    indptr: Tensor, indices: Tensor, num_src: int, values: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    edges = len(indices)
    if edges == 0:
        return indptr.new_zeros(num_src + 1), empty(indices, 0), values
    sources, order = indices.sort(stable=True)
    offsets = empty(indptr, num_src + 1)
    targets = empty(indices, edges)
    moved = None if values is None else empty(values, edges)
    count = max(len(offsets), edges)
    sizes = len(indptr), len(offsets), edges
    _reverse.over(count, indptr, sources, order, values, offsets, targets, moved, *sizes, tile=scattered())
    return offsets, targets, moved


@Kernel
def _find_rows(
    targets: tl.tensor,
    indptr: tl.tensor,
    spans: tl.tensor,
    sizes: tl.tensor,
    count: tl.int64,
    fanout: tl.int64,
    replace: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Note each target's first edge and degree in `spans`, or with no `indptr` take them from there.

    `sizes` starts with a zero, so its running sum is the offsets.
    """
    row = items(tile) - 1
    inside = (row >= 0) & (row < count)
    if indptr is None:
        degree = tl.load(spans + 2 * row + 1, mask=inside, other=0)
    else:
        first, degree = whole_row(indptr, targets, row, inside)
        tl.store(spans + 2 * row, first, mask=inside)
        tl.store(spans + 2 * row + 1, degree, mask=inside)
    size = tl.where(fanout < 0, degree, tl.minimum(degree, fanout))
    if replace:
        size = tl.where(degree > 0, fanout, 0)
    tl.store(sizes + row + 1, size, mask=row < count)


@Kernel
def _pick(
    targets: tl.tensor,
    indices: tl.tensor,
    cumulative: tl.tensor,
    gaps: tl.tensor,
    sums: tl.tensor,
    hidden_rows: tl.tensor,
    spans: tl.tensor,
    offsets: tl.tensor,
    key: tl.int64,
    step: tl.tensor,
    last_field: tl.int64,
    out: tl.tensor,
    count: tl.int64,
    capacity: tl.int64,
    replace: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Give each place in `out` its edge's source, or with no `indices` its position. Places past the last get -1."""
    edge = items(tile)
    real = edge < tl.load(offsets + count)
    row = count_at_most(offsets, count, edge) - 1
    start = tl.load(offsets + row)
    degree = tl.load(spans + 2 * row + 1)
    stream = draw(key_of(key, step, last_field), tl.load(targets + row))
    first = tl.load(spans + 2 * row)
    if gaps is not None:
        low = tl.load(hidden_rows + 2 * row)
        hidden = tl.load(hidden_rows + 2 * row + 1, mask=real, other=0)
    if replace:
        rank = _below(draw(stream, edge - start), degree)
    else:
        spare = degree - (tl.load(offsets + row + 1) - start)  # the row's edges that are left out
        drawn = real & (spare > 0)
        if cumulative is None:
            chosen = _floyd(stream, edge - start, spare, drawn)
        elif gaps is None:
            chosen = rank_by_weight(draw(stream, edge - start), cumulative, first, tl.where(drawn, degree, 0))
        else:
            bits = draw(stream, edge - start)
            chosen = rank_among_unhidden(bits, cumulative, first, tl.where(drawn, degree, 0), gaps, sums, low, hidden)
        rank = tl.where(drawn, chosen, edge - start)
    position = first + rank
    if gaps is not None:
        position += hidden_before(gaps, low, hidden, position)
    found = tl.where(real, position, -1) if indices is None else tl.load(indices + position, mask=real, other=-1)
    tl.store(out + edge, found, mask=edge < capacity)


@triton.jit
def _floyd(stream: tl.tensor, pick: tl.tensor, spare: tl.tensor, pending: tl.tensor) -> tl.tensor:
    """The rank that Floyd's algorithm gives its `pick`-th choice, found without the choices before it.

    Choice j draws a candidate up to `spare + j`, and falls back on `spare + j` if that is taken. It is
    taken if an earlier choice drew it too, or if it is the fallback of an earlier choice i whose own
    candidate was taken. So the question passes from j to i, down a chain that is nearly always short.
    """
    own = _candidate(stream, pick, spare)
    asked = pick
    wanted = own
    taken = tl.full(pick.shape, 0, tl.int1)
    latest = tl.max(tl.where(pending, asked, 0))
    while latest > 0:
        while latest > 0:
            latest -= 1
            taken |= pending & (latest < asked) & (_candidate(stream, latest, spare) == wanted)
        pending &= ~taken & (wanted >= spare) & (wanted - spare < asked)
        asked = wanted - spare
        wanted = _candidate(stream, asked, spare)
        latest = tl.max(tl.where(pending, asked, 0))
    return tl.where(taken, spare + pick, own)


@triton.jit
def _candidate(stream: tl.tensor, pick: tl.tensor, spare: tl.tensor) -> tl.tensor:
    return _below(draw(stream, pick), spare + pick + 1)


@triton.jit
def _below(bits: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """floor(bits * bound / 2**64), for a bound under 2**32."""
    bound = bound.to(tl.uint32).to(tl.uint64)
    high = (bits >> 32) * bound
    low = (bits & 0xFFFFFFFF) * bound
    return ((high + (low >> 32)) >> 32).to(tl.int64)


@Kernel
def _look_up(out: tl.tensor, table: tl.tensor, positions: tl.tensor, count: tl.int64, tile: tl.constexpr) -> None:
    at = items(tile)
    position = tl.load(positions + at, mask=at < count, other=-1)
    tl.store(out + at, tl.load(table + position, mask=position >= 0, other=-1), mask=at < count)


@Kernel
def _rows_of(out: tl.tensor, indptr: tl.tensor, rows: tl.int64, edges: tl.int64, tile: tl.constexpr) -> None:
    edge = items(tile)
    tl.store(out + edge, count_at_most(indptr, rows, edge) - 1, mask=edge < edges)


@Kernel
def _reverse(
    indptr: tl.tensor,
    sources: tl.tensor,
    order: tl.tensor,
    values: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    moved_values: tl.tensor,
    indptr_length: tl.int64,
    offsets_length: tl.int64,
    edges: tl.int64,
    tile: tl.constexpr,
) -> None:
    """From the edges sorted by source: where each source's run starts, and each edge's target and value.

    The padding's -1 was sorted to the front, and goes to the end.
    """
    at = items(tile)
    real_edges = tl.load(indptr + indptr_length - 1)
    padding = edges - real_edges
    tl.store(offsets + at, count_at_most(sources, edges, at - 1) - padding, mask=at < offsets_length)
    edge = tl.load(order + padding + at, mask=at < real_edges, other=0)
    target = count_at_most(indptr, indptr_length, edge) - 1
    tl.store(targets + at, tl.where(at < real_edges, target, -1).to(tl.int32), mask=at < edges)
    if values is not None:
        tl.store(moved_values + at, tl.load(values + edge, mask=at < real_edges, other=0), mask=at < edges)
