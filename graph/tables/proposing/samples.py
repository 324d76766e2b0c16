"""The top of each table, and what its columns hold."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import names, split, times
from sagehop.graph.tables.cells import INTEGER, as_ids, has, is_few, plain_type
from sagehop.graph.tables.ids import COMMA_FLOAT, WHOLE_FLOAT
from sagehop.graph.tables.numbers import MARKS, is_given, numbers
from sagehop.graph.tables.proposing.words import words_of
from sagehop.graph.tables.reading import Expected, Table
from sagehop.runtime import InputError

SAMPLE_ROWS = 50_000
SAMPLE_BYTES = 1 << 24  # of one table
SCANNED_ROWS = 20_000_000  # of a column of ids, to check the links into it
PROBES = 1000  # distinct values of a column that are looked for among a table's ids
LONGEST_ID = 200  # bytes

FRACTION = r"^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$"
HEADER_NAMES = (names.ID, names.SOURCE, names.TARGET, re.compile(r"[a-z]{3,}id"))
SUFFIXES = re.compile(r"(\.(csv|tsv|txt|tab|dat|jsonl?|ndjson|parquet|pq|arrow|feather|gz|bz2|xz|zstd?|zip))+$", re.I)


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """A column's first cells."""

    name: str
    cells: pa.Array

    @functools.cached_property
    def is_dates(self) -> bool:
        return times.holds_dates(self.cells)

    @functools.cached_property
    def ids(self) -> pa.Array:
        """The cells as the text of ids. All are null if they cannot be ids, as fractions and dates cannot."""
        ids = _as_ids(self.cells)
        fractions = has(ids, FRACTION).sum()
        longest = pc.max(pc.binary_length(ids)).as_py() or 0
        if 2 * fractions > len(ids) - ids.null_count or longest > LONGEST_ID or self.is_dates:
            return pa.nulls(len(ids), pa.string())
        return ids

    @functools.cached_property
    def distinct(self) -> pa.Array:
        return self.ids.drop_null().unique()

    @property
    def probes(self) -> pa.Array:
        """Some of the distinct ids, from all over the sample."""
        return self.distinct[:: 1 + len(self.distinct) // PROBES]

    @property
    def may_hold_ids(self) -> bool:
        return len(self.distinct) > 0

    @property
    def is_unique(self) -> bool:
        """Whether each row has an id of its own."""
        return len(self.distinct) == len(self.cells)

    @property
    def is_nearly_unique(self) -> bool:
        """As ids with a few faults are, which the import will name."""
        return 2 * len(self.distinct) > len(self.cells) and is_few(
            len(self.cells) - len(self.distinct), len(self.cells)
        )

    @functools.cached_property
    def is_integers(self) -> bool:
        return self.may_hold_ids and bool(has(self.distinct, INTEGER).all())

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The values that are given, if all of them are numbers with one decimal mark. Else it is empty."""
        kind = plain_type(self.cells.type)
        if kind not in (pa.string(), pa.int64(), pa.uint64(), pa.float64()):
            return np.empty(0)
        texts = self.cells.cast(pa.string())
        readings = (numbers(texts, mark)[is_given(texts)] for mark in MARKS)
        return next((values for values in readings if np.isfinite(values).all()), np.empty(0))

    @functools.cached_property
    def is_split(self) -> bool:
        if not self.may_hold_ids or len(self.distinct) > 2 * len(split.WORDS):
            return False
        values = {value.strip().lower() for value in self.distinct.to_pylist()}
        is_named = split.is_named_as_one(self.name)  # a sorted table starts with one part alone
        return values <= split.WORDS.keys() and (is_named or len(values) > 1 or "train" in values)


@dataclass(frozen=True, eq=False)
class TableSample:
    """`name` is that of its type in the schema. `is_whole` says whether `columns` hold all its rows."""

    name: str
    paths: list[Path]
    table: Table
    columns: list[ColumnSample]
    is_whole: bool

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)

    @property
    def joins_a_split(self) -> bool:
        """Whether its files are such as train.csv and test.csv."""
        return len(self.paths) > 1 and any(word in split.WORDS for word in words_of(_stem(self.paths[0])))

    def column(self, name: str) -> ColumnSample | None:
        places = self.table.matching(name)
        return self._by_name[self.table.names[places[0]]] if places else None

    @functools.cached_property
    def _by_name(self) -> dict[str, ColumnSample]:
        return {column.name: column for column in self.columns}

    def scan(self, column: ColumnSample) -> Iterator[pa.Array]:
        """All of a column's ids, a piece at a time."""
        if self.is_whole:
            yield column.ids
            return
        with closing(self.table.read([self.table.names.index(column.name)])) as blocks:
            yield from (_as_ids(rows.columns[0]) for rows in blocks)


def sample_tables(paths: Sequence[Path]) -> list[TableSample]:
    """Files with the same columns, whose names differ only in a number or a part of the split, are one table."""
    groups: dict[tuple[str, frozenset[str]], list[Path]] = defaultdict(list)
    for path in {path.resolve(): path for path in paths}.values():
        groups[_shared_name(path), names.plain_names(_opened([path]).names)].append(path)
    samples: dict[str, TableSample] = {}
    for (shared_name, _), files in groups.items():
        name = _stem(files[0]) if len(files) == 1 else shared_name
        if name in samples:
            raise InputError(f"{samples[name].paths[0]} and {files[0]} would give two types one name. Rename one.")
        samples[name] = _sampled(name, files)
    return list(samples.values())


def _stem(path: Path) -> str:
    stem = SUFFIXES.sub("", Path(os.path.abspath(path)).name)
    return "".join(character if character.isprintable() else "_" for character in stem).strip() or "table"


def _shared_name(path: Path) -> str:
    words = words_of(_stem(path))
    kept = [word for word in words if not word.isdigit() and word not in (*split.WORDS, "part", "q")]
    return "_".join(kept) or ("labels" if any(word in split.WORDS for word in words) else "table")


def _opened(paths: list[Path]) -> Table:
    table = Table(paths, "a table", Expected(conventions=HEADER_NAMES))
    if not any(re.search(r"[^\W\d]", name) for name in table.names):
        raise InputError(f"{table.label} has no header. A schema names columns, so add a first line of names.")
    return table


def _sampled(name: str, paths: list[Path]) -> TableSample:
    table = _opened(paths)
    named = [place for place, title in enumerate(table.names) if title]
    pieces: list[list[pa.Array]] = []
    rows = 0
    size = 0
    is_whole = True
    with closing(table.read(named)) as blocks:
        for block in blocks:
            pieces.append([cells[: SAMPLE_ROWS - rows] for cells in block.columns])
            rows += len(block.numbers)
            size += sum(cells.nbytes for cells in block.columns)
            if rows > SAMPLE_ROWS or size > SAMPLE_BYTES:
                is_whole = False
                break
    if not pieces:
        raise InputError(f"{table.label} has no rows.")
    columns = [ColumnSample(table.names[place], _joined(cells)) for place, *cells in zip(named, *pieces, strict=True)]
    return TableSample(name, paths, table, columns, is_whole)


def _joined(pieces: list[pa.Array]) -> pa.Array:
    """Where the parts of a table differ in type, the later ones' cells count as missing."""
    kind = pieces[0].type
    return pa.concat_arrays([piece if piece.type == kind else pa.nulls(len(piece), kind) for piece in pieces])


def _as_ids(cells: pa.Array) -> pa.Array:
    try:
        ids = as_ids(cells)
    except ValueError:
        return pa.nulls(len(cells), pa.string())
    ids = pc.if_else(is_given(ids), ids, None)
    for mark, whole_number in ((".", WHOLE_FLOAT), (",", COMMA_FLOAT)):
        if pc.match_substring(ids, mark).true_count:
            ids = pc.replace_substring_regex(ids, whole_number, r"\1")
    return ids
