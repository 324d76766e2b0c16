"""One layer's pass over its targets in exact inference, a chunk at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph
from sagehop.graph.types import EDGE
from sagehop.model import ops
from sagehop.model.inference.layout import OnDisk
from sagehop.model.inference.planning import LayerPlan
from sagehop.model.inference.storage import Storage
from sagehop.model.inference.targets import Needed, chunks
from sagehop.model.kernels import Activation
from sagehop.model.kernels.cpu_order import community_labels
from sagehop.model.layers.layer import Layer
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.stage import Stage
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import backends
from sagehop.sampler import Block
from sagehop.sampler.hop import sample_block

# Targets are reordered from this many edges in the first layer, in all and for each node of the graph.
REORDER_EDGES = 4_000_000
REORDER_DEGREE = 10
REORDER_BYTES = 512  # that an edge reads over all the layers; less costs no more than finding the order

Pieces = Iterator[tuple[Tensor, ...]]


@dataclass(frozen=True)
class LayerPass:
    """For one type of target. A *chunk* is a run of places in `targets`.

    Attributes:
        targets: Node ids, in the order in which they are computed.
        output_rows: Where each one's output goes. By default they stay in that order.
        input_rows: By type, each node's row of the layer's input. By default its id.
    """

    stage: Stage
    plan: LayerPlan
    on_disk: OnDisk
    graph: Graph
    storage: Storage
    targets: Tensor
    output_rows: Tensor | None
    input_rows: Mapping[str, Tensor]

    def run(self, tables: Mapping[str, Sequence[Table]]) -> list[Table]:
        """From what the layer before has left: every target's output, or the next layer's messages if planned."""
        on_disk, is_result = self.on_disk.outputs, self.stage.is_last
        pieces = self.pieces(tables)
        return self.storage.collect(pieces, len(self.targets), self.output_rows, on_disk, is_result=is_result)

    def pieces(self, tables: Mapping[str, Sequence[Table]]) -> Pieces:
        """The same for one chunk after another."""
        roots = tables[self.stage.node_type][-1]
        if not self.plan.gets_messages:
            self.stage.check({name: table for name, (table,) in tables.items()})
        sources = {each: self._sent_by(layer, tables[each.src][0]) for each, layer in self.stage.layers.items()}
        aggregates = {
            edge_type: self._aggregates(edge_type, table)
            for edge_type, table in sources.items()
            if self.stage.layers[edge_type].reduce is not None
            and self.storage.wants_strips(table, self.plan.hop[edge_type].edges)
        }
        return self._shared(functools.partial(self._output, sources, aggregates, roots), roots.device)

    def own_rows(self, table: Table) -> Table:
        """The targets' rows of the layer's input, in the order of the output."""
        nodes = self.targets
        if self.output_rows is not None:
            nodes = torch.empty_like(nodes).index_put_((self.output_rows,), nodes)
        rows = self._rows_of(self.stage.node_type, nodes)
        is_all_in_order = len(rows) == len(table) and bool((rows.diff() == 1).all())
        return table if is_all_in_order else table.take(rows.to(table.device))

    def _sent_by(self, layer: Layer, table: Table) -> Table:
        """The sources' messages."""
        if self.plan.gets_messages or layer.message_width is None:
            return table

        def messages(rows: Table) -> Tensor:
            return layer.messages(rows).sources.dense()

        return self.storage.rowwise(messages, table, on_disk=self.on_disk.messages)

    def _output(
        self,
        sources: Mapping[EdgeType, Table],
        aggregates: Mapping[EdgeType, Sequence[Table]],
        roots: Table,
        chunk: Tensor,
    ) -> tuple[Tensor, ...]:
        """Along an edge type that has `aggregates`, each target gets one edge, from its finished aggregate."""
        nodes = ops.take(self.targets, chunk)
        count = len(chunk)
        sources = dict(sources)
        blocks = {}
        for edge_type, table in sources.items():
            if edge_type in aggregates:
                strips = [strip.take(chunk.to(table.device)).dense() for strip in aggregates[edge_type]]
                sources[edge_type] = DenseTable(torch.cat(strips, dim=1))
                own_rows = torch.arange(count, dtype=torch.int32, device=table.device)
                blocks[edge_type] = Block.one_edge_each(own_rows, count)
            else:
                blocks[edge_type] = self._block(edge_type, nodes, table)
        true_degrees = {edge_type: self.graph.edges[edge_type].degrees(nodes) for edge_type in aggregates}
        rows = self._rows_of(self.stage.node_type, nodes).to(roots.device)
        neighbourhood = Neighbourhood(blocks, rows, nodes.to(roots.device), true_degrees=true_degrees)
        out = self.stage.update(sources, roots, neighbourhood, Activation())
        if self.plan.next_layer is None:
            return (out,)
        return tuple(table.dense() for table in self.plan.next_layer.messages(DenseTable(out)))

    def _aggregates(self, edge_type: EdgeType, sources: Table) -> list[Table]:
        """Every target's aggregate, for one strip of columns after another, so that only that strip is in memory."""
        aggregates = []
        for strip in sources.strips(self.storage.strip_bytes()):
            work = functools.partial(self._aggregate_strip, edge_type, strip, sources.dtype)
            pieces = self._shared(work, strip.device)
            aggregates += self.storage.collect(pieces, len(self.targets), None, [sources.on_disk])
        return aggregates

    def _aggregate_strip(
        self, edge_type: EdgeType, strip: Tensor, dtype: torch.dtype, chunk: Tensor
    ) -> tuple[Tensor, ...]:
        reduce = self.stage.layers[edge_type].reduce
        assert reduce is not None
        block = self._block(edge_type, ops.take(self.targets, chunk), DenseTable(strip))
        return (ops.aggregate(strip, block, reduce, None, None, dtype),)

    def _shared(self, work: Callable[[Tensor], tuple[Tensor, ...]], device: torch.device) -> Pieces:
        """`work` for each chunk, done by one rank and given to all."""
        stage, ranks = self.stage, self.storage.ranks
        sizes = torch.full_like(self.targets, stage.join.target_elements(stage.layers), dtype=torch.int64)
        for edge_type, layer in stage.layers.items():
            sizes += self.graph.edges[edge_type].degrees(self.targets) * layer.edge_elements(backends.is_gpu(device))
        elements = min(self.storage.chunk_elements, int(sizes.sum()) // ranks.size + 1)
        places = torch.arange(len(sizes), dtype=torch.int32, device=sizes.device)
        return ranks.share(work, chunks(places, sizes, elements))

    def _block(self, edge_type: EdgeType, nodes: Tensor, sources: Table) -> Block:
        """All the edges of one type into these nodes, from rows of `sources`."""
        block = sample_block(self.graph.edges[edge_type], nodes)
        return block.from_rows(self._rows_of(edge_type.src, block.indices), len(sources)).to(sources.device)

    def _rows_of(self, node_type: str, nodes: Tensor) -> Tensor:
        return ops.take(self.input_rows[node_type], nodes) if node_type in self.input_rows else nodes


def passes_over(
    graph: Graph, needed: Sequence[Needed], plans: Sequence[LayerPlan], storage: Storage
) -> Iterator[dict[str, LayerPass]]:
    """Each layer's passes, made only when they are asked for. `needed` has their targets, all but the last's sorted."""
    communities = community_labels(graph) if _reordering_pays(graph, plans) else None
    input_rows: dict[str, Tensor] = {}
    for nodes_by_type, plan, on_disk in zip(needed, plans, storage.layout.layers, strict=True):
        spills = any(on_disk.outputs)
        reorders = communities is not None and not (plan.in_parts or (spills and plan.read_in_order))
        passes = {}
        for name, stage in plan.stages.items():
            targets = nodes_by_type[name]
            output_rows = None
            if communities is not None and reorders:
                order = communities[targets].argsort(stable=True).int()
                targets = targets[order]
                output_rows = None if spills else order  # a file is written from start to end
            passes[name] = LayerPass(stage, plan, on_disk, graph, storage, targets, output_rows, input_rows)
        yield passes

        input_rows = {}
        for name, done in passes.items():
            count = len(graph.nodes[name])
            if reorders and spills:
                input_rows[name] = _rows_by_node(done.targets, count)
            elif len(done.targets) < count and not done.stage.is_last:
                input_rows[name] = _rows_by_node(nodes_by_type[name], count)


def _reordering_pays(graph: Graph, plans: Sequence[LayerPlan]) -> bool:
    """Whether going community by community saves more, in reads of memory, than finding the communities costs."""
    if not graph.is_plain:
        return False
    bytes_of_an_edge = sum(plan.table_bytes.aggregates // max(1, plan.hop[EDGE].targets) for plan in plans)
    has_many_edges = plans[0].hop[EDGE].edges >= max(REORDER_EDGES, REORDER_DEGREE * graph.num_nodes)
    return has_many_edges and bytes_of_an_edge >= REORDER_BYTES and backends.on_numba(graph.indices)


def _rows_by_node(nodes: Tensor, num_nodes: int) -> Tensor:
    rows = nodes.new_zeros(num_nodes)
    rows[nodes] = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return rows
