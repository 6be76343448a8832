"""The settings of the readers, and what they found out."""

import codecs
import re
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal

from farzi.errors import FarziError, require
from farzi.runtime.settings import check_fields

Format = Literal[
    "auto", "table", "parquet", "jsonl", "netflix", "sequences", "keyed-sequences", "text"
]

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_NOT_DATA = r"(?i)[._].*|.*\.safetensors|(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini"


def is_data_name(name: str) -> bool:
    """Tell whether a file of this path within a folder or a zip file is read as data."""
    return not any(re.fullmatch(_NOT_DATA, part) for part in PurePath(name).parts)


def separator_of(setting: str | None) -> str | None:
    """Return the separator that a setting gives or spells out."""
    return _SEPARATORS.get(setting or "", setting)


@dataclass(frozen=True)
class Reading:
    """How to read a file. Whatever is left unset is detected. `docs/data.md` explains each."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    format: Format = "auto"
    user: str | int | None = None
    item: str | int | None = None
    time: str | int | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    time_format: str | None = None
    day_first: bool | None = None
    tokenizer: str = "word"
    skip_bad_rows: bool = False
    list_separator: str | None = None
    missing: str = r"(not set),\N,__HIVE_DEFAULT_PARTITION__"
    keep_duplicates: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        require("" not in (self.separator, self.list_separator), "A separator must not be empty.")
        require(
            self.time_format in (None, "s", "ms", "us", "ns") or "%" in str(self.time_format),
            "time_format must be s, ms, us, ns, or a pattern such as %d/%m/%Y.",
        )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise FarziError(f"Unknown encoding {self.encoding!r}: try utf-8 or cp1252.") from None

    def over(self, other: "Reading") -> "Reading":
        """Return `other`, changed in each setting that is not at its default here."""
        return replace(other, **{k: v for k, v in vars(self).items() if v != getattr(Reading, k)})


@dataclass
class Findings:
    """How the input was read."""

    detected: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    """These are choices that the input does not prove, each with the setting that overrides it."""
    dropped_rows: dict[str, int] = field(default_factory=dict)
    """These are the lines, records and members of lists that gave no event, by reason."""
    skipped_rows: int = 0
    """These are the bad ones among them."""

    def guess(self, text: str) -> None:
        """Note a guess, once however many files call for it."""
        if text not in self.guesses:
            self.guesses.append(text)

    def drop(self, reason: str, count: int) -> None:
        """Count rows that give no event."""
        if count:
            self.dropped_rows[reason] = self.dropped_rows.get(reason, 0) + int(count)

    def notes(self) -> list[str]:
        """Return the guesses, and a count of the dropped rows if any were more than headers."""
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped_rows.items())
        skipped = f"Skipped {self.skipped_rows:,} bad rows. " if self.skipped_rows else ""
        lost = set(self.dropped_rows) - {"a header", "a title"}
        ignored = self.detected.get("ignored")
        said = [
            ignored and f"Ignored the columns {ignored}.",
            lost and f"{skipped}Gave no event: {counts}.",
        ]
        return self.guesses + [each for each in said if each]
