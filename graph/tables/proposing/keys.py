"""Each table's own ids, and which other columns' values are among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.names import plain_name
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.samples import SCANNED_ROWS, ColumnSample, TableSample

SPARSE = 100  # integer ids that fill under one in so many of their range are not matched by chance
MARGIN = 0.1  # of the range of integer ids


@dataclass(frozen=True, eq=False)
class Key:
    """A table's column of ids.

    Attributes:
        found: The probes of all the tables' columns that are among the ids.
        is_scanned: Whether all the ids were seen. If not, a value that was not found may be one all the same.
        count: The ids that were seen.
        low, high: The least and the greatest, if they are integers.
    """

    table: TableSample
    column: ColumnSample
    found: pa.Array
    is_scanned: bool
    count: int
    low: float
    high: float

    @classmethod
    def scanned(cls, table: TableSample, column: ColumnSample, probes: pa.Array) -> "Key":
        is_found = np.zeros(len(probes), bool)
        count = 0
        low = np.inf
        high = -np.inf
        for ids in table.scan(column):
            is_found[pc.index_in(ids, probes).drop_null().to_numpy()] = True
            count += len(ids)
            if column.is_integers:
                values = ColumnSample(column.name, ids).numbers
                low = values.min(initial=low)
                high = values.max(initial=high)
            if count > SCANNED_ROWS:
                break
        return cls(table, column, probes.filter(is_found), count <= SCANNED_ROWS, count, low, high)

    def share_of(self, column: ColumnSample) -> float:
        """Of that column's distinct values, those that are ids here."""
        return pc.is_in(column.probes, self.found).true_count / max(1, len(column.probes))

    def matches_by_chance(self) -> bool:
        """Whether any small integers would be among the ids."""
        return self.column.is_integers and self.high - self.low < SPARSE * self.count and self.low < SPARSE * self.count

    def is_spanned_by(self, column: ColumnSample) -> bool:
        """Whether that column's integers reach from about the least id to about the greatest."""
        margin = MARGIN * (self.high - self.low)
        values = column.numbers
        return len(values) > 0 and values.min() <= self.low + margin and values.max() >= self.high - margin


def find_keys(tables: Sequence[TableSample], label_table: TableSample | None) -> dict[TableSample, Key]:
    """For the tables that have ids of their own. A table of labels has none."""
    columns = {table: _own_ids(table, tables) for table in tables if table is not label_table}
    claims = {table: column for table, column in columns.items() if column is not None}
    probes = pa.concat_arrays([column.probes for table in tables for column in table.columns]).unique()
    return {
        table: Key.scanned(table, column, probes) for table, column in claims.items() if _owns(table, column, claims)
    }


def _own_ids(table: TableSample, tables: Sequence[TableSample]) -> ColumnSample | None:
    """The column named id, or after the table, or else a first column that differs in every row."""

    def is_anothers(column: ColumnSample) -> bool:
        own = words.affinity(column.name, table.name)
        return any(words.affinity(column.name, other.name) > own for other in tables)

    def is_an_end(column: ColumnSample) -> bool:
        is_the_tables_name = not words.subject(column.name) and words.affinity(column.name, table.name) == 3
        return words.is_named_as_end(column.name) and not is_the_tables_name

    candidates = [
        column
        for column in table.columns
        if _tells_rows_apart(column, table) and not is_an_end(column) and not is_anothers(column)
    ]
    for column in candidates:
        if words.is_bare_id(column.name):
            return column
    named = max(candidates, key=lambda column: words.affinity(column.name, table.name), default=None)
    if named and words.affinity(named.name, table.name) and not _has_a_twin(named, table):
        return named
    first = table.columns[0]
    if first in candidates and not _has_a_twin(first, table):
        return first
    return next((column for column in candidates if column.is_unique and _is_a_link_target(column, tables)), None)


def _tells_rows_apart(column: ColumnSample, table: TableSample) -> bool:
    """One that is plainly named as the table's ids may have many repeats, which the import will then name."""
    is_named = words.is_bare_id(column.name) or words.affinity(column.name, table.name) == 3
    return column.is_nearly_unique or (is_named and 2 * len(column.distinct) > table.rows)


def _has_a_twin(column: ColumnSample, table: TableSample) -> bool:
    """As `user1` has in `user2`."""
    *stem, last = words.words_of(column.name) or ("",)
    others = (words.words_of(other.name) for other in table.columns if other is not column)
    return last in words.PAIR_WORDS and any(list(other[:-1]) == stem for other in others)


def _is_a_link_target(column: ColumnSample, tables: Sequence[TableSample]) -> bool:
    """Whether it holds text, and another table's column of the same name repeats it, as with `sku`."""
    namesakes = (table.column(column.name) for table in tables)
    repeats = any(other and other.may_hold_ids and not other.is_nearly_unique for other in namesakes)
    return repeats and (words.is_named_as_id(column.name) or not column.is_integers)


def _owns(table: TableSample, column: ColumnSample, claims: dict[TableSample, ColumnSample]) -> bool:
    """Of tables whose ids have one name and the same values, one has the nodes, and the others link to it."""
    if words.is_bare_id(column.name):
        return True

    def is_rival(other: ColumnSample) -> bool:
        is_namesake = plain_name(other.name) == plain_name(column.name)
        is_telling = words.is_named_as_id(column.name) or not column.is_integers
        return is_namesake and is_telling and 2 * pc.is_in(column.distinct, other.distinct).true_count > table.rows

    def merit(rival: TableSample) -> tuple[int, int, int]:
        return words.affinity(column.name, rival.name), rival.rows, len(rival.columns)

    rivals = [rival for rival, other in claims.items() if rival is table or is_rival(other)]
    return max(rivals, key=merit) is table
