"""One layer's pass over its targets in exact inference, a chunk at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model import ops
from sagehop.model.inference.layout import OnDisk
from sagehop.model.inference.planning import LayerPlan
from sagehop.model.inference.storage import Storage
from sagehop.model.inference.targets import chunks, degrees
from sagehop.model.kernels import Activation
from sagehop.model.kernels.cpu_order import community_labels
from sagehop.model.layers.layer import Messages
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import backends
from sagehop.sampler import Block
from sagehop.sampler.batch import sample_hop

# Targets are reordered from this many edges in the first layer, in all and for each node of the graph.
REORDER_EDGES = 4_000_000
REORDER_DEGREE = 10
REORDER_BYTES = 512  # that an edge reads over all the layers; less costs no more than finding the order

Pieces = Iterator[tuple[Tensor, ...]]


@dataclass(frozen=True)
class LayerPass:
    """A *chunk* is a run of places in `targets`.

    Attributes:
        targets: Node ids, in the order in which they are computed.
        output_rows: Where each one's output goes. By default they stay in that order.
        input_rows: Each node's row of the layer's input. By default its id.
    """

    plan: LayerPlan
    on_disk: OnDisk
    graph: Graph
    storage: Storage
    targets: Tensor
    output_rows: Tensor | None
    input_rows: Tensor | None

    def messages(self, tables: Sequence[Table]) -> Messages:
        """From what the layer before has left."""
        if self.plan.gets_messages:
            return Messages(*tables)
        (table,) = tables
        layer = self.plan.stage.layer
        layer.check(table)
        if layer.message_width is None:
            return layer.messages(table)

        def sent_by(rows: Table) -> Tensor:
            return layer.messages(rows).sources.dense()

        return Messages(self.storage.rowwise(sent_by, table, on_disk=self.on_disk.messages), table)

    def update(self, messages: Messages) -> list[Table]:
        """The layer's output for every target, or the next layer's messages if the plan says so."""
        if messages.sources.on_disk and self.plan.stage.layer.reduce is not None:
            work = functools.partial(self._from_aggregates, self._aggregates(messages.sources), messages.roots)
        else:
            work = functools.partial(self._from_sources, messages)
        pieces = self._shared(work, messages.roots.device)
        return self.storage.collect(pieces, len(self.targets), self.output_rows, self.on_disk.outputs)

    def own_rows(self, table: Table) -> Table:
        """The targets' rows of the layer's input, in the order of the output."""
        nodes = self.targets
        if self.output_rows is not None:
            nodes = torch.empty_like(nodes).index_put_((self.output_rows,), nodes)
        rows = self._rows_of(nodes)
        is_all_in_order = len(rows) == len(table) and bool((rows.diff() == 1).all())
        return table if is_all_in_order else table.take(rows.to(table.device))

    def _from_sources(self, messages: Messages, chunk: Tensor) -> tuple[Tensor, ...]:
        return self._output(messages, self._block(chunk, messages.sources), chunk)

    def _from_aggregates(self, aggregates: Sequence[Table], roots: Table, chunk: Tensor) -> tuple[Tensor, ...]:
        """Each target gets one edge, from its finished aggregate."""
        sources = DenseTable(torch.cat([strip.take(chunk).dense() for strip in aggregates], dim=1))
        count = len(chunk)
        block = Block.trusted(torch.arange(count + 1), torch.arange(count, dtype=torch.int32), count)
        true_degrees = degrees(self.graph, ops.take(self.targets, chunk))
        return self._output(Messages(sources, roots), block, chunk, true_degrees)

    def _output(
        self, messages: Messages, block: Block, chunk: Tensor, true_degrees: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        nodes = ops.take(self.targets, chunk)
        device = messages.roots.device
        rows = self._rows_of(nodes).to(device)
        neighbourhood = Neighbourhood(block, rows, nodes.to(device), true_degrees=true_degrees)
        out = self.plan.stage.update(messages, neighbourhood, Activation())
        if self.plan.next_layer is None:
            return (out,)
        return tuple(table.dense() for table in self.plan.next_layer.messages(DenseTable(out)))

    def _aggregates(self, sources: Table) -> list[Table]:
        """Every target's aggregate, for one strip of columns after another, so that only that strip is in memory."""
        aggregates = []
        for strip in sources.strips():
            pieces = self._shared(functools.partial(self._aggregate_strip, strip), strip.device)
            aggregates += self.storage.collect(pieces, len(self.targets), None, [True])
        return aggregates

    def _aggregate_strip(self, strip: Tensor, chunk: Tensor) -> tuple[Tensor, ...]:
        reduce = self.plan.stage.layer.reduce
        assert reduce is not None
        return (ops.aggregate(strip, self._block(chunk, DenseTable(strip)), reduce, None, None, strip.dtype),)

    def _shared(self, work: Callable[[Tensor], tuple[Tensor, ...]], device: torch.device) -> Pieces:
        """`work` for each chunk, done by one rank and given to all."""
        layer, ranks = self.plan.stage.layer, self.storage.ranks
        edges = degrees(self.graph, self.targets)
        sizes = edges * layer.edge_elements(backends.is_gpu(device)) + layer.target_elements()
        elements = min(self.storage.chunk_elements, int(sizes.sum()) // ranks.size + 1)
        places = torch.arange(len(sizes), dtype=torch.int32, device=sizes.device)
        return ranks.share(work, chunks(places, sizes, elements))

    def _block(self, chunk: Tensor, sources: Table) -> Block:
        """All the edges into a chunk's targets, from rows of `sources`."""
        block = sample_hop(self.graph, ops.take(self.targets, chunk)).block
        return Block.trusted(block.indptr, self._rows_of(block.indices), len(sources)).to(sources.device)

    def _rows_of(self, nodes: Tensor) -> Tensor:
        return nodes if self.input_rows is None else ops.take(self.input_rows, nodes)


def passes_over(
    graph: Graph, needed: Sequence[Tensor], plans: Sequence[LayerPlan], storage: Storage
) -> Iterator[LayerPass]:
    """Each layer's pass, made only when it is asked for. `needed` has their targets, all but the last's sorted."""
    communities = community_labels(graph) if _reordering_pays(graph, plans) else None
    input_rows = None
    for nodes, plan, on_disk in zip(needed, plans, storage.layout.layers, strict=True):
        spills = any(on_disk.outputs)
        reorders = communities is not None and not (spills and plan.read_in_order)
        targets = nodes
        output_rows = None
        if communities is not None and reorders:
            order = communities[nodes].argsort(stable=True).int()
            targets = nodes[order]
            output_rows = None if spills else order  # a file is written from start to end
        yield LayerPass(plan, on_disk, graph, storage, targets, output_rows, input_rows)

        if reorders and spills:
            input_rows = _rows_by_node(targets, graph.num_nodes)
        elif len(nodes) == graph.num_nodes:
            input_rows = None
        elif not plan.stage.is_last:
            input_rows = _rows_by_node(nodes, graph.num_nodes)


def _reordering_pays(graph: Graph, plans: Sequence[LayerPlan]) -> bool:
    """Whether going community by community saves more, in reads of memory, than finding the communities costs."""
    bytes_of_an_edge = sum(plan.table_bytes.aggregates // max(1, plan.hop.targets) for plan in plans)
    has_many_edges = plans[0].hop.edges >= max(REORDER_EDGES, REORDER_DEGREE * graph.num_nodes)
    return has_many_edges and bytes_of_an_edge >= REORDER_BYTES and backends.on_numba(graph.indices)


def _rows_by_node(nodes: Tensor, num_nodes: int) -> Tensor:
    rows = nodes.new_zeros(num_nodes)
    rows[nodes] = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return rows
