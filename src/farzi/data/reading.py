"""The settings with which a file is read."""

import codecs
from dataclasses import dataclass, replace
from os import PathLike
from typing import Annotated, Literal

from farzi.errors import FarziError
from farzi.runtime.settings import FILLED, Rule, Settings

UNNAMED_LIST = "<a list>"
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
        where: keep only the rows with `COLUMN=VALUE`. Of several, a row needs one for each column.
        exclude_users: a file that lists the users to leave out, one a line.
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
    where: list[Annotated[str, Rule(lambda text: "=" in text[1:], "COLUMN=VALUE")]] | None = None
    exclude_users: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.where, str):
            object.__setattr__(self, "where", [self.where])
        if isinstance(self.exclude_users, PathLike):
            object.__setattr__(self, "exclude_users", str(self.exclude_users))
        super().__post_init__()
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise FarziError(f"Unknown encoding {self.encoding!r}: try utf-8 or cp1252.") from None

    def for_sharing(self) -> "Reading":
        """Return it as a summary stores it, which says that users were left out but not how."""
        return replace(self, exclude_users=self.exclude_users and UNNAMED_LIST)

    def over(self, other: "Reading") -> "Reading":
        """Return `other`, changed in each setting that is not at its default here."""
        return replace(other, **{k: v for k, v in vars(self).items() if v != getattr(Reading, k)})
