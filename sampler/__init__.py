"""Neighbour sampling: from seed nodes to bipartite blocks."""

from sagehop.sampler.batch import Batch
from sagehop.sampler.block import Block
from sagehop.sampler.links.batch import LinkBatch
from sagehop.sampler.links.loader import LinkLoader
from sagehop.sampler.loader import BlockLoader
from sagehop.sampler.pyg_compat import LinkNeighborLoader, NeighborLoader, NeighborSampler

__all__ = [
    "Batch",
    "Block",
    "BlockLoader",
    "LinkBatch",
    "LinkLoader",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
]
