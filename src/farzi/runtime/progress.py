"""How the library tells its caller what is going on: through two callbacks."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""It is called with the share of the work that is done, from 0 to 1."""

Notify = Callable[[str], None]
"""It is called with each guess, count and warning that a user should see."""


def silent(share: float) -> None:
    """Report nothing."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """Return the callback for a part of the work that runs from `start` to `end` of the whole."""
    return lambda share: progress(start + share * (end - start))
