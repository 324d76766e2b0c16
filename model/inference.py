"""Exact inference, one layer at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows, checks
from sagehop.model import ops, sparse, tables
from sagehop.model.conv import FUSED, Messages
from sagehop.model.kernels import Activation
from sagehop.model.kernels.cpu_order import community_labels
from sagehop.model.ops import take
from sagehop.model.spill import Sizes, Spilled
from sagehop.runtime import backends
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler import Block
from sagehop.sampler.batch import Hop, relabel, sample_hop

if TYPE_CHECKING:
    from sagehop.model.graphsage import GraphSAGE

# Targets are reordered from this many edges in the first layer, in all and for each node of the graph.
REORDER_EDGES, REORDER_DEGREE = 4_000_000, 10
REORDER_BYTES = 512  # that an edge reads over all the layers; less costs no more than finding the order


def infer(
    model: "GraphSAGE",
    graph: Graph,
    nodes: Any,
    x: Tensor | SparseRows,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> tuple[Tensor, Tensor | Spilled | None]:
    """The model's output for `nodes`, and if asked its last hidden layer's.

    The caller has turned off gradients and training mode. `ranks` share the work, and each gets all of it.
    """
    graph.check()
    if nodes is None:
        needed = [torch.arange(graph.num_nodes, dtype=torch.int32, device=graph.device)] * model.num_layers
    else:
        needed = needed_nodes(graph, checks.as_nodes(nodes, graph.num_nodes, "nodes"), model.num_layers)
    h: Any = x
    plans = plan_layers(model, graph, needed, h, with_hidden)
    space = tables.Space([plan.sizes for plan in plans], graph, h, ranks or Ranks(), scratch)

    # Node v's row in h is places[v], or v if h has every node in order.
    h, places, own, hidden = h.contiguous() if isinstance(h, Tensor) else h, None, None, None
    if model.normalize_features:
        h = model._normalized(h) if isinstance(h, SparseRows) else space.rowwise(model._normalized, h, False)
    orders = _cache_friendly_orders(graph, needed, plans)
    for index, (targets, plan) in enumerate(zip(needed, plans, strict=True)):
        messages_on_disk, *on_disk = space.spilled[index]
        order, last = orders.pop(0), index == model.num_layers - 1
        if with_hidden and index == model.num_layers - 2 and on_disk[0]:
            order = None  # it will be read in the nodes' order
        if with_hidden and last:
            hidden = h if nodes is None else h[targets if places is None else take(places, targets)]
        ordered = targets if order is None else targets[order]
        layer = _Layer(model, index, graph, ordered, h, places, space)
        messages = layer.messages(plan, messages_on_disk) if own is None else Messages(h, True, own)
        if any(on_disk):  # a file is written from start to end
            targets, order = ordered, None
        parts = layer.outputs(messages, plan.shrinks)
        h, own, *_ = *space.collect(parts, len(targets), order, on_disk), None
        del layer, messages, parts  # they hold the layer's input
        if not last:
            places = None if len(targets) == graph.num_nodes and targets is needed[index] else _places(targets, graph)
    return h, hidden


@dataclass(frozen=True)
class LayerPlan:
    """If it `shrinks`, its output is kept already multiplied by the last layer's two weights."""

    edges: int
    fused: bool
    shrinks: bool
    sizes: Sizes


def plan_layers(
    model: "GraphSAGE", graph: Graph, needed: list[Tensor], x: Tensor | SparseRows, with_hidden: bool = False
) -> list[LayerPlan]:
    plans: list[LayerPlan] = []
    convs: Any = model.convs
    widths, sources = [x.size(1), *(conv.out_channels for conv in convs)], [len(x), *map(len, needed)]
    fused = [model._fused(i, torch.empty(0, widths[i], dtype=x.dtype, device=x.device)) for i in range(len(convs))]
    fused[0] = sparse.serves(model, x) if isinstance(x, SparseRows) else fused[0]
    last, size = convs[-1], ops.compute_dtype(x).itemsize
    shrinks = fused[-1] and last._is_linear and last.root_weight and not (last.project or with_hidden)
    for index, targets in enumerate(needed):
        conv, edges, width = convs[index], int(_degree(graph, targets).sum()), widths[index]
        narrowed = bool(plans and plans[-1].shrinks) or (index == 0 and fused[0] and isinstance(x, SparseRows))
        if narrowed or (fused[index] and conv._multiplies_first(sources[index], len(targets), edges)):
            width = conv.out_channels
        makes_messages = fused[index] and (conv.project or width != widths[index] or narrowed)
        messages = sources[index] * width * (makes_messages and not (plans and plans[-1].shrinks))
        shrunk = shrinks and index == len(convs) - 2 and 2 * last.out_channels < widths[-2]
        columns = [last.out_channels] * 2 if shrunk else [widths[index + 1]]
        outputs = tuple(size * len(targets) * count for count in columns)
        plans.append(
            LayerPlan(edges, fused[index], shrunk, Sizes(size * messages, size * len(targets) * width, outputs))
        )
    return plans


