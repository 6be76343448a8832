"""The tables of the studies, the ranks and ridge regression."""

import pandas as pd

from benchmarks.machine import RESULTS
from benchmarks.pages import markdown_table
from benchmarks.records import find, gain, load
from farzi.files import read_json
from farzi.report.templates import in_bytes, measured

_METRIC = "ndcg_at_100"
_PUBLISHED_RIVALS = {  # nDCG@100 with SGD and with Adam, from the paper's table 2
    "dc": (9.84, 12.51),
    "mm": (10.85, 16.47),
    "mtt": (13.03, 14.66),
    "farzi": ("", 17.91),
}
_PUBLISHED_STUDENTS = {  # HR@10 of SASRec, GRU4Rec and FMLP, from its table 1
    "": (18.23, 21.20, 17.28),
    "sasrec": (19.61, 19.93, 17.81),
    "gru4rec": (18.23, 22.16, 20.14),
}
_PUBLISHED_RIDGE = {"linear": 86.41, "leaky-relu": 93.89, "fourier": 93.82}


def rivals() -> str:
    table = load("rivals")
    rows: list[list[object]] = []
    for method in ("random", "tied-start"):
        rows.append([method, "", measured(find(table, method), _METRIC), "", "", ""])
    for _, row in table[table.gain.notna()].iterrows():
        sgd, own = "sgd" in row.variant, row.method == "farzi" and "teachers" not in row.variant
        name = row.method + (", from teachers" if "teachers" in row.variant else "")
        published = "" if own else _PUBLISHED_RIVALS[row.method][not sgd]
        values = [measured(row, _METRIC), gain(row), f"{row.distill_seconds:.0f} s", published]
        rows.append([name, "SGD" if sgd else "Adam", *values])
    header = ["Objective", "Inside", "nDCG@100", "Gain on the start", "Time", "Published, 50x150"]
    return markdown_table(header, rows)


def variants(preset: str, default: str) -> str:
    table = load(preset)
    rows = [
        [row.variant or default, measured(row, _METRIC), gain(row), f"{row.distill_seconds:.0f} s"]
        for _, row in table[table.gain.notna()].iterrows()
    ]
    return markdown_table(["Setting", "nDCG@100", "Gain on its start", "Time"], rows)


def teacher_by_student() -> str:
    table, students, rows = load("teacher-by-student"), ("sasrec", "gru4rec", "fmlp"), []
    for teacher, published in _PUBLISHED_STUDENTS.items():
        method = "farzi-labelled" if teacher else "full"
        found = [find(table, method, teacher=teacher, student=student) for student in students]
        cells = [
            f"{measured(r, 'hr_at_10')} ({p:.2f})" for r, p in zip(found, published, strict=True)
        ]
        rows.append([teacher or "Full data", *cells])
    return markdown_table(["Teacher", *students], rows)


def deciles() -> str:
    table = load("ml-100k", "strata").query("student_settings == 'sasrec' and variant == ''")
    table = table[table["size"].isin(["full", "50x50"])]
    rows = [
        [f"{axis.title()}s, {method}", *(f"{value:.0f}" for value in values)]
        for axis in ("user", "item")
        for method in ("full", "farzi-labelled", "random")
        for values in [table[(table.axis == axis) & (table.method == method)].value]
    ]
    return markdown_table(["Decile", *map(str, range(1, 11))], rows)


def search() -> str:
    rows = [
        [
            f"{row.series} {row.size}",
            f"{row.spearman:.2f}",
            row.pick,
            f"{row.regret:.2f}",
            f"{row.speed_up:.1f}x",
            f"{row.seconds_saved / 60:.0f} min",
            f"{row.break_even:.1f}",
        ]
        for row in load("model-search", "search").itertuples()
    ]
    header = ["Trained on", "Spearman", "Pick", "Regret", "Speed-up", "Time saved", "Break-even"]
    return markdown_table(header, rows)


def search_settings() -> str:
    table = load("model-search").query("student_settings != ''")
    wide = table.pivot(index="student_settings", columns="method", values="validation")
    wide = wide[["full", "soft-label", "random"]].sort_values("full", ascending=False)
    rows = [[name, *(f"{value:.2f}" for value in row)] for name, row in wide.iterrows()]
    return markdown_table(["Student", *wide.columns], rows)


def law() -> str:
    (fitted,) = [
        law for law in read_json(RESULTS / "widths" / "scaling.json")["laws"] if "alpha" in law
    ]
    rows = []
    for name, ends in fitted["intervals"].items():
        value = "not determined" if name in fitted["not_determined"] else f"{fitted[name]:.3g}"
        rows.append(
            [name, value, " to ".join("no limit" if e is None else f"{e:.3g}" for e in ends)]
        )
    check = (
        "Fitted without the largest size, it predicts {predicted:.3f} there against {measured:.3f}."
    )
    table = markdown_table(["Constant", "Value", "95% interval"], rows)
    return f"{table}\n\n{check.format(**fitted['held_out'])}"


def sampled() -> str:
    table = load("sampled")
    rows = [
        [row.method, row["size"], measured(row, _METRIC)]
        for _, row in table.dropna(subset="student").iterrows()
    ]
    return markdown_table(["Trained on", "Size", "nDCG@100"], rows)


def ranks(preset: str, metric: str) -> str:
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
        "rivals": rivals,
        "inner-loop": lambda: variants("inner-loop", "window=10"),
        "trajectories": lambda: variants("trajectories", "teachers=8"),
        "teacher-by-student": teacher_by_student,
        "deciles": deciles,
        "search": search,
        "search-settings": search_settings,
        "law": law,
        "sampled": sampled,
    },
    "rank.md": {
        "ml-100k": lambda: ranks("ranks", _METRIC),
        "ptb": lambda: ranks("ptb", "perplexity"),
        "layers": layers,
    },
    "ridge.md": {"mnist": ridge},
}
