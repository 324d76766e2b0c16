"""Which column is a table's time: the moment from which its row may be seen.

A row that is seen too early leaks the future, so where that could follow from a guess, the user must choose.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from sagehop.graph.tables.cells import has
from sagehop.graph.tables.date_text import DAY_FIRST
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Guess, either
from sagehop.graph.tables.proposing.keys import Key
from sagehop.graph.tables.proposing.labelling import Labels
from sagehop.graph.tables.proposing.links import Links
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample
from sagehop.graph.tables.times import SECONDS_IN_A_DAY, TimeFormat, UnreadableTime
from sagehop.graph.tables.toml_text import toml_string

CHILDHOOD = 10 * 365 * SECONDS_IN_A_DAY  # a date so long before nearly all of a node's events is a birth
STRAY_PERCENT = 5  # of a node's events, which may be on the wrong side of a date
LEAST_UNIX_TIME = 1e8  # 1973. A duration or a count is smaller.
OR_NONE = "If its rows were always there, remove the line."


class Timing:
    """`of` has each table's time."""

    def __init__(
        self, tables: Sequence[TableSample], keys: Mapping[TableSample, Key], links: Links, labels: Labels | None
    ) -> None:
        self._keys = keys
        self._links = links
        self._labels = labels
        self._by_name = {table.name: table for table in tables}
        self._period = self._period_of_the_labels()
        self._candidates = {table: self._named_as_times(table) for table in tables}
        self._is_dated = any(column.is_dates for columns in self._candidates.values() for column in columns)
        self.of = {table: self._time_of(table) for table in tables}

    @property
    def is_timed(self) -> bool:
        return any(time.value for time in self.of.values())

    def untimed_events(self, table: TableSample) -> list[str]:
        """For a table with no time, such as an order's lines: the timed events that its rows belong to."""
        if self.of[table].value or self._links.into(table):
            return []
        parents = [self._by_name.get(link.nodes.value or "") for link in self._links.of[table]]
        return [parent.name for parent in parents if parent and self.of[parent].value and self._links.of[parent]]

    def _free(self, table: TableSample) -> list[ColumnSample]:
        taken = [link.column for link in self._links.of[table]] + (self._labels.reserved if self._labels else [])
        if table in self._keys:
            taken.append(self._keys[table].column)
        return [column for column in table.columns if column not in taken]

    def _period_of_the_labels(self) -> words.Words | None:
        """A name such as `week`, which is a time wherever it occurs if it is that of the labels."""
        if not self._labels or not self._labels.is_apart:
            return None
        columns = self._free(self._labels.table)
        periods = [
            column for column in columns if words.has_only(column.name, words.PERIOD_WORDS) and len(column.numbers)
        ]
        return words.words_of(periods[0].name) if periods and not any(each.is_dates for each in columns) else None

    def _named_as_times(self, table: TableSample) -> list[ColumnSample]:
        """Dates, but for births. Failing those, numbers that are named as times."""
        columns = [column for column in self._free(table) if not words.has_any(column.name, words.BIRTH_WORDS)]
        return [column for column in columns if column.is_dates] or list(filter(self._is_a_numeric_time, columns))

    def _is_a_numeric_time(self, column: ColumnSample) -> bool:
        if not len(column.numbers):
            return False
        is_large = np.median(column.numbers) > LEAST_UNIX_TIME
        is_named = words.has_any(column.name, words.TIME_WORDS | words.START_WORDS)
        is_plainly_named = words.has_only(column.name, words.TIME_WORDS | {"t", "step", "timestep"})
        is_the_period = words.words_of(column.name) == self._period
        return (is_large and is_named) or is_plainly_named or is_the_period or _is_named_as_a_date(column)

    def _time_of(self, table: TableSample) -> Guess:
        births = [column for column in self._candidates[table] if self._lead(table, column) > CHILDHOOD]
        candidates = [column for column in self._candidates[table] if column not in births]
        if not candidates:
            return self._no_time(table, births)
        is_labelled = self._labels is not None and self._labels.table is table
        if is_labelled and self._later_events(table):
            return Guess.undecided(
                f"With {either(_names(candidates))} as the time, each label is predicted as of then, without the later "
                f"rows of {either(self._later_events(table))}. With the line removed, it is predicted from all of "
                "them, even those that came after it was known. For any other time, give the labels a table."
            )
        if is_labelled or self._needs_a_time(table):
            return self._time_of_events(table, candidates)
        return self._time_of_things(table, candidates)

    def _needs_a_time(self, table: TableSample) -> bool:
        """A row that links to nothing is reached only through the rows that name it. If those are timed, it is safe."""
        return bool(self._links.of[table]) or not all(self._candidates[other] for other in self._links.naming(table))

    def _time_of_events(self, table: TableSample, candidates: list[ColumnSample]) -> Guess:
        choices = either(_names(candidates))
        unread = [column for column in self._free(table) if _may_be_an_unread_time(column) and not len(column.numbers)]
        if len(candidates) > 1 or unread:
            choices = either(_names([*candidates, *unread]))
            return Guess.undecided(
                f"The time could be {choices}. Choose the one by which all else in the row was known. {OR_NONE}"
            )
        (column,) = candidates
        if self._is_dated and not column.is_dates:
            return Guess.undecided(
                f"{choices} may be the time, but holds numbers, and other tables hold dates. Write them alike, and "
                f"name it here. {OR_NONE}"
            )
        if words.has_any(column.name, words.LATER_WORDS):
            return Guess.undecided(f"{choices} is the only time here, but may not be when a row came to be. {OR_NONE}")
        if column.cells.null_count:
            return Guess.undecided(f"{choices} may be the time, but some rows lack it. Fill it in. {OR_NONE}")
        if self._lead(table, column) == -np.inf:
            return Guess.undecided(f"{choices} may be the time, but some labels come before it. {OR_NONE}")
        if not column.is_dates:
            return Guess(column.name, f"{choices} is taken as the time because of its name. If it is none, remove it.")
        return Guess(column.name)

    def _time_of_things(self, table: TableSample, candidates: list[ColumnSample]) -> Guess:
        """Only a date that says when the row was made, and that comes before the rows that name it."""
        starts = [
            column
            for column in candidates
            if (words.has_any(column.name, words.START_WORDS) or words.has_only(column.name, words.TIME_WORDS))
            and not words.has_any(column.name, words.LATER_WORDS)
            and column.is_dates == self._is_dated
        ]
        if len(starts) == 1 and not starts[0].cells.null_count and not self._lead(table, starts[0]) < 0:
            return Guess(starts[0].name)
        return Guess(None, f"These nodes get no time. If {either(_names(candidates))} is when they came to be, add it.")

    def _no_time(self, table: TableSample, births: list[ColumnSample]) -> Guess:
        if births:
            return Guess(
                None,
                f"{either(_names(births))} lies years before the rows that name these nodes, as a birth does, so it is "
                "a feature and not their time.",
            )
        columns = self._free(table)
        named = [column for column in table.columns if _may_be_an_unread_time(column)]
        if named and self._needs_a_time(table):
            return Guess.undecided(
                f"{either(_names(named))} is named as a time, but cannot be read as one. Write it as 2008-03-16 or "
                f"2008-03-16 04:30:00, and name it here. {OR_NONE}"
            )
        periods = [
            column for column in columns if words.has_only(column.name, words.PERIOD_WORDS) and len(column.numbers)
        ]
        is_events = bool(self._links.of[table]) and not self._links.naming(table)
        if periods and is_events and any(self._candidates.values()):
            return Guess.undecided(
                f"The time could be {either(_names(periods))}, once it is written as the other tables' are. {OR_NONE}"
            )
        if periods and self._needs_a_time(table):
            return Guess(None, f"These rows get no time. If {either(_names(periods))} is when they came to be, add it.")
        return Guess()

    def _later_events(self, table: TableSample) -> list[str]:
        """The tables with times of their own that name this one's rows."""
        return [other.name for other in self._links.naming(table) if self._candidates[other]]

    def _lead(self, table: TableSample, column: ColumnSample) -> float:
        """How long a row's date comes before nearly all the rows that name it. NaN if the samples do not say."""
        gaps = [np.empty(0)]
        for other, link in self._links.into(table):
            theirs = self._candidates[other]
            if not theirs or not (column.is_dates and theirs[0].is_dates):
                continue
            rows = pc.index_in(link.column.ids, self._keys[table].column.ids, skip_nulls=True)
            is_joined = rows.is_valid().to_numpy(zero_copy_only=False)
            gap = _seconds(theirs[0])[is_joined] - _seconds(column)[rows.drop_null().to_numpy()]
            are_labels = self._labels is not None and self._labels.is_apart and self._labels.table is other
            if are_labels and (gap < 0).any():
                return -np.inf  # no label may come before its node
            gaps.append(gap[~np.isnan(gap)])
        joined = np.concatenate(gaps)
        return float(np.percentile(joined, STRAY_PERCENT)) if len(joined) else np.nan


