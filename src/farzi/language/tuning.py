"""The settings that suit a pretrained language model, which is only tuned."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from farzi.config.distillation import Distillation
from farzi.config.plans import Plan
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.data.sizes import Size
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor
from farzi.language.model import longest_row, width_of
from farzi.language.tokenizer import LONGEST_PASSAGE, model_tokenizer
from farzi.models.architecture import is_pretrained
from farzi.models.factory import ModelFactory
from farzi.scoring.evaluator import Evaluator
from farzi.summary.manifest import TokenizerIdentity
from farzi.summary.recipe import Recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.past import Past
from farzi.teachers.teaching import as_it_is, teacher_job
from farzi.training.fitting import Trajectory

_ROW, _TOP, _STUDENT_STEPS, _STUDENT_BATCH = 48, 64, 32, 384
_TEACHER_PASSES, _MOST_TEACHER_STEPS, _TEACHER_BATCH = 2, 200, 768
_RATE = 0.23  # This is divided by the model's width.
_LEAST_GAP, _MOST_GAP = 0.125, 1.25


_CHECKS = 2  # A check takes as long as ten steps.


def tune_teacher(
    executor: Executor, model: ModelFactory, config: Config, past: Past | None
) -> Teacher:
    """Fine-tune the model once, or with 0 steps take it as it is."""
    env, settings = executor.env, config.teachers
    recipe = tuning_recipe(
        env.dataset, model.name, longest_summary_row(config), settings.recipe.steps
    )
    recipe = settings.recipe.over(recipe)
    if settings.recipe.steps == 0:
        return Teacher(model, as_it_is(env, model, recipe))
    job = teacher_job(
        model,
        recipe,
        replace(settings, checks=min(settings.checks or _CHECKS, _CHECKS)),
        0,
        past=past.rehearsal(env.dataset, 0) if past else None,
        keep_all=False,
    )
    return Teacher(model, Trajectory.from_tree(*executor.run([job], "teachers")))


def longest_summary_row(config: Config) -> int:
    """Return the length of the longest row that the model will write, and check its student."""
    name, student = str(config.language_model), config.distill.student
    if student and is_pretrained(student.name):
        identity = TokenizerIdentity(**model_tokenizer(name).identity)
        check_tokenizer(student.name, identity, "the teacher's")
    return max(settings_for(x, name).student_recipe().context for _, x in config.distill.entries())


def plans_for(
    env: Environment, plans: Sequence[Plan], teacher: Teacher, student: ModelFactory
) -> list[Plan]:
    """Fill in each plan's size, recipe and learning rate, to suit a pretrained student."""
    rate, filled = cache(partial(student_rate, student, teacher, env.validation)), []
    for plan in plans:
        settings = settings_for(plan.settings, teacher.name)
        recipe = replace(settings.recipe, lr=settings.recipe.lr or rate())
        filled.append(replace(plan, settings=replace(settings, recipe=recipe)))
    return filled


def check_tokenizer(student: str, identity: TokenizerIdentity | None, whose: str) -> None:
    """Refuse a pretrained student whose tokenizer is not the one of this `identity`."""
    known = identity or TokenizerIdentity("Farzi numbered the tokens itself", "")
    require(
        known.hash == model_tokenizer(student).identity["hash"],
        f"The student {student} has another tokenizer than {whose} "
        f"({known.name}), so it would misread every "
        f"token. Distil with {student} as the teacher, or with a model that shares its tokenizer.",
    )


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
