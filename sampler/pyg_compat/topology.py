"""The edges that a PyG-compatible loader samples from."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from sagehop.graph import csr
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Key
from sagehop.sampler.adjacency import is_sparse, sparse_rows
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.rules import Rule


class CopiedTopology:
    """A checked copy of an `edge_index` or an `adj_t`, which no user can edit. It keeps the positions that it samples.

    Attributes:
        rows: The edges, sorted by target. With `with_ids`, they remember their places in the user's order.
    """

    def __init__(self, graph: Tensor | SparseTensor, num_nodes: int, with_ids: bool = True) -> None:
        if is_sparse(graph):
            if (graph.size(0), graph.size(1)) != (num_nodes, num_nodes):
                raise InputError(f"adj_t is {graph.size(0):,} x {graph.size(1):,}, but there are {num_nodes:,} nodes.")
            self.rows = sparse_rows(graph)
        else:
            self.rows = csr.from_edges(graph, num_nodes, num_nodes, with_order=with_ids)
        self.num_nodes = num_nodes
        self.device = self.rows.indptr.device

    def expand(
        self, targets: Tensor, rule: Rule, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(indptr, neighbours, positions in `rows`) of the edges that `rule` gives the int32 `targets`."""
        assert capacity is None, "the look-up cannot read the position -1"
        indptr, positions = rule.pick(self.rows, targets, key)
        neighbours = kernels_for(targets).look_up(self.rows.indices, positions, torch.int32)
        return indptr, neighbours, positions

    def edge_ids(self, positions: Tensor) -> Tensor:
        """The places of these edges in the user's own order."""
        order = self.rows.order
        if order is None:
            return positions
        return kernels_for(order).look_up(order, positions, torch.int64)
