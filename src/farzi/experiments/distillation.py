"""From teachers to summaries."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import torch

from farzi.data.overview import training_size
from farzi.experiments.default_teachers import for_students
from farzi.experiments.plans import Plan, Students
from farzi.experiments.pretrained import settings_for, student_rate
from farzi.experiments.row_lengths import with_row_lengths
from farzi.experiments.runner import Runner, Work
from farzi.experiments.sizing import Attempt, SizeSearch, coverage_warning
from farzi.experiments.taught_jobs import TaughtJobs
from farzi.models.factory import ModelFactory
from farzi.runtime.jobs import Job
from farzi.scoring.evaluator import Evaluator
from farzi.summaries.copies import chance_matches, copied_share
from farzi.summaries.summary import Summary
from farzi.synthesis.distiller import check_teachers, distill_summary
from farzi.synthesis.gains import described
from farzi.synthesis.refinement import History
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Teacher

_LEAST_TOP_RANK, _MOST_TOP_RANK = 64, 128


def make_summaries(
    runner: Runner,
    teachers: Sequence[Teacher],
    plans: Sequence[Plan],
    masked: bool,
    students: Students,
) -> list[tuple[Summary, History]]:
    """Distil each plan. One in a lower precision is a rounded copy of the same in float32."""
    learner = _pretrained_student(teachers[0], students)
    if learner:
        validation = Evaluator.for_checks(runner.dataset, masked, runner.own_device)
        rate = cache(partial(student_rate, learner, teachers[0], validation))
        plans = [_for_tuning(plan, teachers[0].name, rate) for plan in plans]
    for plan in plans:
        check_teachers([teachers[number] for number in plan.teachers], plan.settings)
    jobs = TaughtJobs(teachers, masked, runner.device)
    maker = _Maker(runner, jobs, students)
    plain = [replace(plan, settings=replace(plan.settings, precision="float32")) for plan in plans]
    plain = with_row_lengths(runner, jobs, students.named, plain)
    starts = dict.fromkeys(plan.start for plan in plain if not plan.settings.sized)
    searches = {start: maker.search(start) for start in starts}

    made, work = {}, {}
    for plan in plain:
        attempt, _ = searches.get(plan.start, (None, None))
        if attempt is None:
            work[plan] = maker.work(plan, plan.settings)
        elif plan.settings.refined:
            work[plan] = maker.work(plan, plan.settings.at_size(attempt.settings.shape))
        else:
            made[plan] = attempt.summary, attempt.history
    if work:
        label = f"Distilling {len(work)} {'summary' if len(work) == 1 else 'summaries'}"
        results = runner.run(label, [*work.values()])
        made.update(zip(work, results, strict=True))

    source, finished = training_size(runner.dataset), []
    for plan, own in zip(plans, plain, strict=True):
        summary, history = made[own]
        needs_cover = plan.settings.sized and not learner
        narrow = coverage_warning(runner.dataset, summary) if needs_cover else None
        for warning in filter(None, [history.warning, narrow]):
            runner.notify(f"Warning: {plan.name}: {warning}")
        if gains := summary.provenance.get("refinement"):
            named = f"{plan.name}: " if len(plans) > 1 else ""
            runner.notify(named + described(gains, history.seconds))
        if plan.settings.top and not summary.top:
            summary = summary.sparse(plan.settings.top)
        rounded = summary.to("cpu", getattr(torch, plan.settings.precision))
        provenance = {
            **summary.provenance,
            "settings": asdict(plan.settings),
            "source": source,
            "copied": copied_share(runner.dataset, rounded),
            "chance_matches": chance_matches(runner.dataset, rounded),
        }
        if learner:
            provenance["student"] = learner.name
        if own.start in searches:
            provenance["search"] = searches[own.start][1]
        finished.append((replace(rounded, provenance=provenance), history))
    return finished


def _pretrained_student(teacher: Teacher, students: Students) -> ModelFactory | None:
    """Return the model that a pretrained teacher writes for, which by default is its own."""
    if not teacher.factory.pretrained:
        return None
    return next((each for each in students.named if each.pretrained), teacher.factory)


def _for_tuning(plan: Plan, teacher: str, rate: Callable[[], float]) -> Plan:
    settings = settings_for(plan.settings, teacher)
    recipe = replace(settings.recipe, lr=settings.recipe.lr or rate())
    return replace(plan, settings=replace(settings, recipe=recipe))


class _Maker:
    """Describes the jobs that make summaries from one set of teachers."""

    def __init__(self, runner: Runner, jobs: TaughtJobs, students: Students) -> None:
        self._runner, self._jobs, self._students = runner, jobs, students

    def search(self, plan: Plan) -> tuple[Attempt, dict[str, Any]]:
        """Choose the size of an unrefined summary. Its time is that of the whole search."""
        recipe = self._jobs.teachers[plan.teachers[0]].trajectory.recipe
        recipe, judge = for_students(recipe, self._runner.dataset), self._students.judge
        start = partial(self.work, plan)
        search = SizeSearch(self._runner, judge, self._jobs.masked, start, recipe)
        return search.run(plan.settings)

    def work(self, plan: Plan, settings: Distillation) -> Work:
        """Return the work that makes a plan's summary, with these settings in place of its own."""
        # A student can follow no more of the labels than its own width holds.
        width = min(max(self._students.judge.abilities.width, _LEAST_TOP_RANK), _MOST_TOP_RANK)
        rank = None if plan.settings.sized else width
        inner = self._students.inner if settings.refined else ()
        inner = self._students.named if settings.whole_trainings else inner
        distil = partial(distill_summary, settings=settings, most_rank=rank)
        job, key = Job(distil, _cost(settings), plan.name), [asdict(settings), rank]
        return self._jobs.work(job, key, plan.teachers, inner, settings.uses_checkpoints)


def _cost(settings: Distillation) -> float:
    events = min(settings.shape.events, settings.student_recipe().batch_events)
    loop = settings.outer_loop()
    return events * loop.steps * loop.window if settings.refined else events
