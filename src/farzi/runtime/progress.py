"""How the library tells its caller what is going on: through two callbacks."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""It is called with the share of the work that is done, from 0 to 1."""

Notify = Callable[[str], None]
"""It is called with each guess, count and warning that a user should see."""


def silent(report: object) -> None:
    """Report nothing."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """Return the callback for a part of the work that runs from `start` to `end` of the whole."""
    return lambda share: progress(start + share * (end - start))


class Stages:
    """Shares one report of progress among batches of jobs, whose number is known only roughly."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._done, self._end, self._left = progress, 0.0, 0.0, 0

    def expect(self, end: float, batches: int) -> None:
        """Count the share that was expected so far as done, and expect `batches` up to `end`."""
        self._done, self._end, self._left = self._end, end, batches

    def until(self, end: float) -> "Stages":
        """Return the stages of a part of the work, which goes on to the share `end`."""
        self.expect(end, 1)
        return Stages(self.next())

    def next(self) -> Progress:
        """Return the report of the next batch. One that was not expected reports no advance."""
        start = self._done
        self._done = min(self._end, start + (self._end - start) / max(self._left, 1))
        self._left -= 1
        return portion(self._progress, start, self._done)
