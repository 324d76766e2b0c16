"""How a text file is laid out: its separator, and where its header and its rows are.

Only the top of the file is looked at, and only to propose a layout. DuckDB then holds every line to it.
"""

import csv
import gzip
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sagehop.runtime import InputError

MAX_LINE = 2_000_000  # bytes; an embedding of 50,000 numbers fits
MAX_COLUMNS = 10_000
SEPARATORS = "\t;,|"  # in a tie the earlier wins: commas between tabs or semicolons are decimal commas
SPACES = " "  # any run of spaces and tabs, with no quoting
SAMPLE_ROWS, SAMPLE_CHARACTERS = 200, 1 << 22
TITLE_ROWS = 30

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class Record(NamedTuple):
    """`line` is where it starts, counted from 1, and `number` counts the records before it, empty ones too."""

    line: int
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Expected:
    """What tells a header from a row of data.

    Attributes:
        names: Column names, as `plain_name` gives them, of which a header is likely to have one.
        is_id: Says whether a cell is a node's id. It is given for tables that may have no header.
        given: Names that the user gave. A row that has them all is the header, even if they are ids too.
    """

    names: frozenset[str]
    is_id: Callable[[str], bool] | None = None
    given: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Layout:
    """`header` is None if there is none, and `first` is the first row of data, if there is any."""

    separator: str
    width: int
    header: tuple[str, ...] | None
    first: Record | None
    titles: int


def plain_name(name: str) -> str:
    """A column's name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def records(path: Path, separator: str) -> Iterator[Record]:
    """The records that have anything in them, with spaces taken off their cells."""
    if separator == SPACES:
        yield from (Record(n + 1, n, cells) for n, line in enumerate(_lines(path)) if (cells := line.split()))
        return
    reader, line = csv.reader(_lines(path), delimiter=separator, skipinitialspace=True), 1
    try:
        for number, row in enumerate(reader):
            if any(cells := [cell.strip() for cell in row]):
                yield Record(line, number, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is not closed, or the row is too long ({error}).") from error


def is_comment(cell: str, expected: Expected) -> bool:
    """Whether a row that starts with this cell is a comment. An id may start with # too."""
    return cell.startswith(("#", "%") if expected.is_id else "#") and not (expected.is_id and expected.is_id(cell))


def layout_of(path: Path, expected: Expected) -> Layout:
    samples = {separator: _sample(path, separator, expected) for separator in SEPARATORS + SPACES}
    if not samples[SPACES]:
        raise InputError(f"{path} is empty.")
    separator = _separator(samples, expected)
    rows = samples[separator]
    width = _usual_width(rows)[0]
    named = next((at for at, row in enumerate(rows[:TITLE_ROWS]) if _is_named(row, expected)), None)
    if expected.is_id and named != 0:  # then the first row that holds an id is data, and all above it is not
        if not rows[0].cells[0] and all(rows[0].cells[1:]) and len(rows[0].cells) == width > 1:
            return _layout(path, separator, width, rows, 1, rows[0].cells)  # the empty cell is above a row number
        holds_id = (at for at, row in enumerate(rows) if any(map(expected.is_id, row.cells[:3])) and at != named)
        first = next(holds_id, None)
        named = named if named is not None and (first is None or named < first) else None
        if named is None:
            return _by_ids(path, separator, width, rows, first)
    at = named if named is not None else next((i for i, row in enumerate(rows) if _fills(row, width)), 0)
    return _layout(path, separator, len(rows[at].cells), rows, at + 1, rows[at].cells)


def _by_ids(path: Path, separator: str, width: int, rows: list[Record], first: int | None) -> Layout:
    """Of the full rows above the first known id, one of words is a header. Others are data, with unknown ids."""
    start = next((at for at, row in enumerate(rows[:first]) if _fills(row, width)), first or 0)
    words = not any(re.fullmatch(r"[-+]?[\d.]+", cell) for cell in rows[start].cells)
    header = width > 1 and start != first and words
    return _layout(path, separator, width, rows, start + header, rows[start].cells if header else None)


