"""Batches from pyg-lib's sampler, for users who want to compare."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Key, Purpose, derive
from sagehop.sampler.batch import Batch, Hop
from sagehop.sampler.block import Block, Origin
from sagehop.sampler.capacity import HopSize
from sagehop.sampler.loader import BlockLoader

MISSING = (
    "The sampler pyg-lib is not installed, or does not match torch {version}. Get it from conda-forge "
    "(conda install -c conda-forge pyg-lib) or from PyG's wheels at https://data.pyg.org/whl/. "
    "Packages of a similar name on PyPI are not it."
)


def require_pyg_lib() -> Any:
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
        self._sampler = require_pyg_lib()
        dtype = torch.int32 if self.graph.num_edges < 2**31 else torch.int64  # it wants one type throughout
        checks.check_csr(self.graph.indptr, self.graph.indices, self.graph.num_nodes)
        # Copies, as it checks no index, and the graph's may be edited.
        self._rows = self.graph.indptr.to("cpu", dtype, copy=True), self.graph.indices.to("cpu", dtype, copy=True)

    def _sample(self, seeds: Tensor, step: Key, capacities: Sequence[HopSize] | None) -> Batch:
        if len(seeds) == 0:
            return super()._sample(seeds, step, capacities)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(derive(Purpose.NEIGHBOURS, self.seed, step)))
            arguments = *self._rows, seeds.to(self._rows[0]), list(self.fanouts)
            sources, targets, nodes, _, by_hop, _ = self._sampler(*arguments, csc=True, return_edge_id=False)
        nodes, reached = nodes.int(), list(itertools.accumulate(by_hop))
        hops: list[Hop] = []
        whole = Block.from_edge_index(torch.stack([sources, targets]), len(nodes), reached[-2])
        for num_dst, num_src in itertools.pairwise(reached):
            indptr, indices = whole.indptr[: num_dst + 1], whole.indices[: int(whole.indptr[num_dst])]
            if len(hops) == len(self.fanouts) - 1:  # the outermost hop reads the features by node id
                indices, num_src = nodes.index_select(0, indices), self.graph.num_nodes
            origin = Origin(self._rows[0], nodes[:num_dst])
            hops.append(Hop(Block.trusted(indptr, indices, num_src, origin=origin), nodes[:num_dst]))
        return Batch(seeds.cpu(), hops[::-1]).to(seeds.device)
