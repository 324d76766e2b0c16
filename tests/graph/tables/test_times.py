import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sagehop.graph.tables.times import (
    TimeFormat,
    UnreadableTime,
    holds_dates,
    read_time,
    read_times,
    time_as_text,
    times_as_arrow,
)
from sagehop.runtime import InputError

MOMENTS = pd.Timestamp("1969-11-20") + pd.to_timedelta(np.random.default_rng(0).integers(2 * 10**9, size=300), "s")


def seconds(text):
    return pd.Timestamp(text).timestamp()


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.250Z", "%Y/%m/%d %H:%M", "%Y%m%dT%H%M%S", "%Y-%m"),
        *("%d.%m.%Y", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%m-%d-%Y", "%m/%d/%y", "%Y年%m月%d日"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y", "%B %Y"),
    ],
)
def test_dates_are_read_as_strptime_reads_them(spelling):
    texts = [moment.strftime(spelling) for moment in MOMENTS]
    fraction = 0.25 if ".250" in spelling else 0
    expected = [datetime.datetime.strptime(text, spelling).replace(tzinfo=datetime.UTC).timestamp() for text in texts]

    times, time_format = read_times(pa.array(texts))

    assert times.tolist() == [time + fraction for time in expected]
    assert time_format.is_dated
    assert holds_dates(pa.array(texts))


def test_one_moment_is_one_time_however_it_is_written():
    moment = pd.Timestamp("2008-03-16 04:30:00.125", tz="UTC")
    texts = ["2008-03-16T10:00:00.125+05:30", "2008-03-16 04:30:00.125000000", "15th March 2008 11:30:00,125 pm -0500"]
    columns = [pa.array([text]) for text in texts] + [pa.array(texts), pa.array(texts).dictionary_encode()]
    columns += [pa.array([moment], pa.timestamp(unit, zone)) for unit in ("ms", "ns") for zone in (None, "Asia/Tokyo")]

    assert {time for column in columns for time in read_times(column)[0]} == {moment.timestamp()}


@pytest.mark.parametrize("given", ["2008-03-16", "16 Mar 2008", "17"])
def test_missing_cells_are_nan(given):
    times, _ = read_times(pa.chunked_array([[None, ""], [r"\N", "NA", "NaT", f" {given} "]]))

    assert np.isnan(times).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("cells", [[3, 2008], [3.0, 2008.0], ["3", "2008"]])
def test_numbers_stay_numbers(cells):
    times, time_format = read_times(pa.array(cells))

    assert times.tolist() == [3, 2008]
    assert not time_format.is_dated


def test_a_later_piece_settles_the_order_for_the_whole_column():
    times, time_format = read_times(pa.chunked_array([["01/02/2008"], ["02/13/2008"]]))

    assert times.tolist() == [seconds("2008-01-02"), seconds("2008-02-13")]
    assert TimeFormat.from_json(time_format.to_json()).read(pa.array(["03/04/2008"])) == seconds("2008-03-04")


@pytest.mark.parametrize(("order", "expected"), [("day-first", "2008-02-01"), ("month-first", "2008-01-02")])
def test_the_user_says_which_is_the_day(order, expected):
    assert read_times(pa.array(["1/2/2008", "01.02.08"]), order)[0].tolist() == [seconds(expected)] * 2


@pytest.mark.parametrize(
    ("second", "third", "problem"),
    [
        ("1/1/2008", "1/2/2008", "--date-order"),
        ("1/1/2008", "16/03/08", "--date-order"),
        ("16/3/2008", "3/16/2008", "when it is read day-first"),
        ("3/16/98", "3/16/55", "two centuries"),
        ("2008-02-29", "2008-02-30", "cannot be read"),
        ("2008-02-29", "2008-02-29 25:00", "cannot be read"),
        ("2008-02-29", "2008-02-29 10:00 CST", "cannot be read"),
        ("2008-02-29", "2008", "cannot be read"),
        ("1", "inf", "finite numbers"),
        ("1", "2008-02-29", "finite numbers"),
    ],
)
def test_a_cell_with_no_reading_or_with_two_is_refused_with_its_row(second, third, problem):
    with pytest.raises(UnreadableTime, match=problem) as refusal:
        read_times(pa.chunked_array([[None], [second, second], [second, third]], pa.string()))

    assert (refusal.value.row, refusal.value.value) == (4, third)


@pytest.mark.parametrize(
    "cells", [["1.2.10", "1.3.11"], ["20080316"], [2008], ["May", "June"], ["12:30"], ["555-12-3456"], [None], [True]]
)
def test_other_columns_hold_no_dates(cells):
    assert not holds_dates(pa.array(cells))


@pytest.mark.parametrize(
    "value",
    ["16.03.2008", datetime.date(2008, 3, 16), np.datetime64("2008-03-16"), pd.Timestamp("2008-03-16 01:00+01:00")],
)
def test_one_date_is_read_from_any_type(value):
    assert read_time(value, is_dated=True) == seconds("2008-03-16")


@pytest.mark.parametrize(
    ("value", "is_dated", "message"),
    [
        ("2008-03-16", False, "plain numbers"),
        (2008, True, "cannot be read as a date"),
        ("1/2/2008", True, "year first"),
        (pd.NaT, True, "must be a date"),
        ([1], False, "must be a number"),
    ],
)
def test_one_time_must_suit_the_graph(value, is_dated, message):
    with pytest.raises(InputError, match=f"--at .*{message}"):
        read_time(value, is_dated)


@pytest.mark.parametrize("text", ["2008-03-16", "1950-05-20 04:30:00", "2008-03-16 04:30:00.000001", "17", "-0.5"])
def test_a_time_is_written_as_it_was_read(text):
    is_dated = len(text) > 4

    assert time_as_text(read_time(text, is_dated), is_dated) == text


def test_times_go_back_to_arrow():
    times = np.array([seconds("2008-03-16 04:30"), np.nan])

    assert times_as_arrow(times, is_dated=True).to_pylist() == [pd.Timestamp("2008-03-16 04:30Z"), None]
    assert times_as_arrow(np.array([3.0, np.nan]), is_dated=False).equals(pa.array([3, None]))
