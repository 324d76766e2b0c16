"""The node table, read once and kept on disk, so that each column can be gone over whole."""

import dataclasses
import functools
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sagehop.graph import store
from sagehop.graph.checks import MAX_NODES
from sagehop.graph.tables.cells import as_plain, has
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.reading import Table
from sagehop.runtime import InputError

CHUNK_BYTES = 1 << 23  # of one column, which the slowest steps hold ten times over
TOTALS = ("total", "totals", "grand total", "sum")

Selection = slice | np.ndarray  # consecutive nodes, or rising numbers of nodes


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

    def column(self, column: int) -> "Column":
        cells = self._spilled[str(column)]
        if self.count > self.listed:
            cells = pa.chunked_array([*cells.chunks, pa.nulls(self.count - self.listed, cells.type)])
        return Column(self.table.title(column), self.table.is_categorical(column), cells, self)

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
        """Integers stay integers, if the table's format had them so."""
        ids = self.index.ids
        own = self.table.parts[0].types[self._id_column]
        own = own.value_type if pa.types.is_dictionary(own) else own
        kind = pa.string()
        if pa.types.is_integer(own) or pa.types.is_floating(own):
            is_alike = len(self.table.parts) == 1 and self.count == self.listed and pa.types.is_integer(own)
            if is_alike or has(ids, r"^(0|-?[1-9]\d{0,17})$").all():
                kind = own if is_alike else pa.int64()
        step = 1 << 20
        store.write_ids(folder, (ids[start : start + step].cast(kind) for start in range(0, len(ids), step)), kind)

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
        ids, repeats = self.index.ids, self.index.repeats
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


@dataclass(frozen=True)
class Column:
    """A cell for each node, of a `plain_type`. `is_blank` marks further cells that are read as null."""

    name: str
    is_categorical: bool
    cells: pa.ChunkedArray
    nodes: Nodes
    is_blank: Callable[[pa.Array], np.ndarray] | None = None

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type)

    @property
    def holds_lists(self) -> bool:
        return pa.types.is_list(self.cells.type)

    @functools.cached_property
    def chunk_rows(self) -> int:
        return 1 + CHUNK_BYTES * len(self.cells) // max(self.cells.nbytes, 8 * len(self.cells))

    def blanking(self, is_blank: Callable[[pa.Array], np.ndarray]) -> "Column":
        return dataclasses.replace(self, is_blank=is_blank)

    def read(self, nodes: Selection) -> pa.Array:
        if not isinstance(nodes, slice):
            starts = range(0, len(self.cells), self.chunk_rows)
            groups = np.split(nodes, np.searchsorted(nodes, starts[1:]))
            pieces = zip(self.chunks(), starts, groups, strict=True)
            return pa.concat_arrays([chunk.take(group - start) for chunk, start, group in pieces])
        cells = pa.concat_arrays(self.cells[nodes].chunks)
        self.nodes.release_pages()
        if self.is_blank is None:
            return cells
        return cells.take(pa.array(np.arange(len(cells)), mask=self.is_blank(cells)))

    def chunks(self) -> Iterator[pa.Array]:
        step = self.chunk_rows
        return (self.read(slice(start, start + step)) for start in range(0, len(self.cells), step))

    def map(self, function: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """The function's value for every node."""
        return np.concatenate([function(cells) for cells in self.chunks()])

    def refuse(self, is_faulty: np.ndarray, problem: str, fix: str = "") -> None:
        """Raise if any node is marked."""
        if is_faulty.any():
            node = int(is_faulty.argmax())
            value = self.cells[node].as_py()
            raise InputError(
                f"{self.nodes.place_of(node)}: {shown('' if value is None else value)} in {shown(self.name)} "
                f"{problem}. Cells like it: {np.count_nonzero(is_faulty):,}. {fix}".strip()
            )
