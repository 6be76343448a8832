"""Measuring how much of a sequence's history the teachers really use."""

from farzi.scoring.evaluator import Evaluator
from farzi.training.teachers import Ensemble

_LENGTHS = (4, 6, 8, 12, 16, 25, 32, 50, 100, 200)
_LOST_NATS = 0.025


def history_used(ensemble: Ensemble, validation: Evaluator) -> int:
    """Return the fewest events from which the teachers predict about as well as from all.

    It goes by the cross-entropy of the validation events, which varies far less than their ranks.
    """

    def loss(length: int) -> float:
        return validation.score(ensemble.reading(length)).value("cross_entropy")

    whole = loss(ensemble.context)
    shorter = (length for length in _LENGTHS if length < ensemble.context)
    return next((n for n in shorter if loss(n) <= whole + _LOST_NATS), ensemble.context)
