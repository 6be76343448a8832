"""The order of events, from times in any form."""

import datetime

import pyarrow as pa
import pytest

from farzi import FarziError
from tests.data.support import CASES, notes_of, sequences_of, timed


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-01T09:00Z", "2024-01-01T10:00+02:00"),
        ("2024-01-01 09:00:00 UTC", "2024-01-01 10:00:00 +0200"),
        ("1700000000000000001", "1700000000000000000"),
        ("1700000000.000002", "1700000000.000001"),
        ("1700000001", "1700000000000"),
        ("978,300,760", "978,300,750"),
        ("9.7830076e+08", "9.7830075e+08"),
        ("10", "9"),
        ("03/04/2024", "13/03/2024"),
        ("04/03/2024", "03/13/2024"),
        ("02.01.2024 10:00", "02.01.2024 09:00"),
        ("1/2/24 1:00 PM", "1/2/24 12:30 PM"),
        ("1/2/24 1:00 AM", "1/2/24 12:30 AM"),
        ("1 Feb 2024", "2 Jan 2024"),
        ("February 1, 2024", "Tue, January 2, 2024"),
        ("2024/2/1", "2024/1/2"),
        ("9999-12-31", "2020-01-01"),
        ("2020-01-01", "0001-01-01"),
        ("9999-12-31 23:59:59", "2020-01-01 00:00:00"),
        ("1/2/2024 1:00\u202fPM", "1/2/2024 12:30\u202fPM"),
    ],
)
def test_the_second_time_is_the_earlier(read, times):
    assert read(timed(*times)) == {"u": ["B", "A"]}


def test_an_order_that_depends_on_day_or_month_first_needs_the_setting(read):
    log = timed("03/04/2024", "04/03/2024")
    with pytest.raises(FarziError, match="day_first"):
        read(log)
    assert read(log, day_first=True) == read(log, time_format="%d/%m/%Y") == {"u": ["B", "A"]}
    assert read(log, day_first=False) == {"u": ["A", "B"]}


def test_a_date_and_a_time_of_day_are_joined(read):
    log = "user,item,date,time\nu,A,2024-01-02,09:00\nu,B,2024-01-01,11:00\nu,C,2024-01-01,10:00\n"
    assert read(log) == {"u": ["C", "B", "A"]}


def test_a_date_far_ahead_sorts_last_in_a_typed_column():
    days = [datetime.date(9999, 12, 31), datetime.date(2020, 1, 1)]
    for times in pa.array(days), pa.array(days).cast(pa.timestamp("us")):
        table = pa.table({"user": ["u", "u"], "item": ["A", "B"], "time": times})
        assert sequences_of(table) == {"u": ["B", "A"]}


def test_two_digit_years():
    path, expected = CASES / "two-digit-years.csv", {"u1": ["first", "second", "third", "fourth"]}
    assert sequences_of(path, time_format="%y-%m-%d") == expected
    with pytest.raises(FarziError, match="time_format"):
        sequences_of(path)


def test_digits_that_may_be_a_date_are_mentioned(saved):
    path = saved(timed("01022024", "28122023"))
    assert "time_format" in notes_of(path)
    assert sequences_of(path, time_format="%d%m%Y") == {"u": ["B", "A"]}
    assert not notes_of(saved(timed("20240201", "20231228")))


def test_a_clock_beside_a_date_is_used():
    assert sequences_of(CASES / "date-and-clock.csv") == {"u1": ["first", "second", "third"]}


def test_many_ties_name_the_columns_that_could_order_them(saved):
    path = saved("user,item,date,step\nu,C,2024-01-02,1\nu,B,2024-01-01,10\nu,A,2024-01-01,9\n")
    assert "date+COLUMN, from: step" in notes_of(path)
    assert sequences_of(path, time="date+step") == {"u": ["A", "B", "C"]}
    assert not notes_of(path, time="date+step")


def test_further_columns_order_exactly(read):
    log = "user,item,day,at\nu,B,1,1700000000000000001\nu,A,1,1700000000000000000\n"
    assert read(log, time="day+at") == {"u": ["A", "B"]}


def test_mixed_units_are_each_read_in_their_own():
    assert sequences_of(CASES / "mixed-units.csv")["u1"] == ["first", "second", "third"]
    assert "mix of units" in notes_of(CASES / "mixed-units.csv")


def test_a_pattern_with_fractions_of_a_second():
    pattern = "%Y-%m-%dT%H:%M:%S.%fZ"
    assert sequences_of(CASES / "fractions.csv", time_format=pattern) == {"u": ["a", "b"]}


def test_with_no_header_dates_are_the_time_and_fractions_are_not_the_item(read):
    found = sequences_of(CASES / "time-before-item.dat")
    assert found["1"] == ["214700011", "214700013", "214700012"]
    assert read("u,0.25,A,1700000002\nu,7.5,B,1700000001\n") == {"u": ["B", "A"]}
    assert read("1.0\t1,014\t3\t1700000002\n1.0\t86\t4\t1700000001\n") == {"1.0": ["86", "1,014"]}
