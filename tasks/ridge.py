"""The stage for one of `ridge.datasets`: distil it in closed form, beside the baselines."""

import hashlib
from dataclasses import asdict
from typing import Any

import pandas as pd

from farzi.errors import require
from farzi.report.results import COLUMNS, write_csv
from farzi.report.ridge import BASELINES, headline, render_ridge
from farzi.research.ridge.problem import TOLERANCE
from farzi.research.ridge.storage import RidgeSet
from farzi.research.ridge.study import Study
from farzi.research.ridge.vectors import Vectors, read_vectors
from farzi.runtime.console import say
from farzi.runtime.files import settings_digest, write_json, write_text
from farzi.workspace.stage import Stage

_VALUES = ["accuracy", "weight_error", "seconds"]


def run(stage: Stage) -> None:
    """Write the distilled sets, and their report."""
    settings, name = stage.config.ridge, stage.item
    require(name in settings.datasets, f"ridge.datasets has no {name!r}.")
    source = settings.datasets[name]
    vectors = read_vectors(None if source == "mnist" else stage.workspace.user_path(source))
    table, shown = _trials(stage, vectors)
    closed = table[~table.method.isin(BASELINES)]
    require(closed.accuracy.notna().any(), f"ridge: {closed.refusal.iloc[0]}")

    folder, about = stage.workspace.reports / "ridge" / name, _about(name, vectors, settings.seed)
    sentence, answer = headline(table)
    write_text(folder / "report.html", render_ridge(table, shown, about, folder / "plots"))
    write_csv(_results(table, name, settings.seed), folder / "results.csv")
    test = table.dropna(subset="accuracy").set_index("title").accuracy.to_dict()
    write_json(folder / "metrics.json", {"answer": answer, "test": test})
    stage.tracker.log_overall(
        metrics=answer,
        tags={"dataset": name, "data_hash": about["data_hash"], "mlflow.note.content": sentence},
        files=[folder / "report.html", folder / "results.csv", *(folder / "plots").glob("*.png")],
    )
    say(f"{sentence}\nReport: {folder / 'report.html'}")


def _trials(stage: Stage, vectors: Vectors) -> tuple[pd.DataFrame, dict[str, RidgeSet]]:
    """Run, store and log every trial. Returns their table, and the sets to show."""
    settings, rows, shown = stage.config.ridge, [], {}
    options = settings.per_class, settings.modes, settings.distilled_alpha, settings.kip, TOLERANCE
    for place, features in enumerate(settings.features):
        study = Study.start(vectors, features, settings.alpha, settings.seed)
        for trial in study.trials(*options):
            size = f"{trial.per_class} a class" if trial.per_class else ""
            title = f"{features.label}, {trial.method} {size}".strip()
            row: dict[str, Any] = {
                "features": features.label,
                "method": trial.method,
                "per_class": trial.per_class,
                "alpha": study.problem.alpha,
            }
            if trial.refusal:
                say(f"Warning: {title}: {trial.refusal}")
            else:
                values = {f"{title}/{name}": value for name, value in trial.values.items()}
                stage.tracker.log(metrics=values)
            if trial.result and trial.method != "random":
                key = f"{features.kind}-{trial.method}-{trial.per_class}"
                file = f"{key}-{settings_digest(asdict(features))[:6]}.npz"
                trial.result.save(stage.data("ridge") / stage.item / file)
                if trial.per_class in (min(settings.per_class), max(settings.per_class)):
                    shown[title] = trial.result
            rows.append({**row, **trial.values, "title": title, "refusal": trial.refusal})
        stage.progress((place + 1) / len(settings.features))
    return pd.DataFrame(rows).astype({"per_class": "Int64"}), shown


def _results(table: pd.DataFrame, dataset: str, seed: int) -> pd.DataFrame:
    """One row a measurement, under the leading columns of every `results.csv`."""
    others = ["features", "per_class", "alpha"]
    rows = table.melt(["method", *others], _VALUES, "metric").dropna(subset="value")
    size = rows.per_class.astype("string").fillna("full")
    rows = rows.assign(
        dataset=dataset, size=size, teacher="", student="ridge", seed=seed, part="test"
    )
    return rows[[*list(COLUMNS)[:9], *others]]


def _about(name: str, vectors: Vectors, seed: int) -> dict[str, Any]:
    digest = hashlib.sha256()
    for array in vectors[:4]:
        digest.update(array.tobytes())
    return {
        "dataset": name,
        "data_hash": digest.hexdigest()[:16],
        "terms": vectors.terms,
        "train": len(vectors.x_train),
        "test": len(vectors.x_test),
        "classes": len(vectors.classes),
        "seed": seed,
    }
