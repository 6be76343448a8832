"""Stage 5: train fresh students on each summary, each baseline and the full data."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import Any

from farzi.data.samplers import Windows, draw_samples
from farzi.data.sizes import Size
from farzi.experiments import baselines, comparison
from farzi.experiments.baselines import Subject
from farzi.experiments.default_teachers import for_students
from farzi.experiments.records import Records
from farzi.experiments.results import Results
from farzi.experiments.students import PARTS, Outcome
from farzi.models.factory import ModelFactory
from farzi.report.answer import choose_summary
from farzi.runtime.console import say
from farzi.runtime.files import read_json, settings_digest, write_json
from farzi.scoring.collapse import Collapse, measure_layers
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import headline_metric
from farzi.summaries.recipe import Recipe
from farzi.summaries.storage import load_summary
from farzi.tasks.support.artifacts import load_samples
from farzi.tasks.support.context import Context
from farzi.tasks.support.models import factory_of, load_teachers, teacher_models
from farzi.tasks.support.parameters import Student
from farzi.training.teachers import Ensemble, Teacher


def run(context: Context) -> None:
    """Write the tables of results, and what the report needs to know of the data."""
    settings, dataset, runner = context.parameters.evaluate, context.dataset, context.runner
    teachers = load_teachers(context, teacher_models(context))
    given = settings.full_recipe
    usual = for_students(teachers[0].trajectory.recipe, dataset)
    full_recipe = given.for_data(dataset) if given else usual
    summaries = list(_summaries(context))
    longest = max(full_recipe.context, *(each.options[0].recipe.context for each in summaries))

    trials, owners, records = [], [], Records(dataset, context.masked)
    for student in settings.students:
        model = factory_of(context, student, longest)
        for subject in _subjects_of(student, model, summaries, full_recipe, context):
            for seed in dict.fromkeys(settings.seeds):
                name = f"{student.label} on {subject.name}, seed {seed}"
                trials.append(comparison.Trial(subject, model, seed, name, student.lr_scale))
                owners.append(student)
        untouched = comparison.score_untouched(runner, model, longest, context.masked) or {}
        for part, scores in untouched.items():
            own = {"student": student.name, "student_settings": student.label}
            records.add_reference({"method": "untouched", **own}, part, scores)
    protocol = comparison.Protocol(
        context.masked, settings.lr_scales, settings.checks, settings.collapse.model_dump()
    )
    outcomes = comparison.train_students(runner, trials, protocol)

    _add_references(records, teachers, context)
    done = []
    for trial, student, outcome in zip(trials, owners, outcomes, strict=True):
        done.append((trial, _add_student(records, trial, student, outcome, context), outcome))
    if missing := set(settings.collapse.layers or ()) - records.layers:
        say(f"Warning: evaluate.collapse.layers: no model has {', '.join(sorted(missing))}.")
    records.save(context.data("evaluation"))
    write_json(context.data("evaluation") / "about.json", _about(context, teachers))
    results = Results.load(context.data("evaluation"))
    chosen = choose_summary(results.leading("validation"), context.parameters.report.share)

    def interest(trial: comparison.Trial) -> tuple[bool, ...]:
        """Only the first get a run of their own: the chosen summary's, and its baselines'."""
        columns, rival = trial.subject.columns, trial.subject.baseline
        near = columns["size"] == "full" or (rival and columns["size"] == chosen["size"])
        return (
            trial.seed != trials[0].seed,
            not (near or trial.subject.name == chosen["name"]),
            rival,
        )

    for trial, columns, outcome in sorted(done, key=lambda each: interest(each[0])):
        method, size, variant = (columns.get(key, "") for key in ("method", "size", "variant"))
        data = " ".join(dict.fromkeys(filter(None, [size, method, variant])))
        name = f"{columns['student_settings']}: {data}, seed {trial.seed}"
        _log_student(name, columns, outcome, context)


def _summaries(context: Context) -> Iterator[Subject]:
    folder = context.data("summaries")
    for entry in read_json(folder / "summaries.json")["summaries"]:
        summary = load_summary(folder / f"{entry['name']}.safetensors")
        columns = {
            "start": entry["start"],
            "coverage": comparison.coverage(context.dataset, summary),
        }
        yield baselines.summary_subject(entry["name"], summary, **entry["columns"], **columns)


def _subjects_of(
    student: Student,
    model: ModelFactory,
    summaries: list[Subject],
    full_recipe: Recipe,
    context: Context,
) -> list[Subject]:
    """Return the full data, and the summaries and baselines that the student's limits allow."""
    settings, dataset = context.parameters.evaluate, context.dataset
    chosen = {s.columns["size"] for s in summaries if s.columns.get("searched")}

    def allowed(subject: Subject) -> bool:
        method, size, rank = map(subject.columns.get, ("method", "size", "rank"))
        sizes = [size, "auto"] if size in chosen else [size]
        return any(student.trains_on(method, each, rank) for each in sizes)

    own = [*filter(allowed, summaries)]
    if model.pretrained and own:
        real = [baselines.real_text(dataset, each.options[0].summary) for each in own]
        full = max((each.pop("full") for each in real), key=lambda each: each.columns["cost"])
        wanted = {*context.parameters.subsample.baselines, settings.equal_cost and "equal-cost"}
        rivals = [rival for each in real for method, rival in each.items() if method in wanted]
        return [full, *own, *{rival.name: rival for rival in filter(allowed, rivals)}.values()]
    rivals = [
        baselines.sample_subject(
            dataset, *key, samples, full_recipe, settings.baseline_lr, settings.baseline_passes
        )
        for key, samples in _samples(summaries, context).items()
    ]
    if settings.equal_cost:
        rivals += [baselines.equal_cost_subject(dataset, full_recipe, each) for each in own]
    distinct = {rival.name: rival for rival in rivals if allowed(rival)}
    return [baselines.full_data_subject(dataset, full_recipe, model), *own, *distinct.values()]


