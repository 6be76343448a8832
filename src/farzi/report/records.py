"""Turning students' scores into the tables of an evaluation."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from farzi.data.dataset import Dataset, Part
from farzi.evaluation.comparison import Comparison, Trial
from farzi.evaluation.students import Outcome
from farzi.report.results import COLUMNS, GROUP
from farzi.report.statistics import by_popularity, paired_gain
from farzi.research.collapse import Collapse
from farzi.runtime.files import atomic, settings_digest, write_json
from farzi.scoring.metrics import Floats, Scores, share_of

_GAIN_COLUMNS = [*GROUP, "metric", "runs", "users", "start", "refined", "gain", "low", "high"]


class Records:
    """Collects the scores of one evaluation, and writes them as tables."""

    def __init__(self, dataset: Dataset, masked: bool, metric: str) -> None:
        self._dataset, self._metric = dataset, metric
        self._common = {"dataset": dataset.name, "split": dataset.split["method"], "masked": masked}
        text = dataset.corpus.kind == "text"
        self._paired_metric = "cross_entropy" if text else "ndcg_at_100"
        self._strata_metric = "accuracy" if text else "hr_at_100"
        self._rows: list[dict[str, Any]] = []
        self._strata: list[dict[str, Any]] = []
        self._collapse: list[dict[str, Any]] = []
        self._per_user: dict[tuple[str, str, int], tuple[dict[str, Any], Floats]] = {}

    @property
    def layers(self) -> set[str]:
        """Return the names of the layers that were measured."""
        return {row["layer"] for row in self._collapse}

    def add_comparison(self, found: Comparison) -> None:
        """Add all that the students and the rules scored."""
        for name in found.rules["test"]:
            self.add_reference({"method": name}, {part: x[name] for part, x in found.rules.items()})
        for student, scores in found.untouched:
            own = {"student": student.name, "student_settings": student.label}
            self.add_reference({"method": "untouched", **own}, scores)
        for trial, outcome in found.outcomes:
            self._add_student(columns_of(trial), outcome)

    def add_reference(self, columns: dict[str, Any], parts: dict[Part, Scores]) -> None:
        """Add the scores of a rule or a model that this evaluation did not train."""
        for part, scores in parts.items():
            self._add({"size": "full", **columns, "part": part, "stopping": "validation"}, scores)

    def add_collapse(self, columns: dict[str, Any], layers: dict[str, dict[str, float]]) -> None:
        """Add the measures of one model's layers."""
        for layer, measures in layers.items():
            self._collapse.append({**_group(columns), "layer": layer, **measures})

    def _add_student(self, columns: dict[str, Any], outcome: Outcome) -> None:
        self.add_collapse(columns, outcome.collapse)
        for stopping, parts in outcome.scores.items():
            training = {
                "student_steps": outcome.steps[stopping],
                "student_lr": outcome.lr[stopping],
                "student_seconds": outcome.seconds,
                "student_parameters": outcome.parameters,
            }
            for part, scores in parts.items():
                self._add({**columns, **training, "part": part, "stopping": stopping}, scores)
        test = outcome.test
        key = columns["name"], columns["student_settings"], columns["seed"]
        self._per_user[key] = columns, test.per_sequence(self._paired_metric)
        for axis, decile, value in by_popularity(self._dataset, "test", test, self._strata_metric):
            stratum = {
                "axis": axis,
                "decile": decile,
                "metric": self._strata_metric,
                "value": value,
            }
            self._strata.append({**_group(columns), "seed": columns["seed"], **stratum})

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        """Write the tables as Parquet, and what the report needs to know of the data."""
        rows = pd.DataFrame(self._rows, columns=[*COLUMNS]).astype(COLUMNS)
        tables = {
            "results": rows.assign(share=self._shares(rows)),
            "gains": pd.DataFrame(self._gains(), columns=_GAIN_COLUMNS),
            "strata": pd.DataFrame(self._strata),
            "collapse": pd.DataFrame(self._collapse, columns=[*GROUP, "layer", *Collapse._fields]),
        }
        for name, table in tables.items():
            with atomic(folder / f"{name}.parquet") as temporary:
                table.to_parquet(temporary)
        dataset, (start, end) = self._dataset, self._dataset.targets["test"]
        facts = {
            **self._common,
            "data_hash": dataset.digest,
            "kind": dataset.corpus.kind,
            "metric": self._metric,
            "terms": dataset.origin.get("terms"),
            "vocabulary": dataset.vocabulary_size,
            "split": dataset.split,
            "test_targets": int((end - start + dataset.missed.get("test", 0)).sum()),
            "repeat_share": dataset.repeat_share,
        }
        write_json(folder / "about.json", {"format_version": 1, **facts, **about})

    def _add(self, columns: dict[str, Any], scores: Scores) -> None:
        for metric, value in scores.metrics(self._metric).items():
            row = {**self._common, **columns, **_group(columns)}
            self._rows.append({**row, "metric": metric, "value": value})

    def _shares(self, rows: pd.DataFrame) -> list[float]:
        """Return each headline value as a share of the same student's mean on the full data."""
        metric, keys = self._metric, ["student_settings", "part"]
        headline = rows[(rows.metric == metric) & (rows.stopping == "validation")]
        full = headline[headline.method == "full"].groupby(keys).value.mean().to_dict()
        return [
            share_of(metric, row.value, full.get((row.student_settings, row.part), np.nan))
            if row.metric == metric
            else np.nan
            for row in rows.itertuples()
        ]

    def _gains(self) -> list[dict[str, Any]]:
        """Compare each refined summary with its own start, by the same students, user by user."""
        pairs = defaultdict(list)
        for (_, student, seed), (columns, after) in self._per_user.items():
            if start := self._per_user.get((columns.get("start") or "", student, seed)):
                seeds = seed, columns["distill_seed"]
                pairs[tuple(_group(columns).values())].append((after, start[1], seeds))
        rows = []
        for group, runs in pairs.items():
            after, before, seeds_of_runs = map(np.array, zip(*runs, strict=True))
            values = [self._paired_metric, *after.shape, before.mean(), after.mean()]
            gain = paired_gain(after, before, seeds_of_runs)
            rows.append(dict(zip(_GAIN_COLUMNS, [*group, *values, *gain], strict=True)))
        return rows


def columns_of(trial: Trial) -> dict[str, Any]:
    """Return what describes a trial in the results."""
    subject, student, model, seed = trial
    data = subject.columns.get("settings_hash", subject.name), asdict(subject.options[0].recipe)
    return {
        **subject.columns,
        "name": subject.name,
        "student": student.name,
        "student_settings": student.label,
        "student_width": model.abilities.width,
        "seed": seed,
        "settings_hash": settings_digest([*data, student.label]),
    }


def _group(columns: dict[str, Any]) -> dict[str, str]:
    return {name: columns.get(name, "") for name in GROUP}
