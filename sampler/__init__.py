"""Neighbour sampling: from seed nodes to bipartite blocks."""

from sagehop.sampler.batch import Batch
from sagehop.sampler.block import Block
from sagehop.sampler.loader import BlockLoader

__all__ = ["Batch", "Block", "BlockLoader"]
