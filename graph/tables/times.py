"""Times as float64: seconds since 1970 in UTC if they are dates, and else the user's own numbers.

time_format = TimeFormat.of(pieces, date_order)   # looks at no more pieces than it needs
times = time_format.read(piece)                   # for each piece; raises UnreadableTime
"""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import MISSING_WORDS, NULLS, as_plain, is_few, mask, plain_type
from sagehop.graph.tables.date_text import DAY_FIRST, MONTH_FIRST, Readings
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.numbers import numbers, plain_numbers
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json

DATE_ORDERS = (DAY_FIRST, MONTH_FIRST)
SAY_THE_ORDER = "Say which with --date-order day-first or month-first, or with date_order in a schema."
MISSING = pa.array([*map(str.lower, NULLS), *MISSING_WORDS, "nat"])
MICROSECONDS = 10**6
SECONDS_IN_A_DAY = 86400
FIRST_LOOK = 200  # cells, which tell numbers from dates


class UnreadableTime(InputError):
    """`row` counts from 0 in the cells that were given. `problem` follows the value in a sentence, with the cure."""

    def __init__(self, row: int, value: object, problem: str) -> None:
        super().__init__(f"{shown(value)} {problem}")
        self.row = row
        self.value = value
        self.problem = problem

    @property
    def needs_the_order(self) -> bool:
        """Whether it could be read once the user says which is the day."""
        return self.problem.endswith(SAY_THE_ORDER)


@dataclass(frozen=True)
class TimeFormat:
    """How one column writes its times. It holds for all of the column, and `--like` can keep it.

    Attributes:
        is_dated: Whether they are dates. If not, they are plain numbers.
        date_order: One of DATE_ORDERS, if it was asked for or a cell such as 16/03/2008 shows it.
        decimal: The decimal mark of plain numbers that are given as text.
    """

    is_dated: bool
    date_order: str | None = None
    decimal: str = "point"

    @classmethod
    def of(cls, pieces: Iterable[pa.Array], date_order: str | None = None, decimal: str | None = None) -> "TimeFormat":
        """From a column's first pieces. It goes on only while all is missing, or the order of day and month is open.

        It refuses nothing: `read` does, with the row.
        """
        is_dated = False
        for piece in pieces:
            if is_temporal(piece.type):
                return cls(True, date_order)
            if plain_type(piece.type) != pa.string():
                break
            texts = _texts(piece).drop_null()
            if not len(texts):
                continue
            is_dated = is_dated or not _are_mostly_numbers(texts[:FIRST_LOOK], decimal or "point")
            if not is_dated or date_order or _iso_seconds(texts) is not None:
                break
            readings = Readings(texts.unique())
            date_order = readings.evident_order()
            if date_order or not readings.has_two.any():
                break
        return cls(is_dated, date_order, decimal or "point")

    @classmethod
    def from_json(cls, fields: Json) -> "TimeFormat":
        return cls(fields["is_dated"], fields["date_order"], fields["decimal"])

    def to_json(self) -> Json:
        return {"is_dated": self.is_dated, "date_order": self.date_order, "decimal": self.decimal}

    def read(self, cells: pa.Array, *, strict: bool = True) -> np.ndarray:
        """float64, with NaN for a missing cell. Unless `strict`, one that cannot be read is NaN too."""
        if self.is_dated and is_temporal(cells.type):
            return _seconds(cells)
        kind = plain_type(cells.type)
        if kind == pa.string():
            cells = _texts(cells)
            times = self._read_dates(cells) if self.is_dated else numbers(cells, self.decimal)
        elif kind in (pa.int64(), pa.uint64(), pa.float64()) and not self.is_dated:
            cells = as_plain(cells, kind)
            times = numbers(cells)
        else:
            times = np.full(len(cells), np.nan)
        is_unread = ~np.isfinite(times) & ~mask(pc.is_null(cells, nan_is_null=True))
        if not is_unread.any():
            return times
        if strict:
            row = int(is_unread.argmax())
            raise UnreadableTime(row, cells[row].as_py(), self._problem(cells[row : row + 1]))
        return np.where(is_unread, np.nan, times)

    def _read_dates(self, texts: pa.Array) -> np.ndarray:
        iso = _iso_seconds(texts)
        if iso is not None:
            return iso
        encoded = texts.dictionary_encode()
        distinct = pa.array(Readings(encoded.dictionary).seconds(self.date_order))
        return distinct.take(encoded.indices).to_numpy(zero_copy_only=False)

    def _problem(self, cell: pa.Array) -> str:
        if not self.is_dated:
            return f"is not a time. The times here are finite numbers, with a decimal {self.decimal}."
        if cell.type == pa.string():
            readings = Readings(cell)
            if readings.is_date[0] and readings.fields.has_doubtful_century[0]:
                return "could be in either of two centuries. Write years with four digits."
            if readings.is_date[0] and self.date_order:
                return f"is no date when it is read {self.date_order}, as the column is. Write all its dates one way."
            if readings.is_date[0]:
                return f"does not say which is the day and which the month. {SAY_THE_ORDER}"
        return "cannot be read as a date. Write it as 2008-03-16 or 2008-03-16 04:30:00, with any zone as +01:00."


