"""The edge tables, from ids to the nodes' numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.edge_sorter import EdgeSorter
from sagehop.graph.tables import names
from sagehop.graph.tables.ends import CHOOSE, find_ends
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.nodes import UNLIKE_THE_IDS, Nodes
from sagehop.graph.tables.reading import Expected, Rows, Table
from sagehop.graph.tables.reading.part import Part
from sagehop.graph.tables.request import Request
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError


@dataclass
class RowCounts:
    """`added` rows became an edge, and `mirrored` counts the further edges of a symmetric matrix."""

    added: int = 0
    dangling: int = 0
    mirrored: int = 0


def expected_of_edges(request: Request, ids: IdIndex | None) -> Expected:
    return Expected(
        conventions=[names.SOURCE, names.TARGET],
        given=names.plain_names([request.src, request.dst]),
        remembered=names.plain_names(map(request.remembered, ("src", "dst"))),
        ids=ids,
        ids_in_a_row=2,
        hash_lines=request.hash_lines,
    )


class EdgeTable:
    """One of the request's `edges`. Each has its own columns."""

    def __init__(self, source: object, request: Request, nodes: Nodes) -> None:
        expected = expected_of_edges(request, nodes.index)
        self._expected = expected
        self._request = request
        self._nodes = nodes
        self.table = Table([source], "the edge table", expected)
        self.ends = find_ends(self.table, request, nodes.index)
        self._guesses = self.ends.guesses(self.table)
        self.counts = RowCounts()
        if request.add_missing_nodes:
            self._refuse_a_doubtful_header()

    def unused_columns(self) -> list[str]:
        return [self.table.title(column) for column in range(len(self.table.names)) if column not in self.ends.columns]

    def unknown_ids(self) -> Iterator[pa.Array]:
        """Spelled as the nodes' ids are. One may come again in a later batch."""
        known = 0
        for rows in self._rows():
            for ids in rows.columns:
                is_unknown = self._nodes.find(ids, rows.place) == UNKNOWN
                known += int(np.count_nonzero(~is_unknown))
                yield self._nodes.new_ids(ids.filter(is_unknown), self.table.names)
        if any(part.counts.rows for part in self.table.parts) and not known:
            fact = f"No edge in {self.table.label} has a node of {self._nodes.table.label}."
            raise Mismatch(fact, "Check --id, --src and --dst.", self._guesses)

    def add_to(self, sorter: EdgeSorter, directed: bool) -> None:
        counts = self.counts
        drop_dangling = self._request.drop_dangling
        first_unknown = ""
        for rows in self._rows():
            sources, targets = (self._nodes.find(ids, rows.place) for ids in rows.columns)
            dangles = (sources == UNKNOWN) | (targets == UNKNOWN)
            if dangles.any():
                if not first_unknown:
                    first_unknown = self._unknown_in(rows, int(dangles.argmax()), sources)
                counts.dangling += int(np.count_nonzero(dangles))
                sources = sources[~dangles]
                targets = targets[~dangles]
            counts.added += len(sources)
            if counts.dangling and not drop_dangling:
                continue  # only to count them
            sorter.add(sources, targets)
            if rows.part.symmetric and directed:
                sorter.add(targets, sources)
                counts.mirrored += int(np.count_nonzero(sources != targets))
        if counts.dangling and not (drop_dangling and counts.added):
            raise self._dangling_error(first_unknown)
        if not counts.added and self._guessed_headers():
            raise Mismatch(f"{self.table.label} has no edges: its one row, {listed(self.table.names)}, has no node.")

    def _rows(self) -> Iterator[Rows]:
        """With the ids of the source and of the target."""
        for rows in self.table.read(self.ends.columns):
            ends = zip(rows.columns, self.ends.columns, strict=True)
            yield rows._replace(columns=[self.table.ids_in(cells, end, self._guesses) for cells, end in ends])

    def _unknown_in(self, rows: Rows, row: int, sources: np.ndarray) -> str:
        ids = rows.columns[0 if sources[row] == UNKNOWN else 1]
        return f"{rows.place(row)}: {shown(ids[row].as_py() or '')}"

    def _dangling_error(self, first_unknown: str) -> Mismatch:
        counts = self.counts
        fix = "--drop-dangling leaves such edges out, and --add-missing-nodes adds their nodes, unlabelled."
        if not counts.added:
            fix = "Check --id, --src and --dst, or add the nodes, unlabelled, with --add-missing-nodes."
        if self._request.add_missing_nodes:
            fix = UNLIKE_THE_IDS
        return Mismatch(
            f"{first_unknown} is not an id in {self._nodes.table.label}. Edges with an unknown node: "
            f"{counts.dangling:,} of {counts.dangling + counts.added:,}.",
            fix,
            self._guesses,
        )

    def _guessed_headers(self) -> list[Part]:
        """The parts whose first row is taken for a header only as it has words that are no nodes."""
        texts = [part for part in self.table.parts if part.separator and all(part.names)]
        return [part for part in texts if not self._expected.count_names(part.names)]

    def _refuse_a_doubtful_header(self) -> None:
        if self._nodes.index.are_integers:  # words cannot be an edge between such nodes
            return
        doubtful = self._guessed_headers()
        if doubtful:
            part = doubtful[0]
            raise InputError(
                f"In {part.label}, {listed(part.names)} could be the columns, or an edge between new nodes. "
                f"{CHOOSE} If it is an edge, add a header."
            )


def missing_nodes(unknown_ids: Iterable[Iterable[pa.Array]]) -> pa.Array:
    """The distinct ids in the batches of all these tables, sorted."""
    pieces: list[pa.Array] = [pa.array([], pa.string())]
    held = 0
    for batches in unknown_ids:
        for ids in batches:
            pieces.append(ids)
            held += len(ids)
            if held > 2 * len(pieces[0]):  # so that memory follows the nodes, and not the edges
                pieces = [pc.unique(pa.chunked_array(pieces))]
                held = len(pieces[0])
    return pc.unique(pa.chunked_array(pieces)).sort()
