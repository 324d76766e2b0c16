"""PyG's `NeighborSampler`: a bipartite graph for each layer."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.loader.neighbor_sampler import Adj, EdgeIndex
from torch_geometric.typing import SparseTensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.hashing import Purpose, derive
from sagehop.sampler import adjacency
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.shaped import ShapedLoader, Topology, hop_sizes, seed_nodes


class NeighborSampler(ShapedLoader):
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
        edge_index: Any,
        sizes: Sequence[int],
        node_idx: Any = None,
        num_nodes: int | None = None,
        return_e_id: bool = True,
        transform: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(edge_index, Tensor | SparseTensor):
            raise InputError(f"NeighborSampler takes an edge_index or an adj_t, not {type(edge_index).__name__}.")
        self.edge_index, self.node_idx, self.num_nodes = edge_index.to("cpu"), node_idx, num_nodes
        self.sizes, self.return_e_id, self.transform = hop_sizes(sizes, "sizes"), return_e_id, transform
        self.is_sparse_tensor = adjacency.is_sparse(edge_index)
        count = _count_nodes(self.edge_index, node_idx) if num_nodes is None else whole(num_nodes, "num_nodes")
        self._topology = Topology(self.edge_index, count, return_e_id)
        self._values = adjacency.sparse_values(self.edge_index) if self.is_sparse_tensor else None
        super().__init__(seed_nodes(node_idx, count, "node_idx").tolist(), self.sample, kwargs)

    @cached_property
    def adj_t(self) -> Any:
        """The graph with a row for each target, and edge ids as its values if `return_e_id`."""
        if not isinstance(self.edge_index, SparseTensor):
            return Transposed(self._topology, self.return_e_id)
        return (
            self.edge_index.set_value(torch.arange(self.edge_index.nnz()), "coo")
            if self.return_e_id
            else self.edge_index
        )

    def sample(self, batch: Any) -> Any:
        """The batch for these seed nodes. A subclass may override it."""
        topology, seed = self._topology, self._fresh_seed()
        nodes = seed_nodes(batch, topology.num_nodes, "batch").int()
        batch_size, kernels, adjs = len(nodes), kernels_for(nodes), []
        for depth, fanout in enumerate(hop_sizes(self.sizes, "sizes")):
            offsets, neighbours, positions = topology.expand(nodes, fanout, derive(Purpose.NEIGHBOURS, seed, 0, depth))
            num_dst, (nodes, local) = len(nodes), kernels.relabel(nodes, neighbours, topology.num_nodes)
            adjs.append(self._adj(kernels.pairs(offsets, local), positions, (len(nodes), num_dst)))
        self._reached = len(nodes)
        out = batch_size, nodes.long(), adjs[0] if len(adjs) == 1 else adjs[::-1]
        return out if self.transform is None else self.transform(*out)

    def _adj(self, edge_index: Tensor, positions: Tensor, size: tuple[int, int]) -> Adj | EdgeIndex:
        if not self.is_sparse_tensor:
            return EdgeIndex(edge_index, self._topology.edge_ids(positions) if self.return_e_id else None, size)
        edge_index, e_id = adjacency.sorted_edges(edge_index, self._topology.edge_ids(positions), *size)
        given = e_id if self.return_e_id else None
        values = given if self._values is None else self._values[e_id]  # as in PyG, ids stand in for no values
        return Adj(adjacency.sparse_like(self.edge_index, edge_index, values, *size), given, size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sizes={self.sizes})"


class Transposed:
    """As much of a `SparseTensor` as scripts ask of a sampler's `adj_t`. A row keeps its edges' given order."""

    def __init__(self, topology: Topology, with_ids: bool) -> None:
        self._topology, self._with_ids = topology, with_ids

    @cached_property
    def _coo(self) -> tuple[Tensor, Tensor, Tensor | None]:
        indptr, indices, _ = self._topology.rows
        sources, targets = kernels_for(indptr).pairs(indptr, indices)
        return targets, sources, self._topology.edge_ids(torch.arange(self.nnz())) if self._with_ids else None

    def coo(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """(targets, sources, edge ids), sorted by target."""
        return self._coo

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._topology.rows.indptr.clone(), *self._coo[1:]

    def nnz(self) -> int:
        return len(self._topology.rows.indices)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._topology.num_nodes, self._topology.num_nodes

    def size(self, dim: int | None = None) -> Any:
        return self.sparse_sizes() if dim is None else self.sparse_sizes()[dim]

    sparse_size = size


def _count_nodes(graph: Any, node_idx: Any) -> int:
    if adjacency.is_sparse(graph):
        return graph.size(0)
    seeds = checks.as_tensor([] if node_idx is None else node_idx, "node_idx")
    if seeds.dtype == torch.bool:
        return len(seeds)
    named = checks.as_integers(graph, "edge_index", 2), checks.as_integers(seeds.reshape(-1), "node_idx")
    return max(0, 1 + max((int(ids.max()) for ids in named if ids.numel()), default=-1))
