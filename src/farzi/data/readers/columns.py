"""Telling which columns hold the user, the item and the time."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from farzi.data.readers.settings import Findings, Reading
from farzi.data.readers.times import looks_like_time
from farzi.errors import FarziError, require

Sample = Sequence[Sequence[str]]
"""These are the first values of each column."""

_LISTS = "items|itemids|itemidlist|itemlist|itemseq|sequence|seq|tokens|history|events|clicks"
_NAMES = {
    "user": r"(user|customer|client|visitor|session|reviewer|member|account)(id|idx|key|name)?|uid",
    "item": r"(item|movie|product|article|track|song|video|book|sku|content|page)(id|idx|key)?"
    rf"|iid|asin|parentasin|token|{_LISTS}",
    "time": r"(event|unix|unixreview|click|order|purchase)?(time|timestamp|date|datetime|ts)s?"
    r"(ms|utc|list)?|createdat",
}
_NOT_TIME = re.compile(r".*(id|key|rating|score|price|amount|count)")


class Columns(NamedTuple):
    """Positions from 0. With no user, each row is a sequence of its own."""

    user: int | None
    item: int
    time: tuple[int, ...]
    """There may be none, one, or a date and a time of day."""
    lists: bool
    """It is true if each item cell holds several items."""


def plain(name: str) -> str:
    """Simplify a name, so that `UserID`, ` user id ` and `user_id:token` all become `userid`."""
    name = re.sub(r":(token|float)(_seq)?\s*$|\(.*\)", "", name)
    return re.sub(r"[\W_]+", "", name.casefold())


def names_a_role(cells: Sequence[str], reading: Reading) -> int:
    """Count how many of the user, the item and the time a row of cells names."""
    names = [plain(cell) for cell in cells]
    count = 0
    for role, pattern in _NAMES.items():
        given = getattr(reading, role)
        named = isinstance(given, str) and not given.isdecimal() and plain(given) in names
        count += named or any(re.fullmatch(pattern, name) for name in names)
    return count


def choose_columns(
    where: str, names: Sequence[str] | None, sample: Sample, reading: Reading, findings: Findings
) -> Columns:
    """Use the settings, then the names, then the values. `names` is None if there is no header."""
    labels = list(names) if names else [f"column {place + 1}" for place in range(len(sample))]
    given = {role: _given(where, labels, role, getattr(reading, role)) for role in _NAMES}
    if names:
        columns = _by_name(where, labels, sample, given, findings)
    else:
        columns = _by_position(where, sample, given, findings)
    chosen = [columns.item, *columns.time, *([] if columns.user is None else [columns.user])]
    require(len(set(chosen)) == len(chosen), f"{where}: user, item and time need a column each.")
    findings.detected.update(
        user="one a row" if columns.user is None else labels[columns.user].strip(),
        item=labels[columns.item].strip(),
        time=" + ".join(labels[place].strip() for place in columns.time) or "none: file order",
    )
    return columns


def _given(where: str, labels: list[str], role: str, setting: str | int | None) -> list[int] | None:
    if setting is None:
        return None
    setting = str(setting)
    if setting in labels:
        return [labels.index(setting)]
    if setting == "none" and role != "item":
        return []
    places = []
    for part in setting.split("+") if role == "time" else [setting]:
        found = [place for place, label in enumerate(labels) if plain(label) == plain(part)]
        if not found and part.isdecimal() and 1 <= int(part) <= len(labels):
            found = [int(part) - 1]
        require(
            len(found) == 1,
            f"{where} has no single column {part!r} for {role}. Its columns are {labels}: give a "
            "name, or a position counting from 1.",
        )
        places += found
    return places


def _by_name(
    where: str,
    names: list[str],
    sample: Sample,
    given: dict[str, list[int] | None],
    findings: Findings,
) -> Columns:
    taken = {place for places in given.values() for place in places or []}
    free = [place for place in range(len(names)) if place not in taken]
    found = {
        role: [place for place in free if re.fullmatch(_NAMES[role], plain(names[place]))]
        if places is None
        else places
        for role, places in given.items()
    }
    listed = [place for place in free if _holds_lists(sample[place]) and place not in found["time"]]
    found["item"] = found["item"] or listed
    lists = len(found["item"]) == 1 and (
        _holds_lists(sample[found["item"][0]])
        or bool(re.fullmatch(_LISTS, plain(names[found["item"][0]])))
    )
    if lists and given["user"] is None and not found["user"]:
        found["user"] = [place for place in free if plain(names[place]) == "id"]
    if given["time"] is None:
        others = [place for place in free if place not in found["user"] + found["item"]]
        found["time"] = _time_by_name(where, names, sample, found["time"], others, findings)
    for role in ("user", "item"):
        optional = role == "user" and (lists or given["user"] == [])
        require(
            len(found[role]) == 1 or (optional and not found[role]),
            f"{where}: cannot tell which column is the {role}. Set {role} (--{role}) to one of "
            f"{[names[place] for place in found[role]] or names}.",
        )
    return Columns(next(iter(found["user"]), None), found["item"][0], tuple(found["time"]), lists)


def _time_by_name(
    where: str,
    names: list[str],
    sample: Sample,
    named: list[int],
    others: list[int],
    findings: Findings,
) -> list[int]:
    by_name = {plain(names[place]): place for place in named}
    if set(by_name) == {"date", "time"} and all(":" in v[:3] for v in sample[by_name["time"]] if v):
        return [by_name["date"], by_name["time"]]
    found = named or [
        place
        for place in others
        if looks_like_time(sample[place]) and not _NOT_TIME.fullmatch(plain(names[place]))
    ]
    require(
        len(found) <= 1,
        f"{where}: cannot tell which column is the time. Set time (--time) to one of "
        f"{[names[place] for place in found]}, or to none for file order.",
    )
    if found and not named:
        findings.guess(f"Took {names[found[0]]!r} as the time. Set time (--time) to change that.")
    elif others and not found:
        findings.guess("Found no time column, so events keep file order. Set time (--time) if not.")
    return found


def _by_position(
    where: str, sample: Sample, given: dict[str, list[int] | None], findings: Findings
) -> Columns:
    taken = {place for places in given.values() for place in places or []}
    free = [p for p, values in enumerate(sample) if p not in taken and any(values)]
    missing = [role for role in ("user", "item") if given[role] is None]
    time = given["time"]
    if time is None:
        time = _time_by_position(where, sample, free, len(missing))
    free = [place for place in free if place not in time]
    require(len(free) >= len(missing), f"{where} needs a user and an item column. Set separator.")
    if len(missing) == 2 and _amazon_order(sample[free[0]], sample[free[1]]):
        missing.reverse()
    chosen = {role: next(iter(places or []), None) for role, places in given.items()}
    chosen.update(zip(missing, free, strict=False))
    user, item = chosen["user"], chosen["item"]
    assert item is not None
    if missing:
        when = f"column {time[0] + 1} as the time" if time else "file order as the time"
        who = "each row" if user is None else f"column {user + 1}"
        findings.guess(
            f"There is no header: took {who} as the user, column {item + 1} as the item and "
            f"{when}. Set user, item and time (--user, --item, --time) to change that."
        )
    return Columns(user, item, tuple(time), _holds_lists(sample[item]))


def _time_by_position(where: str, sample: Sample, free: list[int], ids: int) -> list[int]:
    times = [place for place in free if looks_like_time(sample[place])]
    candidates = [place for place in times if place in free[ids:]] or times
    if len(free) > ids and len(candidates) == 1:
        return candidates
    unexplained = [place + 1 for place in free[ids:] if not _ratings(sample[place])]
    if unexplained:
        raise FarziError(
            f"{where} has no header, and column {unexplained[-1]} may or may not be the time. Set "
            "time (--time) to its position, or to none for file order; or set format."
        )
    return []


def _ratings(values: Sequence[str]) -> bool:
    return all(re.fullmatch(r"([0-5]([.,]\d+)?)?", value) for value in values)


def _holds_lists(values: Sequence[str]) -> bool:
    return any(values) and all(re.fullmatch(r"(\[.*\])?", value, re.DOTALL) for value in values)


def _amazon_order(first: Sequence[str], second: Sequence[str]) -> bool:
    """Amazon's ratings files give a product number before a reviewer's."""
    return all(re.fullmatch(r"B[0-9A-Z]{9}|\d{9}[\dX]", value) for value in first) and all(
        re.fullmatch(r"A[0-9A-Z]{7,}", value) for value in second
    )
