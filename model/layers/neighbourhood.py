"""The part of a graph that one layer computes."""

from typing import NamedTuple

from torch import Tensor

from sagehop.model.tables import Table
from sagehop.sampler import Block
from sagehop.sampler.batch import Hop, relabel
from sagehop.sampler.capacity import HopSize


class Neighbourhood(NamedTuple):
    """Some targets and the edges into them, whose sources are rows of the layer's input.

    Attributes:
        block: The edges.
        rows: int32. Each target's own row of the input. By default the targets are its first rows.
        nodes: int32. Each target's node id, or -1 for padding. By default its number.
        edge_index: The same edges as the user gave them. PyG's edge masks and hooks follow that order.
        rows_read: If given, only so many of the first outputs will be read, and the others may be left out.
        true_degrees: The targets' degrees, where the block holds finished aggregates and so cannot tell them.
    """

    block: Block
    rows: Tensor | None = None
    nodes: Tensor | None = None
    edge_index: Tensor | None = None
    rows_read: int | None = None
    true_degrees: Tensor | None = None

    @property
    def size(self) -> HopSize:
        return HopSize(self.block.num_dst, self.block.num_edges, self.block.num_src)

    def degrees(self) -> Tensor:
        """Each target's edges in the graph, however few of them were sampled."""
        return self.block.degrees() if self.true_degrees is None else self.true_degrees

    def source_rows(self, table: Table) -> Table:
        """The layer's input, without the last rows if PyG's trimming has left some that no edge comes from."""
        return table.run(0, self.block.num_src) if len(table) > self.block.num_src else table

    def own_rows(self, table: Table, count: int | None = None) -> Table:
        """The targets' rows of the layer's input, or if only the first outputs were made, `count` of them."""
        count = self.block.num_dst if count is None else count
        return table.run(0, count) if self.rows is None else table.take(self.rows[:count])

    def compacted(self) -> tuple["Neighbourhood", Tensor]:
        """The same over only the rows that it uses, the targets' first; and which rows those are."""
        assert self.rows is not None
        block, used_rows = relabel(Hop(self.block, self.rows))
        return Neighbourhood(block, None, self.nodes), used_rows
