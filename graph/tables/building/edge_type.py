"""One edge table's or link's edges, and their reverses, from its rows to a store's files."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sagehop.graph import store
from sagehop.graph.edge_records import Edges
from sagehop.graph.edge_sorter import EdgeCounts, EdgeSorter, SplitConflict, WeightOverflow
from sagehop.graph.tables.building import link_period
from sagehop.graph.tables.building.edge_split import EdgeSplit
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.building.written_edges import written_edges
from sagehop.graph.tables.clock import Clock
from sagehop.graph.tables.edges.edge_source import EdgeSource
from sagehop.graph.tables.edges.edge_table import EdgeTable
from sagehop.graph.tables.edges.links import Link
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.references import Reference
from sagehop.graph.tables.request import EdgeRequest
from sagehop.graph.tables.schema import EdgeSchema
from sagehop.runtime import InputError


class EdgeTypeImport:
    """Making one reads the top of each of its tables. `write` does the rest.

    Attributes:
        counts: Those of the edges as they are listed, and not of their reverses, once they are written.
        split: None if its tables give none.
    """

    counts: EdgeCounts

    def __init__(
        self, request: EdgeRequest, source: NodeType, target: NodeType, clock: Clock, graph_is_timed: bool
    ) -> None:
        self.request = request
        self._graph_is_timed = graph_is_timed
        self.sources: list[EdgeSource] = []
        self._source = source
        self._target = target
        with self._explaining():
            if request.is_link:
                assert source.columns is not None
                self.sources.append(Link(source.columns.rows, request))
            tables = [self._opened(table, clock) for table in request.tables]
            self.sources += tables
            self.split = EdgeSplit.of(tables)
        if request.is_link or source is not target:
            for end in dict.fromkeys([source, target]):
                if end.adviser:
                    end.adviser.referring += [(each.table, each.columns[0]) for each in self.references(end.name)]

    def references(self, node_type: str) -> list[Reference]:
        return [reference for source in self.sources for reference in source.references(node_type)]

    def write(self, draft: store.Draft, until: float | None) -> None:
        """`until` is the end of the training period, if there is one."""
        parts = [draft.part(edge_type) for edge_type in self.request.types]
        ends = [(self._source, self._target), (self._target, self._source)]
        sorters = [
            self._sorter(part, *pair, self.request.is_symmetric) for part, pair in zip(parts, ends, strict=False)
        ]
        if self._must_compare_reverses():  # in the place of a reverse type, and only in the scratch folder
            folder = parts[0].scratch / "both-ways"
            folder.mkdir()
            parts.append(store.Draft(folder, folder))
            sorters.append(self._sorter(parts[-1], self._source, self._target, both_ways=True))
        for edges in self._edges():
            for sorter, directed_edges in zip(sorters, (edges, edges.reversed()), strict=False):
                sorter.add(directed_edges)
            if until is not None:
                self._note_early_edges(edges, until)
        with self._explaining():
            counts = [self._written(sorter, part) for sorter, part in zip(sorters, parts, strict=True)]
            if self.split and not self.request.like:
                self.split.require_training_edges()
            if self.split and self._is_timed:
                self.split.require_order_of_time(lambda: self._read_back(draft))
        self.counts = counts[0]
        self._source.has_an_edge |= self.counts.is_source
        self._target.has_an_edge |= self.counts.degree > 0

    def last_training_time(self, draft: store.Draft) -> float | None:
        """If these written edges were to be predicted. None unless they would be split by time."""
        if not self._is_timed:
            return None
        one_type = self._source is self._target
        return link_period.last_training_time(lambda: self._read_back(draft), self.counts.stored, one_type)

    def note_period(self, draft: store.Draft, until: float) -> None:
        """For a training period that was not yet known to `write`."""
        for edges in self._read_back(draft):
            self._note_early_edges(edges, until)

    def schema(self) -> EdgeSchema:
        request = self.request
        return EdgeSchema(
            type=request.type,
            directed=request.directed,
            weighted=bool(request.weight),
            timed=bool(request.time),
            names=self.sources[0].names,
        )

    @property
    def _is_timed(self) -> bool:
        return bool(self.request.time) or any(end.nodes.time is not None for end in (self._source, self._target))

    def _must_compare_reverses(self) -> bool:
        """Directed edges keep their reverses apart, so it takes a further sort to see that the two share a split."""
        return self.split is not None and self.request.directed and self._source is self._target and not self._is_timed

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """A refusal may follow from a guess in the table of the nodes that were not found."""
        try:
            yield
        except InputError:
            lacking = [each.dangling.first_of for each in self.sources if each.dangling.count]
            source_lacks_one = bool(lacking) and lacking[-1] is self._source.nodes
            with (self._source if source_lacks_one else self._target).explaining(self.request.place):
                raise

    def _opened(self, table: object, clock: Clock) -> EdgeTable:
        adviser = self._source.adviser if self._source is self._target else None
        ids = self._source.nodes.index if adviser else None
        opened = EdgeTable(table, self.request, ids, clock, brings_ids=self._source is self._target and not adviser)
        if adviser:
            adviser.edge_tables.append(opened)
        return opened

    def _sorter(self, part: store.Draft, source: NodeType, target: NodeType, both_ways: bool) -> EdgeSorter:
        """Under time a seed gets a row's last edges, so the ids break ties, and not the order of a table's rows."""
        request = self.request
        sorters = len(request.types) + self._must_compare_reverses()
        return EdgeSorter(
            part.scratch,
            (source.nodes.count, target.nodes.count),
            request.options.memory // (3 * sorters),
            both_ways=both_ways,
            distinct=not request.time,
            weighted=bool(request.weight),
            timed=bool(request.time),
            split=self.split is not None,
            source_times=source.nodes.time,
            source_ranks=source.nodes.index.ranks if self._graph_is_timed else None,
        )

    def _edges(self) -> Iterator[Edges]:
        with self._explaining():
            for source in self.sources:
                yield from source.edges(self._source.nodes, self._target.nodes)
        dropped = sum(source.dangling.count for source in self.sources)
        for end in dict.fromkeys([self._source, self._target]) if dropped else ():
            with end.explaining(self.request.place):
                end.refuse_a_poor_guess(f"--drop-dangling would leave out {dropped:,} edge(s).")

    def _read_back(self, draft: store.Draft) -> Iterator[Edges]:
        return written_edges(draft.part(self.request.type).folder, self._target.nodes.time)

    def _note_early_edges(self, edges: Edges, until: float) -> None:
        """An edge is there once it and both its ends are. One with no such time says nothing of when a node came."""
        ends = ((self._source, edges.sources), (self._target, edges.targets))
        times = [end.nodes.time[nodes] for end, nodes in ends if end.nodes.time is not None]
        if edges.time is not None:
            times.append(edges.time)
        if times:
            is_early = np.maximum.reduce(times) <= until
            for end, nodes in ends:
                end.note_early_edges(nodes[is_early])

    def _written(self, sorter: EdgeSorter, part: store.Draft) -> EdgeCounts:
        """The edges as they are listed come first, so it is their ends that a refusal names."""
        try:
            return sorter.write(part.folder)
        except SplitConflict as conflict:
            assert self.split is not None
            raise self.split.refusal_of(conflict, self._source.nodes, self._target.nodes) from None
        except WeightOverflow as overflow:
            source = self._source.nodes.index.ids[overflow.source]
            target = self._target.nodes.index.ids[overflow.target]
            raise InputError(
                f"In {self.sources[0].table.label}, the weights of the edges between {shown(source)} and "
                f"{shown(target)} add up to more than float32 holds. Scale the weights down."
            ) from None
