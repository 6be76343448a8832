"""Stage 5: train fresh students on each summary, each baseline and the full data."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from farzi.evaluation.baselines import Subject, summary_subject
from farzi.evaluation.comparison import Comparison, Trial, compare, coverage, verdict_on
from farzi.evaluation.students import Outcome, scores_of
from farzi.report.answer import choose_summary
from farzi.report.records import Records, columns_of
from farzi.report.results import Results
from farzi.research.collapse import measure_layers
from farzi.runtime.console import say
from farzi.runtime.files import read_json
from farzi.summary.storage import load_summary
from farzi.tasks.teachers import load_knowledge
from farzi.teachers.ensemble import Ensemble, Teacher
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write the tables of results, and what the report needs to know of the data."""
    env, folder = stage.executor.env, stage.data("evaluation")
    found = compare(stage.executor, stage.config, [*_summaries(stage)])
    teachers = load_knowledge(stage).teachers
    records = Records(env.dataset, env.masked, found.metric)
    say("Scoring the teachers.")
    records.add_comparison(found)
    _add_teachers(stage, records, teachers)
    collapse = stage.config.evaluate.collapse
    if missing := set((collapse and collapse.layers) or ()) - records.layers:
        say(f"Warning: evaluate.collapse.layers: no model has {', '.join(sorted(missing))}.")
    verdicts = defaultdict[str, dict[str, Any]](dict)
    for subject, student, _, seed in (trial for trial, _ in found.outcomes):
        if "start" in subject.columns and seed == stage.config.evaluate.seeds[0]:
            verdicts[subject.name][student.label] = asdict(verdict_on(found, subject, student, []))
    about = {
        "verdicts": json.dumps(verdicts),  # A score may be infinite, which strict JSON is not.
        "teacher_bytes": 4 * teachers[0].factory.parameters,
        "student": found.outcomes[0][0].student.label,
        "device": "cuda" if stage.cluster and stage.config.runtime.gpus else env.device.type,
    }
    records.save(folder, about)
    chosen = choose_summary(Results.load(folder).leading("validation"), stage.config.report.share)
    _log_students(stage, found, chosen)


def _summaries(stage: Stage) -> Iterator[Subject]:
    for entry in read_json(stage.data("summaries") / "summaries.json")["summaries"]:
        summary = load_summary(stage.data("summaries") / f"{entry['name']}.safetensors")
        columns = {**entry["columns"], "coverage": coverage(stage.executor.env.dataset, summary)}
        yield summary_subject(entry["name"], summary, start=entry["start"], **columns)


def _add_teachers(stage: Stage, records: Records, teachers: Sequence[Teacher]) -> None:
    env, collapse = stage.executor.env, stage.config.evaluate.collapse
    names = dict.fromkeys(teacher.name for teacher in teachers)
    groups = {name: [each for each in teachers if each.name == name] for name in names}
    groups = groups if stage.config.teachers.models else {}  # The default mix acts as one.
    for name, group in {**groups, "+".join(names): teachers}.items():
        columns = {"method": "teachers", "teacher": name, "teacher_count": len(group)}
        records.add_reference(columns, scores_of(env, Ensemble(group, env.device)))
    for number, teacher in enumerate(teachers):
        if collapse and not stage.config.language_model:
            layers = measure_layers(teacher.model(env.device), env.dataset, collapse)
            records.add_collapse(
                {"method": "teachers", "size": "full", "teacher": teacher.name}, layers
            )
            stage.tracker.log(metrics=_by_layer(f"teacher {number}/weights", layers))


def _log_students(stage: Stage, found: Comparison, chosen: Any) -> None:
    """Only the first get a run of their own, so the chosen summary and its baselines lead."""

    def interest(pair: tuple[Trial, Outcome]) -> tuple[bool, ...]:
        subject, size = pair[0].subject, pair[0].subject.columns["size"]
        near = (
            size == "full"
            or subject.name == chosen["name"]
            or (subject.baseline and size == chosen["size"])
        )
        return pair[0].seed != stage.config.evaluate.seeds[0], not near, subject.baseline

    for trial, outcome in sorted(found.outcomes, key=interest):
        columns = {key: value for key, value in columns_of(trial).items() if value is not None}
        data = dict.fromkeys(filter(None, map(columns.get, ("size", "method", "variant"))))
        tested = {
            f"test_{name}": value for name, value in outcome.test.metrics(found.metric).items()
        }
        stage.tracker.log_result(
            f"{trial.student.label}: {' '.join(data)}, seed {trial.seed}",
            columns,
            # MLflow lists metrics by name, and this one comes after those of the scores.
            {"seconds": outcome.seconds, **tested, **_by_layer("weights", outcome.collapse)},
            {f"validation_{found.metric}": dict(outcome.curve)},
        )


def _by_layer(prefix: str, layers: dict[str, dict[str, float]]) -> dict[str, float]:
    return {
        f"{prefix}/{measure}/{layer}": value
        for layer, measures in layers.items()
        for measure, value in measures.items()
        if math.isfinite(value)
    }
