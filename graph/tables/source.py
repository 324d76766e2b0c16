"""A user's table, from a file, a folder of parts or a data frame, as one relation with the columns c0, c1, ..."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from sagehop.graph.tables import dialect
from sagehop.graph.tables.database import Database
from sagehop.graph.tables.dialect import MAX_COLUMNS, MAX_LINE, SPACES, Expected, Layout, plain_name
from sagehop.runtime import InputError
from sagehop.runtime.files import as_path

NOTHING = "chr(1)"  # a separator that splits no line
MAX_REJECTS = 1_000_000  # comments and ragged lines that DuckDB holds in memory
# `trim` is five times as slow as reading the file, so it gets only the cells that may need it.
TRIMMED = (
    "CASE WHEN {0} >= '!' AND NOT (suffix({0}, ' ') OR suffix({0}, chr(9)) OR suffix({0}, chr(160)) OR "
    "prefix({0}, chr(160))) THEN {0} ELSE nullif(trim({0}, ' ' || chr(9) || chr(160)), '') END"
)


@dataclass(frozen=True)
class Part:
    """One file or frame. `names` are empty where it has no header."""

    label: str
    names: tuple[str, ...]
    path: Path | None = None
    layout: Layout | None = None  # of text
    schema: pa.Schema | None = None  # of Parquet or a frame
    frame: pa.Table | None = None
    numbering: tuple[int, int] | None = None  # (start, step) of a last column that pandas left in the metadata

    def kind(self) -> tuple[Any, ...]:
        """Parts that are equal in this can be read by one call."""
        text = self.layout and (self.layout.separator, self.layout.first and self.layout.first.number)
        return self.names, text, self.schema, self.numbering, self.path and dialect.is_gzip(self.path)


class Table:
    """`what` names it in messages, such as "the node table"."""

    def __init__(self, database: Database, source: Any, what: str, expected: Expected) -> None:
        self.database, self.expected, self._rejects = database, expected, []  # type: ignore[var-annotated]
        if isinstance(source, str | os.PathLike):
            self.label = os.fspath(source)
            self.parts = [_file_part(path, expected) for path in _files(as_path(source))]
        else:
            self.label, self.parts = what, [_frame_part(source, what)]
        self.names = self.parts[0].names
        self.separators = {part.layout.separator for part in self.parts if part.layout}
        named = [name.strip().casefold() for name in self.names if name]
        if len(set(named)) < len(named):
            twice = next(name for name in named if named.count(name) > 1)
            raise InputError(f"{self.label} has two columns named '{twice}'. Rename one.")
        self._orders = [self._order(part) for part in self.parts]

    def type_of(self, column: int) -> pa.DataType:
        """The column's own type, which all the parts must share. In a text file it is text."""
        found = {}
        for part, order in zip(self.parts, self._orders, strict=True):
            kind = pa.string() if part.schema is None else part.schema.types[order[column]]
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            found[pa.string() if is_text(kind) else kind] = part.label
        kinds = [kind for kind in found if kind != pa.null()] or [pa.string()]
        if len(kinds) > 1 and not any(all(map(alike, kinds)) for alike in (pa.types.is_signed_integer, _is_number)):
            told = ", but ".join(f"{kind} in {found[kind]}" for kind in kinds[:2])
            raise InputError(f"The column '{self.names[column]}' is {told}. Give it one type.")
        return kinds[0] if len(kinds) == 1 else pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()

    def is_categorical(self, column: int) -> bool:
        return self.parts[0].schema is not None and pa.types.is_dictionary(self.parts[0].schema.types[column])

    def relation(self) -> str:
        """SQL for the rows. In text, cells are trimmed and empty ones are NULL. Call it for each reading."""
        selects = []
        for _, group in itertools.groupby(zip(self.parts, self._orders, strict=True), lambda pair: pair[0].kind()):
            parts, orders = zip(*group, strict=True)
            if parts[0].layout is None or parts[0].layout.first:
                selects.append(self._select(parts, orders[0]))
        nothing = ", ".join(f"NULL::VARCHAR AS c{i}" for i in range(len(self.names)))
        return "(" + (" UNION ALL ".join(selects) or f"SELECT {nothing} WHERE false") + ")"

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around each reading of `relation`: no line is lost without an error."""
        self._rejects = []
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # our own writes; Arrow wraps DuckDB's errors with none
                raise
            if "Out of Memory" in str(error):
                raise duckdb.OutOfMemoryException(error) from error
            self._refuse_lines(None, str(error).splitlines()[0])
        for rejects in self._rejects:
            harmless = r"regexp_matches(csv_line, '^\s*#|^[\s,;|\x22]*$')"
            lines = f"SELECT DISTINCT file_id, line, {harmless} AS harmless FROM {rejects}"
            ((count, held),) = self.database.rows(f"SELECT count(*) FILTER (NOT harmless), count(*) FROM ({lines})")
            if count or held >= MAX_REJECTS:
                ((reason,),) = self.database.rows(
                    f"SELECT first(error_message ORDER BY {harmless}, line) FROM {rejects}"
                )
                self._refuse_lines(count if held < MAX_REJECTS else None, reason)

    def where(self, columns: Sequence[int], test: Callable[[int, list[str]], bool]) -> tuple[str, list[str]]:
        """The place and cells of the first row that passes `test(its number, its cells in these columns)`."""
        number = itertools.count()
        for part, order in zip(self.parts, self._orders, strict=True):
            for place, cells in self._rows(part, [order[column] for column in columns]):
                if test(next(number), cells):
                    return place, cells
        return self.label, [""] * len(columns)

    def place_of(self, row: int) -> str:
        return self.where([0], lambda number, _: number == row)[0]

    def _order(self, part: Part) -> list[int]:
        """Where each of the first part's columns is in this one."""
        ours, theirs = ([plain_name(name) for name in names] for names in (self.names, part.names))
        if ours == theirs:
            return list(range(len(ours)))
        if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
            raise InputError(f"{part.label} has the columns {part.names}, but {self.parts[0].label} has {self.names}.")
        return [theirs.index(name) for name in ours]

    def _select(self, parts: Sequence[Part], order: list[int]) -> str:
        layout, width = parts[0].layout, len(order)
        files = ", ".join(self.database.link(part.path) for part in parts if part.path)
        if layout is None:
            frame, numbering = parts[0].frame, parts[0].numbering
            options = f"hive_partitioning = false, file_row_number = {numbering is not None}"
            source = f"read_parquet([{files}], {options})" if files else self.database.register(frame)
            own = [f"p{i}" for i in range(width)]
            own[-1] = f"{numbering[0]:d} + {numbering[1]:d} * {own[-1]}" if numbering else own[-1]
            cells = ", ".join(f"{own[at]} AS c{i}" for i, at in enumerate(order))
            return f"SELECT {cells} FROM {source} AS t({', '.join(f'p{i}' for i in range(width))})"

        assert layout.first and parts[0].path
        self._rejects.append(rejects := self.database.fresh_name())
        spaced = layout.separator == SPACES
        types = ", ".join(f"p{i}: 'VARCHAR'" for i in range(1 if spaced else width))
        quote = "''" if spaced else "'\"'"
        source = (
            f"read_csv([{files}], auto_detect = false, header = false, columns = {{{types}}}, "
            f"delim = {NOTHING if spaced else f'chr({ord(layout.separator)})'}, quote = {quote}, escape = {quote}, "
            f"skip = {layout.first.number}, compression = '{'gzip' if dialect.is_gzip(parts[0].path) else 'none'}', "
            f"max_line_size = {MAX_LINE}, buffer_size = {4 * MAX_LINE}, hive_partitioning = false, "
            f"rejects_table = '{rejects}', rejects_scan = '{rejects}_scan', rejects_limit = {MAX_REJECTS})"
        )
        if spaced:
            words = (
                f"SELECT list_filter(string_split(replace(p0, chr(9), ' '), ' '), lambda w: w != '') AS w FROM {source}"
            )
            fits = f"CASE WHEN len(w) = {width} THEN true WHEN len(w) = 0 OR w IS NULL OR w[1] LIKE '#%' THEN false"
            cells = ", ".join(f"w[{at + 1}] AS c{i}" for i, at in enumerate(order))
            return f"SELECT {cells} FROM ({words}) WHERE {fits} ELSE error('a ragged line') END"
        cells = ", ".join(f"{TRIMMED.format(f'p{at}')} AS c{i}" for i, at in enumerate(order))
        return f"SELECT {cells} FROM {source}"

    def _refuse_lines(self, count: int | None, reason: str) -> None:
        """DuckDB counts records and not lines, so the line is found again here."""
        ragged = (
            (part, row)
            for part in self.parts
            for row in self._records(part)
            if part.layout and not _fits(row.cells, part.layout) and not row.cells[0].startswith("#")
        )
        if found := next(ragged, None):
            (part, row), count = found, count or 1 + sum(1 for _ in ragged)
            text = shown(part.layout.separator.join(row.cells))  # type: ignore[union-attr]
            raise InputError(
                f"{part.label}, line {row.line}: {text} has {len(row.cells)} cell(s), but the table has "
                f"{len(self.names)} columns. Ragged lines: {count:,}."
            )
        hint = " Either a quote is misplaced, or some lines end in CRLF and some in LF." if self.separators else ""
        raise InputError(f"Cannot read {self.label}: {reason.rstrip('.').removeprefix('Invalid Input Error: ')}.{hint}")

    def _records(self, part: Part) -> Iterator[dialect.Record]:
        if part.path and part.layout and part.layout.first:
            start = part.layout.first.line
            yield from (row for row in dialect.records(part.path, part.layout.separator) if row.line >= start)

    def _rows(self, part: Part, columns: list[int]) -> Iterator[tuple[str, list[str]]]:
        if part.layout:
            for row in self._records(part):
                if _fits(row.cells, part.layout) and not row.cells[0].startswith("# "):
                    yield f"{part.label}, line {row.line}", [row.cells[column] for column in columns]
            return
        batches = pq.ParquetFile(part.path).iter_batches() if part.frame is None else part.frame.to_batches(1 << 16)
        stored = [c for c in columns if not part.numbering or c < len(part.names) - 1] or [0]
        rows = (row for batch in batches for row in zip(*(batch[c].to_pylist() for c in stored), strict=True))
        start, step = part.numbering or (0, 0)
        for number, cells in enumerate(rows, 1):
            values = [cells[stored.index(c)] if c in stored else start + step * (number - 1) for c in columns]
            texts = ["" if v is None else str(int(v) if isinstance(v, float) and v % 1 == 0 else v) for v in values]
            yield f"{part.label}, row {number}", texts


