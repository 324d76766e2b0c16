"""The edges of one type that a PyG-compatible loader samples from."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from sagehop.graph import Relation, csr
from sagehop.runtime import InputError
from sagehop.sampler.adjacency import is_sparse, sparse_rows
from sagehop.sampler.kernels import kernels_for


class CopiedEdges:
    """A checked copy of an `edge_index` or an `adj_t`, which no user can edit.

    Attributes:
        rows: The edges, sorted by target. With `with_ids`, they remember their places in the user's order.
        times: By position, once `sort_by_time` has been called.
        weights, cumulative: By position, each edge's weight and its row's running sum, once `weigh` has been called.
    """

    def __init__(self, graph: Tensor | SparseTensor, num_src: int, num_dst: int, with_ids: bool = True) -> None:
        if not is_sparse(graph):
            self.rows = csr.from_edges(graph, num_src, num_dst, with_order=with_ids)
        elif (graph.size(0), graph.size(1)) == (num_dst, num_src):
            self.rows = sparse_rows(graph)
        else:
            shape = f"{graph.size(0):,} x {graph.size(1):,}"
            raise InputError(f"adj_t is {shape}, but there are {num_dst:,} target nodes and {num_src:,} source nodes.")
        self.num_src = num_src
        self.num_dst = num_dst
        self.times: Tensor | None = None
        self.weights: Tensor | None = None
        self.cumulative: Tensor | None = None

    def __len__(self) -> int:
        return self.rows.indices.size(0)

    def ids(self, positions: Tensor) -> Tensor:
        """The places of these edges in the user's own order."""
        order = self.rows.order
        if order is None:
            return positions
        return kernels_for(order).look_up(order, positions, torch.int64)

    def by_position(self, values: Tensor) -> Tensor:
        """A copy of a value for each edge, from the user's order."""
        order = self.rows.order
        return values.clone() if order is None else values.index_select(0, order)

    def sort_by_time(self, times: Tensor) -> None:
        """Put each row in order of its edges' `times`, which are by position. Edges of one time keep their order."""
        indptr, indices, order = self.rows
        times, by_time = times.sort(stable=True)
        pairs = torch.stack([ends[by_time] for ends in kernels_for(indices).pairs(indptr, indices)])
        self.rows = csr.from_edges(pairs, self.num_src, self.num_dst, with_order=True)
        self.times = self.by_position(times)
        self.rows = self.rows._replace(order=self.by_position(by_time if order is None else order[by_time]))

    def weigh(self, weights: Tensor) -> None:
        """Take checked weights, in the user's order."""
        self.weights = self.by_position(weights)
        relation = Relation(self.rows.indptr, self.rows.indices, self.num_src, weight=self.weights)
        self.cumulative = relation.cumulative_weights()
