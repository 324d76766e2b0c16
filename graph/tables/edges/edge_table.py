"""An edge table, from ids to the nodes' numbers."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from sagehop.graph.edge_records import Edges
from sagehop.graph.tables import names
from sagehop.graph.tables.clock import Clock, TimeReader
from sagehop.graph.tables.edges.edge_source import EdgeSource
from sagehop.graph.tables.edges.ends import CHOOSE, find_ends
from sagehop.graph.tables.edges.weights import WeightReader
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.reading import Expected, Rows, Table
from sagehop.graph.tables.reading.part import Part
from sagehop.graph.tables.references import Ids, Reference
from sagehop.graph.tables.request import EdgeRequest
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError


def expected_of_edges(request: EdgeRequest, ids: IdIndex | None, brings_ids: bool = False) -> Expected:
    return Expected(
        conventions=[names.SOURCE, names.TARGET],
        given=names.plain_names([request.src, request.dst]),
        remembered=names.plain_names(map(request.remembered, ("src", "dst"))),
        ids=ids,
        brings_ids=brings_ids and not (request.src and request.dst),
        ids_in_a_row=2,
        hash_lines=request.options.hash_lines,
    )


class EdgeEnds(Reference):
    """One or both of an edge table's."""

    row = "edge"

    def ids(self) -> Iterator[Ids]:
        for rows in self.table.read(self.columns):
            yield from self.ids_in(rows)

    def ids_in(self, rows: Rows) -> list[Ids]:
        """Of rows that start with these columns."""
        pairs = zip(rows.columns, self.columns, strict=False)
        return [Ids(self.table.ids_in(cells, column, self.guesses), rows.place) for cells, column in pairs]


class EdgeTable(EdgeSource):
    """One of the request's `tables`. Each has its own columns. `ids` and `brings_ids` are as in `Expected`.

    Attributes:
        titles: As `names`, but a column with no name has its number.
    """

    def __init__(
        self, source: object, request: EdgeRequest, ids: IdIndex | None, clock: Clock, brings_ids: bool
    ) -> None:
        super().__init__(request, "edges")
        self._expected = expected_of_edges(request, ids, brings_ids)
        self._request = request
        self._clock = clock
        self.table = table = Table([source], "the edge table", self._expected)
        self.ends = find_ends(table, request, ids)
        self._guesses = self.ends.guesses(table)
        self._columns = {"src": self.ends.source.column, "dst": self.ends.target.column}
        for role, name in (("weight", request.weight), ("time", request.time)):
            if name:
                self._columns[role] = self._attribute(name, role)
        self.titles = {role: table.title(column) for role, column in self._columns.items()}
        self.names = {role: table.names[column] for role, column in self._columns.items()}
        self._weights = WeightReader(self.titles["weight"], request.options.decimal) if request.weight else None
        self._times = self._time_reader() if request.time else None
        if request.options.add_missing_nodes and ids is not None and not ids.are_integers:
            self._refuse_a_doubtful_header()  # words cannot be an edge between integers
        if request.weight or request.time:
            self._read_the_top()

    def unused_columns(self) -> list[str]:
        unused = [column for column in range(len(self.table.names)) if column not in self._columns.values()]
        return list(map(self.table.title, unused))

    def references(self, node_type: str) -> list[Reference]:
        end_types = (self._request.type.src, self._request.type.dst)
        columns = [column for column, end in zip(self.ends.columns, end_types, strict=True) if end == node_type]
        return [EdgeEnds(self.table, columns, self._guesses)] if columns else []

    def edges(self, sources: Nodes, targets: Nodes) -> Iterator[Edges]:
        if self._expected.brings_ids and sources.index.count_among([self.names["src"], self.names["dst"]]):
            self._refuse_a_doubtful_header()
        both_ends = EdgeEnds(self.table, list(self.ends.columns), self._guesses)
        for rows in self.table.read(list(self._columns.values())):
            source_ids, target_ids = both_ends.ids_in(rows)
            edges = Edges(sources.find(*source_ids), targets.find(*target_ids), *self._attributes(rows))
            dangles = (edges.sources == UNKNOWN) | (edges.targets == UNKNOWN)
            if dangles.any():
                if edges.sources[dangles.argmax()] == UNKNOWN:
                    self.dangling.note(source_ids, dangles, sources)
                else:
                    self.dangling.note(target_ids, dangles, targets)
                self.dangling.count += int(np.count_nonzero(dangles))
                edges = edges.among(~dangles)
            self.added += len(edges.sources)
            if self.dangling.is_refused:
                continue  # only to count them
            yield edges
            if rows.part.symmetric and self._request.directed:
                mirrored = edges.among(edges.sources != edges.targets).reversed()
                self.added += len(mirrored.sources)
                yield mirrored
        self.dangling.refuse(self.added, self._guesses)
        if not self.added and self._guessed_headers():
            raise Mismatch(f"{self.table.label} has no edges: its one row, {listed(self.table.names)}, has no node.")

    def _attribute(self, name: str, role: str) -> int:
        """In a table with no header, a column is named by its number from 1."""
        table = self.table
        numbers = [str(column + 1) for column in range(len(table.names))]
        if any(table.names):
            column = table.named(name, f"--{role}")
        elif name in numbers:
            column = numbers.index(name)
        else:
            raise InputError(f"{table.label} has no header, so --{role} takes a column's number, up to {numbers[-1]}.")
        if column in self._columns.values():
            raise InputError(f"In {table.label}, {shown(table.title(column))} has another role than --{role} gives it.")
        return column

    def _time_reader(self) -> TimeReader:
        with closing(self.table.read([self._columns["time"]])) as blocks:
            pieces = (rows.columns[0] for rows in blocks)
            return self._clock.reader(f"edges.{self._request.type}", self.titles["time"], pieces)

    def _read_the_top(self) -> None:
        """So that the clock knows the kind of these times, and a wrong column is refused before any long work."""
        with closing(self.table.read(list(self._columns.values()))) as blocks:
            rows = next(blocks, None)
        if rows:
            self._attributes(rows)

    def _attributes(self, rows: Rows) -> Sequence[np.ndarray | None]:
        """The weights and the times."""
        cells = dict(zip(self._columns, rows.columns, strict=True))
        weights = self._weights.read(cells["weight"], rows) if self._weights else None
        times = self._clock.times(self._times, cells["time"], rows.place) if self._times else None
        return weights, times

    def _guessed_headers(self) -> list[Part]:
        """The parts whose first row is taken for a header only as it has words that are no nodes."""
        texts = [part for part in self.table.parts if part.separator and all(part.names)]
        return [part for part in texts if not self._expected.count_names(part.names)]

    def _refuse_a_doubtful_header(self) -> None:
        doubtful = self._guessed_headers()
        if doubtful:
            part = doubtful[0]
            raise InputError(
                f"In {part.label}, {listed(part.names)} could be the columns, or an edge between new nodes. "
                f"{CHOOSE} If it is an edge, add a header."
            )