def shown(text: object) -> str:
    """A user's value in a message: quoted, with no control character, and short."""
    return repr(text := str(text)) if len(str(text)) <= 60 else f"{str(text)[:60]!r}..."


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _fits(cells: list[str], layout: Layout) -> bool:
    return len(cells) >= layout.width and not any(cells[layout.width :])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path} is not a file or a folder." if path.exists() else f"{path} does not exist.")
        return [path]
    # Spark and Hadoop put markers and checksums beside the parts.
    files = sorted(file for file in path.iterdir() if not file.name.startswith((".", "_")))
    if folder := next((file for file in files if file.is_dir()), None):
        raise InputError(f"{path} holds the folder {folder.name}. Parts must lie side by side, each with every column.")
    if not (files := [file for file in files if file.stat().st_size]):
        raise InputError(f"{path} holds no parts.")
    return files


def _file_part(path: Path, expected: Expected) -> Part:
    try:
        with path.open("rb") as file:
            if file.read(4) == b"PAR1":
                schema, numbering = pq.read_schema(file), None
                for index in (schema.pandas_metadata or {}).get("index_columns", ()):
                    if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                        schema = schema.append(pa.field(str(index["name"]), pa.int64()))
                        numbering = int(index["start"]), int(index["step"])
                return Part(str(path), _names(schema, str(path)), path, None, schema.remove_metadata(), None, numbering)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    layout = dialect.layout_of(path, expected)
    return Part(str(path), _without_stand_ins(layout.header or [""] * layout.width), path, layout)