def _samples(summaries: list[Subject], context: Context) -> dict[tuple[str, str], list[Windows]]:
    """Return the `subsample` stage's samples, and draw those for shapes that it could not know."""
    settings, samples = (
        context.parameters.subsample,
        load_samples(context.data("baselines.parquet")),
    )
    known = context.parameters.distill.row_lengths()
    lengths = defaultdict(set, {size: set(own) for size, own in known.items()})
    for summary, recipe in (subject.options[0] for subject in summaries):
        assert summary is not None
        lengths[str(summary.size)].add(summary.in_rows(recipe.context).size.length)
    for method, (size, own) in product(settings.baselines, lengths.items()):
        if sorted(own) != known.get(size):
            shape, options = Size.parse(size), (settings.window, settings.seed)
            samples[method, size] = draw_samples(context.dataset, method, shape, own, *options)
    return samples


def _add_student(
    records: Records, trial: comparison.Trial, student: Student, outcome: Outcome, context: Context
) -> dict[str, Any]:
    subject, scales = trial.subject, context.parameters.evaluate.lr_scales
    data = subject.columns.get("settings_hash", subject.name), asdict(subject.options[0].recipe)
    columns = {
        **subject.columns,
        "name": subject.name,
        "student": student.name,
        "student_settings": student.label,
        "student_width": trial.student.abilities.width,
        "seed": trial.seed,
        "settings_hash": settings_digest([*data, student.label, scales]),
    }
    records.add_student(columns, outcome)
    return columns


def _log_student(name: str, columns: dict[str, Any], outcome: Outcome, context: Context) -> None:
    tested = {f"test_{name}": value for name, value in outcome.test.metrics().items()}
    context.tracker.log_result(
        name,
        {key: value for key, value in columns.items() if value is not None},
        {"seconds": outcome.seconds, **tested, **_by_layer(outcome.collapse)},
        {f"validation_{headline_metric(outcome.test.kind)}": dict(outcome.curve)},
    )


def _add_references(records: Records, teachers: list[Teacher], context: Context) -> None:
    """Add the rules that need no training, and the teachers that the labels came from."""
    dataset, device = context.dataset, context.runner.own_device
    say("Scoring the teachers, and the rules that need no training.")
    for part, rules in comparison.score_rules(dataset, context.masked).items():
        for name, scores in rules.items():
            records.add_reference({"method": name}, part, scores)
    names = dict.fromkeys(teacher.name for teacher in teachers)
    groups = {name: [each for each in teachers if each.name == name] for name in names}
    groups = groups if context.parameters.teachers.models else {}  # The default mix acts as one.
    for name, group in {**groups, "+".join(names): teachers}.items():
        ensemble = Ensemble(group, device)
        for part in PARTS:
            scores = Evaluator(dataset, part, context.masked, device).score(ensemble)
            columns = {"method": "teachers", "teacher": name, "teacher_count": len(group)}
            records.add_reference(columns, part, scores)
    options = context.parameters.evaluate.collapse.model_dump()
    for number, teacher in enumerate(each for each in teachers if not each.factory.pretrained):
        layers = measure_layers(teacher.model(device), dataset, **options)
        records.add_collapse(
            {"method": "teachers", "size": "full", "teacher": teacher.name}, layers
        )
        measures = {f"teacher {number}/{name}": v for name, v in _by_layer(layers).items()}
        context.tracker.log(metrics=measures)


def _by_layer(layers: dict[str, Collapse]) -> dict[str, float]:
    """MLflow lists metrics by name, so these get one that comes after those of the scores."""
    return {
        f"weights/{measure}/{layer}": value
        for layer, measures in layers.items()
        for measure, value in measures._asdict().items()
        if math.isfinite(value)
    }


def _about(context: Context, teachers: list[Teacher]) -> dict[str, Any]:
    dataset = context.dataset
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
        "test_targets": int((end - start + dataset.missed.get("test", 0)).sum()),
        "masked": context.masked,
        "repeat_share": dataset.repeat_share,
        "teacher_bytes": 4 * teachers[0].factory.parameters,
        "student": context.parameters.evaluate.students[0].label,
        "device": context.runner.device.type,
    }
