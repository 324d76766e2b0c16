"""The blocks sampled around one set of seed nodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph, SparseRows
from sagehop.graph.shape import GraphShape
from sagehop.graph.types import by_source
from sagehop.runtime import InputError
from sagehop.sampler.block import Block
from sagehop.sampler.hop import Hop, relabel, without_padding
from sagehop.sampler.row_order import RowOrder

Fullness = float | Tensor | Callable[[], float | Tensor]  # the value, or a function that computes it on first use


class Source(NamedTuple):
    """The graph that a batch was sampled from: its shape, and its nodes of each type."""

    shape: GraphShape
    node_counts: Mapping[str, int]

    @classmethod
    def of(cls, graph: Graph) -> "Source":
        return cls(GraphShape.of(graph), {name: len(nodes) for name, nodes in graph.nodes.items()})


class OutputRows(NamedTuple):
    """Some rows of a model's output: int32 places among the last hop's targets of one type."""

    node_type: str
    places: Tensor


class _Relabelled(NamedTuple):
    """The outermost hop's blocks from only the nodes that they use, and the int32 ids of those of each type."""

    blocks: Mapping[EdgeType, Block]
    sources: Mapping[str, Tensor]


class Batch:
    """What a model needs to compute its output for `seeds`.

    Attributes:
        seeds: int64. The rows of `graph.y` that get an output, in order. Unless labels have times, they are node ids.
        blocks: One block for each layer, outermost first. Each one's targets are the next one's sources.
        n_id: int64. The graph's ids of `blocks[0]`'s sources. Every block's sources and targets are a
            prefix of it, and so are the seeds.
        fullness: Its seeds as a share of a full batch's, so below 1 only for an epoch's short last batch.
        output_rows: If given, the output is these rows one after another, in place of the last hop's targets.

    With several types, `blocks_dict` and `n_id_dict` have these by type. All four are made on first use.
    Our models need none of them. They read `hops`, whose outermost blocks still have
    the whole graph as their sources, or `padded_hops`, which are those as a GPU sampled them.
    """

    def __init__(
        self,
        seeds: Tensor,
        hops: Sequence[Hop],
        fullness: Fullness = 1.0,
        row_order: RowOrder | None = None,
        source: Source | None = None,
        output_rows: Sequence[OutputRows] = (),
    ) -> None:
        self.output_rows = output_rows
        self.source = source
        self.seeds = seeds
        self.padded_hops = tuple(hops)
        self._fullness = fullness
        self.row_order = RowOrder() if row_order is None else row_order

    @property
    def fullness(self) -> float | Tensor:
        if callable(self._fullness):
            self._fullness = self._fullness()
        return self._fullness

    @cached_property
    def hops(self) -> tuple[Hop, ...]:
        """`padded_hops` with no padding, outermost first."""
        if not self.padded_hops[0].is_padded:
            return self.padded_hops
        return without_padding(self.padded_hops)

    @cached_property
    def blocks_dict(self) -> tuple[Mapping[EdgeType, Block], ...]:
        by_layer = (self._relabelled.blocks, *(hop.blocks for hop in self.hops[1:]))
        for blocks in (*by_layer, self.hops[0].blocks):  # the last too, as they share their `indptr` with the first
            for block in blocks.values():
                block.hand_out()
        return by_layer

    @cached_property
    def n_id_dict(self) -> dict[str, Tensor]:
        return {name: sources.long() for name, sources in self._relabelled.sources.items()}

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        self._require_one_type("blocks")
        return tuple(block for blocks in self.blocks_dict for block in blocks.values())

    @cached_property
    def n_id(self) -> Tensor:
        self._require_one_type("n_id")
        (self.row_order.n_id,) = self._relabelled.sources.values()
        (n_id,) = self.n_id_dict.values()
        return n_id

    @property
    def n_id_was_read(self) -> bool:
        return "n_id_dict" in self.__dict__  # where `cached_property` keeps it

    @cached_property
    def _relabelled(self) -> _Relabelled:
        hop = self.hops[0]
        blocks = dict(hop.blocks)
        sources = dict(hop.targets)
        for name, leaving in by_source(blocks).items():
            targets = sources.get(name, blocks[leaving[0]].indices[:0])
            relabelled, sources[name] = relabel([blocks[edge_type] for edge_type in leaving], targets)
            blocks.update(zip(leaving, relabelled, strict=True))
        return _Relabelled(blocks, sources)

    def _require_one_type(self, name: str) -> None:
        edge_types = list(self.padded_hops[0].blocks)
        if len(edge_types) != 1 or edge_types[0].src != edge_types[0].dst:
            raise InputError(f"This batch has several types, so it has {name}_dict in place of {name}.")

    def check_table(self, x: Tensor | SparseRows) -> None:
        """Refuse an `x` that has a row for each node of the graph, but may have them in the order of `n_id`."""
        self.row_order.check(x)

    def to(self, device: torch.device | str) -> "Batch":
        seeds = self.seeds.to(device)
        if seeds is self.seeds:
            return self
        fullness = self.fullness
        if isinstance(fullness, Tensor):
            fullness = fullness.to(device)
        rows = [OutputRows(name, places.to(device)) for name, places in self.output_rows]
        return Batch(seeds, [hop.to(device) for hop in self.hops], fullness, self.row_order, self.source, rows)

    def __repr__(self) -> str:
        return f"Batch(seeds={len(self.seeds)}, hops={len(self.padded_hops)})"
