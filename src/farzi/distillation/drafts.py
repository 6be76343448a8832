"""A summary in the making, and the steps that choose its rows and its size.

Each step takes all of a run's drafts, so that their jobs run side by side, and equal ones once.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any

import torch

from farzi.config.distillation import Distillation
from farzi.config.plans import Plan
from farzi.data.overview import training_size
from farzi.distillation.copies import chance_matches, copied_share
from farzi.distillation.sizing import coverage_warning, search_size, usual_size, written
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.factory import ModelFactory
from farzi.runtime.progress import Notify
from farzi.summary.coder import compress
from farzi.summary.manifest import Manifest, Privacy, SourceSize
from farzi.summary.summary import Summary
from farzi.teachers.ensemble import Ensemble, Teacher, covers_every_user, history_used, least_slack
from farzi.teachers.knowledge import Knowledge
from farzi.training.tuning import work_of
from farzi.version import VERSION

_SHORTEST_ROW = 3
UPDATE_DISTORTION = 0.3  # The next update learns from an updated summary, errors and all.
_CAP_COST, _UPDATE_CAP_COST = 0.01, 0.005  # What an update's cap loses, it loses at each update.
_LEAST_TOP_RANK, _MOST_TOP_RANK = 64, 128


@dataclass
class Draft:
    """One plan's summary, with what has been chosen and measured for it so far."""

    plan: Plan
    settings: Distillation
    """These are the plan's, with what has been chosen. They are in float32 until the end."""
    knowledge: Knowledge
    student: ModelFactory | None
    """This is the model that the user named, for which the summary is made."""
    writer: Callable[..., Summary]
    summary: Summary = field(init=False)
    seconds: float = 0.0
    work: int = 0
    """This is the work of the students that were trained for its sake."""
    manifest: Manifest = field(default_factory=Manifest)
    history: dict[str, Any] = field(default_factory=dict)
    """This is what happened in refinement."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        knowledge: Knowledge,
        student: ModelFactory | None,
        writer: Callable[..., Summary],
    ) -> "Draft":
        """Begin a draft, from the teachers that the plan names."""
        own = knowledge.narrowed(plan.teachers, plan.settings.uses_checkpoints)
        return cls(plan, replace(plan.settings, precision="float32"), own, student, writer)

    @property
    def write(self) -> "partial[Summary]":
        """Return what makes an unrefined summary, given an environment and `settings`."""
        every = range(len(self.knowledge.teachers))
        return partial(self.writer, knowledge=self.knowledge.narrowed(every))

    def finish(self, env: Environment, notify: Notify) -> None:
        """Round the summary as the plan asks, check it for copies, and give it its manifest."""
        settings, summary, dataset = self.plan.settings, self.summary, env.dataset
        teachers, pretrained = self.knowledge.teachers, self.student and self.student.pretrained
        if settings.sized and not pretrained and (warning := coverage_warning(dataset, summary)):
            notify(f"Warning: {warning}")
        summary = summary.sparse(settings.top) if settings.top and not summary.top else summary
        origin = Manifest.of(dataset.origin)
        source = origin.source or SourceSize(**training_size(dataset))
        if settings.precision == "coded":
            known = replace(self.manifest, tokenizer=origin.tokenizer, source=source)
            summary = replace(summary, provenance=known.as_provenance())
            summary = compress(summary, UPDATE_DISTORTION if self.knowledge.past else 1.0)
        else:
            summary = summary.to("cpu", getattr(torch, settings.precision))
        self.manifest = replace(
            self.manifest,
            data_hash=dataset.digest,
            events_hash=origin.events_hash,
            reading=origin.reading.for_sharing(),
            until=origin.until,
            filters=origin.filters,
            tokenizer=origin.tokenizer,
            split=dataset.split,
            source=source,
            privacy=origin.privacy if dataset.simulated else self._bound(notify),
            settings=asdict(settings),
            teachers=[teacher.factory.architecture for teacher in teachers],
            teacher_weights=[teacher.weight for teacher in teachers],
            teacher_bytes=4 * teachers[0].factory.parameters,
            teacher_recipe=teachers[0].trajectory.recipe,
            brought_teachers=[each.factory.weights_digest for each in teachers if each.brought],
            student=self.student.name if self.student and pretrained else None,
            work=self.work
            + sum(work_of(x.factory, x.trajectory.recipe) for x in teachers if not x.brought),
            copied=copied_share(dataset, summary),
            chance_matches=chance_matches(dataset, summary),
            versions={"farzi": VERSION, "torch": str(torch.__version__)},
        )
        self.summary = replace(summary, provenance=self.manifest.as_provenance())

    def _bound(self, notify: Notify) -> Privacy:
        """The cap bounds a summary only if nothing else in it follows real events."""
        settings, past, slack = self.settings, self.knowledge.past, self.knowledge.slack
        if any(teacher.brought for teacher in self.knowledge.teachers):
            notify(
                "A teacher that comes trained cannot be bounded: its labels may rest on one user."
            )
        real = settings.inputs == "real" or settings.form == "tied"
        real |= settings.refined and settings.refinement.targets == "events"
        earlier = not past or past.whole.manifest.privacy.mode == "bounded"
        return Privacy("bounded" if slack is not None and earlier and not real else "none", slack)


def measure_teachers(executor: Executor, drafts: Sequence[Draft], slack: float | None) -> None:
    """Score the teachers, choose their cap, and give rows of no set length the history they use."""
    env, jobs = executor.env, []
    for draft in drafts:
        teachers = [teacher.at_its_best for teacher in draft.knowledge.teachers]
        call = partial(_measured, teachers=teachers, rows=draft.settings.follows_history)
        allowed = _UPDATE_CAP_COST if draft.knowledge.past else _CAP_COST
        cap = partial(_slack, teachers=teachers, given=slack, allowed=allowed)
        jobs += [Job(call, "teachers", 0), Job(cap, "the labels' cap", 0)]
    results = executor.run(jobs)
    for draft, (value, length), cap in zip(drafts, results[::2], results[1::2], strict=True):
        scores = {"masked": env.masked, env.validation.metric: value}
        if not env.dataset.simulated:  # It would say nothing of real users.
            draft.manifest = replace(draft.manifest, teachers_validation=scores)
        draft.knowledge = replace(draft.knowledge, slack=cap)
        draft.settings = (
            draft.settings.in_rows(max(length, _SHORTEST_ROW)) if length else draft.settings
        )


def write_starts(executor: Executor, drafts: Sequence[Draft], judge: ModelFactory) -> None:
    """Write each unrefined summary, at the size that is given, usual, or keeps a quality."""
    # A student can follow no more of the labels than its own width holds.
    rank, searches = min(max(judge.abilities.width, _LEAST_TOP_RANK), _MOST_TOP_RANK), {}
    sized, jobs = [draft for draft in drafts if not draft.settings.quality], []
    for draft in sized:
        write = draft.write if draft.plan.settings.sized else partial(draft.write, most_rank=rank)
        if not draft.settings.sized:
            events = executor.env.dataset.train_events
            events += round(draft.knowledge.past.faded().sum()) if draft.knowledge.past else 0
            size = usual_size(events, len(draft.knowledge.vocabulary), draft.settings.shape.length)
            draft.settings = draft.settings.at_size(size)
        call = partial(_timed, write=partial(write, settings=draft.settings.unrefined()))
        jobs.append(Job(call, draft.plan.start.name, draft.settings.shape.events))
    for draft, result in zip(sized, executor.in_turn().run(jobs), strict=True):
        draft.summary, draft.seconds = result
    for draft in (draft for draft in drafts if draft.settings.quality):
        if (start := Plan(draft.settings, draft.plan.teachers).start) not in searches:
            write = partial(draft.write, most_rank=rank)
            searches[start] = search_size(executor, write, start.settings, judge)
        (draft.summary, _, draft.seconds, draft.work), record = searches[start]
        draft.settings = draft.settings.at_size(draft.summary.size)
        draft.manifest = replace(draft.manifest, search=record)


def _measured(
    env: Environment, teachers: Sequence[Teacher], rows: bool
) -> tuple[float, int | None]:
    ensemble = Ensemble(teachers, env.device)
    whole = env.validation.check(ensemble)
    return whole.value, history_used(ensemble, env.validation, whole) if rows else None


def _slack(
    env: Environment, teachers: Sequence[Teacher], given: float | None, allowed: float
) -> float | None:
    if not covers_every_user(teachers):
        return None
    return least_slack(teachers, env, allowed) if given is None else given


def _timed(env: Environment, write: "partial[Summary]") -> tuple[Summary, float]:
    started = perf_counter()
    return written(env, write), perf_counter() - started
