"""The settings with which a file is read."""

import codecs
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from farzi.errors import FarziError
from farzi.runtime.settings import FILLED, Rule, Settings

Format = Literal[
    "auto", "table", "parquet", "jsonl", "netflix", "sequences", "keyed-sequences", "text"
]
TimeFormat = Annotated[
    str, Rule(lambda text: text in ("s", "ms", "us", "ns") or "%" in text, "a unit or a pattern")
]


@dataclass(frozen=True)
class Reading(Settings):
    """How to read a file. Whatever is left unset is detected.

    Args:
        format: the file's layout.
        user: the user column: its name, or its position from 1.
        item: the item column, or a path into nested records such as `events.aid`.
        time: the time column, as `date` or `date+hour`, or `none` for file order.
        separator: what stands between fields: a string, `tab` or `space`.
        header: whether the first row names the columns.
        encoding: such as `utf-8` or `cp1252`.
        time_format: `s`, `ms`, `us`, `ns`, or a pattern such as `%d/%m/%Y`.
        day_first: whether `03/04/2024` is in April.
        tokenizer: for text: `word`, `character`, a Hugging Face tokenizer, or `hf:NAME`.
        skip_bad_rows: count bad rows instead of refusing them.
        list_separator: what stands between the items in one cell.
        missing: the ids that stand for none, with commas between them.
        keep_duplicates: keep timed rows that repeat exactly.
    """

    format: Format = "auto"
    user: str | int | None = None
    item: str | int | None = None
    time: str | int | None = None
    separator: Annotated[str, FILLED] | None = None
    header: bool | None = None
    encoding: str | None = None
    time_format: TimeFormat | None = None
    day_first: bool | None = None
    tokenizer: str = "word"
    skip_bad_rows: bool = False
    list_separator: Annotated[str, FILLED] | None = None
    missing: str = r"(not set),\N,__HIVE_DEFAULT_PARTITION__"
    keep_duplicates: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise FarziError(f"Unknown encoding {self.encoding!r}: try utf-8 or cp1252.") from None

    def over(self, other: "Reading") -> "Reading":
        """Return `other`, changed in each setting that is not at its default here."""
        return replace(other, **{k: v for k, v in vars(self).items() if v != getattr(Reading, k)})
