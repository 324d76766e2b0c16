"""An edge table's columns other than its ends."""

from typing import NamedTuple

import pyarrow as pa

from sagehop.graph.tables.cells import as_plain
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.reading import Rows, Table
from sagehop.runtime import InputError


def attribute_named(table: Table, name: str, flag: str) -> int:
    """In a table with no header, a column is named by its number from 1."""
    if any(table.names):
        return table.named(name, flag)
    numbers = [str(column + 1) for column in range(len(table.names))]
    if name not in numbers:
        raise InputError(f"{table.label} has no header, so {flag} takes a column's number, up to {numbers[-1]}.")
    return numbers.index(name)


def as_column(title: str, cells: pa.Array, kind: pa.DataType, rows: Rows) -> Column:
    """One block's cells, in their plain type `kind`."""
    return Column(title, False, pa.chunked_array([as_plain(cells, kind)]), _Block(rows))


class _Block(NamedTuple):
    """The `Origin` of one block's cells."""

    rows: Rows

    def place_of(self, node: int) -> str:
        return self.rows.place(node)

    def release_pages(self) -> None:
        """They are in memory."""
