"""Batches whose outermost hop has been aggregated beforehand."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.runtime.hashing import Step
from sagehop.sampler.block import Block
from sagehop.sampler.capacity import Capacities
from sagehop.sampler.hop import Hop
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.loader import BlockLoader
from sagehop.sampler.rules import Uniform
from sagehop.sampler.sampling import Rules


class MeansLoader(BlockLoader):
    """In the outermost hop, a target that has any edges gets one, from its own row of a table of means.

    Such a block is a sample of one edge, so a sum over it is scaled by the degree, and is exact too. Only our models
    can read these batches.

    Attributes:
        means: For some edge types of that hop, each target's mean of all its neighbours' features.
    """

    means: Mapping[EdgeType, Tensor] = {}

    def rules(self) -> Rules:
        *inner, outermost = super().rules()
        return [*inner, {each: Uniform(1) if each in self.means else rule for each, rule in outermost.items()}]

    def sample_hops(self, seeds: Tensor, step: Step, capacities: Capacities | None) -> Sequence[Hop]:
        outermost, *inner = super().sample_hops(seeds, step, capacities)
        blocks = dict(outermost.blocks)
        for edge_type, table in self.means.items():
            blocks[edge_type] = _from_own_rows(blocks[edge_type], outermost.targets[edge_type.dst], len(table))
        return [outermost._replace(blocks=blocks, means=self.means), *inner]


def _from_own_rows(block: Block, targets: Tensor, num_rows: int) -> Block:
    """The means have taken any weights into account already."""
    own_rows = kernels_for(targets).spread(targets.long(), block.indptr, block.num_edges).int()
    if block.capacity is not None:
        own_rows = torch.where(block.indices < 0, -1, own_rows)
    return Block.trusted(block.indptr, own_rows, num_rows, block.fanout, block.capacity, block.origin)
