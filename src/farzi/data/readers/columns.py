"""Telling which columns hold the user, the item and the time."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from farzi.data.readers.cells import SAMPLE_ROWS, Rows
from farzi.data.readers.findings import Findings
from farzi.data.readers.selection import conditions_of
from farzi.data.readers.times import CLOCK, is_date, looks_like_time
from farzi.data.reading import Reading
from farzi.errors import FarziError, require

_LISTS = "items|itemids|itemidlist|itemlist|itemseq|sequence|seq|tokens|history|events|clicks"
_NAMES = {
    "user": r"(user|customer|client|visitor|session|reviewer|member|account)(id|idx|key|name)?|uid",
    "item": r"(item|movie|product|article|track|song|video|book|sku|content|page)(id|idx|key)?"
    rf"|iid|asin|parentasin|token|{_LISTS}",
    "time": r"(event|unix|unixreview|click|order|purchase)?(time|timestamp|date|datetime|ts)s?"
    r"(ms|utc|list)?|createdat",
}
_NOT_TIME = r".*(id|key|rating|score|price|amount|count)"
_RATING = r"[0-5]([.,]\d+)?"
_AMAZON = r"B[0-9A-Z]{9}|\d{9}[\dX]", r"A[0-9A-Z]{7,}"  # Its files give a product, then a reviewer.

Roles = dict[str, list[int]]


class Columns(NamedTuple):
    """Positions from 0. With no user, each row is a sequence of its own."""

    user: int | None
    item: int
    time: list[int]
    holds: Literal["item", "list", "text"]


def plain(name: str) -> str:
    """Simplify a name, so that `UserID`, ` user id ` and `user_id:token` all become `userid`."""
    name = re.sub(r":(token|float)(_seq)?\s*$|\(.*\)", "", name)
    return re.sub(r"[\W_]+", "", name.casefold())


def names_a_role(cells: Sequence[str], reading: Reading) -> int:
    """Count how many of the user, the item and the time a row names. Text needs no other role."""
    names = [plain(cell) for cell in cells]
    given = {role: str(getattr(reading, role) or 0) for role in _NAMES}
    named = [role for role, name in given.items() if not name.isdecimal() and plain(name) in names]
    if reading.format == "text" and "item" in named:
        return len(_NAMES)
    found = (role for role in _NAMES if any(re.fullmatch(_NAMES[role], name) for name in names))
    return min(len({*named, *found}), len(cells))


class Chooser:
    """Chooses a table's columns by the settings, then by their names, then by their values."""

    def __init__(self, where: str, rows: Rows, reading: Reading, findings: Findings) -> None:
        self._where, self._rows, self._reading, self._findings = where, rows, reading, findings
        self._all = range(len(rows.labels))
        settings = {role: getattr(reading, role) for role in _NAMES}
        self._given = {
            role: self._places(role, str(x)) for role, x in settings.items() if x is not None
        }
        taken = {place for places in self._given.values() for place in places}
        self.conditions = {
            self._places("where", name)[0]: values
            for name, values in conditions_of(reading).items()
        }
        """These are the values that `where` allows in each of its columns."""
        self._free = [place for place in self._all if rows.labels[place] and place not in taken]
        self._own = [place for place in self._free if place < rows.width]

    def choose(self) -> Columns:
        """Return the columns, and note them in the findings."""
        holds: Literal["item", "list", "text"] = "text"
        if text := self._text():
            roles = {"user": [], "time": [], **self._given, "item": text}
        else:
            roles = self._by_name() if self._rows.header else self._by_position()
            holds = "list" if self._is_list(roles["item"][0]) else "item"
        user, item, time = (roles[role] for role in _NAMES)
        chosen = user + item + time
        require(len(set(chosen)) == len(chosen), f"{self._where}: each role needs its own column.")
        self._findings.detected.update(
            user=self._listed(user) or "one a row",
            item=self._listed(item),
            time=self._listed(time, " + ") or "none: file order",
        )
        return Columns(next(iter(user), None), item[0], time, holds)

    def _listed(self, places: Iterable[int], joint: str = ", ") -> str:
        return joint.join(filter(None, (self._rows.labels[place].strip() for place in places)))

    def _named(self, pattern: str, places: Iterable[int]) -> list[int]:
        return [place for place in places if re.fullmatch(pattern, plain(self._rows.labels[place]))]

    def _places(self, role: str, setting: str) -> list[int]:
        labels = self._rows.labels
        if setting and setting in labels:
            return [labels.index(setting)]
        if role == "time" and "+" in setting:
            return [place for part in setting.split("+") for place in self._places(role, part)]
        if setting == "none" and role in ("user", "time"):
            return []
        found = self._named(re.escape(plain(setting)), self._all)
        found = found or [place for place in self._all if str(place + 1) == setting.lstrip("0")]
        require(
            len(found) == 1 and labels[found[0]],
            f"{self._where} has no single column {setting!r} for {role}. Give a position counting "
            f"from 1, or one of: {self._listed(self._all)}.",
        )
        return found

    def _text(self) -> list[int]:
        """With no setting, a column named `text` is read as text unless the table names a role."""
        if self._reading.format == "text":
            return self._given.get("item") or self._named("text", self._own)[:1]
        a_log = self._given or self._named(f"{_NAMES['user']}|{_LISTS}", self._own)
        return [] if a_log else self._named("text", self._own)[:1]

    def _is_list(self, place: int) -> bool:
        declared = self._reading.list_separator or self._named(_LISTS, [place])
        if declared or self._rows.holds_lists(place):
            return True
        cells = set(self._rows.sample(place))
        parts = [part for cell in cells for part in re.split(r"[\s,;|]+", cell)]
        ids = len(set(parts)) < 0.75 * len(parts) or all(re.search(r"\d", x) for x in parts)
        if ids and len(parts) > 1.5 * len(cells):
            self._findings.guess(
                f"Took each cell of {self._rows.labels[place]!r} as one item. If they are lists, "
                "set list_separator (--list-separator), to space for instance."
            )
        return False

    def _by_name(self) -> Roles:
        roles = {role: self._named(_NAMES[role], self._own) for role in _NAMES} | self._given
        others = (place for place in self._own if place not in roles["time"])
        roles["item"] = roles["item"] or list(filter(self._rows.holds_lists, others))
        item = self._only("item", roles["item"])
        if "user" not in self._given:
            lists = self._is_list(item)
            users = roles["user"] or self._named(_NAMES["user"], self._free)
            users = users or (self._named("id", self._own) if lists else [])
            users = [
                x
                for x in users
                if 2 * len(self._rows.sample(x)) > min(len(self._rows.lines), SAMPLE_ROWS)
            ]
            roles["user"] = [self._only("user", users)] if users or not lists else []
        if "time" not in self._given:
            others = (place for place in self._free if place not in [item, *roles["user"]])
            roles["time"] = self._time_by_name(roles["time"], list(others), item)
        return roles

    def _only(self, role: str, found: list[int]) -> int:
        if len(found) != 1:
            raise self._unclear(role, found or self._all)
        return found[0]

    def _unclear(self, role: str, places: Iterable[int]) -> FarziError:
        return FarziError(
            f"{self._where}: cannot tell which column is the {role}. Set {role} (--{role}) to one "
            f"of: {self._listed(places)}{', or none for file order' if role == 'time' else ''}."
        )

    def _time_by_name(self, named: list[int], others: list[int], item: int) -> list[int]:
        """Failing a name, try the values; then a folder's key, or a field beside a nested item."""
        rows, parent = self._rows, plain(self._rows.labels[item].rpartition(".")[0])
        clocks = self._named("time|timeofday|clock", others)
        clocks = [place for place in clocks if rows.all_match(f"(?i){CLOCK}", place)][:1]
        own = [p for p in others if p < rows.width and not self._named(_NOT_TIME, [p])]
        further = [place for place in others if place >= rows.width]
        named = [place for place in named if place not in clocks]
        found = named or [place for place in own if looks_like_time(rows.sample(place))]
        found = found or self._named(f"({re.escape(parent)})?({_NAMES['time']})", further)
        keys = [place for place in further if place >= len(rows.labels) - rows.folders]
        found = found or [place for place in keys if is_date(rows.sample(place))][-1:]
        if unclear := [p for p in own if not found + clocks and rows.all_match(r"\d+", p)]:
            raise self._unclear("time", unclear)
        if not named:
            took = self._listed(found + clocks, " + ") or "file order"
            self._findings.guess(f"Took {took} as the time. Set time (--time) to change that.")
        if found and any(":" in value for value in rows.sample(self._only("time", found))):
            return found
        return found + clocks

    def _by_position(self) -> Roles:
        rows, missing = self._rows, [role for role in ("user", "item") if role not in self._given]
        free = [place for place in self._own if rows.sample(place)]
        times = [place for place in free if is_date(rows.sample(place))]
        times = times or [p for p in free[len(missing) :] if looks_like_time(rows.sample(p))]
        time = self._given.get("time", times if len(times) == 1 and free[len(missing) :] else [])
        ids = [p for p in free if p not in time and not (p and self._amounts(p))][: len(missing)]
        require(
            len(ids) == len(missing),
            f"{self._where} needs a user and an item column. Set user and item, or separator.",
        )
        unexplained = [p for p in free if p not in ids and not rows.all_match(_RATING, p)]
        require(
            not unexplained or time or "time" in self._given,
            f"{self._where} has no header, and {self._listed(unexplained)} may or may not be the "
            "time. Set time (--time) to its position, or to none; or set format.",
        )
        if len(ids) == 2 and all(map(rows.all_match, _AMAZON, ids)):
            ids.reverse()
        roles = {role: [place] for role, place in zip(missing, ids, strict=True)} | self._given
        if missing:
            self._findings.guess(
                f"There is no header: took {self._listed(roles['user']) or 'each row'} as the "
                f"user, {self._listed(roles['item'])} as the item and "
                f"{self._listed(time) or 'file order'} as the time. Set user, item and time "
                "(--user, --item, --time) to change that."
            )
        return {**roles, "time": time}

    def _amounts(self, place: int) -> bool:
        """Tell whether a column holds fractions, or ratings such as 4.0, which are never ids."""
        matches = partial(self._rows.all_match, place=place)
        whole = matches(r"-?\d+([.,]0+)?") or (
            matches(r"\d{1,3}([.,]\d{3})*") and any(map(str.isdecimal, self._rows.sample(place)))
        )
        return matches(r"[0-5][.,]\d+") or (matches(r"-?\d+([.,]\d+)?") and not whole)
