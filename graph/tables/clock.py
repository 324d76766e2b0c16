"""The columns of times in one graph. They must all hold dates, or all plain numbers."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.column import Column
from sagehop.graph.tables.names import plain_name, shown
from sagehop.graph.tables.request import Options
from sagehop.graph.tables.schema import Schema
from sagehop.graph.tables.time_units import unit_of
from sagehop.graph.tables.times import TimeFormat, UnreadableTime
from sagehop.runtime import InputError

PlaceOfRow = Callable[[int], str]
KINDS = {True: "a date", False: "a plain number"}


@dataclass(frozen=True, eq=False)
class TimeReader:
    """Of one column."""

    title: str
    format: TimeFormat

    def for_dates(self) -> "TimeReader":
        """For a column that is known to hold dates, whatever its first cells are."""
        return TimeReader(self.title, dataclasses.replace(self.format, is_dated=True))

    def read(self, cells: pa.Array, place: PlaceOfRow) -> np.ndarray:
        """With NaN for a missing cell."""
        try:
            return self.format.read(cells)
        except UnreadableTime as error:
            where = f"{place(error.row)}: {shown(error.value)} in {shown(self.title)}"
            raise InputError(f"{where} {error.problem}") from None


class Clock:
    """Reads the times, and holds them to one kind.

    Attributes:
        date_orders, unit: As in `Schema`.
    """

    def __init__(self, options: Options, like: Schema | None) -> None:
        self._options = options
        self._remembered = like.date_orders if like else {}
        self._dated = like.dated if like and like.timed else None
        self._first_time = "each of the run's times"
        self.date_orders: dict[str, str] = {}
        self.unit = like.time_unit if like else None
        self._first_with_a_unit = "the run's times"
        self._judged: set[TimeReader] = set()

    @property
    def dated(self) -> bool:
        """It is known once a time has been read."""
        return bool(self._dated)

    def reader(self, part: str, title: str, pieces: Iterable[pa.Array]) -> TimeReader:
        """For the column `title` of a part of the graph, from as many of its `pieces` as it takes."""
        key = f"{part}.{plain_name(title)}"
        found = TimeFormat.of(pieces, self._options.date_order, self._options.decimal)
        order = found.date_order or self._remembered.get(key)
        if order:
            self.date_orders[key] = order
        return TimeReader(title, dataclasses.replace(found, date_order=order))

    def times(self, reader: TimeReader, cells: pa.Array, place: PlaceOfRow) -> np.ndarray:
        """Those of nodes, edges or labels, none of which may lack one."""
        times = reader.read(cells, place)
        is_missing = np.isnan(times)
        if is_missing.any():
            where = place(int(is_missing.argmax()))
            raise InputError(f"{where}: the time in {shown(reader.title)} is missing. Give one, or remove the row.")
        is_dated = reader.format.is_dated
        if self._dated is None:
            self._dated = is_dated
            self._first_time = f"that in {shown(reader.title)} of {place(0)},"
        if is_dated != self._dated:
            raise InputError(
                f"{place(0)}: the time in {shown(reader.title)} is {KINDS[is_dated]}, but {self._first_time} is "
                f"{KINDS[self._dated]}. Write all of a graph's times as dates, or all as numbers."
            )
        if not is_dated and len(times) and reader not in self._judged:
            self._judged.add(reader)
            self._require_one_unit(unit_of(times), reader.title, place(0))
        return times

    def times_in(self, part: str, column: Column) -> np.ndarray:
        reader = self.reader(part, column.name, column.chunks())
        pieces = [self.times(reader, cells, column.places_from(start)) for start, cells in column.numbered_chunks()]
        return np.concatenate(pieces)

    def _require_one_unit(self, unit: str | None, title: str, place: str) -> None:
        """Else a seed would see all of the future, or none of the past. `unit` is that of a column's first cells."""
        if unit and self.unit is None:
            self.unit = unit
            self._first_with_a_unit = f"those in {shown(title)} of {place},"
        if unit and unit != self.unit:
            raise InputError(
                f"{place}: the times in {shown(title)} look like {unit}, but {self._first_with_a_unit} look like "
                f"{self.unit}. Write all of a graph's times in one unit, or all as dates such as 2008-03-16."
            )
