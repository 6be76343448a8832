"""The ids that tokens stand for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Vocabulary(list[str | None]):
    """The user's id for each token. A special token has None, and a name in `special`."""

    def __init__(
        self, ids: Iterable[str | None] = (), special: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(ids)
        self.special = dict(special or {})

    def sorted(self, kept: NDArray[np.bool_] | None = None) -> "Vocabulary":
        """Return the `kept` ids in alphabetical order, which says nothing of who had them when."""
        ids = self if kept is None else (self[token] for token in np.flatnonzero(kept))
        result = Vocabulary(sorted(name for name in ids if name is not None))
        for name in sorted(self.special):
            result = result.with_special(name)
        return result

    def with_special(self, name: str) -> "Vocabulary":
        """Return it with one more special token, at the end."""
        return Vocabulary([*self, None], {**self.special, name: len(self)})

    @property
    def unknown(self) -> int | None:
        """Return the token for words that it lacks. A text may have its own, as `<unk>`."""
        return self.special.get("unknown", self.index("<unk>") if "<unk>" in self else None)

    def names(self) -> list[str]:
        """Return the id of each token, with special tokens written like `<boundary>`."""
        special = {token: f"<{name}>" for name, token in self.special.items()}
        return [own or special.get(token, "") for token, own in enumerate(self)]

    def tokens_for(self, other: "Vocabulary") -> NDArray[np.integer[Any]]:
        """Return this vocabulary's token for each of another's, or -1 where it has none."""
        ours = {name: token for token, name in enumerate(self) if name is not None}
        tokens = np.array([ours.get(name, -1) for name in other], np.int32)  # type: ignore[arg-type]
        for name, token in other.special.items():
            tokens[token] = self.special.get(name, tokens[token])
        return tokens
