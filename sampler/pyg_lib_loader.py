"""Batches from pyg-lib's sampler, for users who want to compare."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Purpose, Step, derive
from sagehop.sampler.block import Block
from sagehop.sampler.capacity import Capacities
from sagehop.sampler.hop import Hop
from sagehop.sampler.loader import BlockLoader
from sagehop.sampler.origin import Origin

MISSING = (
    "The sampler pyg-lib is not installed, or does not match torch {version}. Get it from conda-forge "
    "(conda install -c conda-forge pyg-lib) or from PyG's wheels at https://data.pyg.org/whl/. "
    "Packages of a similar name on PyPI are not it."
)


def require_pyg_lib() -> Callable[..., Any]:
    """Its sampling function."""
    try:
        from pyg_lib.sampler import neighbor_sample
    except (ImportError, OSError) as error:
        raise InputError(MISSING.format(version=torch.__version__)) from error
    return neighbor_sample


class PygLibLoader(BlockLoader):
    """Samples on the CPU, and by PyG's rule that a node is expanded once. The seed nodes must be distinct."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.graph.is_plain or self.graph.is_weighted:
            raise InputError("--sampler pyg-lib serves a graph with no types, weights or times. Leave it out.")
        self._sampler = require_pyg_lib()
        dtype = torch.int32 if self.graph.num_edges < 2**31 else torch.int64  # it wants one type throughout
        checks.check_csr(self.graph.indptr, self.graph.indices, self.graph.num_nodes)
        # Copies, as it checks no index, and the graph's may be edited.
        self._indptr = self.graph.indptr.to("cpu", dtype, copy=True)
        self._indices = self.graph.indices.to("cpu", dtype, copy=True)

    def sample_hops(self, seeds: Tensor, step: Step, capacities: Capacities | None) -> Sequence[Hop]:
        """pyg-lib gives one subgraph, with the nodes in order of their hops. Each block is a prefix of its rows."""
        if len(seeds) == 0:
            return super().sample_hops(seeds, step, capacities)
        edge_index, nodes, nodes_by_hop = self._subgraph(seeds, step)
        reached = list(itertools.accumulate(nodes_by_hop))
        subgraph = Block.from_edge_index(edge_index, num_src=len(nodes), num_dst=reached[-2])

        hops = []
        for depth, (num_dst, num_src) in enumerate(itertools.pairwise(reached)):
            indptr = subgraph.indptr[: num_dst + 1]
            indices = subgraph.indices[: int(indptr[-1])]
            if depth == len(self.fanouts) - 1:  # the outermost hop reads the features by node id
                indices = nodes.index_select(0, indices)
                num_src = self.graph.num_nodes
            targets = nodes[:num_dst]
            block = Block.trusted(indptr, indices, num_src, origin=Origin(self._indptr, targets))
            hops.append(Hop.plain(block, targets).to(seeds.device))
        return hops[::-1]

    def _subgraph(self, seeds: Tensor, step: Step) -> tuple[Tensor, Tensor, list[int]]:
        """(edge_index in local ids, the int32 ids of the nodes, the number of new nodes at each hop)."""
        with torch.random.fork_rng(devices=[]):  # pyg-lib draws from torch's global generator
            torch.default_generator.manual_seed(int(derive(Purpose.NEIGHBOURS, self.seed, step)))
            sources, targets, nodes, _, nodes_by_hop, _ = self._sampler(
                self._indptr, self._indices, seeds.to(self._indptr), list(self.fanouts), csc=True, return_edge_id=False
            )
        return torch.stack([sources, targets]), nodes.int(), nodes_by_hop
