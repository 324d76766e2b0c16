"""The sampling kernels. Both implementations give the same result, bit for bit.

Offsets are int64 and node ids int32. Callers have checked every index. On the CPU, where NumPy may have edited a
graph since, `sample` also refuses offsets that lie outside `indices`.

On a GPU, `capacity` asks for a result of that length, so that the host need not wait to learn the real
one. It must be enough. What is left over is -1, and an input may end with such padding too.
"""

from typing import Protocol

import torch
from torch import Tensor

from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.hashing import Key
from sagehop.sampler.kernels import cpu
from sagehop.sampler.kernels.hidden import Hidden


class Kernels(Protocol):
    def sample(
        self,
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
        """CSR rows of min(degree, fanout) in-edges for each target, holding the graph's node ids.

        A row depends on `key` and its node alone. A fanout of -1 takes every edge, in order. With no
        `indices`, the rows hold the edges' int64 positions. With `replace`, a node that has any edge
        gets `fanout` independent draws. `spans` stand in for the targets' whole rows. With `cumulative`, the running
        sums of each row's weights, a row that is longer than `fanout` gets independent draws in proportion to weight.
        `hidden` edges are passed over, and go with the `spans` that `hide` has shortened.
        """

    def hide(self, spans: Tensor, positions: Tensor) -> Tensor:
        """`Hidden.rows` for these spans, whose degrees it lowers by as much. `positions` is not empty."""

    def locate(self, indptr: Tensor, indices: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """int64: each pair's position in rows that rise strictly, or -1. The pairs are int64."""

    def strike(
        self, scores: Tensor, indptr: Tensor, indices: Tensor, sources: Tensor, candidates: Tensor, own: bool
    ) -> None:
        """Write -inf into float32 (sources, candidates) `scores` where a source's row lists the candidate.

        The rows and the candidates rise, and the nodes are int64. With `own`, a source counts as listing itself.
        """

    def spans(
        self, indptr: Tensor, indices: Tensor, targets: Tensor, edge_times: Tensor | None, times: Tensor | None
    ) -> Tensor:
        """int64 (targets, 2): a row's first position, and its edges; of timed ones, those before the target's time."""

    def shares(self, weight: Tensor, indptr: Tensor, positions: Tensor, drawn: Tensor | None) -> Tensor:
        """float32: each picked edge's weight over its row's, or 0. In a `drawn` row, positive weights count as 1."""

    def follow_timed(
        self, indices: Tensor, edge_times: Tensor, indptr: Tensor, positions: Tensor, times: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each picked edge's int32 source, and its float32 age at its target's time. Padding gets -1 and 0."""

    def spread(self, values: Tensor, indptr: Tensor, num_edges: int) -> Tensor:
        """For each edge, its row's item of the int64 `values`. Padding gets the last row's."""

    def first_places(self, keys: Tensor) -> Tensor:
        """int32: for each of the int64 `keys`, the first place that holds the same."""

    def look_up(self, table: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
        """`table[positions]` in `dtype`, for a table of integers. The position -1 gives -1."""

    def pairs(
        self, indptr: Tensor, indices: Tensor, first_target: int = 0, out: Tensor | None = None, at: int = 0
    ) -> Tensor:
        """The rows as PyG's int64 (2, edges), with targets counted from `first_target`; or `out`, from column `at`."""

    def relabel(
        self, targets: Tensor, neighbours: Tensor, num_nodes: int, capacity: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """(sources, local), where `sources[local] == neighbours`.

        The sources are the targets, then each other neighbour in order of first appearance. An edge
        from a repeated target points at its first copy.
        """

    def relabel_pairs(
        self, targets: Tensor, moments: Tensor, neighbours: Tensor, their_moments: Tensor, capacity: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(sources, their moments, local): `relabel`, where a node is another one at each int64 moment."""

    def transpose(
        self, indptr: Tensor, indices: Tensor, num_src: int, values: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """CSR rows that list each source's targets in rising order, and their edges' `values`. Repeats stay."""


def kernels_for(tensor: Tensor) -> Kernels:
    """The implementation for this tensor's device."""
    if backends.is_gpu(tensor.device) and backends.on_triton(tensor):  # the first test alone is the quicker
        devices.require_triton(tensor.device)
        from sagehop.sampler.kernels import gpu

        return gpu
    if not tensor.is_cpu:
        raise InputError(f"sagehop samples on the CPU and on CUDA, but the graph is on {tensor.device}.")
    return cpu
