"""Where exact inference keeps its tables. A GPU's overflow into host memory, and the CPU's onto disk."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.inference import targets
from sagehop.model.inference.layout import Layout, TableBytes, lay_out
from sagehop.model.tables import DenseTable, FeatureTables, PinnedTable, SpilledTable, Table
from sagehop.runtime import InputError, backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import writing
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.memory import pinned, pool

log = logging.getLogger(__name__)

ALWAYS_FITS = 1 << 27  # bytes of tables
NODE_BYTES = 60  # each layer's ids and order, and one's degrees and rows
USABLE = 0.9  # of the free memory
STRIP_SHARE = 0.75  # of what is usable


def working_bytes(graph: Graph, chunk_elements: int) -> int:
    """What inference needs beside its tables."""
    return NODE_BYTES * graph.num_nodes + targets.BYTES_IN_FLIGHT * chunk_elements


def fits(size: int, device: torch.device, chunk_elements: int | None = None) -> bool:
    """Whether a table of `size` bytes would leave a GPU room for a chunk. On the CPU there is no other place."""
    if not backends.is_gpu(device):
        return True
    needed = size + targets.BYTES_IN_FLIGHT * (chunk_elements or targets.chunk_elements(device))
    return devices.free_memory(device, needed) >= needed


class Storage:
    """The homes of one inference's tables, on which all its ranks agree.

    Attributes:
        chunk_elements: The numbers in the largest temporary of one chunk.
        layout: Which tables go to disk.
    """

    def __init__(
        self, layers: Sequence[TableBytes], graph: Graph, features: FeatureTables, ranks: Ranks, scratch: Path | None
    ) -> None:
        device = next(iter(features.values())).device
        self.ranks = ranks
        self.chunk_elements = min(ranks.gather(targets.chunk_elements(device)))
        self.layout = lay_out(layers, math.inf)
        self._on_gpu = backends.is_gpu(device)
        self._scratch = scratch
        self._budget = 0
        if not self._on_gpu and self.layout.memory > ALWAYS_FITS:
            self.layout = self._fit_into_memory(layers, graph, features)

    def collect(
        self, pieces: Iterable[tuple[Tensor, ...]], count: int, order: Tensor | None, on_disk: Sequence[bool]
    ) -> list[Table]:
        """Join each chunk's parts into tables of `count` rows. The i-th row to arrive goes to `order[i]`, or i."""
        tables: list[DenseTable | SpilledTable] = []
        done = 0
        for parts in pieces:
            span = slice(done, done + len(parts[0]))
            done = span.stop
            if span == slice(0, count) and order is None and not any(on_disk):
                return [DenseTable(part) for part in parts]
            if not tables:
                tables = [self._new_table(count, part, spills) for part, spills in zip(parts, on_disk, strict=True)]
            for table, part in zip(tables, parts, strict=True):
                table.write(span if order is None else order[span], part)
        return list(tables)

    def rowwise(self, function: Callable[[Table], Tensor], table: Table, *, on_disk: bool) -> Table:
        """`function(table)`, for a function of each row alone that makes it no wider."""
        if not (self._on_gpu or on_disk or table.on_disk):
            return DenseTable(function(table))
        pieces = ((function(run),) for run in table.runs(self.chunk_elements))
        (result,) = self.collect(pieces, len(table), None, [on_disk])
        return result

    @property
    def _folder(self) -> Path:
        return self._scratch or Path(tempfile.gettempdir())

    def _fit_into_memory(self, layers: Sequence[TableBytes], graph: Graph, features: FeatureTables) -> Layout:
        pool.release()
        neighbours = self.ranks.neighbours
        # A mapped table's pages count as free, but must stay.
        mapped_edges = sum(limits.mapped_bytes(relation.indices) for relation in graph.edges.values())
        mapped_features = sum(limits.mapped_bytes(table.tensors[-1]) for table in features.values()) // neighbours
        own_share = (USABLE * limits.free_memory() - mapped_edges) / neighbours
        budget = int(own_share) - working_bytes(graph, self.chunk_elements)
        self._budget, mapped_features = min(self.ranks.gather((budget, mapped_features)))
        layout = lay_out(layers, self._budget, mapped_features)
        if layout.disk:
            _require_space(self._folder, layout.disk * neighbours)
            log.info(f"Inference keeps up to {layout.disk / 1e9:,.1f} GB on disk, in {self._folder}.")
        return layout

    def _new_table(self, count: int, like: Tensor, on_disk: bool) -> DenseTable | SpilledTable:
        width = like.size(1)
        if on_disk and count > 0:
            return SpilledTable(self._folder, (count, width), like.dtype, int(STRIP_SHARE * self._budget))
        if fits(count * width * like.itemsize, like.device, self.chunk_elements):
            return DenseTable(pool.table(count, width, dtype=like.dtype, device=like.device))
        return PinnedTable(pinned.empty(count, width, dtype=like.dtype, device=like.device))


def _require_space(folder: Path, size: int) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"Exact inference does not fit in memory, and needs {size / 1e9:,.1f} GB of disk in {folder}, where "
            f"{free / 1e9:,.1f} GB is free. Name another folder with --scratch, or give the job more memory."
        )
