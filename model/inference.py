"""Exact inference, one layer at a time."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model import tables
from sagehop.model.conv import Messages
from sagehop.model.kernels import Activation
from sagehop.model.kernels.cpu_order import community_labels
from sagehop.model.ops import take
from sagehop.runtime import backends
from sagehop.runtime.ranks import Ranks
from sagehop.sampler import Block
from sagehop.sampler.batch import sample_hop

if TYPE_CHECKING:
    from sagehop.model.graphsage import GraphSAGE

# Targets are reordered from this many edges in the first layer, in all and for each node of the graph.
REORDER_EDGES, REORDER_DEGREE = 4_000_000, 10


def infer(
    model: "GraphSAGE", graph: Graph, nodes: Any, x: Tensor, with_hidden: bool = False, ranks: Ranks | None = None
) -> tuple[Tensor, Tensor | None]:
    """The model's output for `nodes`, and if asked its last hidden layer's.

    The caller has turned off gradients and training mode. `ranks` share the work, and each gets all of it.
    """
    graph.check()
    if nodes is None:
        needed = [torch.arange(graph.num_nodes, dtype=torch.int32, device=graph.device)] * model.num_layers
    else:
        needed = needed_nodes(graph, checks.as_nodes(nodes, graph.num_nodes, "nodes"), model.num_layers)

    ranks = ranks or Ranks()
    elements, hidden = min(ranks.gather(tables.chunk_elements(x.device))), None
    h = tables.rowwise(model._normalized, x, elements) if model.normalize_features else x
    h, places, messages = h.contiguous(), None, None  # node v's row in h is places[v], or v if h has every node
    for index, (targets, order) in enumerate(zip(needed, _cache_friendly_orders(graph, needed), strict=True)):
        ordered = targets if order is None else targets[order]
        shrinks = not with_hidden and _shrinks_for_the_last_layer(model, index, h)
        parts = _outputs(model, index, graph, ordered, h, places, messages, shrinks, elements, ranks)
        if with_hidden and index == model.num_layers - 1:
            hidden = h if nodes is None else take(h, targets if places is None else take(places, targets))
        h, *own = tables.collect(parts, len(targets), order, elements)
        messages = Messages(h, multiplied=True, own=own[0]) if shrinks else None
        del parts  # it holds the layer's input
        if index < model.num_layers - 1:
            places = None if len(targets) == graph.num_nodes else _places(targets, graph.num_nodes)
    return h, hidden


def _shrinks_for_the_last_layer(model: "GraphSAGE", index: int, like: Tensor) -> bool:
    """Whether this layer's output is better kept already multiplied by the last layer's two weights."""
    last: Any = model.convs[-1]
    return (
        index == model.num_layers - 2
        and model._fused(index + 1, like.new_empty(0, model.hidden_channels))
        and last._is_linear
        and last.root_weight
        and not last.project
        and 2 * last.out_channels < model.hidden_channels
    )


def _cache_friendly_orders(graph: Graph, needed: list[Tensor]) -> list[Tensor | None]:
    """For each layer, a permutation of its targets, if finding one costs less than it saves."""
    edges = int(_degree(graph, needed[0]).sum())
    if not backends.on_numba(graph.indices) or edges < max(REORDER_EDGES, REORDER_DEGREE * graph.num_nodes):
        return [None] * len(needed)
    labels = community_labels(graph)
    return [labels[targets].argsort(stable=True) for targets in needed]


def _outputs(
    model: "GraphSAGE",
    index: int,
    graph: Graph,
    targets: Tensor,
    h: Tensor,
    places: Tensor | None,
    messages: Messages | None,
    shrinks: bool,
    elements: int,
    ranks: Ranks,
) -> Iterator[tuple[Tensor, ...]]:
    """One layer's output, a chunk of targets at a time. If it `shrinks`, that times the last layer's two weights."""
    conv: Any = model.convs[index]
    last: Any = model.convs[-1]
    degree = _degree(graph, targets)
    if messages is None and model._fused(index, h):
        messages = conv._messages(h, len(targets), int(degree.sum()), partial(tables.rowwise, elements=elements))
    # The fused kernels hold an id for each edge, and on a GPU partial sums; PyG's path holds a row of features.
    fused = 2 + (h.size(1) // 64 if backends.is_gpu(h.device) else 0)
    sizes = degree * (fused if messages else h.size(1)) + max(2 * h.size(1), conv.out_channels)

    def compute(rows: Tensor) -> tuple[Tensor, ...]:
        block = sample_hop(graph, rows).block
        if places is not None:
            block, rows = Block._trusted(block.indptr, take(places, block.indices), len(h)), take(places, rows)
        out = model._layer(index, h, block.to(h.device), rows.to(h.device), Activation(), messages)
        return last._premultiplied(out) if shrinks else (out,)

    elements = elements if ranks.alone else min(elements, int(sizes.sum()) // ranks.size + 1)
    return ranks.share(compute, tables.chunks(targets, sizes, elements))


def needed_nodes(graph: Graph, nodes: Tensor, layers: int) -> list[Tensor]:
    """For each layer, the int32 targets that the last layer's output for `nodes` depends on."""
    needed, elements = [nodes.to(graph.device, torch.int32)], tables.chunk_elements(graph.device)
    while len(needed) < layers:
        reached = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
        reached[needed[0]] = True
        for chunk in tables.chunks(needed[0], 2 * _degree(graph, needed[0]) + 8, elements):
            reached.index_fill_(0, sample_hop(graph, chunk).block.indices.long(), True)
        needed.insert(0, reached.nonzero()[:, 0].int())
    return needed


def _degree(graph: Graph, nodes: Tensor) -> Tensor:
    return graph.indptr[1:].index_select(0, nodes) - graph.indptr.index_select(0, nodes)


def _places(nodes: Tensor, num_nodes: int) -> Tensor:
    places = nodes.new_zeros(num_nodes)
    places[nodes] = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return places
