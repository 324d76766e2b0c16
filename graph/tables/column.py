"""One column of the node table, which is gone over a chunk at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.names import shown
from sagehop.graph.tables.nodes import Nodes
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
    """A cell for each node, of a `plain_type`. `is_blank` marks further cells that are read as null."""

    name: str
    is_categorical: bool
    cells: pa.ChunkedArray
    origin: Origin
    is_blank: Callable[[pa.Array], np.ndarray] | None = None

    @classmethod
    def of(cls, nodes: Nodes, column: int) -> "Column":
        return cls(nodes.table.title(column), nodes.table.is_categorical(column), nodes.cells(column), nodes)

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
            return self._read_scattered(nodes)
        cells = pa.concat_arrays(self.cells[nodes].chunks)
        self.origin.release_pages()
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
                f"{self.origin.place_of(node)}: {shown('' if value is None else value)} in {shown(self.name)} "
                f"{problem}. Cells like it: {np.count_nonzero(is_faulty):,}. {fix}".strip()
            )

    def _read_scattered(self, nodes: np.ndarray) -> pa.Array:
        starts = range(0, len(self.cells), self.chunk_rows)
        nodes_by_chunk = np.split(nodes, np.searchsorted(nodes, starts[1:]))
        pieces = zip(self.chunks(), starts, nodes_by_chunk, strict=True)
        return pa.concat_arrays([chunk.take(wanted - start) for chunk, start, wanted in pieces])
