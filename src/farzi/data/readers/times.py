"""Reading times. What one means may depend on the whole column, so that is settled last."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.readers.cells import SAMPLE_ROWS
from farzi.data.readers.database import mapped, query
from farzi.data.readers.findings import Findings
from farzi.data.reading import Reading
from farzi.errors import require

CLOCK = (
    r"([01]?\d|2[0-4]):([0-5]\d)(?:[:.]([0-5]\d|60)(?:[.,](\d+))?)?"
    "[ \xa0\u202f]?([ap]m)? ?(?:z|utc|gmt)? ?(?:([-+])([0-9]{2}):?([0-9]{2})?)?"
)
FIELDS = "whole", "part", "date", "day_first", "month_first", "year_first"
"""A time is a number in two parts, or a date in nanoseconds, or one for each order that fits."""

_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+"
    r"(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})\.?"
    rf"(?:[t, ]+{CLOCK.replace('):(', ')[:.](', 1)})?$"
)
_GROUPED = "^-?\\d{1,3}([,. '\xa0\u202f\u2019]\\d{3}){2,}([.,]0{1,2})?$"
_PACKED_DATE = r"(0?[1-9]|[12]\d|3[01])(0[1-9]|[12]\d|3[01])(\d\d|(19|20)\d\d(\d{4}|\d{6})?)"
_PATTERNS = {
    "date": ["%b %d %y", "%b %d %Y", "%d %b %y", "%d %b %Y", "%Y %m %d", "%Y %b %d"],
    "day_first": ["%d %m %y", "%d %m %Y"],
    "month_first": ["%m %d %y", "%m %d %Y"],
    "year_first": ["%y %m %d", "%y %b %d"],
}
_STAMP = """(SELECT CASE WHEN year(day) > 1700 OR regexp_matches(text, '[0-9]{{4}}') AND day NOTNULL
        THEN greatest(least(epoch(day)::BIGINT, 9000000000), -9000000000) END
    * 1000000000 + clock FROM (SELECT try_strptime(text, {}) AS day)) AS {}"""
_PARSE = r"""
WITH parts AS (SELECT regexp_extract(lower(x), $date, ['a', 'b', 'c', 'h', 'm', 's', 'f', 'half',
        'sign', 'zone_h', 'zone_m']) AS p,
    TRY_CAST(CASE WHEN regexp_matches(x, $grouped)
        THEN regexp_replace(x, '[.,]0{1,2}$|[^-\d]', '', 'g')
        ELSE replace(x, ',', '.') END AS DECIMAL(28, 9)) AS number FROM rows),
dates AS (SELECT number,
    regexp_replace(concat_ws(' ', p.a, p.b, p.c), '([a-z]{3})[a-z]+', '\1') AS text,
    ('0' || p.h)::BIGINT AS hour, 60 * ('0' || p.zone_h)::INT + ('0' || p.zone_m)::INT AS zone,
    60 * CASE p.half WHEN '' THEN hour WHEN 'am' THEN hour % 12 ELSE hour % 12 + 12 END
        + ('0' || p.m)::INT - if(p.sign = '-', -zone, zone) AS minutes,
    (60 * minutes + ('0' || p.s)::INT) * 1000000000 + rpad(p.f, 9, '0')::INT AS clock FROM parts)