def find_date_order(tables: Sequence[TableSample]) -> Guess:
    """Left out if every column of dates has one reading."""
    for table in tables:
        for column in table.columns:
            if column.is_dates and _has_two_readings(column):
                return Guess.undecided(
                    f"The dates in {toml_string(column.name)} of {toml_string(table.name)} do not say which is the day "
                    'and which the month. Choose "day-first" or "month-first".'
                )
    return Guess()


def _has_two_readings(column: ColumnSample) -> bool:
    try:
        TimeFormat.of([column.cells]).read(column.cells)
    except UnreadableTime as error:
        return error.needs_the_order
    return False


def _seconds(column: ColumnSample) -> np.ndarray:
    """Where the order of day and month is open, either is near enough to compare years."""
    order = TimeFormat.of([column.cells]).date_order or DAY_FIRST
    return TimeFormat(True, order).read(column.cells, strict=False)


def _is_named_as_a_date(column: ColumnSample) -> bool:
    """Such as `order_date` or `placed_at`."""
    is_named = words.has_any(column.name, words.DATE_WORDS) or words.words_of(column.name)[-1:] == ("at",)
    return is_named and not words.has_any(column.name, words.BIRTH_WORDS)


def _may_be_an_unread_time(column: ColumnSample) -> bool:
    """By its name, or by half of its name and a year in its text."""
    if column.is_dates or not column.may_hold_ids:
        return False
    has_years = not len(column.numbers) and has(column.distinct, r"(19|20)\d\d").all()
    return _is_named_as_a_date(column) or bool(
        has_years and words.has_any(column.name, words.TIME_WORDS | words.START_WORDS)
    )


def _names(columns: Sequence[ColumnSample]) -> list[str]:
    return [column.name for column in columns]
