"""Farzi's results, beside baselines and the published ones (Sachdeva et al., 2023, table 6)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.pages import markdown_table
from benchmarks.records import find, gain, load
from farzi.report.answer import rivals_of
from farzi.report.templates import in_bytes, measured
from farzi.scoring.metrics import share_of

_RANKING = ("hr_at_10", "hr_at_100", "ndcg_at_10", "ndcg_at_100")
_LANGUAGE = ("accuracy", "sentence_perplexity", "perplexity")


class Case(NamedTuple):
    """A summary size on a data set, with the paper's figures for it."""

    title: str
    preset: str
    size: str
    rank: int
    """This is the rank that the paper used."""
    published: tuple[float | None, ...]
    published_full: tuple[float | None, ...]

    @property
    def metrics(self) -> tuple[str, ...]:
        """Return the metrics that the paper gives, with the headline one last."""
        return _LANGUAGE if self.preset == "ptb" else _RANKING

    def row(self, method: str, rank: int | None = None, **where: object) -> Any:
        """Return a method's recorded row, by default that of the first student."""
        where["size"] = "full" if method == "full" else self.size
        return find(load(self.preset), method, **where, **({"rank": rank} if rank else {}))

    def cell(self, method: str, rank: int | None = None) -> str:
        """Return a method's headline score with its spread."""
        return measured(self.row(method, rank), self.metrics[-1])

    def refinement(self, start: str, refined: str, rank: int) -> list[str]:
        """Return the cells of a start, its refined summary and the gain."""
        added = gain(self.row(refined, rank), 3 if self.preset == "ptb" else 2)
        return [self.cell(start, rank), self.cell(refined, rank), added]


_ML_100K = (18.2, 60.6, 9.3, 17.6)
CASES = [
    Case("ML-100k", "ml-100k", "10x150", 8, (17.3, 61.2, 9.2, 17.7), _ML_100K),
    Case("ML-100k", "ml-100k", "50x50", 8, (19.6, 62.9, 9.9, 18.1), _ML_100K),
    Case("Magazine", "magazine", "10x10", 8, (23.3, 52.3, 15.8, 21.1), (23.2, 52.0, 16.9, 21.7)),
    Case("ML-1M", "ml-1m", "100x100", 32, (25.6, 63.6, 14.1, 21.3), (26.2, 62.8, 14.4, 21.8)),
    Case("PTB", "ptb", "400x50", 8, (25.16, None, 91.9), (26.03, None, 72.1)),
]


def _against_full(case: Case, value: float, full: float) -> str:
    return f"{share_of(case.metrics[-1], value, full):.1%}"


def _labelled_rows() -> Iterator[tuple[Case, list[str], Any, dict[str, Any]]]:
    """Yield each labelled summary's leading cells, its row and its rivals, for each student."""
    for case in CASES:
        for where in ({}, {"student": "gru"}):
            own = case.row("farzi-labelled", 32, **where)
            names = [f"{case.title} {case.size}", "untied" if where else "tied"]
            yield case, names, own, rivals_of(load(case.preset), own)


def own_table() -> str:
    """Set each labelled summary beside the full data, for the tied and the untied student."""
    rows = []
    for case, names, own, rivals in _labelled_rows():
        metric = case.metrics[-1]
        scores = [measured(row, metric) for row in (own, rivals["full"], rivals["equal-cost"])]
        share = _against_full(case, own[metric], rivals["full"][metric])
        rows.append([*names, *scores, share, f"{own.cost / rivals['full'].cost:.0%}"])
    header = ["On the summary", "On the full data", "On it at equal cost", "Share", "Cost"]
    return markdown_table(["Summary", "Student", *header], rows)


def baselines_table() -> str:
    """Give the other rivals of each labelled summary, its teachers and its coverage."""
    methods, rows = ("random", "popularity", "markov", "recent", "teachers"), []
    for case, names, own, rivals in _labelled_rows():
        scores = [measured(rivals[method], case.metrics[-1]) for method in methods]
        rows.append([*names, *scores, f"{own.coverage:.0%}"])
    header = ["Random sample", "Popularity", "Markov", "Recent", "Teachers", "Coverage"]
    return markdown_table(["Summary", "Student", *header], rows)


