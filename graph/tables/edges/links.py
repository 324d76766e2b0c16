"""A node table's column of other nodes' ids. Each cell that is not empty is an edge from its row."""

from collections.abc import Iterator

import numpy as np

from sagehop.graph.edge_records import Edges
from sagehop.graph.tables.cells import mask
from sagehop.graph.tables.edges.edge_source import EdgeSource
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.numbers import is_given
from sagehop.graph.tables.references import Ids, Reference
from sagehop.graph.tables.request import EdgeRequest
from sagehop.graph.tables.stored_rows import StoredRows
from sagehop.graph.tables.text_table import UNKNOWN


class StoredIds(Reference):
    """One of the `links` of these rows."""

    def __init__(self, rows: StoredRows, column: int, guesses: list[str]) -> None:
        super().__init__(rows.table, [column], guesses)
        self._column = rows.column(column)

    def ids(self) -> Iterator[Ids]:
        for start, cells in self._column.numbered_chunks():
            yield Ids(cells, self._column.places_from(start))


class Link(EdgeSource):
    """`empty` counts the rows that have no such edge."""

    def __init__(self, rows: StoredRows, request: EdgeRequest) -> None:
        super().__init__(request, "links")
        column = rows.table.named(request.dst or "", "links")
        self._target_type = request.type.dst
        self._ids = StoredIds(rows, column, [])
        self.table = rows.table
        self.names = {"dst": rows.table.names[column]}
        self.empty = 0

    def references(self, node_type: str) -> list[Reference]:
        return [self._ids] if node_type == self._target_type else []

    def edges(self, sources: Nodes, targets: Nodes) -> Iterator[Edges]:
        start = 0
        for ids in self._ids.ids():
            found = targets.find(*ids)
            is_unknown = found == UNKNOWN
            # Among integers, a word such as NA can only stand for an empty cell.
            is_filled = is_given(ids.cells) if targets.index.are_integers else mask(ids.cells.is_valid())
            dangles = is_unknown & is_filled
            self.dangling.note(ids, dangles, targets)
            self.dangling.count += int(np.count_nonzero(dangles))
            self.empty += int(np.count_nonzero(~is_filled))
            rows = np.flatnonzero(~is_unknown)
            self.added += len(rows)
            if not self.dangling.is_refused:
                yield Edges(start + rows, found[rows])
            start += len(found)
        self.dangling.refuse(self.added, [])