@dataclass(frozen=True)
class _Layer:
    """One layer's work on `targets`, whose input is `h`."""

    model: "GraphSAGE"
    index: int
    graph: Graph
    targets: Tensor
    h: Any
    places: Tensor | None
    space: tables.Space

    def messages(self, plan: LayerPlan, on_disk: bool) -> Messages | None:
        """None if the layer must be given each chunk's sources as dense rows."""
        conv: Any = self.model.convs[self.index]

        def rowwise(function: Callable[[Any], Tensor], x: Any) -> Any:
            return self.space.rowwise(function, x, on_disk)

        if isinstance(self.h, SparseRows) and plan.fused:
            return Messages(rowwise(lambda x: sparse.linear(x, None, conv.lin_l.weight), self.h), True)
        return conv._messages(self.h, len(self.targets), plan.edges, rowwise) if plan.fused else None

    def outputs(self, messages: Messages | None, shrinks: bool) -> Iterator[tuple[Tensor, ...]]:
        """A chunk of targets at a time."""
        last: Any = self.model.convs[-1]
        aggregated = self._aggregated(messages.rows) if messages and isinstance(messages.rows, Spilled) else None

        def compute(at: Tensor) -> tuple[Tensor, ...]:
            h, given = self.h, messages
            rows: Any = self._rows(take(self.targets, at)).to(h.device)
            if given and aggregated:  # each target has one edge, from its finished aggregate
                given, edges = given._replace(rows=torch.cat([part[at] for part in aggregated], 1)), len(at)
                block = Block.trusted(torch.arange(edges + 1), torch.arange(edges, dtype=torch.int32), edges)
            else:
                block = self._block(at)
            if given and isinstance(own := h if given.own is None else given.own, Spilled):
                h, rows = own[rows], None
                given = given if given.own is None else given._replace(own=h)
            elif not given and not isinstance(h, Tensor):
                block, sources = relabel(Hop(block, rows))
                h, rows = h[sources], None
            out = self.model._layer(self.index, h, block, rows, Activation(), given)
            return last._premultiplied(out) if shrinks else (out,)

        return self.space.ranks.share(compute, self._chunks(self.h.size(1) if messages is None else None))

    def _aggregated(self, table: Spilled) -> list[Spilled]:
        """Sum and max treat each column alone, so a strip of columns needs nothing else in memory."""
        reduce = FUSED[type(self.model.convs[self.index].aggr_module)]
        parts: list[Spilled] = []
        for strip in table.strips():

            def compute(at: Tensor, strip: Tensor = strip) -> tuple[Tensor]:
                return (ops.aggregate(strip, self._block(at), reduce, None, None, strip.dtype),)

            pieces = self.space.ranks.share(compute, self._chunks(None))
            parts += self.space.collect(pieces, len(self.targets), None, [True])
        return parts

    def _chunks(self, edge_width: int | None) -> list[Tensor]:
        """Runs of places in `targets`."""
        conv: Any = self.model.convs[self.index]
        width = conv.out_channels if isinstance(self.h, SparseRows) and not edge_width else self.h.size(1)
        # The fused kernels hold an id for each edge, and on a GPU partial sums; PyG's path holds a row of features.
        edge_width = edge_width or 2 + (width // 64 if backends.is_gpu(self.h.device) else 0)
        sizes = _degree(self.graph, self.targets) * edge_width + max(2 * width, conv.out_channels)
        elements, ranks = self.space.elements, self.space.ranks
        elements = elements if ranks.alone else min(elements, int(sizes.sum()) // ranks.size + 1)
        return list(tables.chunks(torch.arange(len(sizes), dtype=torch.int32, device=sizes.device), sizes, elements))

    def _block(self, at: Tensor) -> Block:
        block = sample_hop(self.graph, take(self.targets, at)).block
        return Block.trusted(block.indptr, self._rows(block.indices), len(self.h)).to(self.h.device)

    def _rows(self, nodes: Tensor) -> Tensor:
        return nodes if self.places is None else take(self.places, nodes)


def _cache_friendly_orders(graph: Graph, needed: list[Tensor], plans: list[LayerPlan]) -> list[Tensor | None]:
    """For each layer, a permutation of its targets, if finding one costs less than it saves."""
    read = sum(plan.sizes.aggregated // max(1, len(targets)) for plan, targets in zip(plans, needed, strict=True))
    large = plans[0].edges >= max(REORDER_EDGES, REORDER_DEGREE * graph.num_nodes) and read >= REORDER_BYTES
    if not (large and backends.on_numba(graph.indices)):
        return [None] * len(needed)
    labels = community_labels(graph)
    return [labels[targets].argsort(stable=True) for targets in needed]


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


def _places(nodes: Tensor, graph: Graph) -> Tensor:
    places = nodes.new_zeros(graph.num_nodes)
    places[nodes] = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return places
