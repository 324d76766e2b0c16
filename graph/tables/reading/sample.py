"""The top of a text file, cut into cells by one separator, with what each record holds."""

import io
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from sagehop.graph.tables.reading import files, records
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.records import SPACES
from sagehop.graph.tables.text_table import UNKNOWN

MAX_TITLES = 30  # rows above a header, besides comments
SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 1 << 20
COMMENT_MARKS = ("#", "%")  # above the rows. Among them only # is one.
REMARK = re.compile(r"[#%]+(\s|$)")
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


class Record(NamedTuple):
    """`names` counts the cells that are names which a header would have, and `is_id` says which are nodes."""

    line: int
    text: str
    cells: list[str]
    names: int
    is_id: list[bool]

    @property
    def ids(self) -> int:
        return sum(self.is_id)

    @property
    def line_count(self) -> int:
        return self.text.count("\n")


class Sample:
    """The records of `top`.

    Attributes:
        rows: The records that are neither empty nor comments. Titles and the header are among them.
        comments: The others that are not empty.
        width: The commonest count of cells.
    """

    def __init__(self, label: str, top: str, separator: str, expected: Expected) -> None:
        self.label = label
        self.separator = separator
        self.expected = expected
        found = self._records(top)
        plain = [record for record in found if not self._looks_like_a_comment(record)]
        self._body = self._below_titles(plain or found)
        widths = Counter(len(row.cells) for row in self._body)
        self.width = max(widths, key=lambda width: (widths[width], width), default=1)  # titles are short
        self.comments = [record for record in found if self._is_comment(record)]
        self.rows = [record for record in found if not self._is_comment(record)]

    def merit(self) -> tuple[int, int, bool, int]:
        """The right separator sets ids and names apart, and gives the most rows one width."""
        least_width = self.expected.ids_in_a_row or 2
        rows = [row for row in self.rows if len(row.cells) >= least_width]
        fitting = [row for row in self._body if len(row.cells) == self.width >= least_width]
        with_ids = sum(row.ids >= least_width for row in rows)
        most_names = max((row.names for row in fitting), default=0)
        has_a_name = self.separator != SPACES and any(row.names for row in rows)  # a title has words between spaces
        return with_ids, most_names, has_a_name or most_names > 0, len(fitting)

    def first_row(self) -> Record:
        """The first that is no title. It may be a header."""
        rows = self.rows or self.comments
        for row in rows:
            is_data = row.ids or all(map(NUMBER.fullmatch, row.cells))
            if is_data or self.is_full(row) or self.is_above_row_numbers(row):
                return row
        return rows[0]

    def is_in_words(self, record: Record) -> bool:
        """As a header is: with no id, no number, and nothing that is an id but for its digits."""
        if record.ids or any(map(NUMBER.fullmatch, record.cells)):
            return False
        id_shapes = {_shape(cell) for row in self.rows for cell in itertools.compress(row.cells, row.is_id)}
        return not all(_shape(cell) in id_shapes for cell in record.cells[:2])

    def is_like_the_rows_below(self, record: Record) -> bool:
        """As a header is not: it has a number, or its first two cells are among theirs, but for their digits."""
        below = [row for row in self.rows if row.line > record.line and row.cells != record.cells]
        shapes = {_shape(cell) for row in below for cell in row.cells[:2]}
        ends = [cell for cell in record.cells[:2] if cell]
        has_their_shape = bool(ends) and all(_shape(cell) in shapes for cell in ends)
        return any(map(NUMBER.fullmatch, record.cells)) or has_their_shape

    def is_full(self, row: Record) -> bool:
        """Whether it fills the table's width. A spreadsheet pads a title to that, with empty cells."""
        if len(row.cells) == self.width:
            return sum(map(bool, row.cells)) >= min(2, self.width) or row.names > 0
        if not row.names or len(row.cells) == 1:
            return False
        # A header may have empty cells at its end that the rows lack, or the reverse.
        shared = min(self.width, len(row.cells))
        return not any(any(other.cells[shared:]) for other in self.rows if other.line >= row.line)

    def is_above_row_numbers(self, row: Record) -> bool:
        """The header that pandas writes starts with an empty cell. Unnamed columns are 0, 1 and so on."""
        first, *others = row.cells
        if first or len(row.cells) != self.width or not all(others) or len(others) < self.expected.ids_in_a_row:
            return False
        return not row.ids or others == list(map(str, range(len(others))))

    def _below_titles(self, rows: list[Record]) -> list[Record]:
        """From the first row on that has the most names, or else the ids of a whole row."""
        most_names = max((row.names for row in rows), default=0)
        for at, row in enumerate(rows):
            if row.names == most_names > 1 or row.ids >= self.expected.ids_in_a_row > 0:
                return rows[at:]
        return rows

    def _looks_like_a_comment(self, record: Record) -> bool:
        first = record.cells[0]
        expected = self.expected
        if not record.text.lstrip(" ").startswith(COMMENT_MARKS) or record.is_id[0]:
            return False
        if first.startswith("#") and expected.hash_lines:
            return expected.hash_lines == "comments"
        if expected.ids is not None and not expected.ids.any_starts_with(first[0]):
            return True
        return bool(REMARK.match(first))

    def _is_comment(self, record: Record) -> bool:
        """`#a,b` is an edge from an unknown node if `b` is a node."""
        could_be_a_row = len(record.cells) == self.width and record.ids > 0 and not REMARK.match(record.cells[0])
        is_doubted = could_be_a_row and self.expected.hash_lines != "comments"
        return self._looks_like_a_comment(record) and not is_doubted

    def _records(self, top: str) -> list[Record]:
        found = []
        for block in records.read_blocks(io.StringIO(top), self.label, self.separator):
            for line, text in zip(block.lines[:-1].tolist(), block.records.to_pylist(), strict=True):
                cells = records.split_cells(text, self.separator)
                if any(cells):
                    found.append(Record(line, text, cells, 0, [False] * len(cells)))
        return self._with_ids(self._with_names(found))

    def _with_names(self, found: list[Record]) -> list[Record]:
        """Only where a header can be, as names are slow to compare in a wide table."""
        plain = (at for at, record in enumerate(found) if not record.cells[0].startswith(COMMENT_MARKS))
        end = next(itertools.islice(plain, MAX_TITLES, None), len(found))
        return [record._replace(names=self.expected.count_names(record.cells)) for record in found[:end]] + found[end:]

    def _with_ids(self, found: list[Record]) -> list[Record]:
        if self.expected.ids is None:
            return found
        cells = pa.array([cell for record in found for cell in record.cells], pa.string())
        is_id = iter((self.expected.ids.find(cells) != UNKNOWN).tolist())
        return [record._replace(is_id=list(itertools.islice(is_id, len(record.cells)))) for record in found]


def _shape(cell: str) -> str:
    """The same for `n7` and `n512`, and for two UUIDs."""
    return re.sub(r"[0-9a-fA-F-]{16,}|\d+", "0", cell)


def top_of(path: Path) -> str:
    """Enough lines for the comments, the titles, a header and some rows."""
    lines = []
    rows = 0
    characters = 0
    with files.open_text(path) as text:
        while rows < SAMPLE_ROWS and (characters < SAMPLE_CHARACTERS or rows < 2 * MAX_TITLES):
            line = text.readline(records.MAX_RECORD + 1)
            if not line:
                break
            lines.append(line)
            characters += len(line)
            is_early_comment = REMARK.match(line) and characters < SAMPLE_CHARACTERS
            if line.strip() and not is_early_comment:
                rows += 1
    return "".join(lines)
