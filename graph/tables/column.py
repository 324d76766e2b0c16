"""One column of a table of nodes or labels, which is gone over a chunk at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.names import shown
from sagehop.runtime import InputError

CHUNK_BYTES = 1 << 23  # of one column, which the slowest steps hold ten times over
FEATURE_FILE = "feature-file"  # its name where a column's is asked for

Selection = slice | np.ndarray  # consecutive nodes, or rising numbers of nodes


class Origin(Protocol):
    """Where a column's cells were read, and are kept."""

    def place_of(self, node: int) -> str: ...

    def release_pages(self) -> None: ...


@dataclass(frozen=True)
class Column:
    """A cell for each node, of a `plain_type` or of dates.

    Attributes:
        is_blank: Marks further cells that are read as null.
        only: A mask of `cells`. With it, the column has just those, and its nodes are numbered among them.
    """

    name: str
    is_categorical: bool
    cells: pa.ChunkedArray
    origin: Origin
    is_blank: Callable[[pa.Array], np.ndarray] | None = None
    only: np.ndarray | None = None

    @functools.cached_property
    def count(self) -> int:
        return len(self.cells) if self.only is None else int(np.count_nonzero(self.only))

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

    def among(self, only: np.ndarray | None) -> "Column":
        """With None, the whole of it."""
        return dataclasses.replace(self, only=only)

    def read(self, nodes: Selection) -> pa.Array:
        if self.only is not None:
            return self._read_scattered(np.flatnonzero(self.only)[nodes])
        return self._read_consecutive(nodes) if isinstance(nodes, slice) else self._read_scattered(nodes)

    def chunks(self) -> Iterator[pa.Array]:
        for rows in self._slices():
            if self.only is None:
                yield self._read_consecutive(rows)
            elif self.only[rows].any():
                yield self._read_consecutive(rows).filter(self.only[rows])

    def numbered_chunks(self) -> Iterator[tuple[int, pa.Array]]:
        """Each chunk of a whole column, after its first row's number."""
        return ((rows.start, self._read_consecutive(rows)) for rows in self._slices())

    def places_from(self, start: int) -> Callable[[int], str]:
        """Where each row is of the chunk that has this start."""
        return lambda row: self.origin.place_of(start + row)

    def map(self, function: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """The function's value for every node."""
        return np.concatenate([function(cells) for cells in self.chunks()])

    def refuse(self, is_faulty: np.ndarray, problem: str, fix: str = "") -> None:
        """Raise if any node is marked."""
        if is_faulty.any():
            node = int(is_faulty.argmax())
            if self.only is not None:
                node = int(np.flatnonzero(self.only)[node])
            value = self.cells[node].as_py()
            raise InputError(
                f"{self.origin.place_of(node)}: {shown('' if value is None else value)} in {shown(self.name)} "
                f"{problem}. Cells like it: {np.count_nonzero(is_faulty):,}. {fix}".strip()
            )

    def _slices(self) -> list[slice]:
        return [slice(start, start + self.chunk_rows) for start in range(0, len(self.cells), self.chunk_rows)]

    def _read_consecutive(self, rows: slice) -> pa.Array:
        cells = pa.concat_arrays(self.cells[rows].chunks)
        self.origin.release_pages()
        if self.is_blank is None:
            return cells
        return cells.take(pa.array(np.arange(len(cells)), mask=self.is_blank(cells)))

    def _read_scattered(self, rows: np.ndarray) -> pa.Array:
        chunks = self._slices()
        rows_by_chunk = np.split(rows, np.searchsorted(rows, [chunk.start for chunk in chunks[1:]]))
        pieces = zip(chunks, rows_by_chunk, strict=True)
        return pa.concat_arrays([self._read_consecutive(chunk).take(wanted - chunk.start) for chunk, wanted in pieces])
