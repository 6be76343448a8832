"""Farzi's objective beside its rivals, each with its own tuned settings and the same time.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.rival_objectives

It takes 100 minutes on two cores, which no other work may share, as it measures how many outer
steps fit in the time. If its record exists, it only rewrites the table in docs/studies.md.
"""

import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal

import numpy as np

from benchmarks.device_checks import runner_on
from benchmarks.full_data import full_recipe, student_of
from benchmarks.logs import dataset_of
from benchmarks.machine import RESULTS, processor
from benchmarks.pages import fill, markdown_table, with_interval
from benchmarks.tuning import SEEDS
from farzi import Recipe, Summary
from farzi.data.dataset import Part
from farzi.experiments.statistics import paired_gain
from farzi.experiments.teaching import train_teachers
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Floats
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.refinement import History
from farzi.synthesis.settings import Distillation, Method, Refinement, StudentRecipe
from farzi.training.fitting import fit
from farzi.training.teachers import Teacher

Start = Literal["teachers", "random"]

OBJECTIVES: dict[str, tuple[Method, Refinement]] = {
    "Farzi, whole trainings": ("farzi", Refinement(starts_from="fresh")),
    "Farzi, as in the paper": ("farzi", Refinement(starts_from="teachers")),
    "MM": ("mm", Refinement()),
    "MTT": ("mtt", Refinement()),
    "DC": ("dc", Refinement()),
}
STARTS: dict[Start, str] = {"teachers": "Teachers", "random": "Random"}

_RECORD = RESULTS / "rival-objectives.json"
_LOG, _METRIC = "ml-100k", "ndcg_at_100"
_SETTINGS = Distillation("farzi", "10x50", recipe=StudentRecipe(context=25), student_steps=40)
_SECONDS, _TIMED_STEPS, _CHECKS = 120, 12, 4
_RATES = 0.002, 0.006, 0.02, 0.06, 0.2
_TEACHERS, _CHECKPOINTS = 2, 20


def _factory() -> ModelFactory:
    return ModelFactory.of(student_of(_LOG, "tied"), dataset_of(_LOG).corpus, Recipe.context)


def _evaluator(part: Part) -> Evaluator:
    return Evaluator(dataset_of(_LOG), part, True, CPU)


def _teachers() -> list[Teacher]:
    """Train teachers of the student's own shape, with checkpoints close enough for MTT."""
    runner, recipe = runner_on(dataset_of(_LOG), CPU), full_recipe(_LOG)
    return train_teachers(
        runner, [_factory()], recipe, count=_TEACHERS, seed=0, masked=True, checks=_CHECKPOINTS
    )


def scores_of(summary: Summary, part: Part) -> Floats:
    """Train a fresh student with each seed, and return their scores as (seeds, users)."""
    factory, scorer = _factory(), _evaluator(part)
    train = partial(fit, factory, summary, summary.recipe, _evaluator("validation"), checks=1)
    models = (train(seed=seed).model(factory, CPU) for seed in SEEDS)
    return np.stack([scorer.score(model).per_sequence(_METRIC) for model in models])


@dataclass(frozen=True)
class Trial:
    """A summary that one refinement made, with its students' mean validation score."""

    refinement: Refinement
    summary: Summary
    history: History
    validation: float