def _layout(path: Path, separator: str, width: int, rows: list[Record], first: int, header: Any) -> Layout:
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. See --feature-file.")
    titles = first - (header is not None)
    data = rows[first] if first < len(rows) else None
    if header is not None:  # below a header, what looks like a comment may be data
        data = next((row for row in records(path, separator) if row.number > rows[titles].number), None)
    return Layout(separator, width, header and tuple(header), data, titles)


def _is_named(row: Record, expected: Expected) -> bool:
    """A name that is also a node's id counts only beside one that is no id."""
    names = {plain_name(cell.lstrip("#")) for cell in row.cells}
    if len(expected.given) > 1 and expected.given <= names:
        return True
    return bool(expected.names & names) and not (expected.is_id and all(map(expected.is_id, row.cells[:2])))


def _fills(row: Record, width: int) -> bool:
    """A spreadsheet pads a title to the table's width, with empty cells."""
    return len(row.cells) == width and sum(map(bool, row.cells)) >= min(2, width)


def _separator(samples: dict[str, list[Record]], expected: Expected) -> str:
    """The one that gives the most rows one width. Spaces come last, as they are in titles and cells too."""

    def merit(separator: str) -> tuple[bool, int]:
        rows = samples[separator]
        width, count = _usual_width(rows)
        named = any(len(row.cells) > 1 and _is_named(row, expected) for row in rows[:TITLE_ROWS])
        return named, count if width > 1 else 0

    if any(merit(best := max(SEPARATORS, key=merit))):
        mixed = best == "\t" and _usual_width(samples[SPACES]) == (_usual_width(samples[best])[0], len(samples[best]))
        return SPACES if mixed and merit(best) < merit(SPACES) else best
    whole, words = samples[SEPARATORS[0]], samples[SPACES]  # one column, whose cells may hold spaces
    known = [row for row in whole[:5] if len(row.cells) == 1 and expected.is_id and expected.is_id(row.cells[0])]
    alone = 2 * len(known) > len(whole[:5]) or any(_is_named(row, expected) for row in whole[:TITLE_ROWS])
    return SPACES if _usual_width(words)[0] > 1 and (not alone or merit(SPACES)[0]) else SEPARATORS[0]


def _usual_width(rows: list[Record]) -> tuple[int, int]:
    """The commonest width, and how many rows have it. In a tie the wider wins, as titles are short."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def _sample(path: Path, separator: str, expected: Expected) -> list[Record]:
    rows: list[Record] = []
    characters, remark = 0, None
    try:
        for row in itertools.islice(records(path, separator), 50 * SAMPLE_ROWS):
            if not is_comment(row.cells[0], expected) or (rows and not expected.is_id and row.cells[0][1:2].strip()):
                rows.append(row)
            elif not rows:
                remark = row
            characters += sum(map(len, row.cells))
            if len(rows) == SAMPLE_ROWS or (characters > SAMPLE_CHARACTERS and len(rows) > TITLE_ROWS):
                break
    except InputError as error:
        if not isinstance(error.__cause__, csv.Error):  # that only speaks against this separator
            raise
    if remark and rows and not _is_named(rows[0], expected):  # a header may be written as the last comment
        names = [remark.cells[0].lstrip("#% "), *remark.cells[1:]]
        header = remark._replace(cells=names[1:] if separator == SPACES and not names[0] else names)
        if 1 < len(header.cells) == len(rows[0].cells) and _is_named(header, expected):
            rows.insert(0, header)
    return rows


def _lines(path: Path) -> Iterator[str]:
    number = 0
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rt", encoding="utf-8-sig", newline="") as file:  # type: ignore[operator]
            while line := file.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise InputError(f"{path}, line {number}: a line may have at most {MAX_LINE:,} bytes.")
                yield line
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV in UTF-8, or Parquet.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
