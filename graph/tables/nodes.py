"""The node table, read once and kept on disk, so that each column can be gone over whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sagehop.graph import store
from sagehop.graph.checks import MAX_NODES
from sagehop.graph.tables import roles
from sagehop.graph.tables.source import Table, is_text, shown
from sagehop.runtime import InputError

BATCH = 2048  # DuckDB's own unit of rows


class Nodes:
    """Rows keep their order, and a node's number is its row's.

    Attributes:
        ids: SQL for a relation of each node's `id`, as text, and its number `node`.
        skipped: Rows that were empty, or comments.
    """

    def __init__(self, table: Table, id_column: int, columns: list[int], folder: Path, group_bytes: int) -> None:
        self.table, self._path, self.count, self.skipped = table, table.database.scratch / "nodes.parquet", 0, 0
        self._spill(id_column, columns, group_bytes)
        if not 0 < self.count <= MAX_NODES:
            raise InputError(f"{table.label} has {self.count:,} rows, and may have 1 to {MAX_NODES:,}.")
        self._file = pq.ParquetFile(self._path)
        sizes = [self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self.starts = np.cumsum([0, *sizes]).tolist()
        self._relation = (
            f"read_parquet({table.database.link(self._path)}, file_row_number = true, hive_partitioning = false)"
        )
        self.ids = f"(SELECT id, file_row_number::INTEGER AS node FROM {self._relation})"
        self._check_ids(id_column)
        kind = table.type_of(id_column)
        kind = kind if pa.types.is_integer(kind) else pa.int64() if pa.types.is_floating(kind) else pa.string()
        store.write_ids(folder, (ids.cast(kind) for _, ids in self._groups("id")), kind)

    def column(self, column: int) -> "Column":
        return Column(self, column, roles.title(self.table, column), self._file.schema_arrow.field(f"c{column}").type)

    def has_id(self, text: str) -> bool:
        return bool(self.table.database.rows(f"SELECT 1 FROM {self.ids} WHERE id = ? LIMIT 1", text))

    def refuse_a_total(self) -> None:
        """For when the last row has no edge: a spreadsheet's row of totals is no node."""
        last = self.read("id", len(self.starts) - 2)[-1].as_py()
        if last.casefold().rstrip(":") in ("total", "totals", "grand total", "sum"):
            raise InputError(
                f"{self.table.place_of(self.count - 1)}: {shown(last)} looks like a row of totals. Remove it."
            )

    def count_distinct(self, column: int) -> int:
        return self.table.database.rows(f"SELECT count(DISTINCT c{column}) FROM {self._relation}")[0][0]

    def hashes(self, seed: int) -> np.ndarray:
        """A uint64 for each node, which depends on the seed and its id alone."""
        query = f"SELECT md5_number_lower('{seed:d}:' || id) FROM {self.ids}"
        return np.concatenate([batch[0].to_numpy() for batch in self.table.database.batches(query, 1 << 20)])

    def read(self, name: str, group: int) -> pa.Array:
        return self._file.read_row_group(group, [name], use_threads=False)[0].combine_chunks()

    def _groups(self, name: str) -> Iterator[tuple[int, pa.Array]]:
        return ((start, self.read(name, group)) for group, start in enumerate(self.starts[:-1]))

    def _spill(self, id_column: int, columns: list[int], group_bytes: int) -> None:
        table = self.table
        cells = [f"{roles.id_text(table, id_column)} AS id", *(f"{_plain(table, at)} AS c{at}" for at in columns)]
        filled = f"coalesce({', '.join(f'c{at}' for at in range(len(table.names)))}) IS NOT NULL"
        wanted = (
            f"{filled} AND NOT coalesce(c0 LIKE '# %' AND ({id_column} = 0 OR c{id_column} IS NULL), false)"
            if all(p.layout for p in table.parts)
            else "true"
        )
        with table.reading():
            reader = table.database.batches(
                f"SELECT {wanted} AS kept, {', '.join(cells)} FROM {table.relation()}", BATCH
            )
            options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            with pq.ParquetWriter(self._path, reader.schema.remove(0), **options) as writer:
                for group in _grouped(reader, group_bytes):
                    kept = (group if pc.all(group[0]).as_py() else group.filter(group[0])).remove_column(0)
                    self.count, self.skipped = self.count + len(kept), self.skipped + len(group) - len(kept)
                    if len(kept):
                        writer.write_table(kept, row_group_size=len(kept))

    def _check_ids(self, column: int) -> None:
        rows, name = self.table.database.rows, shown(roles.title(self.table, column))
        ((empty, first),) = rows(f"SELECT count(*), min(node) FROM {self.ids} WHERE id IS NULL")
        if empty:
            raise InputError(f"{self.table.place_of(first)}: the id in {name} is empty. Rows with no id: {empty:,}.")
        repeated = f"SELECT id, count(*) - 1 AS extra, min(node) AS first FROM {self.ids} GROUP BY id HAVING extra > 0"
        ((count, value, first),) = rows(f"SELECT sum(extra), arg_min(id, first), min(first) FROM ({repeated})")
        if count:
            ((again,),) = rows(f"SELECT min(node) FROM {self.ids} WHERE id = ? AND node > ?", value, first)
            raise InputError(
                f"{self.table.place_of(again)}: the id {shown(value)} is repeated, from {self.table.place_of(first)}. "
                f"Rows that repeat an id: {count:,}. If {name} is not the id, name the column with --id."
            )


