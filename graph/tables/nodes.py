"""The node table, read once and kept on disk, so that each column can be gone over whole."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph import store
from sagehop.graph.checks import MAX_NODES
from sagehop.graph.tables.cells import INTEGER, as_plain, has, mask
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.numbers import is_given
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.spill import Spill
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError

TOTALS = ("total", "totals", "grand total", "sum")
INT64 = r"^(0|-?[1-9]\d{0,17})$"  # text that is the same again after a cast to int64
FLOAT = r"^-?\d+(\.0+|(\.\d+)?[eE]\+\d+)$"
IDS_AT_ONCE = 1 << 20
UNLIKE_THE_IDS = "It is unlike the other ids, so it is not added. List it among the nodes, or pass --drop-dangling."


class Nodes:
    """Rows keep their order, and a node's number is its row's. Nodes that are added follow them.

    Attributes:
        index: The ids.
        listed: How many of the nodes are rows of the table.
    """

    def __init__(self, table: Table, id_column: int, columns: Sequence[int], scratch: Path) -> None:
        self.table = table
        self._id_column = id_column
        schema = pa.schema([("number", pa.int64()), *((str(column), table.type_of(column)) for column in columns)])
        ids: list[pa.Array] = []
        self._spill = Spill(scratch / "nodes.arrow", schema, self._batches(columns, schema, ids))
        self._part_rows = [part.counts.rows for part in table.parts]
        joined = pa.chunked_array(ids, pa.string()).cast(pa.large_string()).combine_chunks()
        ids.clear()  # before the index makes its own copy
        self.listed = len(joined)
        self._set_ids(joined)
        self._check_ids()

    @property
    def count(self) -> int:
        return len(self.index.ids)

    def add(self, ids: pa.Array) -> None:
        """New nodes, whose cells are all missing."""
        self._set_ids(pa.concat_arrays([self.index.ids, ids.cast(pa.large_string())]))

    def find(self, ids: pa.Array, place: Callable[[int], str]) -> np.ndarray:
        """Each id's node, or UNKNOWN. An id that may have been rounded is refused, lest it be dropped or added."""
        nodes = self.index.find(ids)
        unknown = np.flatnonzero(nodes == UNKNOWN)
        if len(unknown) and self.index.are_integers:
            floats = unknown[has(self.index.respelled(ids.take(unknown)), FLOAT)]
            if len(floats):
                row = floats[0]
                raise Mismatch(
                    f"{place(row)}: the id {shown(ids[row])} was written as a float, and may have been rounded.",
                    "Save ids as integers or text.",
                )
        return nodes

    def new_ids(self, unknown: pa.Array, header: Sequence[str] = ()) -> pa.Array:
        """Those that may be added, spelled as the nodes' ids are.

        Not NA, which would become a hub, nor a word of a stray header, comment or total. Those stay dangling.
        """
        ids = self.index.respelled(unknown.unique())
        if self.index.are_integers:
            return ids.filter(has(ids, INTEGER))
        is_stray = mask(pc.is_in(pc.utf8_lower(ids), pa.array(["", *(name.lower() for name in header)])))
        if not self.index.any_starts_with("#"):
            is_stray |= has(ids, "^#")
        return ids.filter(is_given(ids) & ~is_stray)

    def cells(self, column: int) -> pa.ChunkedArray:
        """One for each node."""
        cells = self._spill.table[str(column)]
        if self.count == self.listed:
            return cells
        return pa.chunked_array([*cells.chunks, pa.nulls(self.count - self.listed, cells.type)])

    def place_of(self, node: int) -> str:
        row = node
        for part, rows in zip(self.table.parts, self._part_rows, strict=True):
            if row < rows:
                return part.place(self._spill.table["number"][node].as_py())
            row -= rows
        return f"The added node {shown(self.index.ids[node])}"

    def release_pages(self) -> None:
        self._spill.release_pages()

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

    def _batches(self, columns: Sequence[int], schema: pa.Schema, ids: list[pa.Array]) -> Iterator[pa.RecordBatch]:
        """Each row's line or row number, and these columns. It adds the rows' ids to `ids`."""
        for rows in self.table.read([self._id_column, *columns]):
            id_cells, *others = rows.columns
            ids.append(self.table.ids_in(id_cells, self._id_column))
            plain = [as_plain(cells, kind) for cells, kind in zip(others, schema.types[1:], strict=True)]
            yield pa.record_batch([pa.array(rows.numbers), *plain], schema=schema)

    def _set_ids(self, ids: pa.Array) -> None:
        if not 0 < len(ids) <= MAX_NODES:
            raise InputError(f"{self.table.label} has {len(ids):,} rows, and may have 1 to {MAX_NODES:,}.")
        self.index = IdIndex(ids)

    def _check_ids(self) -> None:
        ids = self.index.ids
        repeats = self.index.repeats
        name = shown(self.table.title(self._id_column))
        cure = f"If {name} is not the id, name the column with --id."
        if ids.null_count:
            first = ids.is_null().index(True).as_py()
            fact = f"{self.place_of(first)}: the id in {name} is empty. Rows with no id: {ids.null_count:,}."
            raise Mismatch(fact, cure)
        if len(repeats):
            originals = self.index.find(ids.take(repeats))
            again = repeats[originals.argmin()]
            raise Mismatch(
                f"{self.place_of(again)}: the id {shown(ids[again])} is repeated, from "
                f"{self.place_of(originals.min())}. Rows that repeat an id: {len(repeats):,}.",
                cure,
            )
