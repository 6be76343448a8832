"""Whether the default summary ranks students' settings as the full data does, beside its rivals.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.model_search

It takes about three hours of one core, and no other work may share its cores, as one rival is given
the summary's time. Each setting is recorded in a file of its own, so it can stop and go on.
It rewrites the table in docs/studies.md.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.full_data import full_recipe
from benchmarks.logs import dataset_of, default_summary
from benchmarks.machine import RESULTS, hardware, own_device
from benchmarks.pages import fill, markdown_table
from benchmarks.tuning import SEEDS, Trial
from farzi import Architecture, Recipe, Summary
from farzi.data.samplers import draw_samples
from farzi.experiments import baselines
from farzi.experiments.statistics import ranking_agreement
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.metrics import Floats

_LOG, _METRIC, _RECORDS = "ml-1m", "ndcg_at_100", RESULTS / "model-search"
_COST_SHARE, _CHECKS, _TIMED_STEPS = 0.1, 3, 100
_CORES = 2  # The summary's time is that of a command which kept this many busy.
_PROXIES = {
    "summary": "The summary",
    "equal-time": "The full data, cut to the same time",
    "sample": "A random sample of the same size",
}


class Setting(NamedTuple):
    """One point of the search."""

    name: str
    width: int
    dropout: float
    lr: float

    def __str__(self) -> str:
        return f"{self.name} of width {self.width}, dropout {self.dropout}, rate {self.lr}"

    @property
    def record(self) -> Path:
        """Return the file that holds its scores."""
        return _RECORDS / f"{'-'.join(map(str, self))}.json"


_MODELS = ("sasrec", 16), ("sasrec", 32), ("fmlp", 32), ("gru", 32), ("untied-transformer", 32)
SETTINGS = [Setting(*model, *rest) for model, *rest in product(_MODELS, (0.1, 0.4), (0.002, 0.01))]


def _trained(
    setting: Setting, data: Summary | None, recipe: Recipe, seed: int, test: bool = False
) -> dict[str, float]:
    """Train with the setting's own rate and all of its dropout, whatever the data is."""
    student = Architecture(setting.name, setting.width, dropout=setting.dropout)
    trial = Trial(student, data, recipe).changed(lr=setting.lr, dropout_scale=1.0)
    run = trial.trained(_LOG, seed, _CHECKS)
    scores = {"steps": recipe.steps, "seconds": run.seconds, "validation": run.value}
    if test:
        scores["test"] = trial.tested(_LOG, run).value(_METRIC)
    return scores


def measure(setting: Setting, summary: Summary, progress: Progress = silent) -> None:
    """Train one setting with every seed on the full data, and on each thing that stands for it."""
    dataset, full, stored = dataset_of(_LOG), full_recipe(_LOG), summary.recipe
    steps = round(_COST_SHARE * full.steps * full.batch_events / stored.batch_events)
    short = replace(stored, steps=steps)
    windows = draw_samples(dataset, "random", summary.size, [short.context])
    sample = baselines.sample_subject(dataset, "random", "", windows, full).options[0].summary
    real = replace(full, batch_events=short.batch_events, context=short.context)
    train = partial(_trained, setting)
    runs = {"summary": [train(summary, short, seed) for seed in SEEDS]}
    step = train(None, replace(real, steps=_TIMED_STEPS), SEEDS[0])["seconds"] / _TIMED_STEPS
    cut = replace(real, steps=round(np.mean([run["seconds"] for run in runs["summary"]]) / step))
    runs["equal-time"] = [train(None, cut, seed) for seed in SEEDS]
    runs["sample"] = [train(sample, replace(real, steps=steps), seed) for seed in SEEDS]
    runs["full"] = [train(None, full, seed, test=True) for seed in SEEDS]
    write_json(setting.record, {**runs, "machine": hardware(own_device())})


def table(making: dict[str, Any]) -> str:
    """Return a row for the summary and for each rival, from the records of all settings."""
    records = [read_json(setting.record) for setting in SETTINGS]

    def values(data: str, key: str) -> Floats:
        return np.array([[run[key] for run in record[data]] for record in records])

    full, test = (values("full", key).mean(axis=1) for key in ("validation", "test"))
    slow, rows = values("full", "seconds").mean(), []
    for data, title in _PROXIES.items():
        scores, quick = values(data, "validation"), values(data, "seconds").mean()
        found = ranking_agreement(scores.mean(axis=1), full, test)
        single = [ranking_agreement(each, full, test).spearman for each in scores.T]
        first = _CORES * making["seconds"] if data == "summary" else 0
        rows.append(
            [
                title,
                f"{found.spearman:.2f} ({min(single):.2f} to {max(single):.2f})",
                SETTINGS[found.pick],
                f"{found.regret:.2f}",
                f"{quick:.0f}",
                f"{first / (slow - quick):.0f}" if first else "",
            ]
        )
    rows.append(["The full data", "", SETTINGS[int(full.argmax())], "", f"{slow:.0f}", ""])
    header = ["Spearman (one seed)", "Its pick", "Regret", "Seconds a training", "Break-even"]
    return markdown_table(["Searched on", *header], rows)


def main() -> None:
    """Measure each setting that is not on record, and rewrite the table."""
    if missing := [setting for setting in SETTINGS if not setting.record.exists()]:
        summary, making = default_summary(_LOG)
        write_json(_RECORDS / "making.json", making)
        run_jobs([Job(partial(measure, each, summary)) for each in missing], None, silent)
    fill("studies.md", {"model-search": table(read_json(_RECORDS / "making.json"))})


if __name__ == "__main__":
    main()
