"""PyG's `NeighborSampler`: a bipartite graph for each layer."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.loader.neighbor_sampler import Adj, EdgeIndex
from torch_geometric.typing import SparseTensor

from sagehop.graph import checks
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.hashing import fresh_seed
from sagehop.sampler.adjacency import is_sparse
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import SampledHop, sample_outward
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.pyg_compat.arguments import as_fanouts, as_seeds
from sagehop.sampler.pyg_compat.data_loader import InProcessLoader
from sagehop.sampler.pyg_compat.edges import CopiedEdges
from sagehop.sampler.pyg_compat.sparse import sorted_edges, sparse_like, sparse_values
from sagehop.sampler.pyg_compat.topology import CopiedTopology
from sagehop.sampler.rules import rule_for


class NeighborSampler(InProcessLoader):
    """Yields `(batch_size, n_id, adjs)`, as `torch_geometric.loader.NeighborSampler` does.

    `adjs` has an `(edge_index, e_id, size)` for each hop, outermost first, or `(adj_t, e_id, size)` if
    the graph is sparse. With one hop it is that item, and not a list. As in PyG, all is on the CPU.

    Args:
        edge_index: (2, edges) pairs of source and target, or an `adj_t`.
        sizes: Neighbours for each hop, from the seeds outward; -1 takes them all.
        node_idx: The seed nodes, as ids or a boolean mask. By default every node.
        num_nodes: By default the mask's length, or else one more than the largest id.
        return_e_id: Whether to give each edge's place in `edge_index`. False saves memory.
        transform: Called with a batch's three parts; its result is yielded.
        **kwargs: For `torch.utils.data.DataLoader`. No workers are started.
    """

    def __init__(
        self,
        edge_index: Tensor | SparseTensor,
        sizes: Sequence[int],
        node_idx: ArrayLike | Tensor | None = None,
        num_nodes: int | None = None,
        return_e_id: bool = True,
        transform: Callable[..., object] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(edge_index, Tensor | SparseTensor):
            raise InputError(f"NeighborSampler takes an edge_index or an adj_t, not {type(edge_index).__name__}.")
        self.edge_index = edge_index.to("cpu")
        self.sizes = as_fanouts(sizes, "sizes")
        self.node_idx = node_idx
        self.num_nodes = num_nodes
        self.return_e_id = return_e_id
        self.transform = transform
        self.is_sparse_tensor = is_sparse(edge_index)

        count = _count_nodes(self.edge_index, node_idx) if num_nodes is None else whole(num_nodes, "num_nodes")
        self._edges = CopiedEdges(self.edge_index, count, count, with_ids=return_e_id)
        self._topology = CopiedTopology({NODE: count}, {EDGE: self._edges})
        self._values = sparse_values(self.edge_index) if self.is_sparse_tensor else None
        seeds = as_seeds(node_idx, count, "node_idx")
        super().__init__(seeds.tolist(), self.sample, kwargs)

    @cached_property
    def adj_t(self) -> "SparseTensor | SparseView":
        """The graph with a row for each target, and edge ids as its values if `return_e_id`."""
        if not isinstance(self.edge_index, SparseTensor):
            return SparseView(self._edges, self.return_e_id)
        if self.return_e_id:
            return self.edge_index.set_value(torch.arange(self.edge_index.nnz()), "coo")
        return self.edge_index

    def sample(self, batch: ArrayLike | Tensor) -> Any:
        """The batch for these seed nodes. A subclass may override it."""
        seeds = as_seeds(batch, self._edges.num_dst, "batch").int()
        rules = [{EDGE: rule_for(fanout)} for fanout in as_fanouts(self.sizes, "sizes")]  # a user may change them
        sample = sample_outward(self._topology, {NODE: Frontier(seeds)}, rules, fresh_seed(self.generator))
        nodes = sample.nodes[NODE].nodes
        self.nodes_reached = nodes.size(0)

        adjs = [self._adj(hop) for hop in reversed(sample.hops)]
        parts = (len(seeds), nodes.long(), adjs[0] if len(adjs) == 1 else adjs)
        return parts if self.transform is None else self.transform(*parts)

    def _adj(self, hop: SampledHop) -> Adj | EdgeIndex:
        indptr, sources, positions, *_ = hop.edges[EDGE]
        assert positions is not None
        edge_index = kernels_for(sources).pairs(indptr, sources)
        size = (hop.num_src[NODE], hop.targets[NODE].size)
        if not self.is_sparse_tensor:
            e_id = self._edges.ids(positions) if self.return_e_id else None
            return EdgeIndex(edge_index, e_id, size)

        edge_index, ids = sorted_edges(edge_index, self._edges.ids(positions), *size)
        e_id = ids if self.return_e_id else None
        values = e_id if self._values is None else self._values[ids]  # as in PyG, ids stand in for missing values
        return Adj(sparse_like(self.edge_index, edge_index, values, *size), e_id, size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sizes={self.sizes})"


class SparseView:
    """As much of a `SparseTensor` as scripts ask of a sampler's `adj_t`. A row keeps its edges' given order."""

    def __init__(self, edges: CopiedEdges, with_ids: bool) -> None:
        self._edges = edges
        self._with_ids = with_ids

    @cached_property
    def _coo(self) -> tuple[Tensor, Tensor, Tensor | None]:
        rows = self._edges.rows
        sources, targets = kernels_for(rows.indptr).pairs(rows.indptr, rows.indices)
        e_id = self._edges.ids(torch.arange(self.nnz())) if self._with_ids else None
        return targets, sources, e_id

    def coo(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """(targets, sources, edge ids), sorted by target."""
        return self._coo

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """(indptr, sources, edge ids)."""
        _, sources, e_id = self._coo
        return self._edges.rows.indptr.clone(), sources, e_id

    def nnz(self) -> int:
        return len(self._edges.rows.indices)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._edges.num_dst, self._edges.num_src

    def size(self, dim: int | None = None) -> int | tuple[int, int]:
        return self.sparse_sizes() if dim is None else self.sparse_sizes()[dim]

    sparse_size = size


def _count_nodes(graph: Tensor | SparseTensor, node_idx: ArrayLike | Tensor | None) -> int:
    """The size of an `adj_t` or of a mask, or else one more than the largest id among the edges and the seeds."""
    if is_sparse(graph):
        return graph.size(0)
    seeds = checks.as_tensor([] if node_idx is None else node_idx, "node_idx")
    if seeds.dtype == torch.bool:
        return len(seeds)
    count = 0
    for ids in (checks.as_integers(graph, "edge_index", 2), checks.as_integers(seeds.reshape(-1), "node_idx")):
        if ids.numel() > 0:
            count = max(count, int(ids.max()) + 1)
    return count
