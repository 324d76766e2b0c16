"""An adjacency matrix in Matrix Market's coordinate format. An entry is an edge from its row to its column."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.reading import files
from sagehop.graph.tables.reading.delimited import DelimitedPart
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.layout import Layout
from sagehop.graph.tables.reading.part import Rows
from sagehop.graph.tables.reading.records import SPACES
from sagehop.runtime import InputError

VALUE_COLUMNS = {"pattern": [], "complex": ["real", "imaginary"]}


class MatrixMarketPart(DelimitedPart):
    """The format counts from 1. Where the ids count from 0, as after SciPy's `mmwrite`, they are matched so."""

    def __init__(self, path: Path, expected: Expected) -> None:
        banner, size_line, sizes = _top_of(path)
        found = re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\d+)\s*", sizes)
        is_edges = expected.ids is not None or expected.brings_ids
        if not is_edges or banner[1:3] != ["matrix", "coordinate"] or len(banner) != 5 or not found:
            raise InputError(
                f"{path} is a Matrix Market file, which is read only as edges, with a banner of the coordinate format."
            )
        size, columns, entries = map(int, found.groups())
        self._entries = entries
        if size != columns:
            raise InputError(f"{path} is a matrix of {size:,} by {columns:,}. An adjacency matrix is square.")
        self._from_zero = bool(expected.count_ids(["0"]))
        if not expected.brings_ids and self._from_zero == bool(expected.count_ids([str(size)])):
            ends = f"both the ids 0 and {size}" if self._from_zero else f"neither the id 0 nor {size}"
            raise InputError(
                f"{path} is a Matrix Market file of {size:,} rows, and the nodes have {ends}, so its first row "
                "could be either node 0 or node 1. List the first and the last row's nodes, and none beyond them."
            )
        header = ["source", "target", *VALUE_COLUMNS.get(banner[3], ["value"])]
        super().__init__(path, Layout(SPACES, header, header_lines=1, first_line=size_line + 1), expected)
        self.symmetric = banner[4] != "general"

    def read(self, columns: Sequence[int]) -> Iterator[Rows]:
        entries = 0
        for rows in super().read(columns):
            entries += len(rows.numbers)
            pairs = zip(columns, rows.columns, strict=True)
            yield rows._replace(columns=[self._as_ids(cells) if column < 2 else cells for column, cells in pairs])
        if entries != self._entries:
            raise InputError(f"{self.label} says that it has {self._entries:,} entries, but it has {entries:,}.")

    def _as_ids(self, indices: pa.Array) -> pa.Array:
        if not self._from_zero:
            return indices
        with files.reporting(self._path):
            return pc.subtract(indices.cast(pa.int64()), 1).cast(pa.string())


def _top_of(path: Path) -> tuple[list[str], int, str]:
    """The banner's words, and the number and the text of the line that gives the sizes. Either may be empty."""
    with files.open_text(path) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        _, first = next(lines, (0, ""))
        banner = first.lower().lstrip("% ").split()
        for number, line in lines:
            if not line.startswith("%"):
                return banner, number, line
    return banner, 0, ""
