"""Binomial checkpointing: which steps to keep, so that reversing a run repeats the fewest.

A checkpoint holds all that is needed to reverse one step or to go on from it. With `c`
checkpoints and no step run more than `r` times, `C(c + r, r) - 1` steps can be reversed
(Griewank and Walther's bound, for checkpoints that keep their step's result).
"""

from math import comb


def _reach(checkpoints: int, runs: int) -> int:
    return comb(checkpoints + runs, runs) - 1


def _runs_needed(steps: int, checkpoints: int) -> int:
    runs = 1
    while _reach(checkpoints, runs) < steps:
        runs += 1
    return runs


def steps_to_skip(steps: int, checkpoints: int) -> int:
    """Return how many of the `steps` still to run to pass before the next that is kept."""
    runs = _runs_needed(steps, checkpoints)
    return min(_reach(checkpoints, runs - 1), steps - 1 - _reach(checkpoints - 1, runs - 1))


def forward_steps(steps: int, checkpoints: int) -> int:
    """Return the forward steps taken in all, the first pass included."""
    runs = _runs_needed(steps, checkpoints)
    return runs * steps - sum(_reach(checkpoints, fewer) for fewer in range(runs))
