"""How the library reports progress: through a callback."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1."""


def silent(share: float) -> None:
    """Report nothing."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a part of the work that runs from `start` to `end` of the whole."""
    return lambda share: progress(start + share * (end - start))
