"""From teachers to summaries."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from farzi.data.dataset import Dataset
from farzi.data.overview import overview
from farzi.experiments.default_teachers import for_students
from farzi.experiments.pretrained import settings_for, student_rate
from farzi.experiments.runner import Runner, Work
from farzi.experiments.sizing import Attempt, SizeSearch, coverage_warning, sizes_to_try
from farzi.models.architecture import Architecture, usual_student
from farzi.models.factory import ModelFactory
from farzi.runtime.files import settings_digest
from farzi.runtime.jobs import Job
from farzi.runtime.tensorfiles import tensors_digest
from farzi.scoring.evaluator import Evaluator
from farzi.summaries.copies import chance_matches, copied_share
from farzi.summaries.summary import Summary
from farzi.synthesis.distiller import check_teachers, distill_summary
from farzi.synthesis.gains import described
from farzi.synthesis.history import history_used
from farzi.synthesis.refinement import History
from farzi.synthesis.row_length import best_row_length
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Ensemble, Teacher

_JUDGE = Architecture("gru", width=64)
_LEAST_TOP_RANK, _MOST_TOP_RANK = 64, 128


@dataclass(frozen=True)
class Plan:
    """One summary to make: its settings, and the numbers of the teachers to use."""

    settings: Distillation
    teachers: tuple[int, ...]

    @property
    def start(self) -> "Plan":
        """Return the plan of the summary that this one is refined from."""
        return replace(self, settings=self.settings.unrefined())

    @property
    def name(self) -> str:
        """Return the method, the size and a hash of the rest, which name the summary's file."""
        return f"{self.settings.method}-{self.settings.size}-{settings_digest(asdict(self))[:6]}"


