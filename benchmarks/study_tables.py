"""The tables of the studies, the ranks and ridge regression."""

import pandas as pd

from benchmarks.machine import RESULTS
from benchmarks.pages import markdown_table
from benchmarks.records import find, load
from farzi.report.templates import in_bytes, measured
from farzi.runtime.files import read_json

_METRIC = "ndcg_at_100"
_PUBLISHED_RIDGE = {"linear": 86.41, "leaky-relu": 93.89, "fourier": 93.82}


def deciles() -> str:
    """Give HR@100 by the popularity of the user and of the item."""
    table = load("ml-100k", "strata").query("student_settings == 'sasrec' and variant == ''")
    table = table[table["size"].isin(["full", "50x50"])]
    rows = [
        [f"{axis.title()}s, {method}", *(f"{value:.0f}" for value in values)]
        for axis in ("user", "item")
        for method in ("full", "farzi-labelled", "random")
        for values in [table[(table.axis == axis) & (table.method == method)].value]
    ]
    return markdown_table(["Decile", *map(str, range(1, 11))], rows)


def sampled() -> str:
    """Give the scores of students that sampled their candidates."""
    table = load("sampled")
    rows = [
        [row.method, row["size"], measured(row, _METRIC)]
        for _, row in table.dropna(subset="student").iterrows()
    ]
    return markdown_table(["Trained on", "Size", "nDCG@100"], rows)


def compute() -> str:
    """Give the summary beside the full data at each cost, and where its fitted curve is higher."""
    table = load("compute")
    rows = [
        [
            f"{row.cost:,.0f}",
            *(measured(each, _METRIC) for each in (row, find(table, "equal-cost", cost=row.cost))),
        ]
        for _, row in table.query("method == 'soft-label'").sort_values("cost").iterrows()
    ]
    full = find(table, "full")
    rows.append([f"{full.cost:,.0f}, trained in full", "", measured(full, _METRIC)])
    (found,) = read_json(RESULTS / "compute" / "scaling.json")["compute"]
    wins = " and ".join(f"{low / 1e6:.2f} to {high / 1e6:.1f}" for low, high in found["wins"])
    where = f"at costs of {wins} million" if wins else "nowhere"
    remark = f"The summary's fitted curve is the higher one {where}."
    return f"{markdown_table(['Cost', 'On the summary', 'On the full data'], rows)}\n\n{remark}"


def ranks(preset: str, metric: str) -> str:
    """Give quality against bytes, over ranks and precisions."""
    table = load(preset).query("method == 'soft-label'").sort_values("bytes")
    rows = [
        [
            f"auto: {row['rank']:.0f}" if "auto" in row.variant else f"{row['rank']:.0f}",
            "float16" if "float16" in row.variant else "float32",
            in_bytes(row.bytes),
            measured(row, metric),
        ]
        for _, row in table.iterrows()
    ]
    name = "nDCG@100" if metric == _METRIC else "Perplexity"
    return markdown_table(["Rank", "Precision", "Bytes", name], rows)


def layers() -> str:
    """Give the collapse measures of SASRec's last hidden state."""
    table = load("ml-100k", "layers").query(
        "layer == 'head' and student_settings in ['sasrec', '']"
    )
    table = table[table["size"].isin(["full", "50x50"])]
    table = table[table.method.isin(["teachers", "full", "farzi-labelled", "farzi", "random"])]
    rows = [
        [
            " ".join([row.method, *row.variant.split()[:1]]),
            f"{row.dnc1:.2f}",
            f"{row.dnc2:,.0f}",
            f"{row.dnc3:.2f}",
            *(f"{value:.1f}" for value in (row.effective_rank, row.entropy_rank)),
        ]
        for row in table.itertuples()
    ]
    return markdown_table(
        ["Trained on", "DNC1", "DNC2", "DNC3", "Effective rank", "Entropy rank"], rows
    )


def ridge() -> str:
    """Give the accuracy of each ridge method on MNIST."""
    table, rows = pd.read_csv(RESULTS / "ridge" / "table.csv"), []
    for features, group in table.query("metric == 'accuracy'").groupby("features", sort=False):
        full = f"{find(group, 'full').value:.2f} ({_PUBLISHED_RIDGE[features]})"
        for method, runs in group[group.method != "full"].groupby("method", sort=False):
            rows.append([features, full, method, *(f"{value:.2f}" for value in runs.value)])
            full = ""
    header = ["Features", "Full data (published)", "Method", "1 a class", "10", "50"]
    worst = table.query("metric == 'weight_error' and method in ['real', 'noise']").value.max()
    remark = f"The largest weight error of the closed form is {worst:.0e}."
    return f"{markdown_table(header, rows)}\n\n{remark}"


PAGES = {
    "studies.md": {
        "deciles": deciles,
        "sampled": sampled,
        "compute": compute,
    },
    "rank.md": {
        "ml-100k": lambda: ranks("ranks", _METRIC),
        "ptb": lambda: ranks("ptb", "perplexity"),
        "layers": layers,
    },
    "ridge.md": {"mnist": ridge},
}
