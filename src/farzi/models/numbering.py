"""A model's own numbers for the user's ids."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farzi.data.dataset import Integers
from farzi.data.vocabulary import Vocabulary
from farzi.errors import FarziError, require
from farzi.runtime.files import read_json
from farzi.runtime.settings import checked

_MOST_OUTPUTS = 100_000_000
_PADDING_NAMES = {"<pad>", "[pad]", "pad"}


class Numbering(NamedTuple):
    """The number that a model reads and scores for each of Farzi's tokens."""

    numbers: Integers
    tokens: int
    """This is one more than the highest number that the user gave."""
    free: int | None = None
    """This is the number that the user named for padding, or 0 if no id has that."""

    @classmethod
    def in_order(cls, vocabulary: int) -> "Numbering":
        """Number each token by its place in the vocabulary."""
        return cls(np.arange(vocabulary), vocabulary)

    @classmethod
    def around(cls, vocabulary: int, last: bool) -> "Numbering":
        """Number the tokens in order, but keep the first number or the `last` for padding."""
        return cls(np.arange(vocabulary) + (not last), vocabulary + 1, vocabulary if last else 0)

    @property
    def pad(self) -> int:
        """Return the number that a model most likely pads with."""
        return self.tokens if self.free is None else self.free

    @classmethod
    def of(cls, numbering: Mapping[Any, int] | None, vocabulary: Vocabulary) -> "Numbering":
        """Look every token up in the user's `numbering`, whose keys are compared as text.

        A special token goes by `<boundary>`, or by `boundary` unless the data has that word. Ids
        may share a number, and there may be ids that the data lacks.
        """
        require(
            numbering is None or hasattr(numbering, "items"),
            f"numbering must map your ids to token numbers, but is a {type(numbering).__name__}.",
        )
        if numbering is None:
            return cls.in_order(len(vocabulary))
        known = {str(key): _whole(key, number) for key, number in numbering.items()}
        names = vocabulary.names()
        for name in vocabulary.special:
            if name in known and name not in vocabulary:
                known.setdefault(f"<{name}>", known[name])
        missing = [name for name in names if name not in known]
        strays = sorted(known.keys() - set(names))[:3]
        advice = "Give each a number, which may be that of your model's unknown token."
        if len(missing) > len(names) / 2 and strays:
            advice = f"It has {strays}. Ids are compared as text, with any leading zeros."
        require(
            not missing, f"numbering lacks {len(missing):,} ids, such as {missing[:3]}. {advice}"
        )
        numbers = np.array([known[name] for name in names], dtype=np.int64)
        require(np.ptp(numbers) or len(names) < 2, "numbering gives every id the same number.")
        given = {number for key, number in known.items() if key.lower() not in _PADDING_NAMES}
        given = given.union(numbers.tolist())
        pads = (number for number in known.values() if number not in given)
        free = next(pads, None if 0 in given else 0)
        return cls(numbers, max(known.values()) + 1, free)


def read_numbering(path: Path) -> dict[str, int]:
    """Read a JSON object that maps the user's ids to token numbers."""
    numbering = read_json(path)
    require(
        isinstance(numbering, dict) and numbering,
        f'{path} must hold a JSON object from your ids to token numbers, like {{"item-7": 1}}.',
    )
    return dict(numbering)


def _whole(key: object, number: Any) -> int:
    if hasattr(number, "item"):
        number = number.item()
    elif isinstance(number, str) and number.isdecimal():
        number = int(number)
    whole = number if type(number) is int else int(checked(f"numbering[{key!r}]", number, int))
    if not 0 <= whole < _MOST_OUTPUTS:
        raise FarziError(
            f"numbering[{key!r}] is {whole}. Each number must be a row of your model's table: not "
            f"negative, and below {_MOST_OUTPUTS:,}."
        )
    return whole


def own_numbering_message(name: str, reserved: int | None) -> str:
    """Ask for the numbering of a model that shows it has one."""
    cause = "seems to number your ids itself" if reserved is None else f"pads with {reserved}"
    return (
        f"The model {name} {cause}, so Farzi's own order would give it the wrong items. Give "
        "numbering (--numbering): your model's number for each of your ids."
    )
