"""Gathering events a piece at a time, and refusing or counting the bad ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Integers, spans
from farzi.data.readers import times
from farzi.data.readers.cells import as_ids, is_list
from farzi.data.readers.findings import EXCLUDED, Findings
from farzi.data.readers.selection import excluded_users
from farzi.data.reading import Reading
from farzi.errors import FarziError, require

MOST_TOKENS = 5_000_000
Splitter = Callable[[pa.Array], pa.Array]
"""It turns lines into a list of tokens for each."""


class Events(NamedTuple):
    """A piece of a log. A row whose items are a list stands for an event for each of them."""

    users: pa.Array | None
    items: pa.Array
    times: list[pa.Array]
    """Any after the first order the events within it."""
    lines: Integers
    rest: pa.Array | None = None
    """This is a hash of what else the row holds, by which duplicates are told."""

    def keeping(self, kept: Any) -> "Events":
        """Return only these rows."""
        users, rest = (x if x is None else x.filter(kept) for x in (self.users, self.rest))
        moments = [each.filter(kept) for each in self.times]
        return Events(users, self.items.filter(kept), moments, self.lines[kept], rest)


class Collector:
    """Gathers the events of every file, as tables of users, items and times."""

    def __init__(self, reading: Reading, documents: Splitter | None) -> None:
        self.reading, self.documents, self.findings = reading, documents, Findings()
        self.file, self.unit = "the table", "row"
        self.pieces: list[tuple[int, pa.Table]] = []
        self._items: list[pa.Array] = []
        self._excluded = excluded_users(reading)
        self.layouts: dict[str, str] = {}
        self.lists, self.lists_share_times, self._unnamed = 0, False, 0

    def expect(self, layout: str) -> None:
        """Note how the present file is laid out, and refuse it if an earlier one differs."""
        self.layouts[layout] = self.file
        require(
            len(self.layouts) == 1,
            f"{' and '.join(self.layouts.values())} are laid out differently. Give only the files "
            "that hold the events, or set format.",
        )

    def reject(self, reason: str, lines: Sequence[int] | Integers, detail: str = "") -> None:
        """Refuse the first of these bad rows, or count them if the user asked for that."""
        for line in lines[:1]:
            require(
                self.reading.skip_bad_rows,
                f"{self.file}, {self.unit} {line}: {reason}{detail}. Mend it, or set skip_bad_rows "
                "(--skip-bad-rows).",
            )
        self.findings.drop(reason, len(lines))
        self.findings.skipped_rows += len(lines)

    def add(self, events: Events, rank: int) -> None:
        """Take a piece of a file. Of events at one time, those of a lower `rank` come first."""
        if self._excluded is not None:
            named = events.users is not None and not is_list(events.users)
            require(named, f"{self.file} names no users, so exclude_users cannot leave any out.")
            gone = np.asarray(
                pc.is_in(pc.utf8_trim_whitespace(as_ids(events.users)), self._excluded)
            )
            self.findings.drop(EXCLUDED, gone.sum())
            events = events.keeping(~gone)
        users, items, moments, lines, rest = self._one_a_row(events)
        columns, kept = {"user": as_ids(users), "item": as_ids(items)}, np.ones(len(lines), bool)
        for name in [] if "text" in self.layouts else [*columns]:
            columns[name] = self._checked(name, columns[name], kept, lines, is_list(events.items))
        columns |= {"rest": rest} if rest else {}
        for place, values in enumerate(moments):
            parsed = times.parse(
                self.file, values, Reading() if place else self.reading, self.findings
            )
            missing = reduce(np.logical_and, map(pc.is_null, parsed.values()), kept.copy())
            detail = f", {str(values[int(missing.argmax())])!r:.80}" if missing.any() else ""
            self.reject("an unreadable time", lines[missing], f"{detail} (see time_format)")
            kept &= ~missing
            further = {f"then{place:02}{times.FIELDS.index(x)}": parsed[x] for x in parsed}
            columns |= further if place else parsed
        if kept.any():
            columns = {name: x if kept.all() else x.filter(kept) for name, x in columns.items()}
            user, item = _compact(columns.pop("user")), columns.pop("item").dictionary_encode()
            self.pieces.append((rank, pa.table({"user": user, "item": item, **columns})))
            self._items.append(item.dictionary)
            if sum(map(len, self._items)) > 2 * MOST_TOKENS:
                self.check_size()

    def check_size(self) -> None:
        """Refuse more distinct items than the limit."""
        self._items = [pc.unique(pa.chunked_array(self._items))]
        require(
            len(self._items[0]) <= MOST_TOKENS,
            f"There are more than {MOST_TOKENS:,} distinct items, which is the limit. Check that "
            "item names the right column.",
        )

    def _checked(self, role: str, ids: pa.Array, kept: Any, lines: Integers, lists: bool) -> Any:
        """Return the ids without spaces around them, and clear `kept` where there is no id."""
        trimmed = pc.utf8_trim_whitespace(ids.fill_null(""))
        ids = pc.if_else(pc.equal(ids, " "), ids, trimmed).fill_null("") if lists else trimmed
        for marker in filter(None, self.reading.missing.split(",")):
            self.findings.drop(f"the {role} {marker}", (found := kept & _are(ids, marker)).sum())
            kept &= ~found
        column = self.findings.detected.get(role, "its line")
        faults = [("", f"no {role}", f" in {column} (--{role} names another column)")]
        for text, reason, detail in faults + lists * [("...", "a list shortened with '...'", "")]:
            self.reject(reason, lines[found := kept & _are(ids, text)], detail)
            kept &= ~found
        return ids

    def _one_a_row(self, events: Events) -> Events:
        users, items, moments, lines, rest = events
        if users is None:
            users = pa.array(self._unnamed + np.arange(len(items)))
            self._unnamed += len(items)
        if not is_list(items):
            lists = any(map(is_list, [users, *moments]))
            require(not lists, f"{self.file}: the user or the time is a list, and the item is not.")
            return events._replace(users=users)
        counts = pc.list_value_length(items).fill_null(0).to_numpy()
        rows, places = spans(0 * counts, counts)
        self.findings.drop("an empty list", (counts == 0).sum())
        self.lists += int(np.count_nonzero(counts))
        self.lists_share_times |= not any(map(is_list, moments))

        def spread(values: pa.Array) -> pa.Array:
            if not is_list(values):
                return values.take(rows)
            for line in lines[pc.list_value_length(values).fill_null(0).to_numpy() != counts]:
                raise FarziError(f"{self.file}, {self.unit} {line}: its lists differ in length.")
            return values.flatten()

        rest = rest and pc.add(rest.take(rows), places.astype(np.int32))
        return Events(spread(users), items.flatten(), [*map(spread, moments)], lines[rows], rest)


def _are(ids: pa.Array, text: str) -> Any:
    return np.asarray(pc.equal(ids, text))


def _compact(ids: pa.Array) -> pa.Array:
    """Return ids as plain integers if that loses nothing, since those are hashed far faster."""
    with suppress(pa.ArrowInvalid):
        ids[:8].cast(pa.int32())  # A cast that fails is slow, so a few values go first.
        if (numbers := ids.cast(pa.int32())).cast(pa.string()).equals(ids):
            return numbers
    return ids.dictionary_encode()
