"""The settings that suit a pretrained language model, which is only tuned."""

import math
from collections.abc import Sequence
from dataclasses import replace

from farzi.data.dataset import Dataset
from farzi.data.passages import LONGEST_PASSAGE, model_tokenizer
from farzi.data.readers.settings import Reading
from farzi.data.sizes import Size
from farzi.errors import require
from farzi.models.factory import ModelFactory
from farzi.models.pretrained import longest_row, width_of
from farzi.runtime.hub import is_pretrained
from farzi.scoring.evaluator import Evaluator
from farzi.summaries.manifest import TokenizerIdentity
from farzi.summaries.recipe import Recipe
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Teacher

_ROW, _TOP, _STUDENT_STEPS, _STUDENT_BATCH = 48, 64, 32, 384
_TEACHER_PASSES, _MOST_TEACHER_STEPS, _TEACHER_BATCH = 2, 200, 768
_RATE = 0.23  # This is divided by the model's width.
_LEAST_GAP, _MOST_GAP = 0.125, 1.25


def pretrained_teacher(teachers: Sequence[object], student: object) -> str | None:
    """Return the `hf:NAME` that is to teach, if any. A pretrained student teaches by default."""
    names = [each for each in teachers or [student] if is_pretrained(each)]
    require(
        len(teachers) <= 1 or not names,
        "A pretrained language model teaches alone: give only one teacher.",
    )
    if names and is_pretrained(student):
        identity = TokenizerIdentity(**model_tokenizer(str(names[0])).identity)
        check_tokenizer(str(student), identity, "the teacher's")
    return str(names[0]) if names else None


def check_tokenizer(student: str, identity: TokenizerIdentity | None, whose: str) -> None:
    """Refuse a pretrained student whose tokenizer is not the one of this `identity`."""
    known = identity or TokenizerIdentity("Farzi numbered the tokens itself", "")
    require(
        known.hash == model_tokenizer(student).identity["hash"],
        f"The student {student} has another tokenizer than {whose} "
        f"({known.name}), so it would misread every "
        f"token. Distil with {student} as the teacher, or with a model that shares its tokenizer.",
    )


def reading_for(name: str, reading: Reading) -> Reading:
    """Return the settings that read text with the tokenizer of `hf:NAME`."""
    require(
        reading.format in ("auto", "text"),
        f"{name} reads text, so format cannot be {reading.format}. For text in a table, name its "
        "column as item (--item).",
    )
    require(
        reading.tokenizer == "word" or is_pretrained(reading.tokenizer),
        f"{name} brings its own tokenizer: leave tokenizer (--tokenizer) out.",
    )
    return replace(reading, format="text", tokenizer=name)


def settings_for(settings: Distillation, teacher: str) -> Distillation:
    """Fill in all but the rate, so that a student reads the summary once in its few steps."""
    given = {"rank": settings.rank, "quality": settings.quality}
    given |= {"method": settings.method != "soft-label", "start": settings.start != "teachers"}
    for name in filter(given.get, given):
        require(
            False,
            f"{name} {getattr(settings, name)} cannot go with {teacher}, whose summary lists its "
            "likeliest tokens and is not refined. Use the method soft-label, with size and top.",
        )
    own, steps = settings.recipe, settings.student_steps or settings.recipe.steps
    length = own.context or min(_ROW, longest_row(teacher) or _ROW)
    rows = (steps or _STUDENT_STEPS) * max(_STUDENT_BATCH // length, 1)
    size = settings.shape if settings.sized else Size(rows, length)
    own = replace(own, context=own.context or max(size.length, 3), candidates=own.candidates or 0)
    length = own.row_length(size)
    steps = steps or max(math.ceil(size.events / max(_STUDENT_BATCH, length)), _STUDENT_STEPS // 2)
    batch = max(size.events // steps, _STUDENT_BATCH, length)
    own = replace(own, batch_events=own.batch_events or batch)
    top = settings.top or _TOP
    return replace(settings, size=str(size), recipe=own, student_steps=steps, top=top)


def student_rate(student: ModelFactory, teacher: Teacher, validation: Evaluator) -> float:
    """Return a rate in proportion to the cross-entropy by which the student trails its teacher.

    A few steps cannot undo the harm of a high rate on text that the student nearly knows already,
    nor get far at a low one on text that is new to it.
    """
    run, device = teacher.trajectory, validation.device
    untouched = validation.score(student.build(run.context, 0, device)).value("perplexity")
    scores = validation.score(teacher.model(device)) if teacher.brought else None
    taught = scores.value("perplexity") if scores else run.value
    gap = min(max(math.log(untouched / taught), _LEAST_GAP), _MOST_GAP)
    return float(f"{_RATE * gap / width_of(student.name):.2g}")


def tuning_recipe(dataset: Dataset, name: str, context: int, steps: int | None) -> Recipe:
    """Return the recipe that tunes a pretrained teacher, for two passes or a few hundred steps."""
    seen = _TEACHER_PASSES * dataset.train_events
    steps = steps or min(math.ceil(seen / _TEACHER_BATCH), _MOST_TEACHER_STEPS)
    context = min(context, LONGEST_PASSAGE)
    batch = max(min(seen // steps, _TEACHER_BATCH), _TEACHER_BATCH // 4, context)
    dropout = float(steps * batch > dataset.train_events)
    rate = float(f"{_RATE / width_of(name):.2g}")
    return Recipe(steps, rate, "short", 0.0, batch, context, 0, dropout)
