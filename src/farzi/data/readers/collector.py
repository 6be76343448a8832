"""Gathering events, a piece at a time, into sequences in time order. No loop runs over rows."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Corpus, Integers
from farzi.data.readers.settings import Findings, Reading
from farzi.data.readers.times import UNREADABLE, TimeReader, Times
from farzi.errors import FarziError, require

MOST_TOKENS = 5_000_000
_SORT_EVENTS = 1 << 18  # sorted at once, which stays in cache


class Events(NamedTuple):
    """A piece of a log, one event a row."""

    users: pa.Array
    items: pa.Array
    times: pa.Array | None
    locate: Callable[[int], str]
    """It names a row for an error message, as "file, line 7"."""


def as_ids(values: pa.Array) -> pa.Array:
    """Return ids as strings, so that 1, 1.0 and "1" are one id."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        if pc.all(pc.equal(pc.floor(values), values)).as_py():
            exact = 2 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            require(
                pc.max(pc.abs(values)).as_py() < exact,
                "Some ids are floating-point numbers too large to be exact. Store them as text.",
            )
            values = values.cast(pa.int64())
    return values.cast(pa.string())


class _Interner:
    """Numbers strings in order of first appearance."""

    def __init__(self) -> None:
        self.values = pa.array([], pa.string())

    def codes(self, strings: pa.Array) -> Integers:
        encoded = strings.dictionary_encode()
        known = pc.index_in(encoded.dictionary, self.values)
        table = known.fill_null(0).to_numpy().copy()
        new = np.asarray(known.is_null())
        table[new] = np.arange(len(self.values), len(self.values) + new.sum())
        self.values = pa.concat_arrays([self.values, encoded.dictionary.filter(new)])
        codes: Integers = table[encoded.indices.to_numpy()]
        return codes