@dataclass(frozen=True)
class Column:
    """Its type is float64, a 64-bit integer, bool, text, or a list of one of those."""

    nodes: Nodes
    index: int
    name: str
    kind: pa.DataType

    def chunks(self) -> Iterator[tuple[int, pa.Array]]:
        """(first row, cells) of each group of rows."""
        return self.nodes._groups(f"c{self.index}")

    def chunk(self, group: int) -> pa.Array:
        return self.nodes.read(f"c{self.index}", group)

    def refuse(self, faults: Iterator[tuple[int, pa.Array, np.ndarray]], problem: str, fix: str = "") -> None:
        """Raise if any of these (first row, cells, mask) marks a cell."""
        found = [
            (start + int(bad.argmax()), cells[int(bad.argmax())], int(bad.sum()))
            for start, cells, bad in faults
            if bad.any()
        ]
        if found:
            self.fail(
                found[0][0], found[0][1].as_py(), f"{problem}. Cells like it: {sum(n for *_, n in found):,}. {fix}"
            )

    def fail(self, row: int, value: object, problem: str) -> NoReturn:
        raise InputError(f"{self.nodes.table.place_of(row)}: {shown(value)} in {shown(self.name)} {problem.strip()}")


def _plain(table: Table, column: int) -> str:
    """SQL for the column in one of the few types that the encoders take."""
    kind, suffix = table.type_of(column), ""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind, suffix = kind.value_type, "[]"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return f"c{column}::DOUBLE{suffix}"
    if pa.types.is_integer(kind):
        return f"c{column}::{'UBIGINT' if kind == pa.uint64() else 'BIGINT'}{suffix}"
    if pa.types.is_boolean(kind):
        return f"c{column}::BOOLEAN{suffix}"
    return f"nullif(c{column}::VARCHAR, '')" if not suffix else f"c{column}::VARCHAR[]"


def is_usable(kind: pa.DataType) -> bool:
    """Whether a column of this type can become features."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return not pa.types.is_nested(kind.value_type) and is_usable(kind.value_type)
    return (
        is_text(kind) or pa.types.is_decimal(kind) or (pa.types.is_primitive(kind) and not pa.types.is_temporal(kind))
    )


def _grouped(reader: pa.RecordBatchReader, size: int) -> Iterator[pa.Table]:
    held, total = [], 0
    for batch in reader:
        held.append(batch)
        if (total := total + batch.get_total_buffer_size()) >= size:
            yield pa.Table.from_batches(held)
            held, total = [], 0
    yield pa.Table.from_batches(held, reader.schema)
