"""The size of a summary, written `50x50`."""

import re
from typing import NamedTuple

from farzi.errors import FarziError, require

MOST_EVENTS = 10_000_000


class Size(NamedTuple):
    """The number of sequences in a summary, and their length."""

    sequences: int
    length: int

    @classmethod
    def parse(cls, text: str) -> "Size":
        """Read a size such as `50x50`, and refuse one that is too small or too large."""
        match = re.fullmatch(r"\s*(\d+)\s*[xX\u00d7]\s*(\d+)\s*", text)
        if match is None:
            raise FarziError(
                f"Size {text!r} is not SEQUENCESxLENGTH: write it like 50x50, or auto."
            )
        size = cls(int(match[1]), int(match[2]))
        require(
            size.sequences >= 1 and size.length >= 2,
            f"Size {text} is too small: it needs at least 1 sequence of length 2.",
        )
        require(
            size.events <= MOST_EVENTS,
            f"Size {text} has {size.events:,} events; the limit is {MOST_EVENTS:,}.",
        )
        return size

    @property
    def events(self) -> int:
        return self.sequences * self.length

    def __str__(self) -> str:
        return f"{self.sequences}x{self.length}"


def size_text(text: str) -> str:
    """Check a setting that is a size or `auto`, and return its usual spelling."""
    return "auto" if text.strip().lower() == "auto" else str(Size.parse(text))
