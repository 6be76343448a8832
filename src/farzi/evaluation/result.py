"""One student's evaluation of one summary, as `farzi.evaluate` returns it."""

import math
from dataclasses import asdict
from typing import Any

from farzi.config.tree import Config
from farzi.distillation.copies import chance_matches, copied_share
from farzi.evaluation.baselines import summary_subject
from farzi.evaluation.comparison import Trial, compare, coverage, verdict_on
from farzi.evaluation.later_logs import LaterLog
from farzi.evaluation.verdict import cautions
from farzi.jobs.executor import Executor
from farzi.summary.manifest import Manifest
from farzi.summary.summary import Summary
from farzi.training.tuning import work_of


def judge(
    executor: Executor, config: Config, summary: Summary, later: LaterLog | None, size: int
) -> dict[str, Any]:
    """Compare a summary, whose file has `size` bytes, with the full data and the baselines."""
    dataset, masked, manifest = executor.env.dataset, executor.env.masked, summary.manifest
    found = compare(executor, config, [summary_subject("the summary", summary)])
    (on_full, full), (trial, own), *others = found.outcomes
    baselines = found.rules["test"] | {x.subject.columns["method"]: y.test for x, y in others}
    for _, scores in found.untouched:
        baselines["untouched"] = scores["test"]
    metric, doubts = found.metric, cautions(manifest, own.test.targets)
    for caution in doubts + (later.cautions if later else []):
        executor.notify(f"Warning about this summary's scores: {caution}.")
    doubts = [later.clause, *doubts, *later.cautions] if later else doubts
    verdict = verdict_on(found, trial.subject, trial.student, doubts)
    repaid, sentence = _break_even(manifest, on_full, trial)
    validation = {"summary": own.validation, "full_data": full.validation}
    teachers = manifest.teachers_validation
    if not later and teachers.get("masked") == masked and isinstance(teachers.get(metric), float):
        validation["teachers"] = teachers[metric]
    source = on_full.subject.columns
    return {
        "verdict": verdict.sentence + sentence,
        "share": verdict.share,
        "ties": verdict.ties,
        "break_even": repaid,
        "coverage": coverage(dataset, summary),
        "copied": copied_share(dataset, summary),
        "chance_matches": asdict(chance_matches(dataset, summary)),
        "later_log": later and later.counts,
        "metrics": own.test.metrics(metric),
        "recipe_metrics": own.scores["recipe"]["test"].metrics(metric),
        "full_data": full.test.metrics(metric),
        "baselines": {name: scores.metrics(metric) for name, scores in baselines.items()},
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


def _break_even(manifest: Manifest, full: Trial, own: Trial) -> tuple[int | None, str]:
    """Return how many trainings on the summary save the work of its making, and say so."""
    slow, quick = (
        work_of(x.model, x.subject.options[0].recipe, x.subject.columns["cost"])
        for x in (full, own)
    )
    if manifest.work is None or own.model.pretrained:
        return None, ""
    if quick >= slow:
        return None, " A training on it saves no work, so none repays its making."
    count = max(1, math.ceil(manifest.work / (slow - quick)))
    return (
        count,
        f" About {count:,} {'trainings repay' if count > 1 else 'training repays'} its making.",
    )
