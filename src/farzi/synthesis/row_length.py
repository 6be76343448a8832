"""Choosing the length of the rows for a student that takes few steps."""

from collections.abc import Sequence

from farzi.models.factory import ModelFactory
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Check
from farzi.synthesis.gains import Checker, mixed_students
from farzi.synthesis.settings import Distillation
from farzi.synthesis.starts import start_summary
from farzi.training.teachers import Ensemble

_SHORTER = (25, 12, 6, 3)


def best_row_length(
    settings: Distillation,
    ensemble: Ensemble,
    students: Sequence[ModelFactory],
    validation: Evaluator,
) -> int:
    """Return the length, up to that of `settings`, whose unrefined summary teaches best.

    In few steps a student does not learn to use a long history, which then only distracts it.
    With no `students`, those that refinement would train decide.
    """
    dataset, longest = validation.dataset, settings.recipe.context
    assert longest
    shorter = [n for n in _SHORTER if n < settings.recipe.row_length(settings.shape)]
    if not shorter:
        return longest
    students = students or mixed_students(dataset, longest, validation.device)
    checker = Checker(students, validation, settings.seed)

    def check(length: int) -> Check:
        return checker(start_summary(dataset, ensemble, settings.in_rows(length)))

    best, known = longest, check(longest)
    for length in shorter:
        if (found := check(length)).beats(known, validation.metric):
            best, known = length, found
    return best
