"""Exact inference, one layer at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model.kernels import Activation
from sagehop.model.ops import take
from sagehop.runtime import pool
from sagehop.sampler import Block
from sagehop.sampler.batch import sample_hop

if TYPE_CHECKING:
    from sagehop.model.graphsage import GraphSAGE

CHUNK_ELEMENTS = 1 << 23  # in the largest temporary of one chunk


def infer(model: "GraphSAGE", graph: Graph, nodes: Any, x: Tensor) -> Tensor:
    """The model's output for `nodes`. The caller has turned off gradients and training mode."""
    graph.check()
    if nodes is None:
        needed = [torch.arange(graph.num_nodes, dtype=torch.int32, device=graph.device)] * model.num_layers
    else:
        needed = [checks.as_nodes(nodes, graph.num_nodes, "nodes").to(graph.device, torch.int32)]
        while len(needed) < model.num_layers:
            needed.insert(0, _with_neighbours(graph, needed[0]))

    h, places = x.contiguous(), None  # node v's row in h is places[v], or v if h has every node
    for index, targets in enumerate(needed):
        h = _layer(model, index, graph, targets, h, places)
        if index < model.num_layers - 1:
            places = None if len(targets) == graph.num_nodes else _places(targets, graph.num_nodes)
    return h


def _layer(model: "GraphSAGE", index: int, graph: Graph, targets: Tensor, h: Tensor, places: Tensor | None) -> Tensor:
    conv: Any = model.convs[index]
    degree = _degree(graph, targets)
    messages = conv._messages(h, len(targets), int(degree.sum())) if model._fused(index, h) else None
    # The fused kernels hold an id for each edge; PyG's path holds a row of features.
    sizes = degree * (2 if messages else h.size(1)) + max(2 * h.size(1), conv.out_channels)
    out, done = None, 0
    for rows in _chunks(targets, sizes):
        block = sample_hop(graph, rows).block
        if places is not None:
            block = Block._trusted(block.indptr, take(places, block.indices), len(h))
            rows = take(places, rows)
        part = model._layer(index, h, block.to(h.device), rows.to(h.device), Activation(), messages)
        if len(rows) == len(targets):
            return part
        if out is None:
            out = pool.empty(len(targets), part.size(1), dtype=part.dtype, device=part.device)
        out[done : (done := done + len(rows))] = part
    assert out is not None
    return out


def _with_neighbours(graph: Graph, nodes: Tensor) -> Tensor:
    """The nodes and the sources of their edges, sorted."""
    reached = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
    reached[nodes] = True
    for chunk in _chunks(nodes, 2 * _degree(graph, nodes) + 8):
        reached.index_fill_(0, sample_hop(graph, chunk).block.indices.long(), True)
    return reached.nonzero()[:, 0].int()


def _degree(graph: Graph, nodes: Tensor) -> Tensor:
    return graph.indptr[1:].index_select(0, nodes) - graph.indptr.index_select(0, nodes)


def _chunks(nodes: Tensor, sizes: Tensor) -> Iterator[Tensor]:
    """Runs of `nodes` whose sizes add up to about `CHUNK_ELEMENTS`. No nodes make one empty run."""
    _, lengths = (sizes.cumsum(0) // CHUNK_ELEMENTS).unique_consecutive(return_counts=True)
    return iter(nodes.split(lengths.tolist() or [0]))


def _places(nodes: Tensor, num_nodes: int) -> Tensor:
    places = nodes.new_zeros(num_nodes)
    places[nodes] = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return places
