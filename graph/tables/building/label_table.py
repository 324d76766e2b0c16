"""A table of labels beside the node table. Each row names its node."""

import dataclasses
from pathlib import Path

import numpy as np

from sagehop.graph.tables import roles
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.building.table_columns import TableColumns
from sagehop.graph.tables.edges.links import StoredIds
from sagehop.graph.tables.id_column import find_id
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.references import Dangling
from sagehop.graph.tables.request import LabelRequest, NodeRequest
from sagehop.graph.tables.split import HOLDS_A_SPLIT
from sagehop.graph.tables.stored_rows import StoredRows
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError


class LabelTable:
    """Making one reads it.

    Attributes:
        ids: Its column of the nodes' ids. Unless one is named, it is that with the name of the node table's.
    """

    def __init__(self, request: LabelRequest, labelled: NodeType, scratch: Path) -> None:
        options = labelled.request.options
        as_nodes = NodeRequest(
            name=request.nodes, noun=labelled.request.noun, options=options, tables=request.tables, id=request.id
        )
        table = roles.open_table(as_nodes, request, "the table of labels")
        if not request.id and table.matching(labelled.names.get("id", "")):
            as_nodes = dataclasses.replace(as_nodes, id=labelled.names["id"])
        choice = find_id(table, as_nodes, request)
        assert choice is not None
        assigned = roles.assign(table, as_nodes, request, choice.column, timed=False)
        if assigned.label_time == choice.column:
            raise InputError("The id and the time must be different columns.")
        assigned = dataclasses.replace(assigned, named_features=frozenset())
        rows = StoredRows(table, None, assigned.to_read(), [choice.column], scratch / "labels.arrow")
        if not rows.count:
            raise InputError(f"{table.label} has no rows.")
        self.columns = TableColumns(rows, assigned, as_nodes, request)
        self.ids = StoredIds(rows, choice.column, choice.guess(table.title(choice.column), "the labels' id"))
        self.id_name = table.names[choice.column]
        self.dangling = Dangling("labels", options)

    def nodes_of_rows(self, nodes: Nodes) -> np.ndarray:
        """With UNKNOWN for a row that is left out."""
        found = []
        for ids in self.ids.ids():
            found.append(nodes.find(*ids))
            self.dangling.note(ids, found[-1] == UNKNOWN, nodes)
        of_rows = np.concatenate(found).astype(np.int64)
        self.dangling.count = int(np.count_nonzero(of_rows == UNKNOWN))
        self.dangling.refuse(len(of_rows) - self.dangling.count, self.ids.guesses)
        return of_rows

    def refuse_repeats(self, rows: np.ndarray, of_rows: np.ndarray, times: np.ndarray | None, nodes: Nodes) -> None:
        """Among these `rows`, which have these nodes and times."""
        keys = [of_rows] if times is None else [times, of_rows]
        order = np.lexsort(keys)
        repeats = np.flatnonzero(np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys]))
        if not len(repeats):
            return
        first = repeats[order[repeats + 1].argmin()]
        original, again = order[first : first + 2]
        place_of = self.columns.rows.place_of
        when = "" if times is None else " at this time"
        cure = "Keep one, or name the labels' time with --time." if times is None else "Keep one."
        raise InputError(
            f"{place_of(rows[again])}: the node {shown(nodes.index.ids[of_rows[again]])} has a label{when} already, in "
            f"{place_of(rows[original])}. Rows that repeat one: {len(repeats):,}. {cure}"
        )

    def unused_columns(self) -> list[str]:
        columns = self.columns
        left_out = [name for name, reason in columns.left_out.items() if reason != HOLDS_A_SPLIT]
        others = [name for name in map(columns.table.title, columns.roles.others) if name not in columns.left_out]
        return left_out + others
