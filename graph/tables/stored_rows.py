"""A table of nodes or labels, read once and kept on disk, so that each column can be gone over whole."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from sagehop.graph.tables.cells import as_plain
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.spill import Spill


class StoredRows:
    """Rows keep their order. `columns` are kept in their plain types, and `links` as the text of ids.

    Attributes:
        count: The table's rows.
        added: How many further rows a `column` has, whose cells are all missing.
    """

    def __init__(
        self, table: Table, id_column: int | None, columns: Sequence[int], links: Sequence[int], file: Path
    ) -> None:
        self.table = table
        self.added = 0
        self._ids: list[pa.Array] = []
        fields = [(str(column), _decoded_type(table.type_of(column))) for column in columns]
        schema = pa.schema([("number", pa.int64()), *fields, *((str(link), pa.string()) for link in links)])
        self._spill = Spill(file, schema, self._batches(id_column, columns, links, schema))
        self._part_rows = [part.counts.rows for part in table.parts]
        self.count = sum(self._part_rows)

    def take_ids(self) -> pa.Array:
        """Those in `id_column`. It gives them once, so that they are not held twice."""
        joined = pa.chunked_array(self._ids, pa.string()).cast(pa.large_string()).combine_chunks()
        self._ids = []
        return joined

    def column(self, place: int, with_added: bool = True) -> Column:
        cells = self._spill.table[str(place)]
        if self.added and with_added:
            cells = pa.chunked_array([*cells.chunks, pa.nulls(self.added, cells.type)])
        return Column(self.table.title(place), self.table.is_categorical(place), cells, self)

    def place_of(self, node: int) -> str:
        row = node
        for part, rows in zip(self.table.parts, self._part_rows, strict=True):
            if row < rows:
                return part.place(self._spill.table["number"][node].as_py())
            row -= rows
        return f"A node that was added to {self.table.label}"

    def release_pages(self) -> None:
        self._spill.release_pages()

    def _batches(
        self, id_column: int | None, columns: Sequence[int], links: Sequence[int], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """Each row's line or row number, and its cells."""
        table = self.table
        wanted = [column for column in dict.fromkeys([id_column, *columns, *links]) if column is not None]
        for rows in table.read(wanted):
            cells = dict(zip(wanted, rows.columns, strict=True))
            if id_column is not None:
                self._ids.append(table.ids_in(cells[id_column], id_column))
            plain = [as_plain(cells[column], schema.field(str(column)).type) for column in columns]
            linked = [table.ids_in(cells[link], link) for link in links]
            yield pa.record_batch([pa.array(rows.numbers), *plain, *linked], schema=schema)


def _decoded_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
