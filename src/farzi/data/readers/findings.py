"""What the readers found out, and the names that they go by."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_NOT_DATA = r"(?i)[._].*|.*\.safetensors|(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini"


NOT_CHOSEN, EXCLUDED = "not chosen by where", "an excluded user"


def is_data_name(name: str) -> bool:
    """Tell whether a file of this path within a folder or a zip file is read as data."""
    return not any(re.fullmatch(_NOT_DATA, part) for part in PurePath(name).parts)


def separator_of(setting: str | None) -> str | None:
    """Return the separator that a setting gives or spells out."""
    return _SEPARATORS.get(setting or "", setting)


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
            ignored and f"Ignored these columns: {ignored}.",
            lost and f"{skipped}Gave no event: {counts}.",
        ]
        return self.guesses + [each for each in said if each]
