"""An edge table, from ids to the nodes' numbers."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from sagehop.graph.edge_records import Edges
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.tables import names
from sagehop.graph.tables.clock import Clock, TimeReader
from sagehop.graph.tables.edges.attributes import attribute_named
from sagehop.graph.tables.edges.edge_source import EdgeSource
from sagehop.graph.tables.edges.ends import CHOOSE, find_ends
from sagehop.graph.tables.edges.split_column import find_split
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
        split: None if it has none.
        split_sizes: The rows that it gave to each part of that.
    """

    def __init__(
        self, source: object, request: EdgeRequest, ids: IdIndex | None, clock: Clock, brings_ids: bool
    ) -> None:
        super().__init__(request, "edges")
        self._expected = expected_of_edges(request, ids, brings_ids)
        self._request = request
        self._clock = clock
        self.table = table = Table([source], "the edge table", self._expected)
        self.split = find_split(table, request)
        self.split_sizes = np.zeros(len(SPLITS), np.int64)
        of_the_split = self.split.columns if self.split else []
        self.ends = find_ends(table, request, ids, of_the_split)
        self._guesses = self.ends.guesses(table)
        self._columns = {"src": self.ends.source.column, "dst": self.ends.target.column}
        for role, name in (("weight", request.weight), ("time", request.time)):
            if name:
                self._columns[role] = self._attribute(name, role)
        for column in of_the_split:
            self._require_free(column, "--edge-split")
        self._used = [*self._columns.values(), *of_the_split]
        self.titles = {role: table.title(column) for role, column in self._columns.items()}
        self.names = {role: table.names[column] for role, column in self._columns.items()}
        if of_the_split:
            self.names["split"] = table.names[of_the_split[0]]
        self._weights = WeightReader(self.titles["weight"], request.options.decimal) if request.weight else None
        self._times = self._time_reader() if request.time else None
        if request.options.add_missing_nodes and ids is not None and not ids.are_integers:
            self._refuse_a_doubtful_header()  # words cannot be an edge between integers
        if request.weight or request.time or self.split:
            self._read_the_top()

    def unused_columns(self) -> list[str]:
        unused = [column for column in range(len(self.table.names)) if column not in self._used]
        return list(map(self.table.title, unused))

    def references(self, node_type: str) -> list[Reference]:
        end_types = (self._request.type.src, self._request.type.dst)
        columns = [column for column, end in zip(self.ends.columns, end_types, strict=True) if end == node_type]
        return [EdgeEnds(self.table, columns, self._guesses)] if columns else []

    def edges(self, sources: Nodes, targets: Nodes) -> Iterator[Edges]:
        if self._expected.brings_ids and sources.index.count_among([self.names["src"], self.names["dst"]]):
            self._refuse_a_doubtful_header()
        for rows, (source_ids, target_ids), edges in self._blocks(sources, targets):
            dangles = (edges.sources == UNKNOWN) | (edges.targets == UNKNOWN)
            if dangles.any():
                if edges.sources[dangles.argmax()] == UNKNOWN:
                    self.dangling.note(source_ids, dangles, sources)
                else:
                    self.dangling.note(target_ids, dangles, targets)
                self.dangling.count += int(np.count_nonzero(dangles))
                edges = edges.among(~dangles)
            self.added += len(edges.sources)
            if edges.split is not None:
                self.split_sizes += np.bincount(edges.split, minlength=len(SPLITS))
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

    def rows_between(self, sources: Nodes, targets: Nodes, pair: tuple[int, int]) -> dict[str, str]:
        """Where the first edge between these nodes is in each part of the split, either way round within one type."""
        places: dict[str, str] = {}
        for rows, _, edges in self._blocks(sources, targets):
            assert edges.split is not None
            is_between = (edges.sources == pair[0]) & (edges.targets == pair[1])
            if sources is targets:
                is_between |= (edges.sources == pair[1]) & (edges.targets == pair[0])
            for row in np.flatnonzero(is_between).tolist():
                places.setdefault(SPLITS[edges.split[row]], rows.place(row))
        return places

    def _blocks(self, sources: Nodes, targets: Nodes) -> Iterator[tuple[Rows, list[Ids], Edges]]:
        """Each with the ids of its two ends, and its edges, dangling ones included."""
        both_ends = EdgeEnds(self.table, list(self.ends.columns), self._guesses)
        for rows in self.table.read(self._used):
            ids = both_ends.ids_in(rows)
            yield rows, ids, Edges(sources.find(*ids[0]), targets.find(*ids[1]), *self._attributes(rows))

    def _attribute(self, name: str, role: str) -> int:
        column = attribute_named(self.table, name, f"--{role}")
        self._require_free(column, f"--{role}")
        return column

    def _require_free(self, column: int, flag: str) -> None:
        if column in self._columns.values():
            title = shown(self.table.title(column))
            raise InputError(f"In {self.table.label}, {title} has another role than {flag} gives it.")

    def _time_reader(self) -> TimeReader:
        with closing(self.table.read([self._columns["time"]])) as blocks:
            pieces = (rows.columns[0] for rows in blocks)
            return self._clock.reader(f"edges.{self._request.type}", self.titles["time"], pieces)

    def _read_the_top(self) -> None:
        """So that the clock knows the kind of these times, and a wrong column is refused before any long work."""
        with closing(self.table.read(self._used)) as blocks:
            rows = next(blocks, None)
        if rows:
            self._attributes(rows)

    def _attributes(self, rows: Rows) -> Sequence[np.ndarray | None]:
        """The weights, the times and the split."""
        cells = dict(zip(self._columns, rows.columns, strict=False))
        weights = self._weights.read(cells["weight"], rows) if self._weights else None
        times = self._clock.times(self._times, cells["time"], rows.place) if self._times else None
        split = self.split.read(rows.columns[len(cells) :], rows) if self.split else None
        return weights, times, split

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