def refinement_table() -> str:
    """Set each labelled summary beside its own start."""
    rows = [
        [f"{case.title} {case.size}", *case.refinement("soft-label", "farzi-labelled", 32)]
        for case in CASES
    ]
    return markdown_table(["Summary", "Start", "Refined", "Gain"], rows)


def published_table() -> str:
    """Set both forms beside the published figure, at the paper's rank."""
    rows = [
        [
            f"{case.title} {case.size}",
            case.rank,
            case.published[-1],
            *case.refinement("tied-start", "farzi", case.rank),
            *case.refinement("soft-label", "farzi-labelled", case.rank),
        ]
        for case in CASES
    ]
    forms = ["Tied start", "Tied, refined", "Gain", "Labelled start", "Labelled, refined", "Gain"]
    return markdown_table(["Summary", "Rank", "Published", *forms], rows)


def shares_table() -> str:
    """Give the same summaries as shares of their own full data's score."""
    rows = []
    for case in CASES:
        metric, (*_, theirs), (*_, their_full) = case.metrics[-1], *case[-2:]
        assert theirs and their_full
        values = [case.row(method, case.rank)[metric] for method in ("farzi", "farzi-labelled")]
        ours = [_against_full(case, value, case.row("full")[metric]) for value in values]
        rows.append([f"{case.title} {case.size}", _against_full(case, theirs, their_full), *ours])
    return markdown_table(["Summary", "Published", "Tied", "Labelled"], rows)


def metrics_table(text: bool) -> str:
    """Give the metrics that the other tables leave out."""
    rows: dict[str, list[object]] = {}
    for case in (case for case in CASES if (case.preset == "ptb") == text):
        metrics, name = case.metrics[:-1], f"{case.title} {case.size}"

        def ours(row: Any, metrics: tuple[str, ...] = metrics) -> list[object]:
            return [measured(row, metric) for metric in metrics]

        rows[f"{case.title}, published full data"] = [v or "" for v in case.published_full[:-1]]
        rows[f"{case.title}, our full data"] = ours(case.row("full"))
        rows[f"{name}, published"] = [v or "" for v in case.published[:-1]]
        rows[f"{name}, tied, rank {case.rank}"] = ours(case.row("farzi", case.rank))
        for rank in (case.rank, 32):
            rows[f"{name}, labelled, rank {rank}"] = ours(case.row("farzi-labelled", rank))
    header = ["Accuracy", "Sentence perplexity"] if text else ["HR@10", "HR@100", "nDCG@10"]
    return markdown_table(["Trained on", *header], [[name, *v] for name, v in rows.items()])


def cost_table() -> str:
    """Give the size of each labelled summary, and its score with no validation data."""
    rows = []
    for case in CASES:
        own, full = case.row("farzi-labelled", 32), case.row("full")
        rows.append(
            [
                f"{case.title} {case.size}",
                f"{own.events / full.events:.1%}",
                *map(in_bytes, (own.bytes, case.row("farzi", case.rank).bytes, full.bytes)),
                f"{own.under_recipe:.2f}",
            ]
        )
    sizes = ["Of the events", "Bytes", "Bytes, tied at the paper's rank", "Source's bytes"]
    return markdown_table(["Summary", *sizes, "By recipe"], rows)


def students_table() -> str:
    """Give the other tied students of the labelled summaries."""
    rows = []
    for case in (CASES[1], CASES[-1]):
        table, metric = load(case.preset), case.metrics[-1]
        for student in pd.unique(table.student.dropna())[2:]:
            own = find(table, "farzi-labelled", student=student)
            full = find(table, "full", student=student)
            share = _against_full(case, own[metric], full[metric])
            rows.append(
                [
                    f"{case.title} {case.size}",
                    student,
                    measured(full, metric),
                    measured(own, metric),
                    share,
                ]
            )
    return markdown_table(["Summary", "Student", "Full data", "Summary", "Share"], rows)


BLOCKS = {
    "own": own_table,
    "baselines": baselines_table,
    "refinement": refinement_table,
    "published": published_table,
    "shares": shares_table,
    "ranking": lambda: metrics_table(text=False),
    "language": lambda: metrics_table(text=True),
    "cost": cost_table,
    "students": students_table,
}
