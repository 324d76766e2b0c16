"""One hop's bipartite graph."""

from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import checks, csr
from sagehop.graph.edits import EditTracker, HashingEditTracker
from sagehop.runtime.arguments import whole
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.origin import Origin, SeenDegrees


class Block:
    """A bipartite graph in CSR form, from `num_src` sources to `num_dst` targets.

    In a sampled block the targets are the first sources, so their features are `h[: block.num_dst]`.

    Attributes:
        indptr: int64 (num_dst + 1,). The edges into target t are positions `indptr[t]` to `indptr[t + 1]`.
        indices: int32 (num_edges,). Each edge's source, as a row of the source features.
        num_src: The number of sources.
        scale: float32 (num_dst,). Each target's degree in the graph over its edges here, which makes a sum over
            them an estimate of the sum over all. None unless a `BlockLoader` sampled the block with a fanout.
        shares: float32 (num_edges,). In a weighted graph, each edge's share of its target's mean. Else None.
        ages: float32 (num_edges, columns). In a timed graph, `ages.of_edges`, if there are any. Else None.
    """

    def __init__(self, indptr: ArrayLike | Tensor, indices: ArrayLike | Tensor, num_src: int) -> None:
        num_src = whole(num_src, "num_src")
        indptr, indices = checks.as_csr(indptr, indices, num_src)
        self._adopt(indptr, indices, num_src, fanout=-1, capacity=None, origin=None)
        self.hand_out()

    @classmethod
    def from_edge_index(cls, edge_index: ArrayLike | Tensor, num_src: int, num_dst: int) -> "Block":
        """From PyG's (2, edges) pairs of source and target."""
        num_src = whole(num_src, "num_src")
        num_dst = whole(num_dst, "num_dst")
        rows = csr.from_edges(edge_index, num_src, num_dst)
        return cls.trusted(rows.indptr, rows.indices, num_src).hand_out()

    @classmethod
    def trusted(
        cls,
        indptr: Tensor,
        indices: Tensor,
        num_src: int,
        fanout: int = -1,
        capacity: int | None = None,
        origin: Origin | SeenDegrees | None = None,
        shares: Tensor | None = None,
        ages: Tensor | None = None,
    ) -> "Block":
        """From arrays that are right by construction, and so are not checked. These arguments become attributes:

        Args:
            fanout: The most edges of a target, if known. It changes speed alone.
            capacity: Marks a padded block, which users never see, and bounds the sources that it uses. Its
                last targets may have no edges, and its indices go on past `indptr[-1]` with -1.
            origin: Given if the block may lack some of its targets' edges.
        """
        block: Block = cls.__new__(cls)
        block._adopt(indptr, indices, num_src, fanout, capacity, origin)
        block.shares = shares
        block.ages = ages
        return block

    @classmethod
    def one_edge_each(cls, sources: Tensor, num_src: int, capacity: int | None = None) -> "Block":
        """Target t has the one source `sources[t]`, for which the caller vouches."""
        return cls.trusted(torch.arange(len(sources) + 1, device=sources.device), sources, num_src, 1, capacity)

    def _adopt(
        self,
        indptr: Tensor,
        indices: Tensor,
        num_src: int,
        fanout: int,
        capacity: int | None,
        origin: Origin | SeenDegrees | None,
    ) -> None:
        self._indptr = indptr
        self._indices = indices
        self._num_src = num_src
        self.fanout = fanout
        self.capacity = capacity
        self.origin = origin
        self.shares: Tensor | None = None
        self.ages: Tensor | None = None
        self._handed_out = False
        self._edits = EditTracker()
        self._edits.mark_checked(indptr, indices)
        self._transpose: _Transpose | None = None
        self._scale: Tensor | None = None

    def hand_out(self) -> "Block":
        """Mark a block whose arrays a user may hold. On the CPU, `check` then sees an edit through NumPy too."""
        if not self._handed_out and self.indices.is_cpu:
            self._edits = HashingEditTracker()
        self._handed_out = True
        return self

    @property
    def indptr(self) -> Tensor:
        return self._indptr

    @property
    def indices(self) -> Tensor:
        return self._indices

    @property
    def num_src(self) -> int:
        return self._num_src

    @property
    def num_dst(self) -> int:
        return self._indptr.size(0) - 1

    @property
    def num_edges(self) -> int:
        return self._indices.size(0)

    @property
    def size(self) -> tuple[int, int]:
        """(num_src, num_dst), as PyG's layers take it."""
        return self.num_src, self.num_dst

    def degrees(self) -> Tensor:
        """Each target's edges in the graph that the block was sampled from, or else in the block."""
        if self.origin is None:
            return self.indptr.diff()
        return self.origin.degrees().to(self.indptr.device)

    @property
    @torch.compiler.disable
    def scale(self) -> Tensor | None:
        """It is made on first use, so that only sums pay for it."""
        if self._scale is None and self.origin is not None:
            sampled = self.indptr.diff()
            self._scale = torch.where(sampled > 0, self.degrees().float() / sampled, 1)
        return self._scale

    @property
    @torch.compiler.disable
    def edge_index(self) -> Tensor:
        """The edges as PyG's int64 (2, num_edges) pairs of source and target, sorted by target. It has no `scale`."""
        self.check()
        return kernels_for(self.indices).pairs(self.indptr, self.indices)

    def to(self, device: torch.device | str) -> "Block":
        self.check()
        indptr = self.indptr.to(device)
        indices = self.indices.to(device)
        shares = None if self.shares is None else self.shares.to(device)
        ages = None if self.ages is None else self.ages.to(device)
        moved = Block.trusted(indptr, indices, self.num_src, self.fanout, None, self.origin, shares, ages)
        return moved.hand_out() if self._handed_out else moved

    def from_rows(self, indices: Tensor, num_src: int) -> "Block":
        """The same edges, with their sources numbered otherwise. The caller vouches for the new numbers."""
        return Block.trusted(
            self.indptr, indices, num_src, self.fanout, self.capacity, self.origin, self.shares, self.ages
        )

    def with_a_source_for_each_edge(self) -> "Block":
        """Edge e comes from source e, so that the block aggregates a table with a row for each edge."""
        return self.from_rows(
            torch.arange(self.num_edges, dtype=torch.int32, device=self.indptr.device), self.num_edges
        )

    def cut(self, num_dst: int, num_edges: int, num_src: int) -> "Block":
        """A padded block without its padding. It has copies, as nothing checks a padded one again after an edit."""
        indptr = self.indptr[: num_dst + 1].clone()
        indices = self.indices[:num_edges].clone()
        origin = None if self.origin is None else self.origin.first(num_dst)
        shares = None if self.shares is None else self.shares[:num_edges]
        ages = None if self.ages is None else self.ages[:num_edges]
        return Block.trusted(indptr, indices, num_src, self.fanout, None, origin, shares, ages)

    def transposed(self) -> "Block":
        """The block with every edge reversed. It is made once, and again if either of the two is edited."""
        self.check()
        if self._transpose is None or self._transpose.block.may_be_edited(self._transpose.edits):
            self._transpose = self._make_transpose()
        return self._transpose.block

    def _make_transpose(self) -> "_Transpose":
        indptr, indices, shares = kernels_for(self.indices).transpose(
            self.indptr, self.indices, self.num_src, self.shares
        )
        capacity = None if self.capacity is None else self.num_dst
        block = Block.trusted(indptr, indices, self.num_dst, capacity=capacity, shares=shares)
        if self._handed_out:
            block.hand_out()
        edits = HashingEditTracker() if self._handed_out and indices.is_cpu else EditTracker()
        edits.mark_checked(indptr, indices)
        return _Transpose(block, edits)

    def check(self) -> None:
        """Check the indices again if they were edited in place, and forget what was known of the old ones."""
        if self.may_be_edited(self._edits):
            checks.check_csr(self.indptr, self.indices, self.num_src)
            self._edits.mark_checked(self.indptr, self.indices)
            self.fanout = -1
            self._transpose = None
            self._scale = None

    def may_be_edited(self, since: EditTracker) -> bool:
        """Whether the arrays may differ from those that `since` marked. No user holds a padded block to edit."""
        return self.capacity is None and not since.is_unchanged(self.indptr, self.indices)

    def __repr__(self) -> str:
        return f"Block(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges})"


class _Transpose(NamedTuple):
    """A block's transpose, with a tracker that was marked when it was made.

    The transpose's own tracker would not do: its `check` accepts any edit that leaves the indices in range.
    """

    block: Block
    edits: EditTracker
