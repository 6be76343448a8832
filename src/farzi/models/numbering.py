"""A model's own numbers for the user's ids."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farzi.data.dataset import Integers
from farzi.errors import require
from farzi.runtime.files import read_json
from farzi.runtime.settings import checked


class Numbering(NamedTuple):
    """The number that a model reads and scores for each of Farzi's tokens."""

    numbers: Integers
    tokens: int
    """This is one more than the highest number that the user gave."""

    @classmethod
    def in_order(cls, vocabulary: int) -> "Numbering":
        """Number each token by its place in the vocabulary."""
        return cls(np.arange(vocabulary), vocabulary)

    @classmethod
    def of(
        cls,
        numbering: Mapping[Any, int] | None,
        vocabulary: Sequence[str | None],
        special_tokens: Mapping[str, int],
    ) -> "Numbering":
        """Look every token up in the user's `numbering`, whose keys are compared as text.

        A special token goes by `<boundary>`, or by `boundary` unless the data has that word. Ids
        may share a number, and there may be ids that the data lacks.
        """
        require(
            numbering is None or hasattr(numbering, "items"),
            f"numbering must map your ids to token numbers, but is a {type(numbering).__name__}.",
        )
        if numbering is None or not len(numbering):
            return cls.in_order(len(vocabulary))
        known = {str(key): _whole(key, number) for key, number in numbering.items()}
        names = token_names(vocabulary, special_tokens)
        for name in special_tokens:
            if name in known and name not in vocabulary:
                known.setdefault(f"<{name}>", known[name])
        missing = [name for name in names if name not in known]
        require(
            not missing,
            f"numbering lacks {len(missing):,} ids, such as {missing[:3]}. Give each a number, "
            "which may be that of your model's unknown token.",
        )
        numbers = np.array([known[name] for name in names], dtype=np.int64)
        require(numbers.min() >= 0, "numbering must not hold negative numbers.")
        return cls(numbers, max(known.values()) + 1)


def token_names(vocabulary: Sequence[str | None], special_tokens: Mapping[str, int]) -> list[str]:
    """Return the user's id for each token, with special tokens written like `<boundary>`."""
    special = {token: f"<{name}>" for name, token in special_tokens.items()}
    return [own or special.get(token, "") for token, own in enumerate(vocabulary)]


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
    return number if type(number) is int else int(checked(f"numbering[{key!r}]", number, int))
