"""A mean over a layer's output whose bias, ReLU and dropout are applied as its rows are read, in Triton.

In a large graph's batch nearly every row is read once, so the activated matrix is never written. A bit for each
number says whether it passed, and the backward pass applies those *gates* where it stores the gradient.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sagehop.model.kernels.dropout import Activation
from sagehop.model.kernels.gpu_reduce import ADD, reduce_hubs, reduce_rows
from sagehop.model.kernels.gpu_rows import finished
from sagehop.runtime.cuda import triton_jit
from sagehop.runtime.cuda.triton_hashing import key_arguments, key_of
from sagehop.runtime.cuda.triton_jit import Kernel, columns, empty, items, tiling
from sagehop.sampler import Block

BYTE = tl.constexpr(8)  # gates in one


class Aggregated(NamedTuple):
    """`[mean | root]` for each target, and uint8 gates for each source. Those of a row that was not read are unset."""

    operands: Tensor
    gates: Tensor


class Gradients(NamedTuple):
    product: Tensor
    bias: Tensor


def aggregate(product: Tensor, bias: Tensor | None, activation: Activation, block: Block) -> Aggregated:
    """Of `activation(product + bias)`, for a block with a fanout. The targets are the first sources."""
    width = product.size(1)
    out = empty(product, block.num_dst, 2 * width)
    gates = empty(product, len(product), triton.cdiv(width, BYTE.value), dtype=torch.uint8)
    slots = triton.next_power_of_2(block.fanout + 1)
    grid, tile = tiling(block.num_dst, max(width, BYTE.value), 4 * triton_jit.TILE // slots)
    _read_activated(
        grid,
        out,
        gates,
        product,
        None if bias is None else bias.contiguous(),
        activation.nodes,
        block.indptr,
        block.indices,
        *key_arguments(activation.key),
        block.num_dst,
        activation.threshold,
        activation.scale,
        drops=activation.threshold > 0,
        width=width,
        slots=slots,
        **tile,
    )
    return Aggregated(out, gates)


def aggregate_backward(grad: Tensor, block: Block, gates: Tensor, scale: float) -> Gradients:
    width = grad.size(1) // 2
    reverse = block.transposed()
    partials = reduce_hubs(grad, reverse, ADD.value, width, mean_indptr=block.indptr)
    grid, tile = tiling(block.num_src, width, 8 * triton_jit.TILE)  # tall, so that the tiles' sums are few
    out = empty(grad, block.num_src, width)
    tile_sums = empty(grad, grid[0], width, dtype=torch.float32)
    _store_gated(
        grid,
        out,
        tile_sums,
        grad,
        gates,
        reverse.indptr,
        reverse.indices,
        partials.totals,
        block.indptr,
        block.num_src,
        block.num_dst,
        scale,
        width=width,
        num_warps=8,
        **tile,
    )
    return Gradients(out, tile_sums.sum(0))


@Kernel
def _read_activated(
    out: tl.tensor,
    gates: tl.tensor,
    product: tl.tensor,
    bias: tl.tensor,
    nodes: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    key: tl.int64,
    step: tl.tensor,
    last_field: tl.int64,
    count: tl.int64,
    threshold: tl.int64,
    scale: tl.tensor,
    drops: tl.constexpr,
    width: tl.constexpr,
    slots: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """A target has `slots` rows of the tile: one for each edge that it may have, and the last for itself."""
    place = items(height * slots)[:, None]
    owner = place // slots
    slot = place % slots
    edge = tl.load(indptr + owner, mask=owner < count, other=0) + slot
    is_edge = edge < tl.load(indptr + owner + 1, mask=owner < count, other=0)
    is_root = (slot == slots - 1) & (owner < count)
    is_read = is_edge | is_root
    row = tl.where(is_root, owner, tl.load(indices + edge, mask=is_edge, other=0).to(tl.int64))

    column = columns(breadth)
    node = tl.where(is_read, row, -1) if nodes is None else tl.load(nodes + row, mask=is_read, other=-1).to(tl.int64)
    value = tl.load(product + row * width + column, mask=(node >= 0) & (column < width), other=0).to(tl.float32)
    value = finished(value, bias, node, column, key_of(key, step, last_field), threshold, scale, True, drops, width)

    # Every program that reads a row writes the same gates for it.
    bits = tl.reshape((value > 0).to(tl.int32) << (column % BYTE), (height * slots, breadth // BYTE, BYTE))
    byte = columns(breadth // BYTE)
    pitch: tl.constexpr = (width + BYTE - 1) // BYTE
    tl.store(gates + row * pitch + byte, tl.sum(bits, 2).to(tl.uint8), mask=is_read & (byte < pitch))

    tl.store(out + owner * 2 * width + width + column, value, mask=is_root & (column < width))
    target = items(height)[:, None]
    degree = tl.load(indptr + target + 1, mask=target < count, other=0)
    degree -= tl.load(indptr + target, mask=target < count, other=0)
    total = tl.sum(tl.reshape(tl.where(is_edge, value, 0.0), (height, slots, breadth)), 1)
    mean = total * (1.0 / tl.maximum(degree, 1).to(tl.float32))
    tl.store(out + target * 2 * width + column, mean, mask=(target < count) & (column < width))


@Kernel
def _store_gated(
    out: tl.tensor,
    tile_sums: tl.tensor,
    grad: tl.tensor,
    gates: tl.tensor,
    indptr: tl.tensor,
    targets: tl.tensor,
    partials: tl.tensor,
    mean_indptr: tl.tensor,
    count: tl.int64,
    roots: tl.int64,
    scale: tl.tensor,
    width: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
) -> None:
    """Each source gathers from its targets. One that has none gets zeros, whatever its gates hold."""
    source = items(height)
    column = columns(breadth)
    row = source[:, None]
    inside = (row < count) & (column < width)
    own = tl.load(grad + row * 2 * width + width + column, mask=(row < roots) & (column < width), other=0)
    byte = tl.load(gates + row * ((width + BYTE - 1) // BYTE) + column // BYTE, mask=inside, other=0).to(tl.int32)
    total, _, _ = reduce_rows(
        grad, indptr, targets, None, partials, None, mean_indptr, None, None,
        source, count, column, ADD, width, 2 * width, 1,
    )  # fmt: skip
    value = tl.where((byte >> (column % BYTE)) & 1 == 1, (total + own.to(tl.float32)) * scale, 0.0)
    tl.store(out + row * width + column, value, mask=inside)
    sums_at = tl.program_id(0).to(tl.int64) * width + column
    tl.store(tile_sums + sums_at, tl.sum(value, 0)[None, :], mask=column < width)