def _frame_part(frame: Any, what: str) -> Part:
    try:
        if hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas: its index goes first, as in to_csv
            index = [str(name or "") for name in frame.index.names if name not in frame.columns or name is None]
            flat = frame.reset_index(drop=not index, allow_duplicates=True)
            columns = [_from_pandas(flat.iloc[:, at]) for at in range(flat.shape[1])]
            table = pa.table(columns, [*index, *map(str, frame.columns)])
        else:
            table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{what.capitalize()} must be a path or a data frame with one type in each column: {error}"
        ) from error
    table = table.cast(pa.schema(field.with_type(_readable(field.type)) for field in table.schema))
    numbered = table.rename_columns([f"p{i}" for i in range(table.num_columns)])
    return Part(what, _names(table.schema, what), schema=table.schema, frame=numbered)


def _from_pandas(column: Any) -> pa.Array:
    """A column of mixed types becomes the text that a CSV file would have."""
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(list(map(str, column)), pa.string(), mask=column.isna().to_numpy())


def _readable(kind: pa.DataType) -> pa.DataType:
    """DuckDB takes neither float16 nor decimal256 from Arrow."""
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return kind if (inner := _readable(kind.value_type)) == kind.value_type else pa.list_(inner)
    return pa.float64() if pa.types.is_float16(kind) or pa.types.is_decimal256(kind) else kind


def _names(schema: pa.Schema, label: str) -> tuple[str, ...]:
    if not 0 < len(schema) <= MAX_COLUMNS:
        raise InputError(f"{label} has {len(schema):,} columns, and may have 1 to {MAX_COLUMNS:,}. See --feature-file.")
    return _without_stand_ins(schema.names)


def _without_stand_ins(names: Sequence[str]) -> tuple[str, ...]:
    """pandas makes these names up for columns that had none."""
    return tuple("" if name.lower().startswith(("unnamed: ", "__index_level_")) else name.strip() for name in names)
