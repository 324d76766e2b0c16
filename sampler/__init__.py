"""Neighbour sampling: from seed nodes to bipartite blocks."""

from sagehop.sampler.batch import Batch
from sagehop.sampler.block import Block
from sagehop.sampler.loader import BlockLoader
from sagehop.sampler.neighbor_loader import NeighborLoader
from sagehop.sampler.neighbor_sampler import NeighborSampler

__all__ = ["Batch", "Block", "BlockLoader", "NeighborLoader", "NeighborSampler"]
