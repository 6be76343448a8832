"""Stage 5: train fresh students on each summary, each baseline and the full data."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from farzi.console import say
from farzi.data.dataset import Dataset
from farzi.evaluation.collapse import Collapse, measure_layers
from farzi.evaluation.examiner import Examiner
from farzi.evaluation.metrics import headline_metric
from farzi.evaluation.records import Records
from farzi.evaluation.students import PARTS, Material, Outcome, evaluate_student
from farzi.files import read_json, settings_digest, write_json
from farzi.parallel import Job
from farzi.sizes import Size
from farzi.synthesis.ensemble import Ensemble
from farzi.synthesis.storage import load_summary
from farzi.tasks.artifacts import load_baselines
from farzi.tasks.context import Context
from farzi.tasks.parameters import Student
from farzi.training.fitting import Trajectory, load_trajectories
from farzi.training.recipe import Recipe


class Subject(NamedTuple):
    """Something to train students on."""

    name: str
    material: Material
    recipe: Recipe
    columns: dict[str, Any]


def run(context: Context) -> None:
    settings = context.parameters.evaluate
    dataset = context.dataset
    teachers = load_trajectories(context.data("teachers"), context.own_device)
    masked = dataset.masks_seen(settings.mask_seen)
    trials = [
        (subject, student, seed)
        for subject in _subjects(context, dataset, settings.full_recipe or teachers[0].recipe)
        for student in settings.students
        for seed in dict.fromkeys(settings.seeds)
        if student.trains_on(*(subject.columns.get(key, 0) for key in ("method", "size", "rank")))
    ]
    jobs = [_job(context, masked, *trial) for trial in trials]
    outcomes = context.run(f"Training {len(jobs)} students", jobs)

    records = Records(dataset, masked)
    _add_references(records, dataset, teachers, masked, context)
    _add_teachers_collapse(records, teachers, context)
    metric = headline_metric(dataset.corpus.kind)
    for (subject, student, seed), job, outcome in zip(trials, jobs, outcomes, strict=True):
        described = [subject.columns.get("settings_hash", subject.name), asdict(subject.recipe)]
        columns = {
            **subject.columns,
            "name": subject.name,
            "student": student.name,
            "student_settings": student.label,
            "student_width": student.width,
            "seed": seed,
            "settings_hash": settings_digest([*described, student.label, settings.lr_scales]),
        }
        records.add_student(columns, outcome)
        context.tracker.log_result(
            job.name,
            {key: value for key, value in columns.items() if value is not None},
            {f"test_{k}": v for k, v in outcome.scores["validation", "test"].metrics().items()}
            | _by_layer(outcome.collapse),
            {f"validation_{metric}": outcome.curve},
        )
    if missing := set(settings.collapse.layers or ()) - records.layers:
        say(f"Warning: evaluate.collapse.layers: no model has {', '.join(sorted(missing))}.")
    records.save(context.data("evaluation"))
    about = _about(dataset, teachers, masked)
    about.update(student=settings.students[0].label, device=context.device.type)
    write_json(context.data("evaluation") / "about.json", about)


def _subjects(context: Context, dataset: Dataset, full_recipe: Recipe) -> Iterator[Subject]:
    settings, sequences = context.parameters.evaluate, int(np.count_nonzero(dataset.train_end))
    yield Subject(
        "full", None, full_recipe, _real("full", "full", sequences, dataset.train_events, dataset)
    )
    recipes: dict[str, Recipe] = {}
    for entry in read_json(context.data("summaries") / "summaries.json")["summaries"]:
        summary = load_summary(context.data("summaries") / f"{entry['name']}.safetensors")
        recipes.setdefault(entry["columns"]["size"], summary.recipe)
        yield Subject(
            entry["name"], summary, summary.recipe, {**entry["columns"], "start": entry["start"]}
        )
    for (method, size), windows in load_baselines(context.data("baselines.parquet")).items():
        columns = _real(method, size, len(windows.counts), int(windows.counts.sum()), dataset)
        steps = round(settings.baseline_passes * columns["events"] / recipes[size].batch_events)
        recipe = replace(
            recipes[size],
            steps=min(max(100, steps), full_recipe.steps),
            lr=settings.baseline_lr,
            dropout_scale=1.0,  # A small sample needs it, even where the full data does not.
            context=min(Size.parse(size).length, full_recipe.context),
        )
        yield Subject(f"{method}-{size}", windows, recipe, columns)


def _real(method: str, size: str, sequences: int, events: int, dataset: Dataset) -> dict[str, Any]:
    """Real events are counted in bytes as packed token numbers, the smallest fair form."""
    token_bytes = 2 if dataset.vocabulary_size <= 2**16 else 4
    counts = {
        "sequences": sequences,
        "events": events,
        "bytes": token_bytes * events + 4 * sequences,
    }
    return {"method": method, "size": size, **counts}


def _job(
    context: Context, masked: bool, subject: Subject, student: Student, seed: int
) -> Job[Outcome]:
    settings = context.parameters.evaluate
    recipe = replace(subject.recipe, lr=subject.recipe.lr * student.lr_scale)
    train = partial(
        evaluate_student,
        material=subject.material,
        recipe=recipe,
        architecture=student.architecture,
        seed=seed,
        masked=masked,
        device=context.device,
        lr_scales=settings.lr_scales,
        checks=settings.checks,
        collapse=settings.collapse.model_dump(),
        snapshot=context.snapshot([subject.name, student.label, seed]),
    )
    events = min(recipe.batch_events, subject.columns["events"]) + 400  # a step's fixed cost
    name = f"{student.label} on {subject.name}, seed {seed}"
    return Job(train, recipe.steps * events * student.width, name)


def _add_references(
    records: Records, dataset: Dataset, teachers: list[Trajectory], masked: bool, context: Context
) -> None:
    """Popularity, and the ensemble that the labels came from."""
    groups = {
        name: [t for t in teachers if t.architecture.name == name]
        for name in dict.fromkeys(t.architecture.name for t in teachers)
    }
    groups["+".join(groups)] = teachers
    for part in PARTS:
        examiner = Examiner(dataset, part, masked, context.own_device)
        records.add_reference({"method": "popularity"}, part, examiner.score_popularity())
        for name, group in groups.items():
            columns = {"method": "teachers", "teacher": name, "teacher_count": len(group)}
            records.add_reference(columns, part, Ensemble(group).score(examiner))


def _add_teachers_collapse(records: Records, teachers: list[Trajectory], context: Context) -> None:
    options = context.parameters.evaluate.collapse.model_dump()
    for number, teacher in enumerate(teachers):
        name, weights = teacher.architecture.name, teacher.checkpoints[teacher.best]
        layers = measure_layers(teacher.model(), weights, context.dataset, **options)
        records.add_collapse({"method": "teachers", "size": "full", "teacher": name}, layers)
        context.tracker.log_result(f"layers of teacher {number} {name}", {}, _by_layer(layers))


def _by_layer(layers: dict[str, Collapse]) -> dict[str, float]:
    return {
        f"{measure}/{layer}": value
        for layer, measures in layers.items()
        for measure, value in measures._asdict().items()
        if math.isfinite(value)
    }


def _about(dataset: Dataset, teachers: list[Trajectory], masked: bool) -> dict[str, Any]:
    start, end = dataset.targets["test"]
    return {
        "format_version": 1,
        "dataset": dataset.name,
        "data_hash": dataset.digest,
        "kind": dataset.corpus.kind,
        "metric": headline_metric(dataset.corpus.kind),
        "terms": dataset.origin.get("terms"),
        "vocabulary": dataset.vocabulary_size,
        "split": dataset.split,
        "test_targets": int((end - start).sum()),
        "masked": masked,
        "repeat_share": dataset.repeat_share,
        "teacher_bytes": 4 * teachers[0].parameters,
    }
