"""How delimited text is laid out: its separator, its header, and the line on which its rows start.

Only the top of the file is looked at. The reader then holds every line below to this layout.
"""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sagehop.graph.tables import names
from sagehop.graph.tables.reading import files, records
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.records import SPACES
from sagehop.runtime import InputError

SEPARATORS = "\t;,|" + SPACES  # in a tie the earlier wins: commas between tabs or semicolons are decimal commas
MAX_TITLES = 30  # rows above a header, besides comments
SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 1 << 20
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    """`header` has a name for each column, which is empty where the file gives none.

    Attributes:
        header_lines: How many lines the header takes. It is 0 if there is none.
        first_line: The first line below the titles and the header, counted from 1.
        first_rows: The cells of some rows that have no # in front.
        padding: How many empty cells every row has beyond the header's.
        repeated_header: A line that is the header once more, as where files were joined, and cannot be a row.
    """

    separator: str
    header: Sequence[str]
    header_lines: int
    first_line: int
    first_rows: Sequence[Sequence[str]] = ()
    padding: int = 0
    repeated_header: str = ""


class Record(NamedTuple):
    """`names` and `ids` count its cells that are names which a header would have, and that are nodes."""

    line: int
    text: str
    cells: list[str]
    names: int
    ids: int


class Sample:
    """The top of a file, cut by one separator.

    Attributes:
        rows: The records that are neither empty nor comments.
        comments: The others that are not empty.
        width: The commonest count of cells.
    """

    def __init__(self, label: str, top: str, separator: str, expected: Expected) -> None:
        self.separator = separator
        self._label = label
        self._expected = expected
        found = self._records(top)
        self._body = self._below_titles([record for record in found if not self._looks_like_a_comment(record)] or found)
        self.width = _usual_width(self._body)
        self.comments = [record for record in found if self._is_comment(record)]
        self.rows = [record for record in found if not self._is_comment(record)]

    def merit(self) -> tuple[int, int, bool, int]:
        """The right separator sets ids and names apart, and gives the most rows one width."""
        least_width = self._expected.ids_in_a_row or 2
        rows = [row for row in self.rows if len(row.cells) >= least_width]
        fitting = [row for row in self._body if len(row.cells) == self.width >= least_width]
        with_ids = sum(row.ids >= least_width for row in rows)
        most_names = max((row.names for row in fitting[:MAX_TITLES]), default=0)
        named = self.separator != SPACES and any(row.names for row in rows[:MAX_TITLES])  # titles have spaces too
        return with_ids, most_names, named or most_names > 0, len(fitting)

    def layout(self) -> Layout:
        header = self._header_by_names() if self._expected.ids is None else self._header_above_ids()
        first_line = self._first_row().line if header is None else header.line + header.text.count("\n")
        self._refuse_quoted_rows(first_line)
        rows = [row.cells for row in self.rows if row.line >= first_line and not row.cells[0].startswith("#")]
        if header is None:
            return Layout(self.separator, [""] * self.width, 0, first_line, rows)
        cells = header.cells
        if rows and not any(cells[self.width :]):
            cells = cells[: self.width]
        padded = rows and self.width > len(cells) and not any(any(row[len(cells) :]) for row in rows)
        padding = self.width - len(cells) if padded else 0
        repeated = "" if header.ids else header.text
        return Layout(self.separator, cells, header.text.count("\n"), first_line, rows, padding, repeated)

    def _below_titles(self, rows: list[Record]) -> list[Record]:
        """From the first row on that has the most names, or else the ids of a whole row."""
        most_names = max((row.names for row in rows), default=0)
        for at, row in enumerate(rows):
            has_names = row.names == most_names > 1
            if has_names or row.ids >= self._expected.ids_in_a_row > 0:
                return rows[at:]
        return rows

    def _header_by_names(self) -> Record:
        """Of a table that must have one: the row with the most names, if need be one that is written as a comment."""
        top = self.rows[:MAX_TITLES]
        named = [row for row in [*top, *self._commented_header(self._first_row())] if row.names]
        if not named:
            return self._first_row()
        header = max(named, key=lambda row: (row.names, self._is_full(row)))
        for rival in top:
            if rival.line < header.line and rival.names and self._is_full(rival):
                raise InputError(
                    f"{self._label}: both line {rival.line} and line {header.line} could be the header. "
                    "Remove the lines above the header."
                )
        return self._uncommented(header)

    def _header_above_ids(self) -> Record | None:
        """Of a table that refers to nodes, and may have none."""
        expected = self._expected
        for row in self.rows[:MAX_TITLES]:
            given = len(expected.given) >= expected.ids_in_a_row and expected.given <= names.plain_names(row.cells)
            if given or (row.names and row.ids < expected.ids_in_a_row and self._is_full(row)):
                return self._uncommented(row)
            if row.names >= expected.ids_in_a_row > 1 and row.ids >= expected.ids_in_a_row:
                raise InputError(
                    f"{self._label}, line {row.line}: {names.shown(row.text.strip())} could be the header or an edge "
                    "between nodes of those names. Name the columns with --src and --dst, or add a header."
                )
            if row.ids >= expected.ids_in_a_row and self._is_full(row):
                break
        first = self._first_row()
        if self._is_above_row_numbers(first):
            return first
        if self.width > 1 and self._is_full(first) and _is_in_words(first):
            second = next((row for row in self.rows if row.line > first.line), first)
            names_groups = not all(first.cells[1:]) and all(second.cells) and _is_in_words(second)  # by merged cells
            return second if names_groups else first
        return next(iter(self._commented_header(first)), None)

    def _first_row(self) -> Record:
        """The first that is no title. It may be a header."""
        rows = self.rows or self.comments
        return next((row for row in rows if self._is_full(row) or row.ids or self._is_above_row_numbers(row)), rows[0])

    def _is_above_row_numbers(self, row: Record) -> bool:
        """The header that pandas writes starts with an empty cell. Unnamed columns are 0, 1 and so on."""
        first, *others = row.cells
        if first or len(row.cells) != self.width or not all(others) or len(others) < self._expected.ids_in_a_row:
            return False
        return not row.ids or others == list(map(str, range(len(others))))

    def _commented_header(self, first_row: Record) -> list[Record]:
        """The last comment above the rows, if it can be their header. Any sentence has spaces, so they prove little."""
        above = [self._uncommented(comment) for comment in self.comments if comment.line < first_row.line]
        fitting = [comment for comment in above[-1:] if len(comment.cells) == self.width > 1]
        return [comment for comment in fitting if comment.names or (self.separator != SPACES and self.width > 2)]

    def _uncommented(self, record: Record) -> Record:
        first, *others = record.cells
        if not first.startswith(("#", "%")) or names.plain_name(first) in self._expected.given:
            return record
        first = first.lstrip("#% ")
        cells = others if self.separator == SPACES and not first else [first, *others]
        return record._replace(cells=cells, names=self._expected.count_names(cells))

    def _is_full(self, row: Record) -> bool:
        """A spreadsheet pads a title to the table's width, with empty cells."""
        if len(row.cells) != self.width:
            return bool(row.names) and len(row.cells) > 1 and not any(row.cells[self.width :]) and self._is_padded(row)
        return sum(map(bool, row.cells)) >= min(2, self.width) or row.names > 0

    def _is_padded(self, header: Record) -> bool:
        """Whether the rows below have nothing beyond the header's cells."""
        return not any(any(row.cells[len(header.cells) :]) for row in self.rows if row.line > header.line)

    def _looks_like_a_comment(self, record: Record) -> bool:
        first, expected = record.cells[0], self._expected
        if not record.text.lstrip(" ").startswith(("#", "%")) or expected.count_ids([first]):
            return False
        if first.startswith("#") and expected.hash_lines:
            return expected.hash_lines == "comments"
        if expected.ids is not None and not expected.ids.any_starts_with(first[0]):
            return True
        return bool(re.match(r"[#%]+(\s|$)", first))

    def _is_comment(self, record: Record) -> bool:
        """`#a,b` is an edge from an unknown node if `b` is a node."""
        could_be_a_row = len(record.cells) == self.width and record.ids and re.match(r"[#%]+[^#%\s]", record.cells[0])
        is_doubted = could_be_a_row and self._expected.hash_lines != "comments"
        return self._looks_like_a_comment(record) and not is_doubted

    def _refuse_quoted_rows(self, first_line: int) -> None:
        """A title's quote that happens to be closed further down would take the lines between for its own."""
        for record in (row for row in self.rows if row.line < first_line):
            lines = record.text.split("\n")[:-1]
            for cells in (records.split_cells(line + "\n", self.separator) for line in lines[1:-1]):
                if self._expected.count_ids(cells) or self._expected.count_names(cells):
                    raise InputError(
                        f"{self._label}, line {record.line}: a quote is opened that is closed only on line "
                        f"{record.line + len(lines) - 1}, below what look like rows. Close it on its own line."
                    )

    def _records(self, top: str) -> list[Record]:
        found: list[Record] = []
        for block in records.read_blocks(io.StringIO(top), self._label, self.separator):
            for line, text in zip(block.lines.tolist(), block.records.to_pylist(), strict=False):
                cells = records.split_cells(text, self.separator)
                if any(cells):
                    found.append(Record(line, text, cells, 0, 0))
        # A header is at the top, and names are slow to compare in a wide table.
        plain = [record.line for record in found if not record.cells[0].startswith(("#", "%"))]
        last_named = plain[MAX_TITLES] if len(plain) > MAX_TITLES else float("inf")
        return [
            record._replace(
                names=self._expected.count_names(record.cells) if record.line < last_named else 0,
                ids=self._expected.count_ids(record.cells),
            )
            for record in found
        ]


def layout_of(path: Path, expected: Expected) -> Layout:
    top = _top(path)
    samples = [Sample(str(path), top, separator, expected) for separator in SEPARATORS]
    best = max(samples, key=Sample.merit)
    if not (best.rows or best.comments):
        raise InputError(f"{path} is empty.")
    return best.layout()


def _top(path: Path) -> str:
    """Enough lines for the comments, the titles, a header and some rows."""
    lines = []
    rows = characters = 0
    with files.open_text(path) as text:
        while rows < SAMPLE_ROWS and (characters < SAMPLE_CHARACTERS or rows < 2 * MAX_TITLES):
            line = text.readline(records.MAX_RECORD + 1)
            if not line:
                break
            lines.append(line)
            characters += len(line)
            is_empty = not line.strip()
            is_early_comment = re.match(r"[#%]+\s", line) and characters < SAMPLE_CHARACTERS
            rows += not (is_empty or is_early_comment)
    return "".join(lines)


def _is_in_words(row: Record) -> bool:
    return not row.ids and not any(map(NUMBER.fullmatch, row.cells))


def _usual_width(rows: list[Record]) -> int:
    """In a tie the wider wins, as titles are short."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=1)
