"""How well other columns would have matched than those that were taken as the id and as the edges' ends.

It costs the top of each table of references, and at most one pass over a few of the node table's columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.cells import as_ids
from sagehop.graph.tables.edges.ends import NEARLY_ALL
from sagehop.graph.tables.id_column import as_distinct_ids
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.text_table import UNKNOWN

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 1 << 20  # of the node table's top
MAX_RIVALS = 12  # columns of one table
FAR = 3  # times as many ids held, or as few missed
LEAST_SHARE = 0.2  # a column of integers may hold fewer by chance
LEAST_IDS = 10  # a smaller difference in a sample may be chance


@dataclass(frozen=True, eq=False)
class References:
    """The distinct ids at the top of one column that refers to nodes. It has `rows` there, which may be all."""

    ids: pa.Array
    rows: int

    @classmethod
    def of(cls, cells: pa.Array) -> "References":
        top = cells[:SAMPLE_ROWS]
        return cls(top.cast(pa.string()).drop_null().unique(), len(top))


class Match(NamedTuple):
    """How many distinct ids a column of the node table holds, of how many. `is_whole` unless they are a sample."""

    held: int
    total: int
    is_whole: bool

    @property
    def share(self) -> float:
        return self.held / max(1, self.total)

    def is_far_better(self, other: "Match") -> bool:
        """Than another column's match of the same ids."""
        gain = self.held - other.held
        if gain < (1 if self.is_whole else LEAST_IDS):
            return False
        misses_far_fewer = FAR * (self.total - self.held) <= other.total - other.held
        holds_far_more = self.held >= FAR * other.held and self.share >= LEAST_SHARE and gain >= LEAST_IDS
        return misses_far_fewer or holds_far_more

    def is_beyond_doubt(self, other: "Match") -> bool:
        """For a column of small integers, which hold nearly any other's ids by chance."""
        return self.share > NEARLY_ALL and other.share < 0.5


class Matches:
    """Which of the `references` each of the node table's `columns` holds.

    Attributes:
        faulty: The columns that turned out to have an empty or repeated cell, and so cannot be the id.
    """

    def __init__(self, table: Table, columns: Sequence[int], references: Sequence[References]) -> None:
        self._ids = pa.concat_arrays([each.ids for each in references])
        stops = np.cumsum([len(each.ids) for each in references])
        self._places = {each: slice(stop - len(each.ids), stop) for each, stop in zip(references, stops, strict=True)}
        self._is_held = {column: np.zeros(len(self._ids), bool) for column in columns}
        self.faulty: set[int] = set()
        for rows in table.read(columns):
            for column, cells in zip(columns, rows.columns, strict=True):
                self._add(column, cells)

    def of(self, column: int | None, references: Sequence[References]) -> Match:
        """None stands for a column that holds nothing."""
        is_held = np.zeros(len(self._ids), bool) if column is None else self._is_held[column]
        return Match(
            held=sum(int(is_held[self._places[each]].sum()) for each in references),
            total=sum(len(each.ids) for each in references),
            is_whole=all(each.rows < SAMPLE_ROWS for each in references),
        )

    def _add(self, column: int, cells: pa.Array) -> None:
        try:
            index = IdIndex(as_ids(cells))
        except ValueError:
            self.faulty.add(column)
            return
        is_held = index.find(self._ids) != UNKNOWN
        if index.ids.null_count or len(index.repeats) or np.any(is_held & self._is_held[column]):
            self.faulty.add(column)
        self._is_held[column] |= is_held


def possible_ids(table: Table) -> list[int]:
    """The first few columns whose top could be ids."""
    columns = range(len(table.names))
    tops = table.top(columns, min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns)))
    return [column for column in columns if as_distinct_ids(tops[column])][:MAX_RIVALS]
