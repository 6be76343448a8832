"""distilgpt2 on a summary that it wrote, beside real text at equal cost.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.language [TEXT ...]

The texts are in NLTK's corpora `state_union` and `gutenberg`. Summaries are kept under
`runs/language`. It rewrites the table in docs/language-models.md.
"""

import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import farzi
from benchmarks.logs import measured
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from benchmarks.tuning import SEEDS
from farzi.data.dataset import Part
from farzi.data.ingestion import ingest
from farzi.experiments.baselines import real_text
from farzi.experiments.pretrained import reading_for
from farzi.experiments.tuning import Option
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.runtime.devices import CPU
from farzi.runtime.files import read_json, settings_digest, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.evaluator import Evaluator
from farzi.training.batches import batches_of
from farzi.training.loop import Trainer

TEXTS = {
    "verse": ("Leaves of Grass", "gutenberg/whitman-leaves.txt"),
    "speeches": ("State of the Union", "state_union"),
}

_MODEL, _ENCODING, _WORK = "hf:distilbert/distilgpt2", "latin-1", Path("runs/language")
_SETTINGS = {"teacher": _MODEL, "teacher-steps": 80, "size": "128x48", "student-steps": 16}


def _path(text: str) -> Path:
    return Path(os.environ.get("FARZI_TEST_DATA", "data")) / TEXTS[text][1]


def summary_of(text: str, **changes: str) -> tuple[farzi.Summary, dict[str, Any]]:
    """Return a text's summary, with its bytes and the time and the memory that its command took."""
    options = {**_SETTINGS, **changes, "encoding": _ENCODING}
    record = _WORK / f"{text}-{settings_digest(options)}.json"
    options["out"] = path = record.with_suffix(".safetensors")
    if not record.exists():
        _WORK.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "farzi", "distill", str(_path(text)), "--no-cache"]
        making = measured([*command, *(f"--{key}={value}" for key, value in options.items())])
        write_json(record, {**making, "bytes": path.stat().st_size})
    return farzi.load_summary(path), read_json(record)


class Student:
    """Fresh copies of the pretrained model, for the text that a summary was made from."""

    def __init__(self, text: str, summary: farzi.Summary) -> None:
        reading = reading_for(_MODEL, farzi.Reading(encoding=_ENCODING))
        self.dataset = ingest(_path(text), reading, farzi.Filters(), farzi.Split(), notify=print)
        assert self.dataset.digest == summary.provenance["data_hash"]
        self._context = summary.recipe.context
        self._factory = ModelFactory.of(_MODEL, self.dataset.corpus, self._context)

    def untouched(self) -> Model:
        """Return the model as it was published."""
        return self._factory.build(self._context, 0, CPU)

    def perplexity(self, model: Model, part: Part) -> float:
        """Score a model on held-out text."""
        return Evaluator(self.dataset, part, False, CPU).score(model).value("perplexity")

    def study(self, option: Option, part: Part) -> tuple[dict[str, Any], list[float]]:
        """Choose the rate on validation text with one seed, and then score each seed on `part`."""
        data, recipe = option

        @cache
        def trained(lr: float, seed: int) -> Model:
            own = replace(recipe, lr=lr)
            model = self._factory.build(own.context, seed, CPU, own.dropout_scale)
            Trainer(model, batches_of(data, self.dataset, own, CPU), own, seed).train(own.steps)
            model.module.zero_grad()
            return model

        @cache
        def score(lr: float, seed: int, part: Part) -> float:
            return self.perplexity(trained(lr, seed), part)

        tried: dict[float, float] = {}
        rates = [recipe.lr / 2, recipe.lr]
        while rates := [lr for lr in rates if lr not in tried]:  # It ends between two worse rates.
            tried.update({lr: score(lr, SEEDS[0], "validation") for lr in rates})
            best = min(tried, key=tried.__getitem__)
            rates = [best / 2, best * 2]
        tuning = {"lr": best, "validation": sorted(tried.items())}
        return tuning, [score(best, seed, part) for seed in SEEDS]


def study(text: str, subject: str, progress: Progress = silent) -> dict[str, Any]:
    """Return the test scores of the `summary`, of `real` text or of the `untouched` model."""
    summary, _ = summary_of(text)
    student = Student(text, summary)
    if subject == "untouched":
        return {"test": [student.perplexity(student.untouched(), "test")]}
    real = real_text(student.dataset, summary)["equal-cost"].options[0]
    own = real if subject == "real" else Option(summary, summary.recipe)
    tuning, test = student.study(own, "test")
    return {**tuning, "test": test}


def measure(text: str) -> None:
    """Distil a text, and record its students' scores."""
    (summary, making), subjects = summary_of(text), ("summary", "real", "untouched")
    scores = run_jobs([Job(partial(study, text, each)) for each in subjects], None, silent)
    known = {key: summary.provenance[key] for key in ("copied", "teachers_validation", "source")}
    known["source"] = known["source"]["events"]
    record = {"making": making, **known, **dict(zip(subjects, scores, strict=True))}
    write_json(RESULTS / "language" / f"{text}.json", record)


def fill_page() -> None:
    """Rewrite the table from the texts that are on record."""
    rows = []
    for text, (title, _) in TEXTS.items():
        if (path := RESULTS / "language" / f"{text}.json").exists():
            record = read_json(path)
            making, (untouched,) = record["making"], record["untouched"]["test"]
            tests = (record[subject]["test"] for subject in ("real", "summary"))
            rows.append(
                [
                    f"{title}, {record['source']:,} tokens",
                    f"{untouched:.1f}",
                    *(f"{fmean(each):.1f} ± {stdev(each):.1f}" for each in tests),
                    f"{making['bytes'] / 1e6:.1f} MB, {record['copied']:.1%}",
                    f"{making['seconds'] / 60:.0f} min, {making['memory'] / 1e9:.1f} GB",
                ]
            )
    header = ["Text", "Untouched", "On real text", "On the summary", "File, copied", "To make"]
    fill("language-models.md", {"results": markdown_table(header, rows)})


if __name__ == "__main__":
    for each in sys.argv[1:] or TEXTS:
        measure(each)
    fill_page()
