"""Parquet and Arrow files, and data frames: parts whose columns have types of their own."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sagehop.graph.tables.reading import files
from sagehop.graph.tables.reading.part import Part, Rows, block_size
from sagehop.runtime import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_BATCH_ROWS = 1 << 18


class ColumnarPart(Part):
    """pandas keeps in the metadata which columns are categories, and an index that is a range."""

    unit = "row"

    def __init__(self, label: str, schema: pa.Schema, height: int, size: int) -> None:
        metadata = schema.pandas_metadata or {}
        self._stored = schema.names
        self._height = height
        self._batch_rows = min(MAX_BATCH_ROWS, 1 + block_size(len(schema)) * height // max(1, size))
        self._ranges = [
            index
            for index in metadata.get("index_columns", ())
            if isinstance(index, dict) and index["name"] not in (None, *self._stored)
        ]
        names = [*self._stored, *(str(index["name"]) for index in self._ranges)]
        super().__init__(label, names, [*schema.types, *[pa.int64()] * len(self._ranges)])
        declared = {
            column["field_name"] for column in metadata.get("columns", ()) if column["pandas_type"] == "categorical"
        }
        self.categorical = frozenset(
            column
            for column, field in enumerate(schema)
            if pa.types.is_dictionary(field.type) or field.name in declared
        )

    def read(self, columns: Sequence[int]) -> Iterator[Rows]:
        self.counts.lines = self._height
        stored = [column for column in columns if column < len(self._stored)] or [0]  # one is needed to count the rows
        done = 0
        for arrays in self._arrays(stored):
            positions = done + np.arange(len(arrays[0]))
            cells = dict(zip(stored, arrays, strict=True))
            for column, index in enumerate(self._ranges, len(self._stored)):
                cells[column] = pa.array(index["start"] + index["step"] * positions)
            yield Rows(self, [cells[column] for column in columns], positions + 1)
            done += len(positions)

    @abstractmethod
    def _arrays(self, columns: list[int]) -> Iterable[list[pa.Array]]:
        """These columns of each batch of rows."""


class ParquetPart(ColumnarPart):
    def __init__(self, path: Path) -> None:
        self._path = path
        with files.reporting(path), path.open("rb") as opened, pq.ParquetFile(opened) as file:
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            size = sum(group.total_byte_size for group in groups)
            super().__init__(str(path), file.schema_arrow, file.metadata.num_rows, size)

    def _arrays(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        names = [self._stored[column] for column in columns]
        options = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
        with files.reporting(self._path), pq.ParquetFile(pa.OSFile(str(self._path)), **options) as file:
            for batch in file.iter_batches(self._batch_rows, columns=names):
                yield batch.select(names).columns


class ArrowPart(ColumnarPart):
    """Also known as Feather."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with files.reporting(path):
            self._file = pa.ipc.open_file(pa.OSFile(str(path)))
            height = sum(len(batch) for batch in self._batches())
            super().__init__(str(path), self._file.schema, height, path.stat().st_size)

    def _arrays(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        with files.reporting(self._path):
            yield from (batch.select(columns).columns for batch in self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        return map(self._file.get_batch, range(self._file.num_record_batches))


class FramePart(ColumnarPart):
    def __init__(self, frame: object, what: str) -> None:
        is_pandas = hasattr(frame, "reset_index") and hasattr(frame, "columns")
        try:
            self._table = _from_pandas(frame) if is_pandas else pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{what.capitalize()} must be a path or a data frame with one type in each column: {error}"
            ) from error
        super().__init__(what, self._table.schema, len(self._table), self._table.get_total_buffer_size())

    def _arrays(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in self._table.select(columns).to_batches(self._batch_rows))


def _from_pandas(frame: "pd.DataFrame") -> pa.Table:
    """Its index goes first, as in `to_csv`."""
    index = [str(name or "") for name in frame.index.names if name not in frame.columns or name is None]
    flat = frame.reset_index(drop=not index, allow_duplicates=True)
    columns = [_from_series(series) for _, series in flat.items()]
    return pa.table(columns, [*index, *map(str, frame.columns)])


def _from_series(series: "pd.Series") -> pa.Array:
    """A column of mixed types becomes the text that a CSV file would have."""
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in series)  # NumPy prints them short
        return pa.array(list(map(str, cells)), pa.string(), mask=series.isna().to_numpy())
