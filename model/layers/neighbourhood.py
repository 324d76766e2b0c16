"""The part of a graph that one layer computes for one type of target."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.graph.types import EDGE, NODE
from sagehop.model.tables import Table
from sagehop.sampler import Block
from sagehop.sampler.capacity import HopSize
from sagehop.sampler.hop import relabel


class Neighbourhood(NamedTuple):
    """Some targets and the edges into them, whose sources are rows of the layer's input.

    Attributes:
        blocks: The edges of each type.
        rows: int32. Each target's own row of the input. By default the targets are its first rows.
        nodes: int32. Each target's node id, or -1 for padding. By default its number.
        ages: Under time, the targets' in the first layer.
        edge_index: The same edges as the user gave them. PyG's edge masks and hooks follow that order.
        rows_read: If given, only so many of the first outputs will be read, and the others may be left out.
        true_degrees: The targets' degrees, where a block holds finished aggregates and so cannot tell them.
        may_end_edgeless: Whether to look for a run of targets with no edges at the end, and spare them the work.
        means: For some edge types, the table that the block's sources are rows of, in place of the layer's input.
    """

    blocks: Mapping[EdgeType, Block]
    rows: Tensor | None = None
    nodes: Tensor | None = None
    ages: Tensor | None = None
    edge_index: Tensor | None = None
    rows_read: int | None = None
    true_degrees: Mapping[EdgeType, Tensor] = {}
    may_end_edgeless: bool = False
    means: Mapping[EdgeType, Table] = {}

    @property
    def block(self) -> Block:
        """The edges, for a layer that knows only one type of them."""
        (block,) = self.blocks.values()
        return block

    @property
    def num_targets(self) -> int:
        return self.block.num_dst if self.nodes is None else len(self.nodes)

    @property
    def size(self) -> HopSize:
        return size_of(self.block)

    def degrees(self, edge_type: EdgeType = EDGE) -> Tensor:
        """Each target's edges in the graph, however few of them were sampled. Under time, those that it sees."""
        return self.true_degrees[edge_type] if edge_type in self.true_degrees else self.blocks[edge_type].degrees()

    def own_rows(self, table: Table, count: int | None = None) -> Table:
        """The targets' rows of the layer's input, or if only the first outputs were made, `count` of them."""
        count = self.num_targets if count is None else count
        return table.run(0, count) if self.rows is None else table.take(self.rows[:count])

    def compacted(self) -> tuple["Neighbourhood", Tensor]:
        """For one type: the same over only the rows that it uses, the targets' first; and which rows those are."""
        by_type, used_rows = compacted({NODE: self}, NODE)
        return by_type[NODE], used_rows


Neighbourhoods = Mapping[str, Neighbourhood]  # one layer's, by the type of their targets


def size_of(block: Block) -> HopSize:
    return HopSize(block.num_dst, block.num_edges, block.num_src)


def compacted(neighbourhoods: Neighbourhoods, node_type: str) -> tuple[Neighbourhoods, Tensor]:
    """The same over only those rows of one type's table that they use, its targets' first; and which rows those are."""
    blocks = {each: block for around in neighbourhoods.values() for each, block in around.blocks.items()}
    from_means = {each for around in neighbourhoods.values() for each in around.means}
    leaving = [edge_type for edge_type in blocks if edge_type.src == node_type and edge_type not in from_means]
    own = neighbourhoods.get(node_type)
    own_rows = next(iter(blocks.values())).indices[:0] if own is None else own.rows
    assert own_rows is not None
    relabelled, used_rows = relabel([blocks[edge_type] for edge_type in leaving], own_rows)
    blocks.update(zip(leaving, relabelled, strict=True))
    by_type = {
        name: around._replace(
            blocks={edge_type: blocks[edge_type] for edge_type in around.blocks},
            rows=None if name == node_type else around.rows,
        )
        for name, around in neighbourhoods.items()
    }
    return by_type, used_rows
