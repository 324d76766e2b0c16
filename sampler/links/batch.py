"""A batch of links."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.link_set import Links
from sagehop.sampler.batch import Batch, OutputRows
from sagehop.sampler.kernels import kernels_for


class Contrast(NamedTuple):
    """Some links, and the negatives that they are all compared with.

    Attributes:
        negatives: int64 nodes of the targets' type, in rising order. Under time they are as of `negatives_time`.
        counts: A mask of the links that the loss counts: all but self-loops and padding.
    """

    links: Links
    negatives: Tensor
    negatives_time: Tensor | None
    counts: Tensor

    def strike(self, scores: Tensor, graph: Graph) -> None:
        """Write -inf into float32 (links, negatives) `scores` wherever the pair must not count against the model."""
        assert graph.links is not None
        src_type, _, dst_type = graph.links.edge_type
        known = graph.known_links
        kernels = kernels_for(self.negatives)
        kernels.strike(scores, known.indptr, known.indices, self.links.src, self.negatives, src_type == dst_type)
        created = graph.nodes[dst_type].time
        if created is not None and self.negatives_time is not None:
            scores.masked_fill_(created[self.negatives] > self.negatives_time, -torch.inf)


class LinkBatch(Batch):
    """The blocks around the ends of some links and around their negatives, without those links' own edges.

    Our models give a row for each link's source, then for each link's target, and then for each negative:
    `src, dst, negatives = model(x, batch).split(batch.sizes)`.

    Attributes:
        seeds: int64. The links' positions among the edges of the loader's graph.
        src, dst, negatives: int64 node ids.
        time: float64. Each link's, or None if they have none.
        src_index, dst_index, negative_index: For a model of your own, their rows among the last block's targets of
            their type.
    """

    def __init__(self, batch: Batch, contrast: Contrast, indices: Sequence[Tensor], graph: Graph) -> None:
        assert graph.links is not None
        src_type, _, dst_type = graph.links.edge_type
        rows = map(OutputRows, (src_type, dst_type, dst_type), indices)
        super().__init__(batch.seeds, batch.padded_hops, lambda: batch.fullness, batch.row_order, batch.source, [*rows])
        self.contrast = contrast
        self.src, self.dst, self.time = contrast.links
        self.negatives = contrast.negatives
        self.src_index, self.dst_index, self.negative_index = indices
        self._graph = graph

    @property
    def sizes(self) -> list[int]:
        return [len(self.src), len(self.dst), len(self.negatives)]

    @property
    def is_known(self) -> Tensor:
        """A (links, negatives) mask of the pairs that a loss should leave out.

        Those are training edges, a source and itself, and under time a negative that does not exist yet.
        """
        device = self._graph.device
        scores = torch.zeros(len(self.src), len(self.negatives), device=device)
        _moved(self.contrast, device).strike(scores, self._graph)
        return scores.isinf().to(self.src.device)

    def to(self, device: torch.device | str) -> "LinkBatch":
        moved = super().to(device)
        if moved is self:
            return self
        indices = [rows.places for rows in moved.output_rows]
        return LinkBatch(moved, _moved(self.contrast, device), indices, self._graph)

    def __repr__(self) -> str:
        return f"LinkBatch(links={len(self.src)}, negatives={len(self.negatives)}, hops={len(self.padded_hops)})"


def _moved(contrast: Contrast, device: torch.device | str) -> Contrast:
    time = None if contrast.negatives_time is None else contrast.negatives_time.to(device)
    return Contrast(contrast.links.to(device), contrast.negatives.to(device), time, contrast.counts.to(device))
