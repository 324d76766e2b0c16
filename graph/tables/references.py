"""Columns that refer to nodes by their ids: an edge table's ends, a link, or the nodes of a table of labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.nodes import UNLIKE_THE_IDS, Nodes
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import Options
from sagehop.graph.tables.text_table import UNKNOWN


class Ids(NamedTuple):
    """A block of one column, as text, and where each of its rows is."""

    cells: pa.Array
    place: Callable[[int], str]


class Reference(ABC):
    """The `columns` of a `table` that hold ids of one node type. `guesses` are as in `Mismatch`."""

    row = "row"  # in messages

    def __init__(self, table: Table, columns: list[int], guesses: list[str]) -> None:
        self.table = table
        self.columns = columns
        self.guesses = guesses

    @abstractmethod
    def ids(self) -> Iterator[Ids]: ...

    @property
    def label(self) -> str:
        """Names it in messages."""
        return f"{listed([self.table.title(column) for column in self.columns])} of {self.table.label}"

    @property
    def given_types(self) -> list[pa.DataType]:
        return [self.table.parts[0].types[column] for column in self.columns for _ in self.table.parts]

    def unknown_ids(self, nodes: Nodes) -> Iterator[pa.Array]:
        """Those that may be added, spelled as the nodes' ids are. One may come again in a later batch."""
        given = 0
        known = 0
        for cells, place in self.ids():
            is_unknown = nodes.find(cells, place) == UNKNOWN
            given += len(cells) - cells.null_count
            known += int(np.count_nonzero(~is_unknown))
            yield nodes.new_ids(cells.filter(is_unknown), self.table.names)
        if given and not known:
            fact = f"No {self.row} in {self.table.label} has a node of {nodes.label}."
            raise Mismatch(fact, "Check --id, --src and --dst.", self.guesses)


@dataclass
class Dangling:
    """Counts the rows that name an unknown node, and keeps the first. `rows` is what they are, such as edges."""

    rows: str
    options: Options
    count: int = 0
    first: str = ""
    first_of: Nodes | None = None
    first_is_empty: bool = False

    def note(self, ids: Ids, is_unknown: np.ndarray, nodes: Nodes) -> None:
        """Keeps the first unknown id, unless an earlier block had one. The caller counts the rows."""
        if not self.first and is_unknown.any():
            row = int(is_unknown.argmax())
            self.first = f"{ids.place(row)}: {shown(ids.cells[row].as_py() or '')}"
            self.first_of = nodes
            self.first_is_empty = not ids.cells[row].as_py()

    @property
    def is_refused(self) -> bool:
        return self.count > 0 and not self.options.drop_dangling

    def refuse(self, kept: int, guesses: list[str]) -> None:
        """Raise unless the rows may be left out, and some others are `kept`."""
        nodes = self.first_of
        if nodes is None or (self.options.drop_dangling and kept):
            return
        raise Mismatch(
            f"{self.first} is not an id in {nodes.label}. {self.rows.capitalize()} with an unknown node: "
            f"{self.count:,} of {self.count + kept:,}.",
            self._cure(nodes, kept),
            guesses,
        )

    def _cure(self, nodes: Nodes, kept: int) -> str:
        dropping = f"--drop-dangling leaves such {self.rows} out"
        if not kept and self.rows != "edges":
            return "Check that this column holds ids of that type, spelled as they are."
        if nodes.time is not None:
            return f"{dropping}. No node can be added, as each needs a time."
        if not nodes.has_table and self.rows != "labels":
            return f"An empty cell names no node, nor does a word such as NA unless a table lists it. {dropping}."
        if self.first_is_empty and kept:
            return f"An empty cell names no node. Fill it in; {dropping}."
        if self.options.add_missing_nodes:
            return UNLIKE_THE_IDS
        if self.rows == "labels":
            return f"{dropping}, and --add-missing-nodes adds their nodes."
        if not kept:
            return "Check --id, --src and --dst, or add the nodes, unlabelled, with --add-missing-nodes."
        return f"{dropping}, and --add-missing-nodes adds their nodes, unlabelled."
