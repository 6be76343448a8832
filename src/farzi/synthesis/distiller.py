"""One distillation, from trained teachers to a finished summary."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from time import perf_counter

import torch

from farzi.data.dataset import Dataset
from farzi.devices import memory_advice
from farzi.evaluation.examiner import Examiner
from farzi.progress import Progress, silent
from farzi.synthesis.ensemble import Ensemble
from farzi.synthesis.lesson import SummaryLesson
from farzi.synthesis.objectives import choose_objective
from farzi.synthesis.outer import History, refine
from farzi.synthesis.settings import Distillation, check_context
from farzi.synthesis.starts import start_summary
from farzi.synthesis.summary import Summary
from farzi.training.fitting import Trajectory, fit
from farzi.training.snapshots import Snapshot
from farzi.version import VERSION

_CHECK_SEED = 10_007  # Apart from the seeds of evaluated students.


def distill_summary(
    dataset: Dataset,
    teachers: Sequence[Trajectory],
    settings: Distillation,
    *,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
) -> tuple[Summary, History]:
    """Distil the training events, on the teachers' device."""
    started = perf_counter()
    check_context(settings, min(teacher.context for teacher in teachers))
    ensemble = Ensemble(teachers)
    validation = Examiner.for_checks(dataset, dataset.masks_seen("auto"), ensemble.embedding.device)
    with memory_advice(
        "recipe.batch_events, refinement.real_events or refinement.checkpoints, or set "
        "recipe.candidates"
    ):
        summary, recipe = start_summary(dataset, ensemble, settings), settings.student_recipe
        starting, history = perf_counter() - started, History()

        def validate(candidate: Summary) -> float:
            lesson, seed = SummaryLesson(candidate, recipe), _CHECK_SEED + settings.seed
            student = fit(teachers[0].architecture, lesson, recipe, validation, seed=seed, checks=1)
            return student.curve[-1]

        if settings.refined:
            objective = choose_objective(settings)(dataset, ensemble, settings, recipe)
            summary, history = refine(
                summary, objective, validation.metric, validate, progress, snapshot or Snapshot()
            )
    history.seconds += starting
    provenance = _provenance(dataset, teachers, settings, history)
    summary = replace(summary, provenance=provenance)
    return summary.to("cpu", getattr(torch, settings.precision)), history


def _provenance(
    dataset: Dataset, teachers: Sequence[Trajectory], settings: Distillation, history: History
) -> dict[str, object]:
    return {
        "dataset": dataset.name,
        "data_hash": dataset.digest,
        "split": dataset.split,
        **{key: dataset.origin.get(key) for key in ("reading", "filters")},
        "settings": asdict(settings),
        "teachers": [asdict(teacher.architecture) for teacher in teachers],
        "teacher_recipe": asdict(teachers[0].recipe),
        "best_outer_step": history.best_step,
        "versions": {"farzi": VERSION, "torch": str(torch.__version__)},
    }
