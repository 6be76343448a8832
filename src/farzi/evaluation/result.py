"""One student's evaluation of one summary, as `farzi.evaluate` returns it."""

from dataclasses import asdict
from typing import Any

from farzi.config.tree import Config
from farzi.distillation.copies import chance_matches, copied_share
from farzi.evaluation.baselines import summary_subject
from farzi.evaluation.comparison import compare, coverage
from farzi.evaluation.later_logs import LaterLog
from farzi.evaluation.verdict import Verdict, cautions
from farzi.jobs.executor import Executor
from farzi.summary.summary import Summary


def judge(
    executor: Executor, config: Config, summary: Summary, later: LaterLog | None, size: int
) -> dict[str, Any]:
    """Compare a summary, whose file has `size` bytes, with the full data and the baselines."""
    dataset, masked, manifest = executor.env.dataset, executor.env.masked, summary.manifest
    found = compare(executor, config, [summary_subject("the summary", summary)], later is not None)
    (on_full, full), (trial, own), *others = found.outcomes
    baselines = found.rules["test"] | {x.subject.columns["method"]: y.test for x, y in others}
    for _, scores in found.untouched:
        baselines["untouched"] = scores["test"]
    metric, doubts = executor.env.validation.metric, cautions(manifest, own.test.targets)
    for caution in doubts + (later.cautions if later else []):
        executor.notify(f"Warning about this summary's scores: {caution}.")
    verdict = Verdict(
        str(summary.size),
        trial.student.label,
        metric,
        own.test.value(metric),
        full.test.value(metric),
        {name: scores.value(metric) for name, scores in baselines.items()},
        [later.clause, *doubts, *later.cautions] if later else doubts,
        full.steps["recipe"] if trial.model.pretrained else None,
    )
    validation, teachers = (
        {"summary": own.validation, "full_data": full.validation},
        manifest.teachers_validation,
    )
    if not later and teachers.get("masked") == masked and isinstance(teachers.get(metric), float):
        validation["teachers"] = teachers[metric]
    source = on_full.subject.columns
    return {
        "verdict": verdict.sentence,
        "share": verdict.share,
        "coverage": coverage(dataset, summary),
        "copied": copied_share(dataset, summary),
        "chance_matches": asdict(chance_matches(dataset, summary)),
        "later_log": later and later.counts,
        "metrics": own.test.metrics(),
        "recipe_metrics": own.scores["recipe"]["test"].metrics(),
        "full_data": full.test.metrics(),
        "baselines": {name: scores.metrics() for name, scores in baselines.items()},
        "headline": metric,
        "student": trial.model.name,
        "seed": trial.seed,
        "split": dataset.split["method"],
        "masked": masked,
        "repeat_share": dataset.repeat_share,
        "validation": validation,
        "events": {"summary": summary.events, "full_data": dataset.train_events},
        "bytes": {"summary": size, "full_data": source["bytes"], "teacher": manifest.teacher_bytes},
        "cost": {"summary": trial.subject.columns["cost"], "full_data": source["cost"]},
        "seconds": {"summary": own.seconds, "full_data": full.seconds},
    }
