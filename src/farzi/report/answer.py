"""What a run found: how small, how good, and at what cost."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from farzi.distillation.copies import statement
from farzi.evaluation.verdict import NAMES, Verdict, cautions
from farzi.language.hub import without_prefix
from farzi.models.architecture import is_pretrained
from farzi.report.results import Results
from farzi.report.statistics import ranking_agreement
from farzi.scoring.metrics import signed
from farzi.summary.storage import load_summary

_FEWEST_SETTINGS = 5  # of students, for a rank correlation


@dataclass(frozen=True)
class Answer:
    """The summary that the report leads with, and each student's verdict on it."""

    summary: Any
    """This is the first student's row of `Results.table`, on the test data."""
    full: Any
    verdicts: list[Verdict]
    wanted_share: float
    reached: bool
    originality: str
    """This says whether the summary holds real sequences."""
    validation: float
    """This is the first student's headline metric on validation data, by which it was chosen."""

    @property
    def name(self) -> str:
        """Return the name of the summary's file, without its ending."""
        return str(self.summary["name"])

    @property
    def file(self) -> str:
        """Return the path of the summary's file, from the workspace that holds the report."""
        return f"data/summaries/{self.name}.safetensors"

    @property
    def worth_using(self) -> bool:
        """Tell whether it has the quality that was wanted, and loses to no baseline."""
        return self.verdict.share >= self.wanted_share and not self.verdict.losses

    @property
    def judgement(self) -> str:
        """Say in a few words whether to use the summary."""
        verdict, wanted = self.verdict, f"{self.wanted_share:.0%}"
        if verdict.losses:
            return f"Not worth using: it loses to {NAMES[verdict.losses[0]]}."
        if not self.worth_using:
            return f"Not good enough: it keeps less than the {wanted} that report.share asks for."
        return f"Good enough: it keeps the {wanted} that was asked for, and no baseline beats it."

    @property
    def break_even(self) -> int | None:
        """Return how many trainings on it pay for its making, or None if they are no quicker."""
        saved = self.full.student_seconds - self.summary.student_seconds
        cheaper = saved > 0 and self.summary.cost < self.full.cost
        return math.ceil(self.seconds / saved) if cheaper else None

    @property
    def example(self) -> str:
        """Return a few lines of Python that train a model on the summary."""
        lines = ["import farzi, torch", f'summary = farzi.load_summary("{self.file}")']
        if is_pretrained(student := str(self.summary.student)):
            lines[0] = "import farzi, transformers"
            name = json.dumps(without_prefix(student))
            lines += ["load = transformers.AutoModelForCausalLM.from_pretrained"]
            lines += [f"model = load({name}, use_kernels=False)"]
        else:
            lines += ["tokens = len(summary.vocabulary)  # Put your own model in the next line."]
            layers = "torch.nn.Embedding(tokens, 64), torch.nn.Linear(64, tokens)"
            lines += [f"model = torch.nn.Sequential({layers})"]
        return "\n".join([*lines, "farzi.train(model, summary)"])

    @property
    def seconds(self) -> float:
        """Return the time that the summary took, with its teachers."""
        return float(self.summary.teacher_seconds + self.summary.distill_seconds)

    @property
    def verdict(self) -> Verdict:
        """Return the first student's verdict."""
        return self.verdicts[0]

    @property
    def metrics(self) -> dict[str, float]:
        """Return the figures that DVC and MLflow show, with the headline metric first."""
        verdict = self.verdict
        values = {
            verdict.metric: verdict.value,
            f"full_data_{verdict.metric}": verdict.full,
            "share": verdict.share,
            "coverage": self.summary.coverage,
            "copied": self.summary.copied,
            "events": self.summary.events,
            "bytes": self.summary.bytes,
            "full_data_bytes": self.full.bytes,
            "seconds_to_make": self.seconds,
            "break_even": self.break_even or math.nan,
            f"validation_{verdict.metric}": self.validation,
        }
        rounded = {name: round(float(value), 3) for name, value in values.items()}
        return {name: value for name, value in rounded.items() if math.isfinite(value)}


def choose_summary(validation: pd.DataFrame, share: float) -> Any:
    """Return the row of the smallest summary with `share` of full-data quality, else the best.

    Among those of one size that have it, the cheapest to train on is chosen, and then the best.
    """
    ranked = validation[validation.form.notna()].sort_values("share", ascending=False)
    good = ranked[ranked.share >= share].sort_values(["events", "cost"], kind="stable")
    return (good if len(good) else ranked).iloc[0]


def find_answer(results: Results, share: float, summaries: Path) -> Answer:
    """Choose a summary on validation data, and judge it on test data."""
    test, checked = results.table("test"), choose_summary(results.leading("validation"), share)
    chosen = test.loc[checked.name]
    manifest = load_summary(summaries / f"{chosen['name']}.safetensors").manifest
    doubts = cautions(manifest, results.about["test_targets"])
    stored = json.loads(results.about["verdicts"])[chosen["name"]].values()
    verdicts = [replace(Verdict(**each), cautions=doubts) for each in stored]
    full = rivals_of(test, chosen)["full"]
    reached, value = bool(checked.share >= share), float(checked[results.metric])
    return Answer(chosen, full, verdicts, share, reached, statement(manifest), value)


def rivals_of(table: pd.DataFrame, summary: Any) -> dict[str, Any]:
    """Return the rows that a summary's row is held against, by method: those of its student."""
    rows = table[table.student_settings.isin([summary.student_settings, ""]) & table.form.isna()]
    rows = rows[rows["size"].isin([summary["size"], "full"])]
    rows = rows[(rows.method != "equal-cost") | rows.cost.isin([summary.cost])]
    rows = rows[(rows.method != "teachers") | (rows.teacher == summary.teacher)]
    return {row.method: row for _, row in rows.iterrows()}


def model_search(results: Results) -> pd.DataFrame:
    """Tell, for all data with enough students, whether it ranks them as the full data does."""
    validation, test, metric = results.table("validation"), results.table("test"), results.metric
    full = validation[validation.method == "full"].set_index("student_settings")
    full_test = test[test.method == "full"].set_index("student_settings")[metric]
    sign, rows = signed(metric, 1.0), []
    for (series, size), group in validation[validation["size"] != "full"].groupby(
        ["series", "size"], sort=False
    ):
        if len(group) < _FEWEST_SETTINGS:
            continue
        students = group.student_settings
        values = (group[metric], full.loc[students, metric], full_test[students])
        agreement = ranking_agreement(*(sign * column.to_numpy(float) for column in values))
        slow, quick = full.student_seconds[students].mean(), group.student_seconds.mean()
        making = (group.teacher_seconds + group.distill_seconds).fillna(0).mean()
        rows.append(
            {
                "series": series,
                "size": size,
                "settings": len(group),
                "spearman": agreement.spearman,
                "pick": students.iloc[agreement.pick],
                "regret": agreement.regret,
                "speed_up": slow / quick,
                "seconds_saved": (slow - quick) * len(group),
                "break_even": making / (slow - quick) if slow > quick else float("nan"),
            }
        )
    return pd.DataFrame(rows)
