"""Messages and progress for people, on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich import progress as bars
from rich.console import Console

from farzi.errors import FarziError, PassingFault
from farzi.runtime.progress import Progress

TRY_AGAIN = 75
"""This is the exit status after a passing fault."""

_LOG_SECONDS = 15


def printable(text: str) -> str:
    """Spell out control characters, so that a user's ids cannot steer the terminal."""
    return "".join(x if x.isprintable() or x == "\n" else repr(x)[1:-1] for x in text)


def say(message: str) -> None:
    """Write a line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Write a time in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def show_progress(label: str) -> Iterator[Progress]:
    """Show a bar on a terminal, and in a log a line now and then, with the time left."""
    started = last = monotonic()
    if sys.stderr.isatty():
        columns = (*bars.Progress.get_default_columns(), bars.TextColumn("left"))
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=1)
            yield lambda share: bar.update(task, completed=share)
    else:
        first: list[float] = []  # The rate is measured from here, after workers have started.

        def log(share: float) -> None:
            nonlocal last
            now = monotonic()
            if share > 0 and not first:
                first.extend((last := now, share))
            elif first and first[1] < share < 1 and now - last >= _LOG_SECONDS:
                last, left = now, (now - first[0]) * (1 - share) / (share - first[1])
                say(f"{label}: {share:.0%}, about {duration(left)} left")

        yield log
    say(f"{label}: done in {duration(monotonic() - started)}")


@contextmanager
def plain_errors() -> Iterator[None]:
    """End on a user's mistake, or on a passing fault, with one message and its status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
    except FarziError as error:
        say(f"Error: {error}")
        raise SystemExit(TRY_AGAIN if isinstance(error, PassingFault) else 2) from None
    except OSError as error:
        if not error.filename:
            raise
        say(f"Error: Cannot use {error.filename}: {error.strerror}.")
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
