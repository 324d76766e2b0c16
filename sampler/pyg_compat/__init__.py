"""Loaders with the arguments and the batches of PyG's, over our hop loop."""

from sagehop.sampler.pyg_compat.link_neighbor_loader import LinkNeighborLoader
from sagehop.sampler.pyg_compat.neighbor_loader import NeighborLoader
from sagehop.sampler.pyg_compat.neighbor_sampler import NeighborSampler

__all__ = ["LinkNeighborLoader", "NeighborLoader", "NeighborSampler"]
