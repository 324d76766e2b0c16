"""Where exact inference keeps its tables. A GPU's overflow into host memory, and the host's onto disk."""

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
from sagehop.model.tables import DenseTable, FeatureTable, FeatureTables, PinnedTable, SpilledTable, Table, as_table
from sagehop.model.tables.shared import SharedTable
from sagehop.model.tables.table import strip_widths
from sagehop.runtime import InputError, backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import writing
from sagehop.runtime.distributed import shared_memory
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.memory import pinned, pool

log = logging.getLogger(__name__)

ALWAYS_FITS = 1 << 27  # bytes of tables
NODE_BYTES = 60  # each layer's ids and order, and one's degrees and rows
USABLE = 0.9  # of the free memory
STRIP_SHARE = 0.75  # of what is usable
SHARED_FROM = 1 << 24  # bytes of a table; a smaller one is not worth the ranks' meetings
STRIP_PASSES = 3  # over a GPU's link: the table comes once, and its aggregates may go and come back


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

    Those in host memory are shared by the ranks of a machine, but for the result, which a caller may edit.

    Attributes:
        chunk_elements: The numbers in the largest temporary of one chunk.
        layout: Which tables go to disk.
    """

    def __init__(
        self,
        layers: Sequence[TableBytes],
        graph: Graph,
        features: FeatureTables,
        ranks: Ranks,
        scratch: Path | None,
    ) -> None:
        self._device = next(iter(features.values())).device
        self.ranks = ranks
        self._on_gpu = backends.is_gpu(self._device)
        in_the_same_memory = 1 if self._on_gpu else ranks.neighbours
        self.chunk_elements = min(ranks.gather(targets.chunk_elements(self._device) // in_the_same_memory))
        self.layout = lay_out(layers, math.inf)
        self._scratch = scratch
        self._shares = self.layout.memory > SHARED_FROM and shared_memory.can_share(ranks)
        self._host_strip_bytes = 0
        if self.layout.memory > ALWAYS_FITS:
            self.layout = self._fit_into_memory(layers, graph, features)

    def collect(
        self,
        pieces: Iterable[tuple[Tensor, ...]],
        count: int,
        order: Tensor | None,
        on_disk: Sequence[bool],
        *,
        is_result: bool = False,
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
                homes = zip(parts, on_disk, strict=True)
                tables = [self._new_table(count, part, spills, is_result) for part, spills in homes]
            for table, part in zip(tables, parts, strict=True):
                table.write(span if order is None else order[span], part)
        if any(isinstance(table, SharedTable) for table in tables):
            if self._on_gpu:
                torch.cuda.synchronize(self._device)
            self.ranks.meet()
        return list(tables)

    def rowwise(self, function: Callable[[Table], Tensor], table: Table, *, on_disk: bool) -> Table:
        """`function(table)`, for a function of each row alone that makes it no wider."""
        if not (self._on_gpu or self._shares or on_disk or table.on_disk or table.is_half):
            return DenseTable(function(table))
        pieces = ((function(run),) for run in table.runs(self.chunk_elements))
        (result,) = self.collect(pieces, len(table), None, [on_disk])
        return result

    def nearer(self, features: FeatureTable, edges: int) -> FeatureTable:
        """Features in host memory come onto the GPU if they fit, and if `edges` would read more than all of them."""
        if features.in_host and edges > len(features) and fits(features.nbytes, self._device, self.chunk_elements):
            return as_table(features.stored().clone(), widen=features.is_half)
        return features

    def wants_strips(self, table: Table, edges: int) -> bool:
        """Whether so many edges should read it a strip at a time, rather than a row at a time."""
        if table.on_disk or table.is_sparse or not self._on_gpu or edges <= STRIP_PASSES * len(table):
            return table.on_disk
        narrowest = strip_widths(table.shape, table.dtype.itemsize, most_bytes=0)[0]
        has_room = len(table) * narrowest * table.dtype.itemsize <= self.strip_bytes()
        return has_room and all(self.ranks.gather(table.in_host))

    def strip_bytes(self) -> int:
        """The room for one strip in the device's own memory."""
        if not self._on_gpu:
            return self._host_strip_bytes
        return min(self.ranks.gather(int(STRIP_SHARE * self._free_on_gpu())))

    @property
    def _folder(self) -> Path:
        return self._scratch or Path(tempfile.gettempdir())

    def _free_on_gpu(self) -> int:
        return devices.free_memory(self._device) - targets.BYTES_IN_FLIGHT * self.chunk_elements

    def _all_have_room(self, size: int) -> bool:
        return all(self.ranks.gather(fits(size, self._device, self.chunk_elements)))

    def _fit_into_memory(self, layers: Sequence[TableBytes], graph: Graph, features: FeatureTables) -> Layout:
        pool.release()
        neighbours = self.ranks.neighbours
        # A mapped table's pages count as free, but must stay.
        mapped_edges = sum(limits.mapped_bytes(relation.indices) for relation in graph.edges.values())
        mapped_features = sum(limits.mapped_bytes(table.tensors[-1]) for table in features.values())
        working = 0 if self._on_gpu else working_bytes(graph, self.chunk_elements)
        own_share = int(USABLE * limits.free_memory() - mapped_edges) // neighbours - working
        budget = own_share
        if self._shares:
            other_results = (neighbours - 1) * sum(layers[-1].outputs)
            budget = neighbours * own_share - other_results
        else:
            mapped_features //= neighbours
        if self._on_gpu:  # what fits in either of the two fits in both together
            budget = max(budget, self._free_on_gpu())
        budget, mapped_features, own_share = min(self.ranks.gather((budget, mapped_features, own_share)))
        self._host_strip_bytes = int(STRIP_SHARE * own_share)
        layout = lay_out(layers, budget, mapped_features)
        if layout.disk:
            _require_space(self._folder, layout.disk * neighbours)
            log.info(f"Inference keeps up to {layout.disk / 1e9:,.1f} GB on disk, in {self._folder}.")
        return layout

    def _new_table(self, count: int, like: Tensor, on_disk: bool, is_result: bool) -> DenseTable | SpilledTable:
        width = like.size(1)
        size = count * width * like.itemsize
        if on_disk and count > 0:
            return SpilledTable(self._folder, count, like, self.strip_bytes())
        if is_result:  # on which the ranks need not agree
            in_host = not fits(size, like.device, self.chunk_elements)
        else:
            in_host = self._on_gpu and not self._all_have_room(size)
        if self._shares and size > SHARED_FROM and not is_result and (in_host or not self._on_gpu):
            return SharedTable(self.ranks, count, like)
        if in_host:
            return PinnedTable(pinned.empty(count, width, dtype=like.dtype, device=like.device))
        return DenseTable(pool.table(count, width, dtype=like.dtype, device=like.device))


def _require_space(folder: Path, size: int) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"Exact inference does not fit in memory, and needs {size / 1e9:,.1f} GB of disk in {folder}, where "
            f"{free / 1e9:,.1f} GB is free. Name another folder with --scratch, or give the job more memory."
        )