SELECT CASE WHEN abs(number) < 9e18 THEN trunc(number)::BIGINT END AS whole,
    nullif(number % 1, 0)::DOUBLE AS part"""
_ISO_DATES = [("date", pa.timestamp("ns", "UTC")), ("date", pa.timestamp("ns"))]
_SPELT_OUT = {"%f": "%n", "%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%e": "%d"}
_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# The unit that makes a number the latest date that fits: 2e9 is seconds, and 2e12 is not.
_OWN_UNIT = """CASE WHEN abs(whole) <= 9000000000 THEN 1000000000 WHEN abs(whole) <= 9000000000000
    THEN 1000000 WHEN abs(whole) <= 9000000000000000 THEN 1000 WHEN whole IS NOT NULL THEN 1 END"""


def is_date(values: Sequence[str]) -> bool:
    """Tell whether most values are dates."""
    return sum(bool(re.match(_DATE, value.lower())) for value in values) > len(values) / 2


def looks_like_time(values: Sequence[str]) -> bool:
    """Tell whether most values are dates, or numbers as large as Unix times."""
    pattern = rf"{_DATE}|\d{{9,19}}([.,]\d*)?$|\d[.,]\d+e|{_GROUPED}"
    found = [bool(re.match(pattern, value.lower())) for value in values if value]
    return sum(found) > len(found) / 2


def parse(
    where: str, values: pa.Array, reading: Reading, findings: Findings
) -> dict[str, pa.Array]:
    """Return those of `FIELDS` that any of the values has."""
    pattern = reading.time_format or ""
    values = values.cast(pa.int64()) if pa.types.is_duration(values.type) else values
    if "%" in pattern and not pa.types.is_temporal(values.type):
        form = re.sub("%.", lambda field: _SPELT_OUT.get(field[0], field[0]), pattern)
        values = mapped("try_strptime(x::TEXT, $form)", values, form=form)
    sample = set(values[:SAMPLE_ROWS].drop_null().cast(pa.string()).to_pylist())
    if not pattern and len(sample) > 1 and all(re.fullmatch(_PACKED_DATE, x) for x in sample):
        findings.guess(
            "Sorted the times as numbers, though they may be dates with the day or the month "
            "first. If so, set time_format (--time-format) to a pattern such as %d%m%Y."
        )
    numbers = [] if pa.types.is_temporal(values.type) else [("whole", pa.int64())]
    for field, kind in numbers + ([] if pa.types.is_floating(values.type) else _ISO_DATES):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values[:8].cast(kind)  # A cast that fails is slow, so a few values go first.
            whole = values.cast(kind).cast(pa.int64())  # pandas' missing time is the lowest.
            return {field: pc.if_else(pc.equal(whole, -(2**63)), None, whole)}
    encoded = values.cast(pa.string()).dictionary_encode()
    if not pa.types.is_floating(values.type):
        _check_numbers(where, encoded.dictionary)
    barred = {None: None, True: "month_first", False: "day_first"}[reading.day_first]
    stamps = ", ".join(_STAMP.format(_PATTERNS[name], name) for name in _PATTERNS if name != barred)
    texts = pa.table({"x": encoded.dictionary})
    table = query(f"{_PARSE}, {stamps} FROM dates", texts, date=_DATE, grouped=_GROUPED)
    fields = (name for name in table.column_names if table[name].null_count < len(table))
    return {name: table[name].combine_chunks().take(encoded.indices) for name in fields}


def _check_numbers(where: str, texts: pa.Array) -> None:
    def matching(pattern: str) -> pa.Array:
        return texts.filter(pc.match_substring_regex(texts, pattern))

    commas, short = matching(r"^[1-9]\d{0,2},\d{3}$"), matching(r"\d[eE]\+?0*([89]|[1-9]\d)$")
    require(
        len(commas) in (0, len(texts)),
        f"{where}: the time {commas[:1].to_pylist()} may have a decimal comma or a thousands "
        "comma. Save the times as plain numbers.",
    )
    require(
        not len(short) or len(matching(r"[.,]\d{7,}[eE]")),
        f"{where}: times such as {short[:1].to_pylist()} have lost their last digits, so their "
        "order is lost. Export them as whole numbers.",
    )


def readings(where: str, events: pa.Table, reading: Reading, findings: Findings) -> list[str]:
    """Return an SQL expression of nanoseconds for each way in which all the times can be read."""
    spans = ", ".join(
        f"count({x}) AS {x}, max({x} // 2) - min({x} // 2) AS {x}_span" for x in FIELDS[3:]
    )
    (found,) = query(
        f"""SELECT min(unit) AS finest, min(unit) FILTER (unix) < max(unit) FILTER (unix) AS mixed,
        {spans},
        bool_and(unix OR whole = 0) AS unix, count(coalesce({", ".join(FIELDS[3:])})) AS doubtful
        FROM (SELECT *, {_OWN_UNIT} AS unit, whole * unit >= 1e17 AS unix FROM rows)""",
        events,
    ).to_pylist()
    unit = _UNITS.get(reading.time_format or "")
    require(
        (unit or 0) <= (found["finest"] or unit or 0),
        f"{where}: some times are too large for the unit that time_format (--time-format) gives.",
    )
    if not unit and found["mixed"]:
        took = "each in its own unit" if found["unix"] else "all in one unit"
        findings.guess(
            f"The times look like a mix of units, and were taken {took}. See time_format."
        )
    scale = unit or (_OWN_UNIT if found["unix"] else found["finest"] or 1)
    orders = [name for name in FIELDS[3:] if found[name] == found["doubtful"] > 0]
    require(
        orders or not found["doubtful"],
        f"{where}: the dates mix day first and month first. Set day_first to see which differ.",
    )
    if orders[1:] and orders[-1] == "year_first":
        if reading.day_first is not None:
            orders.pop()
        elif found["year_first_span"] >= found[f"{orders[0]}_span"]:
            findings.guess("Took the dates' last two digits as the year. If not, set time_format.")
            orders.pop()
    numbers = "Unix time" if found["unix"] and not unit else "numbers"
    dates = f"dates, {orders[0].replace('_', ' ')}" if len(orders) == 1 else "dates"
    findings.detected["time_format"] = numbers if found["finest"] else dates
    number = f"whole * {scale} + coalesce(round(part * {scale})::BIGINT, 0)"
    return [f"coalesce({number}, date, {order})" for order in orders or ["NULL"]]