class Collector:
    """Gathers events a piece at a time, and sorts them into a corpus at the end."""

    def __init__(self, reading: Reading, findings: Findings) -> None:
        self._reading, self._findings = reading, findings
        self._items = _Interner()
        self._users: list[pa.Array] = []  # Numbered at the end: they grow with the data.
        self._pieces: list[tuple[Integers, Times | None]] = []
        self._ruled_out: dict[str, str] = {}  # an order of day and month, and the row that bars it
        self._unnamed = 0

    def fresh_ids(self, count: int) -> pa.Array:
        """Number sequences that have no id, from 0 and across all files."""
        self._unnamed += count
        return as_ids(pa.array(np.arange(self._unnamed - count, self._unnamed)))

    def reject(self, count: int, describe: Callable[[], str]) -> None:
        """Refuse bad rows, or count them where the user asked to skip them."""
        if count and not self._reading.skip_bad_rows:
            raise FarziError(f"{describe()} Mend it, or set skip_bad_rows (--skip-bad-rows).")
        self._findings.skipped_rows += count

    def add(self, events: Events, clock: TimeReader) -> None:
        """Take a piece of the input, and refuse or count its bad rows."""
        users, items = as_ids(events.users), as_ids(events.items)
        times = None if events.times is None else clock.read(events.times)
        faults = {
            "there is no user": np.asarray(pc.equal(users.fill_null(""), "")),
            "there is no item": np.asarray(pc.equal(items.fill_null(""), "")),
        }
        if times is not None:
            self._findings.detected["time_format"] = clock.description
            faults["time"] = (times.day_first == UNREADABLE) & (times.month_first == UNREADABLE)
        bad = np.logical_or.reduce(list(faults.values()))

        def describe() -> str:
            row = int(bad.argmax())
            fault = next(name for name, rows in faults.items() if rows[row])
            if fault == "time" and events.times is not None:
                fault = f"cannot read the time {events.times[row].as_py()!r} (see time_format)"
            return f"{events.locate(row)}: {fault}."

        self.reject(int(bad.sum()), describe)
        if times is not None:
            for order, read in times._asdict().items():
                if order not in self._ruled_out and (barred := (read == UNREADABLE) & ~bad).any():
                    self._ruled_out[order] = events.locate(int(barred.argmax()))
        if bad.any():
            users, items = users.filter(~bad), items.filter(~bad)
            times = times and Times(*(read[~bad] for read in times))
        if len(users):
            self._users.append(users.dictionary_encode())
            self._pieces.append((self._items.codes(items), times))
        require(
            len(self._items.values) <= MOST_TOKENS,
            f"There are more than {MOST_TOKENS:,} distinct items, which is the limit. Check that "
            "item names the right column.",
        )

    def finish(self, where: str, kind: Literal["events", "text"]) -> Corpus:
        """Group the events by user and sort them by time. Ties keep the order of the files."""
        require(self._pieces, f"{where} holds no events.")
        timed = {times is not None for _, times in self._pieces}
        require(len(timed) == 1, f"{where}: only some files have a time. Set time, or time: none.")
        require(
            len(self._ruled_out) < 2,
            f"The dates mix day first and month first: see {'; '.join(self._ruled_out.values())}.",
        )
        self._users = pa.chunked_array(self._users).unify_dictionaries().chunks
        ids = self._users[0].dictionary
        counts = np.zeros(len(ids), dtype=np.int64)
        for users in self._users:
            counts += np.bincount(users.indices.to_numpy(), minlength=len(counts))
        offsets = np.concatenate([[0], np.cumsum(counts)])
        orders = [name for name in Times._fields if name not in self._ruled_out] * timed.pop()
        if all(times is None or times[0] is times[1] for _, times in self._pieces):
            orders = orders[:1]
        elif len(orders) == 1:
            self._findings.detected["time_format"] = f"dates, {orders[0].replace('_', ' ')}"
        tokens, *readings = self._grouped(offsets, orders)
        times = _settle(where, tokens, offsets, readings) if readings else None
        return Corpus(ids.to_pylist(), self._items.values.to_pylist(), tokens, offsets, times, kind)

    def _grouped(self, offsets: Integers, orders: list[str]) -> list[Integers]:
        """A counting sort of the tokens and times by user, which frees each piece as it goes."""
        outputs = [np.empty(offsets[-1], dtype) for dtype in [np.int32] + [np.int64] * len(orders)]
        cursor = offsets[:-1].copy()
        while self._pieces:
            users, (items, times) = self._users.pop(0).indices.to_numpy(), self._pieces.pop(0)
            order = np.argsort(users, kind="stable")
            counts = np.bincount(users, minlength=len(cursor))
            places = (cursor - np.cumsum(counts) + counts)[users[order]] + np.arange(len(users))
            columns = [items, *(getattr(times, name) for name in orders)]
            for output, column in zip(outputs, columns, strict=True):
                output[places] = column[order]
            cursor += counts
        return outputs


def _settle(
    where: str, tokens: Integers, offsets: Integers, readings: list[Integers]
) -> Integers | None:
    """Sort by time. Where dates can be read in two ways, both must give the same sequences."""
    if len(readings) == 1:
        _sort_by_time(tokens, readings[0], offsets)
        return readings[0]
    first, second = (np.argsort(times, kind="stable") for times in readings)
    alike = np.array_equal(first, second)
    other = tokens.copy()
    _sort_by_time(tokens, readings[0], offsets)
    _sort_by_time(other, readings[1], offsets)
    require(
        np.array_equal(tokens, other),
        f"{where}: the dates can be read with the day first or the month first, and the order of "
        "events depends on it. Set day_first (--day-first or --month-first).",
    )
    return readings[0] if alike else None  # Only a split by time would need more.


def _sort_by_time(tokens: Integers, times: Integers, offsets: Integers) -> None:
    cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], _SORT_EVENTS))
    for first, last in pairwise(np.unique([*cuts, len(offsets) - 1])):
        span = slice(offsets[first], offsets[last])
        owner = np.repeat(np.arange(last - first), np.diff(offsets[first : last + 1]))
        order = np.lexsort((times[span], owner))
        tokens[span], times[span] = tokens[span][order], times[span][order]
