"""What a run found: how small, how good, and at what cost."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from farzi.evaluation.comparisons import ranking_agreement
from farzi.evaluation.metrics import METRIC_NAMES, merit
from farzi.report.results import Results

_FEWEST_SETTINGS = 5  # of students, for a rank correlation


@dataclass(frozen=True)
class Answer:
    summary: Any
    """Its row of `Results.table`, on the test data."""
    full: Any
    metric: str
    wanted_share: float
    reached: bool

    @property
    def name(self) -> str:
        return str(self.summary["name"])

    @property
    def seconds(self) -> float:
        return float(self.summary.teacher_seconds + self.summary.distill_seconds)

    @property
    def sentence(self) -> str:
        summary, full, metric = self.summary, self.full, self.metric
        return (
            f"A {summary['size']} summary, {100 * summary.events / full.events:.2g}% of the "
            f"training events, trains {summary.student} to {summary.share:.1%} of its full-data "
            f"quality ({METRIC_NAMES[metric]} {summary[metric]:.2f} against {full[metric]:.2f})."
        )

    @property
    def metrics(self) -> dict[str, float]:
        values = {
            self.metric: self.summary[self.metric],
            f"full_data_{self.metric}": self.full[self.metric],
            "percent_of_full_data": 100 * self.summary.share,
            "events": self.summary.events,
            "bytes": self.summary.bytes,
            "seconds_to_make": self.seconds,
        }
        return {name: round(float(value), 3) for name, value in values.items()}


def find_answer(results: Results, share: float) -> Answer:
    """The smallest summary with `share` of full-data validation quality, or else the best."""
    validation, test = results.leading("validation"), results.leading("test")
    summaries = validation[validation.form.notna()].sort_values("share", ascending=False)
    good = summaries[summaries.share >= share].sort_values("events", kind="stable")
    chosen = (good if len(good) else summaries).index[0]
    full = test[test.method == "full"].iloc[0]
    return Answer(test.loc[chosen], full, results.metric, share, bool(len(good)))


def model_search(results: Results) -> pd.DataFrame:
    """For each summary or sample with enough students: does it rank them as the full data does?"""
    validation, test, metric = results.table("validation"), results.table("test"), results.metric
    full = validation[validation.method == "full"].set_index("student_settings")
    full_test = test[test.method == "full"].set_index("student_settings")[metric]
    sign, rows = merit(metric, 1.0), []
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
