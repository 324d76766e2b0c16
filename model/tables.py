"""Where exact inference keeps a layer's output, and how much of it is computed at once."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows
from sagehop.model.spill import Sizes, Spilled, lay_out, require_space
from sagehop.runtime import backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.memory import pinned, pool

log = logging.getLogger(__name__)

# Elements in the largest temporary of one chunk.
CPU_CHUNK = 1 << 23  # so that the pool can keep a chunk's buffers
GPU_CHUNKS = 1 << 22, 1 << 28  # the least and the most; each chunk makes the host wait
BYTES_IN_FLIGHT = 16  # for each of those elements, with the chunk's other temporaries
SPARSE_WIDTH = 128  # the elements that a row of sparse features counts as

ALWAYS_FITS = 1 << 27  # bytes of tables
NODE_BYTES = 60  # each layer's ids and order, and one's degrees and places
USABLE, STRIP_SHARE = 0.9, 0.75  # of the free memory, and of that


def chunk_elements(device: torch.device) -> int:
    """On a GPU a power of two, so that a small change in free memory seldom changes the rounding."""
    if not backends.is_gpu(device):
        return CPU_CHUNK
    least, most = GPU_CHUNKS
    affordable = devices.free_memory(device, 4 * BYTES_IN_FLIGHT * most) // (4 * BYTES_IN_FLIGHT)
    return min(most, 1 << max(least, affordable).bit_length() - 1)


def chunks(nodes: Tensor, sizes: Tensor, elements: int) -> Sequence[Tensor]:
    """Runs of `nodes` whose sizes add up to about `elements`. No nodes make one empty run."""
    _, lengths = (sizes.cumsum(0) // elements).unique_consecutive(return_counts=True)
    return nodes.split(lengths.tolist() or [0])


def node_bytes(graph: Graph) -> int:
    """What inference on the CPU needs beside its tables."""
    return NODE_BYTES * graph.num_nodes + BYTES_IN_FLIGHT * CPU_CHUNK


class Space:
    """The homes of one inference's tables. A GPU's overflow into host memory, and the CPU's into `scratch`.

    Attributes:
        elements: Of a chunk.
        spilled: For each layer, whether its messages and each of its outputs go to disk.
    """

    def __init__(self, layers: Sequence[Sizes], graph: Graph, x: Any, ranks: Ranks, scratch: Path | None) -> None:
        self.ranks, self.elements = ranks, min(ranks.gather(chunk_elements(x.device)))
        layout, self._on_gpu = lay_out(layers, math.inf), backends.is_gpu(x.device)
        if not self._on_gpu and layout.memory > ALWAYS_FITS:
            pool.release()
            # A mapped table's pages count as free, but must stay.
            topology, features = (
                limits.mapped_bytes(t) for t in (graph.indices, x if isinstance(x, Tensor) else x.values)
            )
            free = (USABLE * limits.free_memory() - topology) / ranks.neighbours - node_bytes(graph)
            self._budget, features = min(ranks.gather((int(free), features // ranks.neighbours)))
            layout, self._folder = lay_out(layers, self._budget, features), scratch or Path(tempfile.gettempdir())
            if layout.disk:
                require_space(self._folder, layout.disk * ranks.neighbours)
                log.info(f"Inference keeps up to {layout.disk / 1e9:,.1f} GB on disk, in {self._folder}.")
        self.spilled = layout.spilled

    def collect(
        self, pieces: Iterator[tuple[Tensor, ...]], count: int, order: Tensor | None, on_disk: Sequence[bool]
    ) -> Sequence[Any]:
        """Join each chunk's parts into tables of `count` rows. The i-th row to arrive goes to `order[i]`, or i."""
        tables: list[Any] = []
        done = 0
        for parts in pieces:
            if len(parts[0]) == count and order is None and not any(on_disk):
                return parts
            tables = tables or [self._table(count, *each) for each in zip(parts, on_disk, strict=True)]
            span, done = slice(done, done + len(parts[0])), done + len(parts[0])
            for table, part in zip(tables, parts, strict=True):
                if isinstance(table, Spilled):
                    table.append(part)
                else:
                    table[span if order is None else order[span]] = part
        return tables

    def rowwise(self, function: Callable[[Any], Tensor], x: Any, on_disk: bool) -> Any:
        """`function(x)`, for a function of each row alone that makes it no wider."""
        if not (self._on_gpu or on_disk or isinstance(x, Spilled)):
            return function(x)
        rows = max(1, self.elements // (SPARSE_WIDTH if isinstance(x, SparseRows) else max(1, x.size(1))))
        parts = (x[top : top + rows] for top in range(0, len(x), rows)) if isinstance(x, Spilled) else x.split(rows)
        return self.collect(zip(map(function, parts)), len(x), None, [on_disk])[0]

    def _table(self, count: int, like: Tensor, on_disk: bool) -> Tensor | Spilled:
        if on_disk:
            return Spilled(self._folder, count, like, int(STRIP_SHARE * self._budget))
        make = pool.table if fits(count * like.size(1) * like.itemsize, like.device, self.elements) else pinned.empty
        return make(count, like.size(1), dtype=like.dtype, device=like.device)


def fits(size: int, device: torch.device, elements: int | None = None) -> bool:
    """Whether a table of `size` bytes would leave a GPU room for a chunk. On the CPU there is no other place."""
    if not backends.is_gpu(device):
        return True
    needed = size + (elements or chunk_elements(device)) * BYTES_IN_FLIGHT
    return devices.free_memory(device, needed) >= needed
