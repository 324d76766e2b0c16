"""Dates as people write them, taken apart into their fields.

Arrow's cast reads ISO alone, and its `strptime` takes one spelling at a time, no fraction of a second, and 30 February.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import mask

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {name: number for number, month in enumerate(MONTHS, 1) for name in (month, month[:3])} | {"sept": 9}

# A year of two digits up to the first of these is of the 2000s, and from the second on of the 1900s, as in POSIX.
# One between them is as likely a birth as a due date, and is refused.
LAST_OF_THE_2000S = 39
FIRST_OF_THE_1900S = 69

# The patterns match text in lower case.
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
MONTH_NAME = rf"(?P<name>{'|'.join(MONTH_NUMBERS)})\.?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
YEAR = r"(?P<year>\d{4})"
ANY_YEAR = r"(?:(?P<year>\d{4})|(?P<short_year>\d\d))"
CLOCK = r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?)?"
HALF = r"(?: ?(?P<half>[ap])\.?m\.?)?"
ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?(?P<sign>[-+])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?(?: utc)?)?"
TIME = rf"(?:(?:t|:|,? (?:at )?){CLOCK}{HALF}{ZONE})?"
SPELLINGS = (
    rf"{YEAR}(?:[-/.]|年)(?P<month>\d\d?)(?:[-/.]|月)(?P<day>\d\d?)日?{TIME}",
    rf"{WEEKDAY}(?P<former>\d\d?)[-/](?P<latter>\d\d?)[-/]{ANY_YEAR}{TIME}",
    rf"{WEEKDAY}(?P<former>\d\d?)\. ?(?P<latter>\d\d?)\. ?{YEAR}{TIME}",
    rf"(?P<former>\d\d)\.(?P<latter>\d\d)\.(?P<short_year>\d\d){TIME}",  # but not a version such as 1.2.10
    rf"{WEEKDAY}{DAY}(?:[-/ ]| of )?{MONTH_NAME},?[-/ ]?{ANY_YEAR}{TIME}",
    rf"{WEEKDAY}{MONTH_NAME}[-/ ]{DAY}(?:, ?|[-/ ]){ANY_YEAR}{TIME}",
    rf"{YEAR}[-/ ]{MONTH_NAME}[-/ ]{DAY}{TIME}",
    rf"{WEEKDAY}{MONTH_NAME} {DAY} {CLOCK}{ZONE} {YEAR}",  # as `date` prints it
    rf"{YEAR}(?P<month>\d\d)(?P<day>\d\d)[t ](?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?{ZONE}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
    rf"{MONTH_NAME}[- ]{YEAR}",
)
ABSENT = -1


@dataclass(frozen=True)
class DateFields:
    """The fields of each cell as whole numbers, with ABSENT for one that it lacks.

    Attributes:
        former, latter: The day and the month of a spelling that does not say which is which.
        short_year: A year of two digits.
        half: The hour at which the half of the day starts, if AM or PM is written.
        fraction: Microseconds.
        sign: 1 for a zone that is behind UTC.
    """

    year: np.ndarray
    short_year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    former: np.ndarray
    latter: np.ndarray
    hour: np.ndarray
    half: np.ndarray
    minute: np.ndarray
    second: np.ndarray
    fraction: np.ndarray
    sign: np.ndarray
    zone_hour: np.ndarray
    zone_minute: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array) -> "DateFields":
        fields = {name: np.full(len(cells), ABSENT) for name in cls.__annotations__}
        unmatched = pc.replace_substring_regex(pc.utf8_lower(cells), r"[\s\x{a0}\x{202f}]{2,}|[\t\x{a0}\x{202f}]", " ")
        rows = np.arange(len(cells))
        for spelling in SPELLINGS:
            groups = pc.extract_regex(unmatched, f"^{spelling}$")
            is_match = mask(groups.is_valid())
            matches = groups.filter(is_match)
            for group in matches.type:
                field = "month" if group.name == "name" else group.name
                fields[field][rows[is_match]] = _numbers(matches.field(group.name), group.name)
            unmatched = unmatched.filter(~is_match)
            rows = rows[~is_match]
        return cls(**fields)

    @property
    def has_doubtful_century(self) -> np.ndarray:
        return (self.short_year > LAST_OF_THE_2000S) & (self.short_year < FIRST_OF_THE_1900S)

    @property
    def may_start_with_the_year(self) -> np.ndarray:
        """As 16/03/08 may."""
        is_a_month = (self.latter >= 1) & (self.latter <= 12)
        return is_a_month & (self.short_year >= 1) & (self.short_year <= 31)

    def seconds(self, *, day_first: bool) -> np.ndarray:
        """Since 1970 in UTC, with NaN for a cell that is no date when read so. One with no zone is taken as UTC."""
        days = self._days(day_first)
        is_valid = ~np.isnat(days) & self._has_a_valid_clock()
        hour = np.where(self.half == ABSENT, self.hour.clip(0), self.hour % 12 + self.half)
        zone = (60 * self.zone_hour.clip(0) + self.zone_minute.clip(0)) * np.where(self.sign == 1, -1, 1)
        minutes = 1440 * np.where(is_valid, days.astype(np.int64), 0) + 60 * hour + self.minute.clip(0) - zone
        microseconds = 10**6 * (60 * minutes + self.second.clip(0)) + self.fraction.clip(0)
        return np.where(is_valid, microseconds / 10**6, np.nan)

    def _days(self, day_first: bool) -> np.ndarray:
        """NaT for one that the calendar lacks."""
        day, month = (self.former, self.latter) if day_first else (self.latter, self.former)
        is_unordered = self.former != ABSENT
        day = np.where(is_unordered, day, np.where(self.day == ABSENT, 1, self.day))
        month = np.where(is_unordered, month, self.month)
        century = np.where(self.short_year <= LAST_OF_THE_2000S, 2000, 1900)
        year = np.where(self.short_year == ABSENT, self.year, century + self.short_year)
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
        exists = (year >= 1) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        return np.where(exists, days, np.datetime64("NaT", "D"))

    def _has_a_valid_clock(self) -> np.ndarray:
        is_end_of_day = (self.hour == 24) & (self.minute <= 0) & (self.second <= 0)
        has_valid_hour = np.where(self.half == ABSENT, (self.hour < 24) | is_end_of_day, self.hour <= 12)
        has_valid_zone = (self.zone_hour < 24) & (self.zone_minute < 60)
        return has_valid_hour & (self.minute < 60) & (self.second <= 60) & has_valid_zone  # 60 is a leap second


class Readings:
    """Cells of text, read both day-first and month-first. The two are the same for a cell such as 16 Mar 2008."""

    def __init__(self, texts: pa.Array) -> None:
        self.fields = DateFields.of(texts)
        self._day_first = self.fields.seconds(day_first=True)
        self._month_first = self.fields.seconds(day_first=False)
        self._fits_day_first = ~np.isnan(self._day_first)
        self._fits_month_first = ~np.isnan(self._month_first)
        self.is_date = self._fits_day_first | self._fits_month_first
        differ = self._fits_day_first & self._fits_month_first & (self._day_first != self._month_first)
        self.has_two = differ | (self.is_date & self.fields.may_start_with_the_year)

    def evident_order(self) -> str | None:
        """That of the first cell that can be read in only one."""
        shows_it = (self._fits_day_first != self._fits_month_first) & ~self.has_two
        if not shows_it.any():
            return None
        return DAY_FIRST if self._fits_day_first[shows_it.argmax()] else MONTH_FIRST

    def seconds(self, date_order: str | None) -> np.ndarray:
        """NaN for a cell that has no reading, or more than one."""
        if date_order is None:
            seconds = np.where(self.has_two, np.nan, np.fmax(self._day_first, self._month_first))
        else:
            seconds = self._day_first if date_order == DAY_FIRST else self._month_first
        return np.where(self.fields.has_doubtful_century, np.nan, seconds)


def _numbers(texts: pa.Array, group: str) -> np.ndarray:
    """What a pattern's group matched, as numbers."""
    words = {"name": MONTH_NUMBERS, "half": {"a": 0, "p": 12}, "sign": {"+": 0, "-": 1}}.get(group)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if words:
        texts = pa.array(list(words.values())).take(pc.index_in(texts, pa.array(list(words))))
    if group == "fraction":
        texts = pc.utf8_rpad(texts, 6, "0")
    return texts.cast(pa.int64()).fill_null(ABSENT).to_numpy()
