"""Times as integer nanoseconds. They never pass through float32."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from farzi.data.dataset import Integers
from farzi.data.readers.settings import Reading
from farzi.errors import require

UNREADABLE = np.iinfo(np.int64).min

_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LARGEST = 9 * 10**18
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_GROUPED = r"^-?\d{1,3}([,. '\x{a0}\x{202f}\x{2019}]\d{3}){2,}([.,]0{1,2})?$"
_NUMBER = (
    r"^(?P<sign>-?)\+?(?P<whole>\d{1,19})(?:[.,](?P<part>\d*))?(?:[eE]\+?(?P<power>\d{1,2}))?$"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]+(?P<c>\d{1,4})\.?"
    r"(?:[t, ]+(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r"[ \x{202f}]?(?P<half>am|pm)?"
    r" ?(?:z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)


class Times(NamedTuple):
    """A column read with the day first, and with the month first: one array if it is the same."""

    day_first: Integers
    month_first: Integers


def looks_like_time(values: Sequence[str]) -> bool:
    """Tell whether most values are dates, or numbers as large as Unix times."""
    present = pa.array([value for value in values if value], pa.string())
    dates = pc.match_substring_regex(pc.utf8_lower(present), _DATE)
    large = pc.match_substring_regex(present, rf"^\d{{9,19}}([.,]\d*)?$|^\d[.,]\d+[eE]|{_GROUPED}")
    return bool(len(present) and pc.sum(pc.or_(dates, large)).as_py() > len(present) / 2)


class TimeReader:
    """Reads one file's time column, a piece at a time. The first piece fixes the unit."""

    def __init__(self, where: str, reading: Reading) -> None:
        self._where, self._reading = where, reading
        self._scale = _UNITS.get(reading.time_format or "")
        self.description = "dates"

    def read(self, values: pa.Array) -> Times:
        """Parse a column of times. Values that cannot be read become `UNREADABLE`."""
        if pa.types.is_temporal(values.type):
            return self._stamps(values)
        if pa.types.is_integer(values.type):
            return self._same(self._numbers(_integers(values), 0, values.is_valid()))
        if pa.types.is_floating(values.type):
            numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
            valid = np.abs(numbers) < _LARGEST
            part, whole = np.modf(np.where(valid, numbers, 0))
            return self._same(self._numbers(whole.astype(np.int64), part, pa.array(valid)))
        values = values.cast(pa.string())
        if "%" in (pattern := self._reading.time_format or ""):
            return self._stamps(pc.strptime(values, pattern, "ns", error_is_null=True))
        for fast in (pa.int64(), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            try:
                values[:8].cast(fast)  # A cast that fails is slow, so try a few values first.
                converted = values.cast(fast)
            except pa.ArrowInvalid:
                continue
            return self.read(converted)
        encoded = values.fill_null("").dictionary_encode()
        dates, numbers = self._dates(encoded.dictionary), self._written_numbers(encoded.dictionary)
        index = encoded.indices.to_numpy()
        first, second = (np.where(numbers == UNREADABLE, read, numbers)[index] for read in dates)
        return self._same(first) if np.array_equal(first, second) else Times(first, second)

    @staticmethod
    def _same(times: Integers) -> Times:
        return Times(times, times)

    def _stamps(self, values: pa.Array) -> Times:
        stamps = values.cast(pa.timestamp("ns", getattr(values.type, "tz", None)), safe=False)
        return self._same(stamps.cast(pa.int64()).fill_null(UNREADABLE).to_numpy())

    def _numbers(self, whole: Integers, part: Any, valid: pa.Array) -> Integers:
        usable = valid.to_numpy(zero_copy_only=False)
        if not usable.any():
            return np.full(len(whole), UNREADABLE)
        # The unit that makes each value the latest date that fits: 2e9 is seconds, and 2e12 is not.
        bounds = [_LARGEST // unit for unit in _UNITS.values()][:-1]
        scales = np.array([*_UNITS.values()])[np.searchsorted(bounds, np.abs(whole))]
        if self._scale is None:
            unix = np.all(whole[usable] * scales[usable] >= 10**17)
            self._scale = 0 if unix else int(scales[usable].min())
        self.description = "numbers" if self._scale else "Unix time"
        require(
            scales[usable].min() >= self._scale,
            f"{self._where}: the time {np.abs(whole[usable]).max()} is too large for the unit of "
            "the others. Set time_format (--time-format) to ms, us or ns.",
        )
        scale = self._scale or scales
        return np.where(usable, whole * scale + np.round(part * scale).astype(np.int64), UNREADABLE)

    def _written_numbers(self, values: pa.Array) -> Integers:
        """Numbers with a decimal point or comma, grouped digits or an exponent."""
        bare = pc.replace_substring_regex(values, r"[.,]0{1,2}$|[^-\d]", "")
        values = pc.if_else(pc.match_substring_regex(values, _GROUPED), bare, values)
        doubtful = pc.match_substring_regex(values, r"^[1-9]\d{0,2},\d{3}$")
        require(
            not pc.any(doubtful).as_py() or pc.all(doubtful).as_py(),
            f"{self._where}: the time {values.filter(doubtful)[:1].to_pylist()} may have a decimal "
            "comma or a thousands comma. Save the times as plain numbers.",
        )
        parts = _Parts(values, _NUMBER)
        power, digits = parts.number("power"), parts.digits("part")
        require(
            not np.any(power > 7) or digits[power > 7].max() >= 7,
            f"{self._where}: times such as {values.filter(pa.array(power > 7))[:1].to_pylist()} "
            "have lost their last digits, so their order is lost. Export them as whole numbers.",
        )
        fraction = parts.fraction("part") * 10.0**power
        size = parts.number("whole") * 10.0**power
        whole = parts.number("whole") * 10 ** np.minimum(power, 18) + fraction.astype(np.int64)
        sign = np.where(parts.equals("sign", "-"), -1, 1)
        valid = parts.matched & (size < _LARGEST) & (size >= 0)
        return self._numbers(sign * whole, sign * (fraction % 1), pa.array(valid))

    def _dates(self, values: pa.Array) -> Times:
        parts = _Parts(pc.utf8_lower(values), _DATE)
        a, b, c = (parts.number(name) + parts.month(name) for name in "abc")
        hour, minute, second = (parts.number(name) for name in ("hour", "minute", "second"))
        hour = np.where(parts.digits("half"), hour % 12 + 12 * parts.equals("half", "pm"), hour)
        zone = 60 * parts.number("zone_hour") + parts.number("zone_minute")
        clock = (
            hour * 60 + minute - np.where(parts.equals("sign", "-"), -zone, zone)
        ) * 60 + second
        clock = clock * 10**9 + np.round(parts.fraction("part") * 1e9).astype(np.int64)
        valid = parts.matched & (hour <= 24) & (minute < 60) & (second <= 60)
        year_first = a > 31
        year = np.where(year_first, a, c)
        year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)

        def read(day_first: bool) -> Integers:
            leading_day = (parts.month("a") == 0) & (day_first | (parts.month("b") > 0))
            month = np.where(year_first | leading_day, b, a)
            day = np.where(year_first, c, np.where(leading_day, a, b))
            months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
            days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
            real = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
            real &= valid & (year > 1700) & (year < 2250)
            return np.where(real, days.astype(np.int64) * 86_400 * 10**9 + clock, UNREADABLE)

        order = self._reading.day_first
        return Times(read(order is not False), read(order is True))


def _integers(values: pa.Array) -> Integers:
    numbers: Integers = values.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
    return numbers


class _Parts:
    """The named groups of a pattern, over a column. A group that is absent counts as 0."""

    def __init__(self, values: pa.Array, pattern: str) -> None:
        groups = pc.extract_regex(values, pattern)
        self.matched: NDArray[np.bool_] = groups.is_valid().to_numpy(zero_copy_only=False)
        names = re.findall(r"\?P<(\w+)>", pattern)
        self._text = {name: pc.struct_field(groups, name).fill_null("") for name in names}

    def number(self, name: str) -> Integers:
        text = self._text[name]
        return _integers(pc.if_else(pc.ascii_is_decimal(text), text, "0").cast(pa.uint64()))

    def digits(self, name: str) -> Integers:
        return _integers(pc.utf8_length(self._text[name]))

    def fraction(self, name: str) -> NDArray[np.float64]:
        text = pc.binary_join_element_wise("0.", self._text[name], "0", "")
        return np.asarray(text.cast(pa.float64()))

    def equals(self, name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(self._text[name], value))

    def month(self, name: str) -> Integers:
        start = pc.utf8_slice_codeunits(self._text[name], 0, 3)
        return _integers(pc.add(pc.index_in(start, pa.array(_MONTHS)), 1))