def read_times(
    cells: pa.Array | pa.ChunkedArray, date_order: str | None = None, decimal: str | None = None
) -> tuple[np.ndarray, TimeFormat]:
    """A whole column's times, and how it writes them."""
    pieces = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    time_format = TimeFormat.of(pieces, date_order, decimal)
    times = np.empty(len(cells))
    start = 0
    for piece in pieces:
        try:
            times[start : start + len(piece)] = time_format.read(piece)
        except UnreadableTime as error:
            raise UnreadableTime(start + error.row, error.value, error.problem) from None
        start += len(piece)
    return times, time_format


def is_temporal(kind: pa.DataType) -> bool:
    """Whether it is a type of timestamps or dates. A time of day and a duration are not."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def holds_dates(cells: pa.Array) -> bool:
    """Whether all but a few of the cells that are given are dates, in either order. Plain numbers are not."""
    if plain_type(cells.type) != pa.string():
        return is_temporal(cells.type)
    texts = _texts(cells).drop_null()
    if len(texts) and _iso_seconds(texts) is not None:
        return True
    top = texts[:FIRST_LOOK]
    if plain_numbers(top) is not None or not Readings(top).is_date.any():
        return False
    dates = int(Readings(texts).is_date.sum())
    others = len(texts) - dates
    return dates > others and is_few(others, len(texts))


def read_time(value: object, is_dated: bool, date_order: str | None = None, name: str = "--at") -> float:
    """One time that a user gives for a graph: text, a number, or Python's, NumPy's or pandas' date or timestamp."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, int):  # it may be too large for Arrow
        value = str(value)
    is_known = isinstance(value, str | float | datetime.date | np.generic)
    is_missing = is_known and value != value  # NaN and NaT
    cell = pa.array([value if is_known and not is_missing else None])
    if not is_dated and holds_dates(cell):
        raise InputError(f"{name} is the date {shown(value)}, but the graph's times are plain numbers. Give a number.")
    try:
        time = float(TimeFormat(is_dated, date_order).read(cell)[0])
    except UnreadableTime as error:
        problem = error.problem.replace(SAY_THE_ORDER, "Write the year first, as in 2008-03-16.")
        raise InputError(f"{name} {shown(value)} {problem}") from None
    if np.isnan(time):
        raise InputError(f"{name} must be {'a date' if is_dated else 'a number'}, not {shown(value)}.")
    return time


def times_as_arrow(times: np.ndarray, is_dated: bool) -> pa.Array:
    """Timestamps in UTC, or numbers, as coarse as they can be with no loss. NaN becomes null."""
    is_missing = np.isnan(times)
    given = np.where(is_missing, 0, times)
    are_whole = bool(np.all((given == given.round()) & (np.abs(given) < 2.0**63)))
    if not is_dated:
        return pa.array(given.astype(np.int64) if are_whole else given, mask=is_missing)
    counts = given if are_whole else (given * MICROSECONDS).round()
    return pa.array(counts.astype(np.int64), pa.timestamp("s" if are_whole else "us", "UTC"), mask=is_missing)


def time_as_text(time: float, is_dated: bool) -> str:
    """Such as 2008-03-16, 2008-03-16 04:30:00 or 17. `read_time` reads it back."""
    cell = times_as_arrow(np.array([time], np.float64), is_dated)
    if is_dated:
        cell = cell.cast(pa.date32() if time % SECONDS_IN_A_DAY == 0 else pa.timestamp(cell.type.unit))
    return str(cell.cast(pa.string())[0])


def _texts(cells: pa.Array) -> pa.Array:
    """With no outer spaces, and null for what stands for a missing time."""
    texts = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    longest_word = pc.max(pc.binary_length(MISSING))
    if not pc.less_equal(pc.binary_length(texts), longest_word).true_count:
        return texts
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), MISSING), None, texts)


def _are_mostly_numbers(texts: pa.Array, mark: str) -> bool:
    return 2 * int(np.isfinite(numbers(texts, mark)).sum()) > len(texts)


def _seconds(cells: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    microseconds = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / MICROSECONDS


def _iso_seconds(texts: pa.Array) -> np.ndarray | None:
    """The times, if Arrow can read every cell as it stands: all with a zone, or all with none."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            texts[:20].cast(kind)  # Arrow is slow to fail on a long array
            return _seconds(texts.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None
