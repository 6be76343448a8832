"""The steps that suit a run's drafts to their students: shorter rows, and refinement."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from farzi.config.distillation import USUAL_ROW, Distillation
from farzi.distillation.drafts import Draft
from farzi.distillation.sizing import sizes_to_try
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.architecture import Architecture, usual_student
from farzi.models.factory import ModelFactory
from farzi.refine.gains import described, mixed_students
from farzi.refine.objectives import Objective
from farzi.refine.refinement import refine
from farzi.scoring.metrics import Check
from farzi.summary.summary import Summary
from farzi.teachers.teaching import built_in
from farzi.training.fitting import validated
from farzi.training.tuning import Option, work_of

_SHORTER = (25, 12, 6, 3)
_REVERSE_STEP = 5  # A step that is differentiated takes about as long as this many plain ones.


def shorten_rows(executor: Executor, drafts: Sequence[Draft]) -> None:
    """Choose the rows for students of few steps, whom a long history only distracts."""
    short = [x for x in drafts if x.settings.student_steps and x.plan.settings.follows_history]
    jobs = []
    for draft in short:
        probe = replace(draft.settings.unrefined(), start="teachers")
        students = mixed_students(executor.env, draft.student, probe.recipe.context or USUAL_ROW)
        call = partial(best_row_length, write=draft.write, settings=probe, students=students)
        jobs.append(Job(call, "the rows' length", 0))
    for draft, length in zip(short, executor.run(jobs), strict=True):
        draft.settings = draft.settings.in_rows(length)
    recipes = (draft.settings.student_recipe() for draft in short)
    for steps, row in dict.fromkeys((recipe.steps, recipe.context) for recipe in recipes):
        executor.notify(f"For {steps:,} steps, the summary has rows of {row} events.")


def refine_all(
    executor: Executor,
    drafts: Sequence[Draft],
    objectives: Sequence[type[Objective]],
    default_teachers: bool,
) -> None:
    """Refine the drafts whose method asks for it, and say what that gained."""
    chosen = [pair for pair in zip(drafts, objectives, strict=True) if pair[0].settings.refined]
    jobs = []
    for draft, objective in chosen:
        settings, start = draft.settings, draft.summary
        students = _inner_students(executor.env, draft, default_teachers)
        call = partial(
            refine,
            start=start,
            knowledge=draft.knowledge,
            settings=settings,
            students=students,
            objective=objective,
        )
        jobs.append(Job(call, draft.plan.name, start.events * settings.outer_loop().steps))
    for (draft, _), job, (summary, history, gain) in zip(
        chosen, jobs, executor.run(jobs), strict=True
    ):
        draft.summary, draft.history = summary, asdict(history)
        draft.seconds += history.seconds
        window = replace(summary.recipe, steps=draft.settings.outer_loop().window)
        draft.work += (
            _REVERSE_STEP * len(history.norms) * work_of(job.call.keywords["students"][0], window)
        )
        draft.manifest = replace(draft.manifest, refinement=gain)
        named = f"{draft.plan.name}: " * (len(drafts) > 1)
        if history.warning:
            executor.notify(f"Warning: {named}{history.warning}")
        executor.notify(named + described(gain, draft.seconds))


def _inner_students(env: Environment, draft: Draft, default_teachers: bool) -> list[ModelFactory]:
    """Windows train the teachers' own models, unless those are large or no fresh copy can learn."""
    context, tied = draft.summary.recipe.context, draft.settings.form == "tied"
    if draft.settings.whole_trainings:
        return mixed_students(env, draft.student, context)
    if default_teachers:
        return [built_in(env, usual_student(env.dataset.corpus.kind), context)]
    fresh = [teacher.factory for teacher in draft.knowledge.teachers if not teacher.brought]
    able = [model for model in fresh if model.abilities.reads_distributions or not tied]
    return able or [built_in(env, Architecture("gru"), context)]


def best_row_length(
    env: Environment,
    write: "partial[Summary]",
    settings: Distillation,
    students: Sequence[ModelFactory],
) -> int:
    """Return the length, up to that of `settings`, whose unrefined summary teaches best."""
    best = settings.recipe.context or USUAL_ROW
    if not settings.sized:
        settings = settings.at_size(sizes_to_try(env.dataset, best)[-3:][0])
    shorter = [n for n in _SHORTER if n < settings.recipe.row_length(settings.shape)]

    def check(length: int) -> Check:
        summary = write(env.aside(), settings=settings.in_rows(length))
        return validated(env.aside(), students, Option(summary, summary.recipe), settings.seed)

    known = check(best) if shorter else None
    for length in shorter:
        if known and (found := check(length)).beats(known, env.validation.metric):
            best, known = length, found
    return best
