"""How a table writes its numbers. A column's way of writing is taken from all its cells."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import has, is_few
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.names import plain_name
from sagehop.graph.tables.numbers import NUMBER, is_given, plain_numbers

GROUPED_BY_A_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}(?:[eE].*)?$"
DECORATED = r"^[-+(]?[$€£¥]? ?[-+]?\d[\d.,]* ?[-%$€£¥)]$|^[-+]?[$€£¥] ?[-+]?\d[\d.,]*$"
ZERO_LED = r"^0\d+$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAYS = (
    r"\d{4}[-/.]\d\d[-/.]\d\d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{MONTH}[- ]\d\d(?:\d\d)?",
    rf"{MONTH} \d\d?,? \d{{4}}",
)
DATE = rf"^(?:{'|'.join(DAYS)})(?:$|,?[ T]\d)"


@dataclass
class Survey:
    """Counts of the cells in a column of text.

    Attributes:
        given: Neither empty nor a word for a missing number.
        numbers: With either decimal mark.
        decorated: Numbers with a currency, a percent sign or the like.
        zero_led: Digits that start with a zero, as codes do.
        points, commas: Numbers that make sense with that decimal mark alone. Past a few, the count may stop.
        doubtful_points, doubtful_commas: Those that hold that mark and make sense both ways, as 1,234 does.
    """

    given: int = 0
    numbers: int = 0
    decorated: int = 0
    dates: int = 0
    zero_led: int = 0
    points: int = 0
    commas: int = 0
    doubtful_points: int = 0
    doubtful_commas: int = 0

    @classmethod
    def of(cls, column: Column) -> "Survey":
        survey = cls()
        if not column.is_text:
            return survey
        for cells in column.chunks():
            plain = plain_numbers(cells)
            if plain is None:
                survey._add_text(cells)
            else:
                survey._add_plain_numbers(cells, plain)
        return survey

    @property
    def all_are_numbers(self) -> bool:
        return self.numbers == self.given

    @property
    def most_are_numbers(self) -> bool:
        """Whether at least half of the cells look like numbers, so that the rest are faults."""
        return 2 * (self.numbers + self.decorated) >= self.given > 0

    @property
    def zero_led_integers(self) -> int:
        return self.zero_led if is_few(self.points + self.commas, self.given) else 0

    @property
    def evident_mark(self) -> str | None:
        """The decimal mark that the cells show. A few cannot decide how many doubtful ones are read."""
        evidence = max(self.points, self.commas)
        is_outweighed = is_few(evidence, self.given) and evidence < self.doubtful_points + self.doubtful_commas
        if not evidence or is_outweighed:
            return None
        return "point" if self.points >= self.commas else "comma"

    def _add_plain_numbers(self, cells: pa.Array, values: np.ndarray) -> None:
        """The same counts as `_add_text`, without its slow patterns."""
        given = int(np.count_nonzero(~np.isnan(values)))
        self.given += given
        self.numbers += given
        if not is_few(self.points, self.given):
            return
        with_a_point = cells.filter(pc.match_substring(cells, "."))
        doubtful = _count(with_a_point, GROUPED_BY_A_POINT)
        self.doubtful_points += doubtful
        self.points += len(with_a_point) - doubtful
        if is_few(self.points, self.given):
            self.zero_led += _count(cells, ZERO_LED)

    def _add_text(self, cells: pa.Array) -> None:
        point = has(cells, NUMBER["point"])
        comma = has(cells, NUMBER["comma"])
        self.given += int(is_given(cells).sum())
        self.numbers += int((point | comma).sum())
        self.decorated += _count(cells, DECORATED)
        self.dates += _count(cells, DATE)
        self.zero_led += _count(cells, ZERO_LED)
        self.points += int((point & ~comma).sum())
        self.commas += int((comma & ~point).sum())
        self.doubtful_points += _count(cells.filter(point & comma), r"\.")
        self.doubtful_commas += _count(cells.filter(point & comma), ",")


class Notation:
    """How a table writes its numbers. A column's decimal mark is the one asked for, else its own, else the others'.

    Attributes:
        used: The marks of these columns, by plain name. `known` has those of the tables that a run was trained on.
    """

    def __init__(self, columns: Iterable[Column], asked: str | None, known: dict[str, str], semicolons: bool) -> None:
        self._surveys = {column.name: Survey.of(column) for column in columns}
        numeric = [survey for survey in self._surveys.values() if survey.most_are_numbers]
        self._seen = {survey.evident_mark for survey in numeric if survey.evident_mark}
        self._asked = asked
        self._known = known
        self._semicolons = semicolons
        self._last_part: tuple[Column, Survey] | None = None  # the part of a column that was last asked about
        self.used: dict[str, str] = {}

    def survey(self, column: Column) -> Survey:
        if column.only is None:
            return self._surveys[column.name]
        if self._last_part is None or self._last_part[0] is not column:
            self._last_part = column, Survey.of(column)
        return self._last_part[1]

    def mark(self, column: Column, fix: str) -> str:
        """The column's mark, once every cell is shown to be missing or a number that is written with it."""
        if not column.is_text:
            return "point"
        column = column.among(None)  # a file is written one way throughout
        survey = self.survey(column)
        hints = set(self._seen) if len(self._seen) == 1 else set()
        if plain_name(column.name) in self._known:
            hints.add(self._known[plain_name(column.name)])
        mark = self._asked or survey.evident_mark
        if mark is None and len(hints) == 1:
            (mark,) = hints
        if mark is not None:
            self.used[plain_name(column.name)] = mark
        elif survey.doubtful_commas or (survey.doubtful_points and (self._semicolons or hints)):
            marked = column.map(lambda cells: has(cells, "[.,]"))
            column.refuse(marked, "may have a decimal mark or group thousands", "Choose with --decimal point or comma.")
        mark = mark or "point"
        with_the_other_mark = survey.commas if mark == "point" else survey.points
        if not survey.all_are_numbers or with_the_other_mark:
            unread = column.map(lambda cells: is_given(cells) & ~has(cells, NUMBER[mark]))
            column.refuse(unread, f"is not a number with a decimal {mark}, as the column's others are", fix)
        return mark


def _count(cells: pa.Array, pattern: str) -> int:
    return pc.match_substring_regex(cells, pattern).true_count