class Contest:
    """One method from one start."""

    def __init__(self, teachers: list[Teacher], method: Method, start: Start) -> None:
        self._teachers = teachers
        self._settings = replace(_SETTINGS, method=method, start=start)
        self._trials: list[Trial] = []

    def run(self, refinement: Refinement) -> dict[str, Any]:
        """Tune with the first seed, and only then score every seed's summary on test data."""
        chosen = self._tuned(refinement)
        made = [(chosen.summary, chosen.history)]
        made += [self._distilled(chosen.refinement, seed) for seed in SEEDS[1:]]
        return {
            "refinement": asdict(chosen.refinement),
            "trials": [{**asdict(x.refinement), "validation": x.validation} for x in self._trials],
            "seconds": [history.seconds for _, history in made],
            "best_steps": [history.best_step for _, history in made],
            "test": np.concatenate([scores_of(summary, "test") for summary, _ in made]),
        }

    def unrefined(self) -> dict[str, Any]:
        """Score every seed's summary of a method that does not refine."""
        summaries = (self._distilled(Refinement(), seed)[0] for seed in SEEDS)
        return {"test": np.concatenate([scores_of(summary, "test") for summary in summaries])}

    def _tuned(self, refinement: Refinement) -> Trial:
        """Try each outer rate, and then at the best one a longer window, and SGD inside.

        A whole training has no inner loop to choose, as it is the student's own recipe.
        """
        timed = self._timed(refinement)
        best = self._best_after([replace(timed, lr=rate) for rate in _RATES])
        if refinement.starts_from != "fresh":
            best = self._best_after([self._timed(replace(best.refinement, window=40))])
            best = self._best_after([self._timed(replace(best.refinement, optimizer="sgd"))])
        return best

    def _timed(self, refinement: Refinement) -> Refinement:
        """Return it with as many outer steps as fit in the time. Its checks are not counted."""
        times: list[float] = []
        brief = replace(refinement, steps=_TIMED_STEPS + 2, checks=1)
        self._distilled(brief, SEEDS[0], lambda share: times.append(time.process_time()))
        seconds = (times[-2] - times[-2 - _TIMED_STEPS]) / _TIMED_STEPS
        return replace(refinement, steps=round(_SECONDS / seconds), checks=_CHECKS)

    def _best_after(self, refinements: list[Refinement]) -> Trial:
        """Try these, and return the best of all trials so far."""
        for refinement in refinements:
            summary, history = self._distilled(refinement, SEEDS[0])
            value = float(scores_of(summary, "validation").mean())
            self._trials.append(Trial(refinement, summary, history, value))
            described = self._settings.method, self._settings.start, *vars(refinement).values()
            print(*described, f"{history.seconds:.0f} s: {value:.2f}", flush=True)
        return max(self._trials, key=lambda trial: trial.validation)

    def _distilled(
        self, refinement: Refinement, seed: int, progress: Progress = silent
    ) -> tuple[Summary, History]:
        return distill_summary(
            dataset_of(_LOG),
            self._teachers,
            replace(self._settings, seed=seed, refinement=refinement),
            masked=True,
            device=CPU,
            students=[_factory()],
            progress=progress,
        )


def measure(start: Start, teachers: list[Teacher], progress: Progress = silent) -> dict[str, Any]:
    """Run every objective from one start, and compare each with that start and with the first."""
    found = {"None": Contest(teachers, "tied-start", start).unrefined()}
    for title, (method, refinement) in OBJECTIVES.items():
        found[title] = Contest(teachers, method, start).run(refinement)
    seeds = np.array([(student, summary) for summary in SEEDS for student in SEEDS])
    unrefined, farzi = found["None"]["test"], found[next(iter(OBJECTIVES))]["test"]
    return {
        title: {
            **each,
            "test": each["test"].mean(axis=1).tolist(),
            "over_start": paired_gain(each["test"], unrefined, seeds),
            "over_farzi": paired_gain(each["test"], farzi, seeds),
        }
        for title, each in found.items()
    }


def table(record: dict[str, Any]) -> str:
    """Return a row for each objective from each start."""

    def gain(values: list[float]) -> str:
        return with_interval(values) if any(values) else ""

    def chosen(each: dict[str, Any]) -> str:
        if not (settings := each.get("refinement")):
            return ""
        inner = {"adam": "Adam", "sgd": "SGD"}[settings["optimizer"]]
        window = "" if settings["starts_from"] == "fresh" else f", {settings['window']} of {inner}"
        return f"{settings['steps']} at {settings['lr']:g}{window}"

    rows = [
        [
            name,
            title,
            f"{fmean(each['test']):.2f}",
            gain(each["over_start"]),
            gain(each["over_farzi"]),
            chosen(each),
        ]
        for start, name in STARTS.items()
        for title, each in record[start].items()
    ]
    gains = "Against the start", "Against whole trainings"
    header = ["Start", "Objective", "nDCG@100", *gains, "Outer steps and rate, inner steps"]
    return markdown_table(header, rows)


def main() -> None:
    """Measure both starts unless they are on record, and fill the page."""
    if not _RECORD.exists():
        teachers = _teachers()
        jobs = [Job(partial(measure, start, teachers)) for start in STARTS]
        found = dict(zip(STARTS, run_jobs(jobs, None, silent, threads=1), strict=True))
        write_json(_RECORD, {"machine": processor(), "seconds": _SECONDS, **found})
    fill("studies.md", {"rival-objectives": table(read_json(_RECORD))})


if __name__ == "__main__":
    main()
