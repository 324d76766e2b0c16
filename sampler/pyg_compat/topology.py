"""The edges that a PyG-compatible loader samples from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from sagehop.graph import EdgeType, csr
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Key
from sagehop.sampler.adjacency import is_sparse, sparse_rows
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.rules import Rule
from sagehop.sampler.topology import Picked


class PlainHop(NamedTuple):
    """A `SampledHop` of one type. `indices` are places in the sample's nodes, and `positions` are those in `rows`."""

    targets: Tensor
    indptr: Tensor
    indices: Tensor
    num_src: int
    positions: Tensor


class PlainSample(NamedTuple):
    """A `Sample` of one type."""

    hops: list[PlainHop]
    nodes: Tensor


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

    def sample(self, seeds: Tensor, rules: Sequence[Rule], seed: int, *, frontier_only: bool = False) -> PlainSample:
        """The hop loop's sample around the int32 `seeds`."""
        by_type = [{EDGE: rule} for rule in rules]
        sample = sample_outward(self, {NODE: Frontier(seeds)}, by_type, seed, frontier_only=frontier_only)
        hops = []
        for hop in sample.hops:
            indptr, sources, positions, *_ = hop.edges[EDGE]
            assert positions is not None
            hops.append(PlainHop(hop.targets[NODE].nodes, indptr, sources, hop.num_src[NODE], positions))
        return PlainSample(hops, sample.nodes[NODE].nodes)

    def count(self, node_type: str) -> int:
        return self.num_nodes

    def expand(
        self, edge_type: EdgeType, targets: Frontier, rule: Rule, key: Key, capacity: int | None = None
    ) -> Picked:
        return Picked(*self.pick(targets.nodes, rule, key))

    def pick(self, targets: Tensor, rule: Rule, key: Key) -> tuple[Tensor, Tensor, Tensor]:
        """(indptr, neighbours, positions in `rows`) of the edges that `rule` gives the int32 `targets`."""
        indptr, positions = rule.pick(self.rows, targets, key)
        neighbours = kernels_for(targets).look_up(self.rows.indices, positions, torch.int32)
        return indptr, neighbours, positions

    def edge_ids(self, positions: Tensor) -> Tensor:
        """The places of these edges in the user's own order."""
        order = self.rows.order
        if order is None:
            return positions
        return kernels_for(order).look_up(order, positions, torch.int64)