class Students(NamedTuple):
    """The models that are trained in order to make a summary, and not to evaluate it."""

    judge: ModelFactory
    """Its validation scores choose a size that is `auto`."""
    inner: Sequence[ModelFactory] = ()
    """Windows of refinement train these, or the teachers' own models if there are none."""
    named: Sequence[ModelFactory] = ()
    """Whole trainings are of the student that the user named, or of a mix if there is none."""

    @classmethod
    def choose(
        cls, runner: Runner, judge: ModelFactory | None, context: int, default_teachers: bool
    ) -> "Students":
        """Take the user's judge or an untied GRU. The default teachers are too large to unroll."""
        corpus, device = runner.dataset.corpus, runner.own_device

        def built_in(architecture: Architecture) -> ModelFactory:
            return ModelFactory.of(architecture, corpus, context, None, device)

        inner = [built_in(usual_student(corpus.kind))] if default_teachers else []
        return cls(judge or built_in(_JUDGE), inner, [judge] if judge else [])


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
    maker = _Maker(runner, teachers, masked, students)
    plain = [replace(plan, settings=replace(plan.settings, precision="float32")) for plan in plans]
    plain = maker.with_rows(plain)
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
        results = runner.run(f"Distilling {len(work)} summaries", [*work.values()])
        made.update(zip(work, results, strict=True))

    source, finished = overview(runner.dataset), []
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

    def __init__(
        self, runner: Runner, teachers: Sequence[Teacher], masked: bool, students: Students
    ) -> None:
        self._runner, self._teachers, self._students = runner, teachers, students
        self._options: dict[str, Any] = {"masked": masked, "device": runner.device}
        self._code = "".join(teacher.factory.user_code for teacher in teachers)
        self._digests = [
            [
                each.factory.digest,
                tensors_digest(each.trajectory.checkpoints[-1].values()),
                each.weight,
                masked,
            ]
            for each in teachers
        ]

    def with_rows(self, plans: Sequence[Plan]) -> list[Plan]:
        """Give a length of row to each plan that leaves it to the data."""
        waiting = [plan for plan in plans if plan.settings.follows_history]
        histories = self._histories({plan.teachers for plan in waiting})
        lengths = {plan: max(3, histories[plan.teachers]) for plan in waiting}
        probes = {
            plan: self._probe(plan, lengths[plan])
            for plan in waiting
            if plan.settings.student_steps
        }
        if work := {probe: self._row_work(probe) for probe in probes.values()}:
            found = self._runner.run("Choosing the length of the rows", [*work.values()])
            chosen = dict(zip(work, found, strict=True))
            lengths.update({plan: chosen[probe] for plan, probe in probes.items()})
            for probe, length in chosen.items():
                row = probe.settings.in_rows(length).student_recipe().context
                self._runner.notify(
                    f"Rows of {row} events suit {probe.settings.student_steps:,} steps best. Give "
                    f"the trained model no more than a sequence's last {row}."
                )
        return [
            replace(plan, settings=plan.settings.in_rows(lengths[plan]))
            if plan in lengths
            else plan
            for plan in plans
        ]

    def _probe(self, plan: Plan, longest: int) -> Plan:
        """Return the summary on which lengths are tried. A plan and its start share it."""
        settings = replace(plan.start.settings.in_rows(longest), start="teachers")
        if not settings.sized:
            settings = settings.at_size(sizes_to_try(self._runner.dataset, longest, None)[0])
        return replace(plan, settings=settings)

    def _row_work(self, probe: Plan) -> Work:
        own, students = self._best_teachers(probe.teachers), self._students.named
        choose = partial(_row_length, teachers=own, settings=probe.settings, students=students)
        code = self._code + "".join(each.user_code for each in students)
        digests = [self._digests[number] for number in probe.teachers]
        key = ["rows", asdict(probe.settings), [each.digest for each in students], digests]
        return Work(Job(partial(choose, **self._options), 1.0, "rows", code, True), key)

    def _best_teachers(self, group: tuple[int, ...]) -> list[Teacher]:
        return [self._teachers[number].at_its_best() for number in group]

    def _histories(self, groups: set[tuple[int, ...]]) -> dict[tuple[int, ...], int]:
        """Return the history that each group of teachers uses."""
        work = []
        for group in sorted(groups):
            own = self._best_teachers(group)
            job = Job(
                partial(_history, teachers=own, **self._options), 1.0, "history", self._code, True
            )
            work.append(Work(job, ["history", [self._digests[number] for number in group]]))
        found = self._runner.run("Measuring the history in use", work) if work else []
        return dict(zip(sorted(groups), found, strict=True))

    def search(self, plan: Plan) -> tuple[Attempt, dict[str, Any]]:
        """Choose the size of an unrefined summary. Its time is that of the whole search."""
        recipe = self._teachers[plan.teachers[0]].trajectory.recipe
        recipe, judge = for_students(recipe, self._runner.dataset), self._students.judge
        start = partial(self.work, plan)
        search = SizeSearch(self._runner, judge, self._options["masked"], start, recipe)
        return search.run(plan.settings)

    def work(self, plan: Plan, settings: Distillation) -> Work:
        """Return the work that makes a plan's summary, with these settings in place of its own."""
        chosen = [self._teachers[number] for number in plan.teachers]
        if not settings.uses_checkpoints:
            chosen = [teacher.at_its_best() for teacher in chosen]
        # A student can follow no more of the labels than its own width holds.
        width = min(max(self._students.judge.abilities.width, _LEAST_TOP_RANK), _MOST_TOP_RANK)
        rank = None if plan.settings.sized else width
        inner = self._students.inner if settings.refined else ()
        inner = self._students.named if settings.whole_trainings else inner
        options = {"most_rank": rank, "students": inner, **self._options}
        distil = partial(distill_summary, teachers=chosen, settings=settings, **options)
        digests = [self._digests[number] for number in plan.teachers]
        key = [asdict(settings), rank, [each.digest for each in inner], digests]
        code = self._code + "".join(each.user_code for each in inner)
        return Work(Job(distil, _cost(settings), plan.name, code), key)


def _history(
    dataset: Dataset, teachers: Sequence[Teacher], masked: bool, device: torch.device, **_: Any
) -> int:
    return history_used(Ensemble(teachers, device), Evaluator.for_checks(dataset, masked, device))


def _row_length(
    dataset: Dataset,
    teachers: Sequence[Teacher],
    settings: Distillation,
    students: Sequence[ModelFactory],
    masked: bool,
    device: torch.device,
    **_: Any,
) -> int:
    validation = Evaluator.for_checks(dataset, masked, device)
    return best_row_length(settings, Ensemble(teachers, device), students, validation)


def _cost(settings: Distillation) -> float:
    events = min(settings.shape.events, settings.student_recipe().batch_events)
    loop = settings.outer_loop()
    return events * loop.steps * loop.window if settings.refined else events
