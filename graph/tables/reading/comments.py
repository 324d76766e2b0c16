"""Which lines below the header are comments. An id may start with # too, so that alone does not say."""

import re

import numpy as np

from sagehop.graph.tables.cells import MISSING_WORDS, NULL_MARK
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.layout import Layout
from sagehop.graph.tables.reading.records import SPACES, Block, split_cells
from sagehop.graph.tables.reading.sample import NUMBER
from sagehop.runtime import InputError

INITIALS = " #"
HASHED = r"^ *#"
REMARK = r"^ *#+\s"  # as in `# a remark`, where a tag is `#word`
NO_POSITIONS = np.empty(0, np.int64)
CHOOSE = "Say what lines that start with # are, with --hash-lines comments or --hash-lines rows."


class CommentFinder:
    """For one reading of one file.

    A remark is a comment unless it can be a row, and a tag is a row unless it is alone or names no node. Where a
    file has rows that start as its comments do, a comment could be a broken row, and the user has to say.
    """

    def __init__(self, label: str, layout: Layout, expected: Expected) -> None:
        self._label = label
        self._layout = layout
        self._expected = expected
        self._width = len(layout.header) + layout.padding
        self._first_comments: dict[str, int] = {}  # by form, its line
        self._first_rows: dict[str, int] = {}
        rows = [row for row in layout.first_rows if len(row) == self._width]
        columns = [list(filter(None, cells)) for cells in zip(*rows, strict=True)]
        self._number_columns = [at for at, cells in enumerate(columns) if cells and all(map(NUMBER.fullmatch, cells))]

    def find(self, block: Block) -> np.ndarray:
        """The positions of the comments."""
        if self._expected.hash_lines == "rows":
            return NO_POSITIONS
        hashed = block.matching(HASHED, INITIALS)
        if self._expected.hash_lines == "comments" or not len(hashed):
            return hashed
        remarks = block.matching(REMARK, INITIALS)
        tags = np.setdiff1d(hashed, remarks, assume_unique=True)
        lone = block.matching(rf"^ *#[^{self._layout.separator}]*$", INITIALS) if self._width > 1 else NO_POSITIONS
        remark_comments = np.array([at for at in remarks if self._is_comment(block, at)], np.int64)
        tag_comments = tags if self._name_no_node(block, tags) else np.intersect1d(tags, lone, assume_unique=True)
        self._note("remark", block, remarks, remark_comments)
        self._note("tag", block, tags, tag_comments)
        return np.union1d(remark_comments, tag_comments)

    def _is_comment(self, block: Block, at: int) -> bool:
        text = block.records[at].as_py()
        cells = split_cells(text, self._layout.separator)
        if text.count("\n") > 1:
            raise self._doubt(block.lines[at], "a row with a line break in quotes")
        if len(cells) != self._width:
            return True
        expected = self._expected
        if expected.ids is not None:
            has_its_ids = self._layout.separator != SPACES and expected.count_ids(cells) >= expected.ids_in_a_row
            return not (expected.count_ids(cells[:1]) or has_its_ids)
        if any(_is_prose(cells[column]) for column in self._number_columns if column > 0):
            return True
        if not self._layout.first_rows:  # every line starts so, and a table of comments alone would have no rows
            return False
        raise self._doubt(block.lines[at], "a row, as it has as many cells")

    def _name_no_node(self, block: Block, tags: np.ndarray) -> bool:
        """Whether these lines cannot be rows of a table that refers to nodes."""
        expected = self._expected
        if expected.ids is None or expected.ids.any_starts_with("#") or self._width == 1:
            return False
        texts = (block.records[at].as_py() for at in tags)
        return not any(expected.count_ids(split_cells(text, self._layout.separator)) for text in texts)

    def _note(self, form: str, block: Block, candidates: np.ndarray, comments: np.ndarray) -> None:
        """Refuse a file in which lines of this form are both comments and rows."""
        rows = np.setdiff1d(candidates, comments, assume_unique=True)
        if len(comments):
            self._first_comments.setdefault(form, block.lines[comments[0]])
        if len(rows):
            self._first_rows.setdefault(form, block.lines[rows[0]])
        if form in self._first_comments and form in self._first_rows:
            raise self._doubt(self._first_comments[form], f"a faulty row, as line {self._first_rows[form]} is a row")

    def _doubt(self, line: int, other_reading: str) -> InputError:
        return InputError(f"{self._label}, line {line} could be a comment or {other_reading}. {CHOOSE}")


def _is_prose(cell: str) -> bool:
    is_missing = cell == NULL_MARK or cell.lower() in MISSING_WORDS
    return bool(re.search(r"[^\W\d]", cell)) and not is_missing and not NUMBER.fullmatch(cell)
