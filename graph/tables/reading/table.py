"""A user's table, in any number of files or frames, as one sequence of rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeGuard

import pyarrow as pa

from sagehop.graph.tables.cells import as_ids, plain_type
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.names import folded_name, listed, plain_name, shown
from sagehop.graph.tables.reading import files
from sagehop.graph.tables.reading.columnar import ArrowPart, FramePart, ParquetPart
from sagehop.graph.tables.reading.delimited import DelimitedPart
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.files import Format
from sagehop.graph.tables.reading.folders import files_of
from sagehop.graph.tables.reading.json_lines import JsonLinesPart
from sagehop.graph.tables.reading.layout import layout_of
from sagehop.graph.tables.reading.matrix_market import MatrixMarketPart
from sagehop.graph.tables.reading.part import LineCounts, Part, Rows
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path


class Table:
    """`sources` are paths and frames with the same columns, in any order. `what` names a frame in messages."""

    def __init__(self, sources: Sequence[object], what: str, expected: Expected) -> None:
        self.parts = [part for source in sources for part in _parts(source, what, expected)]
        self.label = ", ".join(os.fspath(source) if _is_path(source) else what for source in sources)
        self.names = self.parts[0].names
        for name, count in Counter(map(folded_name, self.names)).items():
            if name and count > 1:
                raise InputError(f"{self.label} has two columns named {shown(name)}. Rename one.")
        self._by_folded_name = {folded_name(name): column for column, name in enumerate(self.names) if name}
        self._by_plain_name = defaultdict(list)
        for column, name in enumerate(self.names):
            if name:
                self._by_plain_name[plain_name(name)].append(column)
        self._orders = [self._order(part) for part in self.parts]

    def read(self, columns: Sequence[int]) -> Generator[Rows, None, None]:
        """All the rows, with these columns in the types of their parts. A line that goes astray is an error."""
        for part, order in zip(self.parts, self._orders, strict=True):
            part.counts = LineCounts()
            for rows in _ahead(part.read([order[column] for column in columns])):
                if len(rows.columns[0]) != len(rows.numbers):
                    raise InputError(f"Cannot read {part.label}: it does not have one row on each line.")
                part.counts.rows += len(rows.numbers)
                if len(rows.numbers):
                    yield rows
            part.counts.require_balance(part.label)

    def top(self, columns: Sequence[int], rows: int) -> list[pa.Array]:
        """The first `rows` cells of each column, as the text of ids. The counts of the last reading stay.

        A cell that cannot be an id is null, and so are the others of its block.
        """
        counts = [part.counts for part in self.parts]
        tops = [[pa.array([], pa.string())] for _ in columns]
        with closing(self.read(columns)) as blocks:
            while columns and rows > 0 and (block := next(blocks, None)):
                for top, cells in zip(tops, block.columns, strict=True):
                    top.append(_ids_or_nulls(cells[:rows]))
                rows -= len(block.numbers)
        for part, before in zip(self.parts, counts, strict=True):
            part.counts = before
        return [pa.concat_arrays(top) for top in tops]

    def type_of(self, column: int) -> pa.DataType:
        """The type that all the parts must share. It is a `plain_type` if it can be."""
        labels = {}
        for part, order in zip(self.parts, self._orders, strict=True):
            kind = part.types[order[column]]
            if kind != pa.null():
                labels[plain_type(kind) or kind] = part.label
        kinds = list(labels) or [pa.string()]
        if len(kinds) == 1:
            return kinds[0]
        if set(kinds) == {pa.int64(), pa.float64()}:
            return pa.float64()
        told = ", but ".join(f"{kind} in {labels[kind]}" for kind in kinds[:2])
        raise InputError(f"The column {shown(self.title(column))} is {told}. Give it one type.")

    def ids_in(self, cells: pa.Array, column: int, guesses: Sequence[str] = ()) -> pa.Array:
        """Cells of this column as the text of ids. `guesses` are as in `Mismatch`."""
        try:
            return as_ids(cells)
        except ValueError as error:
            fact = f"In {self.label}, {shown(self.title(column))} cannot hold ids: {error}."
            raise Mismatch(fact, "Save ids as integers or text.", guesses) from error

    def is_categorical(self, column: int) -> bool:
        return column in self.parts[0].categorical

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def matching(self, name: str) -> list[int]:
        """The column of this name in any letter case; failing that, those with other spaces, hyphens or underscores."""
        if folded_name(name) in self._by_folded_name:
            return [self._by_folded_name[folded_name(name)]]
        return self._by_plain_name.get(plain_name(name), [])

    def named(self, name: str, flag: str) -> int:
        found = self.matching(name)
        if len(found) != 1:
            has = f"Its columns are {listed(self.names)}" if any(self.names) else "It has no header"
            raise InputError(f"{self.label} has no one column {shown(name)}, which {flag} names. {has}.")
        return found[0]

    def all_named(self, texts: Iterable[str], flag: str) -> list[int]:
        """Each text is one column's name, or else several between commas."""
        names = []
        for text in texts:
            names += [text] if self.matching(text) else text.split(",")
        return list(dict.fromkeys(self.named(name, flag) for name in names if name.strip()))

    def _order(self, part: Part) -> Sequence[int]:
        """Where each of the first part's columns is in this one."""
        if part.names == self.names:
            return range(len(self.names))
        ours = list(map(plain_name, self.names))
        theirs = list(map(plain_name, part.names))
        if ours == theirs:
            return range(len(ours))
        if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
            raise InputError(
                f"{part.label} has the columns {listed(part.names)}, but {self.parts[0].label} has "
                f"{listed(self.names)}."
            )
        places = {name: column for column, name in enumerate(theirs)}
        return [places[name] for name in ours]


def _ahead(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Reads each block in another thread, while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, blocks, None)
        while (rows := upcoming.result()) is not None:
            upcoming = thread.submit(next, blocks, None)
            yield rows


def _ids_or_nulls(cells: pa.Array) -> pa.Array:
    try:
        return as_ids(cells)
    except ValueError:
        return pa.nulls(len(cells), pa.string())


def _is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def _parts(source: object, what: str, expected: Expected) -> list[Part]:
    if not _is_path(source):
        return [FramePart(source, what)]
    return [_file_part(path, expected) for path in files_of(as_path(source))]


def _file_part(path: Path, expected: Expected) -> Part:
    match files.format_of(path):
        case Format.PARQUET:
            return ParquetPart(path)
        case Format.ARROW:
            return ArrowPart(path)
        case Format.JSON_LINES:
            return JsonLinesPart(path)
        case Format.MATRIX_MARKET:
            return MatrixMarketPart(path, expected)
        case Format.DELIMITED:
            return DelimitedPart(path, layout_of(path, expected), expected)
