"""The node table, read once and kept on disk, so that each column can be gone over whole."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from sagehop.graph import store
from sagehop.graph.checks import MAX_NODES
from sagehop.graph.tables.cells import as_plain, has
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.reading import Table
from sagehop.runtime import InputError

TOTALS = ("total", "totals", "grand total", "sum")
INT64 = r"^(0|-?[1-9]\d{0,17})$"  # text that is the same again after a cast to int64
IDS_AT_ONCE = 1 << 20


class Nodes:
    """Rows keep their order, and a node's number is its row's. Nodes that are added follow them.

    Attributes:
        index: The ids.
        listed: How many of the nodes are rows of the table.
    """

    def __init__(self, table: Table, id_column: int, columns: Sequence[int], scratch: Path) -> None:
        self.table = table
        self._id_column = id_column
        ids = self._spill(columns, scratch / "nodes.arrow")
        self.listed = len(ids)
        with (scratch / "nodes.arrow").open("rb") as file:
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._spilled = pa.ipc.open_file(pa.py_buffer(self._mapped)).read_all()
        self._set_ids(ids)
        self._check_ids()

    @property
    def count(self) -> int:
        return len(self.index.ids)

    def add(self, ids: pa.Array) -> None:
        """New nodes, whose cells are all missing."""
        self._set_ids(pa.concat_arrays([self.index.ids, ids.cast(pa.large_string())]))

    def cells(self, column: int) -> pa.ChunkedArray:
        """One for each node."""
        cells = self._spilled[str(column)]
        if self.count == self.listed:
            return cells
        return pa.chunked_array([*cells.chunks, pa.nulls(self.count - self.listed, cells.type)])

    def place_of(self, node: int) -> str:
        row = node
        for part, rows in zip(self.table.parts, self._part_rows, strict=True):
            if row < rows:
                return part.place(self._spilled["number"][node].as_py())
            row -= rows
        return f"The added node {shown(self.index.ids[node])}"

    def release_pages(self) -> None:
        """Else the pages that were read of the file would count as our memory."""
        self._mapped.madvise(mmap.MADV_DONTNEED)

    def refuse_a_total(self) -> None:
        """For when the last row has no edge: a spreadsheet's row of totals is no node."""
        last = self.index.ids[self.listed - 1].as_py()
        if last.casefold().rstrip(":") in TOTALS:
            raise InputError(f"{self.place_of(self.listed - 1)}: {shown(last)} looks like a row of totals. Remove it.")

    def write_ids(self, folder: Path) -> None:
        ids = self.index.ids
        kind = self._stored_id_type()
        chunks = (ids[start : start + IDS_AT_ONCE].cast(kind) for start in range(0, len(ids), IDS_AT_ONCE))
        store.write_ids(folder, chunks, kind)

    def _stored_id_type(self) -> pa.DataType:
        """Integers stay integers, if the table's format had them so."""
        given = self.table.parts[0].types[self._id_column]
        if pa.types.is_dictionary(given):
            given = given.value_type
        all_have_that_type = len(self.table.parts) == 1 and self.count == self.listed
        if pa.types.is_integer(given) and all_have_that_type:
            return given
        were_numbers = pa.types.is_integer(given) or pa.types.is_floating(given)
        return pa.int64() if were_numbers and has(self.index.ids, INT64).all() else pa.string()

    def _spill(self, columns: Sequence[int], path: Path) -> pa.Array:
        """Writes the columns and each row's line or row number, and returns the ids."""
        table = self.table
        kinds = [table.type_of(column) for column in columns]
        schema = pa.schema([("number", pa.int64()), *zip(map(str, columns), kinds, strict=True)])
        ids = []
        with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
            for rows in table.read([self._id_column, *columns]):
                id_cells, *others = rows.columns
                ids.append(table.ids_in(id_cells, self._id_column))
                plain = [as_plain(cells, kind) for cells, kind in zip(others, kinds, strict=True)]
                writer.write_batch(pa.record_batch([pa.array(rows.numbers), *plain], schema=schema))
        self._part_rows = [part.counts.rows for part in table.parts]
        return pa.chunked_array(ids, pa.string()).cast(pa.large_string()).combine_chunks()

    def _set_ids(self, ids: pa.Array) -> None:
        if not 0 < len(ids) <= MAX_NODES:
            raise InputError(f"{self.table.label} has {len(ids):,} rows, and may have 1 to {MAX_NODES:,}.")
        self.index = IdIndex(ids)

    def _check_ids(self) -> None:
        ids = self.index.ids
        repeats = self.index.repeats
        name = shown(self.table.title(self._id_column))
        if ids.null_count:
            first = ids.is_null().index(True).as_py()
            raise InputError(f"{self.place_of(first)}: the id in {name} is empty. Rows with no id: {ids.null_count:,}.")
        if len(repeats):
            originals = self.index.find(ids.take(repeats))
            again = repeats[originals.argmin()]
            raise InputError(
                f"{self.place_of(again)}: the id {shown(ids[again])} is repeated, from "
                f"{self.place_of(originals.min())}. Rows that repeat an id: {len(repeats):,}. "
                f"If {name} is not the id, name the column with --id."
            )
