"""Counting the users of a rare id across updates, without keeping the id or the users.

Each use is kept as five bytes of the id's hash, one of the user's, and its age in updates. That
lets someone who guesses an id confirm that it was seen, but names no id and no user.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable

_ID, _RECORD = 5, 7


def admitted(
    stored: str, uses: Iterable[tuple[str, str]], min_users: int, oldest: int, room: int, turn: int
) -> tuple[set[str], str]:
    """Add pairs of an id and a user. Return the ids with enough users, and what to store next.

    At most `room` uses are stored: the newest, and among those some that vary with `turn`.
    """
    data, names = bytes.fromhex(stored), {}
    records = (
        data[first : first + _RECORD] for first in range(0, len(data) - _RECORD + 1, _RECORD)
    )
    ages = {record[:-1]: record[-1] + 1 for record in records if record[-1] < oldest}
    for name, user in uses:
        names[key := _hash(name)[:_ID]] = name
        ages[key + _hash(f"{name}\n{user}")[:1]] = 0
    users = Counter(use[:_ID] for use in ages)
    ready = {key for key in names if users[key] >= min_users}
    waiting = [use for use in ages if use[:_ID] not in ready]
    waiting.sort(key=lambda use: (ages[use], _hash(f"{turn // 4} {use[:_ID].hex()}")))
    kept = b"".join(use + bytes([ages[use]]) for use in sorted(waiting[:room]))
    return {names[key] for key in ready}, kept.hex()


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
