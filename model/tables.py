"""Where exact inference keeps a layer's output, and how much of it is computed at once."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from sagehop.runtime import backends, cards, pinned, pool

# Elements in the largest temporary of one chunk.
CPU_CHUNK = 1 << 23  # so that the pool can keep a chunk's buffers
GPU_CHUNKS = 1 << 22, 1 << 28  # the least and the most; each chunk makes the host wait
BYTES_IN_FLIGHT = 16  # for each of those elements, with the chunk's other temporaries


def chunk_elements(device: torch.device) -> int:
    """On a GPU a power of two, so that a small change in free memory seldom changes the rounding."""
    if not backends.is_gpu(device):
        return CPU_CHUNK
    least, most = GPU_CHUNKS
    affordable = cards.free_memory(device, 4 * BYTES_IN_FLIGHT * most) // (4 * BYTES_IN_FLIGHT)
    return min(most, 1 << max(least, affordable).bit_length() - 1)


def chunks(nodes: Tensor, sizes: Tensor, elements: int) -> Sequence[Tensor]:
    """Runs of `nodes` whose sizes add up to about `elements`. No nodes make one empty run."""
    _, lengths = (sizes.cumsum(0) // elements).unique_consecutive(return_counts=True)
    return nodes.split(lengths.tolist() or [0])


def collect(pieces: Iterator[tuple[Tensor, ...]], count: int, order: Tensor | None, elements: int) -> Sequence[Tensor]:
    """Join each chunk's parts into tables of `count` rows. The i-th row to arrive goes to `order[i]`, or i."""
    tables: list[Tensor] = []
    done = 0
    for parts in pieces:
        if len(parts[0]) == count and order is None:
            return parts
        tables = tables or [_table(count, part, elements) for part in parts]
        span, done = slice(done, done + len(parts[0])), done + len(parts[0])
        for table, part in zip(tables, parts, strict=True):
            table[span if order is None else order[span]] = part
    return tables


def rowwise(function: Callable[[Tensor], Tensor], x: Tensor, elements: int) -> Tensor:
    """`function(x)`, for a function of each row alone that makes it no wider."""
    if not backends.is_gpu(x.device):
        return function(x)
    return collect(zip(map(function, x.split(max(1, elements // max(1, x.size(1)))))), len(x), None, elements)[0]


def fits(size: int, device: torch.device, elements: int | None = None) -> bool:
    """Whether a table of `size` bytes would leave a GPU room for a chunk. On the CPU there is no other place."""
    if not backends.is_gpu(device):
        return True
    needed = size + (elements or chunk_elements(device)) * BYTES_IN_FLIGHT
    return cards.free_memory(device, needed) >= needed


def _table(count: int, like: Tensor, elements: int) -> Tensor:
    home = pool if fits(count * like.size(1) * like.itemsize, like.device, elements) else pinned
    return home.empty(count, like.size(1), dtype=like.dtype, device=like.device)
