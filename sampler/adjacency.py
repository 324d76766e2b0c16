"""The graph types of PyG and torch, as blocks and back."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from sagehop.graph import checks, csr
from sagehop.runtime import InputError
from sagehop.sampler.block import Block


def is_sparse(graph: Any) -> bool:
    """Whether it is an `adj_t`, with a row for each target: a `SparseTensor`, or a sparse tensor of torch's."""
    return isinstance(graph, SparseTensor) or (isinstance(graph, Tensor) and graph.layout != torch.strided)


def as_block(graph: Any, num_src: int, num_dst: int) -> Block | None:
    """The graph as `SAGEConv` reads it, or None if its edges have weights. Its own sizes come before those given.

    Nothing is cached, so no edit of the graph can go unseen.
    """
    if isinstance(graph, EdgeIndex):
        rows, columns = graph.sparse_size()
        return as_block(graph.as_tensor(), num_src if rows is None else rows, num_dst if columns is None else columns)
    if isinstance(graph, Tensor):
        if graph.layout == torch.strided:
            return Block.trusted(*csr.from_edges(graph, num_src, num_dst)[:2], num_src)
        if graph.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc) or graph.dim() != 2:
            return None
        graph = graph.coalesce() if graph.layout == torch.sparse_coo else graph
        if graph.requires_grad or graph.dense_dim() or not (graph.values() == 1).all():
            return None
    return Block.trusted(*sparse_rows(graph)[:2], graph.size(1)) if is_sparse(graph) else None


def trimmed(whole: Block, nodes_by_hop: Any, edges_by_hop: Any, layers: int, lean: bool) -> list[Block]:
    """Each layer's part of a `NeighborLoader`'s subgraph, as PyG's `trim_to_layer` cuts it.

    If `lean`, a layer also leaves out the targets that the next one does not read.
    """
    if nodes_by_hop is None or edges_by_hop is None or not len(nodes_by_hop) - 1 == len(edges_by_hop) >= layers - 1:
        raise InputError(f"Trimming {layers} layers needs the counts of nodes and of edges for {layers - 1} hops.")
    reached, sampled = (list(itertools.accumulate(counts, initial=0))[::-1] for counts in (nodes_by_hop, edges_by_hop))
    fits = (
        reached[0] == whole.num_dst and min(nodes_by_hop) >= 0 and whole.indptr[reached[1:-1]].tolist() == sampled[:-1]
    )
    blocks = []
    for layer in range(layers if fits else 0):
        num_dst = reached[layer + (lean and layer < layers - 1)]
        indptr, indices = whole.indptr[: num_dst + 1].clamp(max=sampled[layer]), whole.indices[: sampled[layer]]
        blocks.append(Block.trusted(*checks.as_csr(indptr, indices, reached[layer]), reached[layer]))
    if not blocks:
        raise InputError("The counts of nodes and edges for each hop are not those of this graph.")
    return blocks


def sparse_rows(adj_t: Any) -> csr.Rows:
    """Checked rows that share no memory with `adj_t`. Their `order` is that of `sparse_values`."""
    num_dst, num_src = adj_t.size(0), adj_t.size(1)
    if isinstance(adj_t, SparseTensor) or adj_t.layout == torch.sparse_csr:
        arrays = adj_t.csr()[:2] if isinstance(adj_t, SparseTensor) else (adj_t.crow_indices(), adj_t.col_indices())
        indptr, indices = checks.as_csr(arrays[0], arrays[1], num_src)
        if len(indptr) != num_dst + 1:
            raise InputError(f"adj_t has {num_dst:,} rows, but offsets for {len(indptr) - 1:,}.")
        return csr.Rows(indptr.clone(), indices.clone() if arrays[1].dtype == torch.int32 else indices)
    if adj_t.layout == torch.sparse_csc:
        edges = Block(adj_t.ccol_indices(), adj_t.row_indices(), num_dst).edge_index
    else:
        edges = adj_t.coalesce().indices()
    return csr.from_edges(edges.flip(0), num_src, num_dst, with_order=True)


def sparse_values(adj_t: Any) -> Tensor | None:
    if isinstance(adj_t, SparseTensor):
        return adj_t.storage.value()
    return (adj_t.coalesce() if adj_t.layout == torch.sparse_coo else adj_t).values()


def sorted_edges(edge_index: Tensor, e_id: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor]:
    """The edges and their ids by target and then by source, as the sparse types want them."""
    for key, sizes in ((0, (num_dst, num_src)), (1, (num_src, num_dst))):
        order = csr.from_edges(edge_index if key else edge_index.flip(0), *sizes, with_order=True).order
        if order is not None:
            edge_index, e_id = torch.stack([row.index_select(0, order) for row in edge_index]), e_id[order]
    return edge_index, e_id


def sparse_like(adj_t: Any, edge_index: Tensor, values: Tensor | None, num_src: int, num_dst: int) -> Any:
    """An `adj_t` of the same type, from `sorted_edges`."""
    if isinstance(adj_t, SparseTensor):
        sources, targets = edge_index
        return SparseTensor(targets, None, sources, values, (num_dst, num_src), is_sorted=True, trust_data=True)
    assert values is not None
    shape = (num_dst, num_src, *values.shape[1:])
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values, shape, check_invariants=False, is_coalesced=True)
    return matrix.to_sparse(layout=adj_t.layout)
