"""One distillation, from trained teachers to a finished summary."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from farzi.data.dataset import Dataset
from farzi.errors import require
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import clock, memory_advice
from farzi.runtime.progress import Progress, portion, silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Check
from farzi.summaries.summary import Summary
from farzi.synthesis.gains import Checker, mixed_students
from farzi.synthesis.objectives import choose_objective
from farzi.synthesis.refinement import History, refine
from farzi.synthesis.settings import Distillation, check_context
from farzi.synthesis.starts import start_summary
from farzi.synthesis.writing import written_summary
from farzi.training.teachers import Ensemble, Teacher
from farzi.version import VERSION

_STAND_IN = "gru"
_START_SHARE = 0.05  # of the work of a refined summary


def distill_summary(
    dataset: Dataset,
    teachers: Sequence[Teacher],
    settings: Distillation,
    *,
    masked: bool,
    device: torch.device,
    most_rank: int | None = None,
    students: Sequence[ModelFactory] = (),
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
) -> tuple[Summary, History]:
    """Distil the training events. `masked` is how validation ranks, as in the evaluation.

    `most_rank` is as in `start_summary`. Refinement trains `students`; or else a mix of small
    models if it takes whole trainings, and the teachers' own models if it takes windows.
    """
    started = clock(device)
    check_teachers(teachers, settings)
    ensemble, history = Ensemble(teachers, device), History()
    validation = Evaluator.for_checks(dataset, masked, device)
    with memory_advice(
        "the size, recipe.batch_events, refinement.real_events or refinement.checkpoints, or set "
        "recipe.candidates"
    ):
        part = _START_SHARE if settings.refined else 1.0
        if teachers[0].factory.pretrained:
            writer, saved = ensemble.models[0], snapshot or Snapshot()
            summary = written_summary(dataset, writer, settings, progress, saved)
        else:
            early = portion(progress, 0, part)
            summary = start_summary(dataset, ensemble, settings, most_rank, early)
        require(
            all(tensor.isfinite().all() for tensor in summary.targets.tensors().values()),
            "The teachers' predictions give no summary: they are not finite, or all the same.",
        )
        starting, start, gains = clock(device) - started, summary, {}
        scores = validation.score(ensemble)
        taught = Check(scores.value(validation.metric), scores.value("cross_entropy"))
        if settings.refined:
            whole = settings.whole_trainings
            if whole and not students:
                students = mixed_students(dataset, start.recipe.context, device)
            students = students or _inner_students(dataset, teachers, start, device)
            checker = Checker(students if whole else students[:1], validation, settings.seed)
            objective = choose_objective(settings)(dataset, ensemble, students, settings)
            own = portion(progress, part, 1), snapshot or Snapshot()
            # The teachers' predictions have little to give a student that is as good already.
            ceiling = taught if whole and settings.refinement.targets == "teachers" else None
            summary, history = refine(start, objective, validation.metric, checker, *own, ceiling)
            gains["refinement"] = _gains(history, checker)
            if whole and history.best_step:
                gains["refinement"].update(checker.transfer(start, summary))
    history.seconds += starting
    provenance = {**_provenance(dataset, teachers, settings, history), **gains}
    provenance["teachers_validation"] = {"masked": masked, validation.metric: taught.value}
    return replace(summary, provenance=provenance).to("cpu"), history


def check_teachers(teachers: Sequence[Teacher], settings: Distillation) -> None:
    """Refuse a method that trains from the teachers' checkpoints, if they have none that suit."""
    for teacher in teachers if settings.uses_checkpoints else ():
        require(
            not teacher.brought,
            f"{settings.method} with these settings trains from its teachers' checkpoints, and "
            f"{teacher.name} was trained elsewhere. Use farzi-labelled, or let Farzi train it.",
        )
        check_context(settings, teacher.trajectory.context)


def _inner_students(
    dataset: Dataset, teachers: Sequence[Teacher], start: Summary, device: torch.device
) -> list[ModelFactory]:
    """Return the teachers' own models, or an ordinary GRU if no fresh copy of those can learn."""
    own = [
        teacher.factory
        for teacher in teachers
        if not teacher.brought
        and (start.tokens is not None or teacher.factory.abilities.reads_distributions)
    ]
    return own or [ModelFactory.of(_STAND_IN, dataset.corpus, start.recipe.context, None, device)]


def _gains(history: History, checker: Checker) -> dict[str, Any]:
    values = dict(zip(history.check_steps, history.check_values, strict=True))
    name = checker.students[0].name
    return {
        "metric": checker.validation.metric,
        "outer_steps": len(history.norms),
        "best_step": history.best_step,
        "students": [student.name for student in checker.students],
        "own": {"student": name, "start": values[0], "refined": values[history.best_step]},
    }


def _provenance(
    dataset: Dataset, teachers: Sequence[Teacher], settings: Distillation, history: History
) -> dict[str, Any]:
    return {
        "data_hash": dataset.digest,
        "split": dataset.split,
        **{key: dataset.origin.get(key) for key in ("reading", "filters")},
        **{key: dataset.origin[key] for key in {"tokenizer"} & dataset.origin.keys()},
        "settings": asdict(settings),
        "teachers": [asdict(teacher.factory.architecture) for teacher in teachers],
        "teacher_bytes": 4 * teachers[0].factory.parameters,
        "teacher_weights": [teacher.weight for teacher in teachers],
        "brought_teachers": [each.factory.weights_digest for each in teachers if each.brought],
        "teacher_recipe": asdict(teachers[0].trajectory.recipe),
        "best_outer_step": history.best_step,
        "versions": {"farzi": VERSION, "torch": str(torch.__version__)},
    }
