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


class Stages:
    """Shares one report of progress among batches of jobs, whose number is known only roughly.

    At first it expects `batches` of them to take the work up to the share `end`.
    """

    def __init__(self, progress: Progress, end: float = 1.0, batches: int = 1) -> None:
        self._progress, self._done, self._end, self._left = progress, 0.0, end, batches

    def then(self, end: float, batches: int) -> None:
        """Count the share that was expected so far as done, and expect more batches up to `end`."""
        self._done, self._end, self._left = self._end, end, batches

    def next(self) -> Progress:
        """Return the report of the next batch. One that was not expected reports no advance."""
        start = self._done
        self._done = min(self._end, start + (self._end - start) / max(self._left, 1))
        self._left -= 1
        return portion(self._progress, start, self._done)
