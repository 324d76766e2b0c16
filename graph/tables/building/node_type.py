"""One node type's table, ids and times, and what the edges tell of its nodes."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from sagehop.graph import store
from sagehop.graph.tables import roles
from sagehop.graph.tables.advising.advice import Adviser
from sagehop.graph.tables.blame import blaming
from sagehop.graph.tables.building.table_columns import TableColumns
from sagehop.graph.tables.clock import Clock
from sagehop.graph.tables.given_file import FeatureFile
from sagehop.graph.tables.id_column import find_id
from sagehop.graph.tables.nodes import Nodes, distinct_ids
from sagehop.graph.tables.references import Reference
from sagehop.graph.tables.request import NodeRequest, Request
from sagehop.graph.tables.schema_section import Place
from sagehop.graph.tables.stored_rows import StoredRows


class NodeType:
    """Making one reads its table, if it has one. Call `complete` once the tables that refer to it are open.

    Attributes:
        columns, adviser: None if it has no table.
        names: Those of its columns `id` and `time`, if it has them.
        has_an_edge: A mask of the nodes, which the edge types fill in.
        has_an_early_edge: Likewise, of timed edges within the training period. None until one that is timed is seen.
    """

    nodes: Nodes
    file: FeatureFile
    has_an_edge: np.ndarray

    def __init__(self, request: NodeRequest, graph: Request, draft: store.Draft, clock: Clock) -> None:
        self.request = request
        self.name = request.name
        self.draft = draft
        self.columns: TableColumns | None = None
        self.adviser: Adviser | None = None
        self.names: dict[str, str] = {}
        self.has_an_early_edge: np.ndarray | None = None
        if request.tables:
            self._read_table(graph, clock)

    @contextmanager
    def explaining(self, place: Place | None = None) -> Iterator[None]:
        """Adds to a refusal the guesses that it may follow from, and `place`, or else this type's."""
        with blaming(place or self.request.place), self.adviser.explaining() if self.adviser else nullcontext():
            yield

    def complete(self, of_edges: Sequence[Reference], of_labels: Sequence[Reference]) -> None:
        """Settles which nodes there are. These are all the columns that refer to them."""
        with self.explaining():
            if self.columns is None:
                named = distinct_ids(ids.cells.drop_null() for each in of_edges for ids in each.ids())
                given_types = [kind for each in of_edges for kind in each.given_types]
                self.nodes = Nodes.named_by(named, self.name, given_types, [each.label for each in of_edges])
            self.file = FeatureFile(self.request, self.nodes, self.draft.scratch)
            if self.adviser:
                self.adviser.keyed = self.file.keyed
            if self.request.options.add_missing_nodes and self.nodes.time is None:
                self._add_missing_nodes([*of_edges, *of_labels] if self.columns else of_labels)
            self.file.join()
            if self.file.keyed and self.file.keyed.dangling:
                dropped = self.file.keyed.dangling
                self.refuse_a_poor_guess(f"--drop-dangling would leave out {dropped:,} key(s) of the feature file.")
        self.has_an_edge = np.zeros(self.nodes.count, bool)

    def refuse_a_poor_guess(self, fact: str) -> None:
        if self.adviser:
            self.adviser.refuse_a_poor_guess(fact)

    def note_early_edges(self, nodes: np.ndarray) -> None:
        if self.has_an_early_edge is None:
            self.has_an_early_edge = np.zeros(self.nodes.count, bool)
        self.has_an_early_edge[nodes] = True

    def write(self) -> None:
        """All but the features. Call it once the edges are written."""
        nodes = self.nodes
        if self.columns and not self.has_an_edge[nodes.listed - 1]:
            with self.explaining():
                nodes.refuse_a_total(self.columns.rows.place_of)
        nodes.write_ids(self.draft.folder)
        if nodes.time is not None:
            self.draft.save(node_time=nodes.time)

    def _read_table(self, graph: Request, clock: Clock) -> None:
        request = self.request
        labels = graph.labels_in_table_of(self.name)
        with self.explaining():
            table = roles.open_table(request, labels)
        within = [edges for edges in graph.edges if edges.type.src == edges.type.dst == self.name]
        self.adviser = Adviser(table, within)
        with self.explaining():
            self.adviser.id = choice = find_id(table, request, labels)
            assigned = roles.assign(table, request, labels, choice.column if choice else None, graph.is_timed)
            rows = StoredRows(table, assigned.id, assigned.to_read(), assigned.links, self.draft.scratch / "rows.arrow")
            self.nodes = Nodes.of_table(rows, assigned.id)
            self.columns = TableColumns(rows, assigned, request, labels)
            if assigned.id is not None:
                self.names["id"] = table.names[assigned.id]
            if assigned.time is not None:
                self.names["time"] = table.names[assigned.time]
                self.nodes.time = clock.times_in(f"nodes.{self.name}", rows.column(assigned.time))

    def _add_missing_nodes(self, references: Sequence[Reference]) -> None:
        unknown_ids = [reference.unknown_ids(self.nodes) for reference in references]
        if self.file.keyed:
            unknown_ids.append(self.file.keyed.unknown_ids())
        missing = distinct_ids(itertools.chain(*unknown_ids))
        if len(missing):
            self.refuse_a_poor_guess(f"--add-missing-nodes would add {len(missing):,} node(s).")
        self.nodes.add(missing)
        if self.columns:
            self.columns.rows.added = len(missing)
