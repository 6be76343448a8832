"""Gathering events a piece at a time, and refusing or counting the bad ones."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Integers
from farzi.data.readers import times
from farzi.data.readers.cells import as_ids, is_list
from farzi.data.readers.settings import Findings, Reading
from farzi.errors import FarziError, require

MOST_TOKENS = 5_000_000


class Events(NamedTuple):
    """A piece of a log. A row whose items are a list stands for an event for each of them."""

    users: pa.Array | None
    items: pa.Array
    times: list[pa.Array]
    """Any after the first order the events within it."""
    lines: Integers


class Collector:
    """Gathers the events of every file, as tables of users, item numbers and times."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.findings = reading, Findings()
        self.file, self.unit = "the table", "row"
        self.pieces: list[tuple[int, pa.Table]] = []
        self.items = pa.array([], pa.string())
        self.layouts: dict[str, str] = {}
        self.spare_columns: list[str] = []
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
        users, items, moments, lines = self._one_a_row(events)
        columns = {"user": as_ids(users), "item": as_ids(items)}
        kept = np.ones(len(lines), bool)
        for name, ids in columns.items():
            missing = kept & np.asarray(pc.equal(ids.fill_null(""), ""))
            self.reject(f"no {name}", lines[missing])
            kept &= ~missing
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
            user, item = _compact(columns.pop("user")), self._numbered(columns.pop("item"))
            self.pieces.append((rank, pa.table({"user": user, "item": item, **columns})))

    def _numbered(self, items: pa.Array) -> pa.Array:
        encoded = items.dictionary_encode()
        self.items = pc.unique(pa.concat_arrays([self.items, encoded.dictionary]))
        require(
            len(self.items) <= MOST_TOKENS,
            f"There are more than {MOST_TOKENS:,} distinct items, which is the limit. Check that "
            "item names the right column.",
        )
        return pc.index_in(encoded.dictionary, self.items).take(encoded.indices)

    def _one_a_row(self, events: Events) -> Events:
        users, items, moments, lines = events
        if users is None:
            users = pa.array(self._unnamed + np.arange(len(items)))
            self._unnamed += len(items)
        if not is_list(items):
            lists = any(map(is_list, [users, *moments]))
            require(not lists, f"{self.file}: the user or the time is a list, and the item is not.")
            return Events(users, items, moments, lines)
        counts = pc.list_value_length(items).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(counts)), counts)
        self.findings.drop("an empty list", (counts == 0).sum())
        self.lists += int(np.count_nonzero(counts))
        self.lists_share_times |= not any(map(is_list, moments))

        def spread(values: pa.Array) -> pa.Array:
            if not is_list(values):
                return values.take(rows)
            for line in lines[pc.list_value_length(values).fill_null(0).to_numpy() != counts]:
                raise FarziError(f"{self.file}, {self.unit} {line}: its lists differ in length.")
            return values.flatten()

        return Events(spread(users), items.flatten(), list(map(spread, moments)), lines[rows])


def _compact(ids: pa.Array) -> pa.Array:
    """Return ids as plain integers if that loses nothing, since those are hashed far faster."""
    with suppress(pa.ArrowInvalid):
        ids[:8].cast(pa.int32())  # A cast that fails is slow, so a few values go first.
        if (numbers := ids.cast(pa.int32())).cast(pa.string()).equals(ids):
            return numbers
    return ids.dictionary_encode()
