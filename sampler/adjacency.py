"""The graph types of PyG and torch, as blocks."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from sagehop.graph import checks, csr
from sagehop.runtime import InputError
from sagehop.sampler.block import Block

SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def is_sparse(graph: object) -> bool:
    """Whether it is an `adj_t`, with a row for each target: a `SparseTensor`, or a sparse tensor of torch's."""
    return isinstance(graph, SparseTensor) or (isinstance(graph, Tensor) and graph.layout != torch.strided)


def as_block(graph: object, num_src: int, num_dst: int) -> Block | None:
    """The graph as `SAGEConv` reads it, or None if its edges have weights or its type is another.

    A graph that knows its own sizes keeps them. Nothing is cached, so no edit of the graph can go unseen.
    """
    if isinstance(graph, EdgeIndex):
        own_src, own_dst = graph.sparse_size()
        num_src = num_src if own_src is None else own_src
        num_dst = num_dst if own_dst is None else own_dst
        graph = graph.as_tensor()
    if isinstance(graph, Tensor):
        if graph.layout != torch.strided:
            return _torch_sparse_block(graph)
        rows = csr.from_edges(graph, num_src, num_dst)
        return Block.trusted(rows.indptr, rows.indices, num_src)
    if isinstance(graph, SparseTensor):  # its values do not count, as PyG's `SAGEConv` drops them too
        return _sparse_block(graph)
    return None


def _torch_sparse_block(adj_t: Tensor) -> Block | None:
    if adj_t.layout not in SPARSE_LAYOUTS or adj_t.dim() != 2:
        return None
    if adj_t.layout == torch.sparse_coo:
        adj_t = adj_t.coalesce()
    weighted = adj_t.requires_grad or adj_t.dense_dim() > 0 or not (adj_t.values() == 1).all()
    return None if weighted else _sparse_block(adj_t)


def _sparse_block(adj_t: Tensor | SparseTensor) -> Block:
    rows = sparse_rows(adj_t)
    return Block.trusted(rows.indptr, rows.indices, adj_t.size(1))


def sparse_rows(adj_t: Tensor | SparseTensor) -> csr.Rows:
    """Checked rows that share no memory with `adj_t`. Their `order` gives each edge's place among its values."""
    num_dst = adj_t.size(0)
    num_src = adj_t.size(1)
    if isinstance(adj_t, SparseTensor):
        indptr, indices, _ = adj_t.csr()
        return _copied_rows(indptr, indices, num_src, num_dst)
    if adj_t.layout == torch.sparse_csr:
        return _copied_rows(adj_t.crow_indices(), adj_t.col_indices(), num_src, num_dst)
    if adj_t.layout == torch.sparse_csc:
        target_source_pairs = Block(adj_t.ccol_indices(), adj_t.row_indices(), num_dst).edge_index
    else:
        target_source_pairs = adj_t.coalesce().indices()
    return csr.from_edges(target_source_pairs.flip(0), num_src, num_dst, with_order=True)


def _copied_rows(indptr: Tensor, indices: Tensor, num_src: int, num_dst: int) -> csr.Rows:
    offsets, sources = checks.as_csr(indptr, indices, num_src)
    if len(offsets) != num_dst + 1:
        raise InputError(f"adj_t has {num_dst:,} rows, but offsets for {len(offsets) - 1:,}.")
    if indices.dtype == torch.int32:  # any other type was copied when it was converted
        sources = sources.clone()
    return csr.Rows(offsets.clone(), sources)


def trimmed(
    whole: Block, nodes_by_hop: Sequence[int] | None, edges_by_hop: Sequence[int] | None, layers: int, lean: bool
) -> list[Block]:
    """Each layer's part of a `NeighborLoader`'s subgraph, as PyG's `trim_to_layer` cuts it.

    If `lean`, a layer also leaves out the targets that the next one does not read.
    """
    if nodes_by_hop is None or edges_by_hop is None or not len(nodes_by_hop) - 1 == len(edges_by_hop) >= layers - 1:
        raise InputError(f"Trimming {layers} layers needs the counts of nodes and of edges for {layers - 1} hops.")
    nodes_left = _left_after_trimming(nodes_by_hop)
    edges_left = _left_after_trimming(edges_by_hop)
    # A hop's edges go into the nodes of the hop before it, so their rows end where that hop's nodes do.
    counts_fit = (
        nodes_left[0] == whole.num_dst
        and min(nodes_by_hop) >= 0
        and whole.indptr[nodes_left[1:-1]].tolist() == edges_left[:-1]
    )
    if not counts_fit:
        raise InputError("The counts of nodes and edges for each hop are not those of this graph.")

    blocks = []
    for layer in range(layers):
        num_src = nodes_left[layer]
        num_edges = edges_left[layer]
        is_last = layer == layers - 1
        num_dst = nodes_left[layer + 1] if lean and not is_last else num_src
        indptr = whole.indptr[: num_dst + 1].clamp(max=num_edges)
        indptr, indices = checks.as_csr(indptr, whole.indices[:num_edges], num_src)
        blocks.append(Block.trusted(indptr, indices, num_src))
    return blocks


def _left_after_trimming(counts_by_hop: Sequence[int]) -> list[int]:
    """Item i is the total without the i outermost hops. The last is 0."""
    return list(itertools.accumulate(counts_by_hop, initial=0))[::-1]
