"""Record a preset's summaries beside table 6 of Sachdeva et al. (2023), at the paper's ranks.

farzi run --preset magazine --name magazine && python -m benchmarks.paper runs/magazine
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.machine import RESULTS
from farzi.runtime.files import write_json

PUBLISHED = {
    "ml-100k": ("MovieLens-100k", "50x50", 8, "ndcg_at_100", 18.1),
    "magazine": ("Magazine", "10x10", 8, "ndcg_at_100", 21.1),
    "ml-1m": ("MovieLens-1M", "100x100", 32, "ndcg_at_100", 21.3),
    "ptb": ("Penn Treebank, perplexity", "400x50", 8, "perplexity", 91.9),
}
METHODS = ("farzi", "farzi-labelled", "full")


def record(workspace: Path) -> None:
    """Keep the first student's mean test scores. The workspace is named for its preset."""
    _, size, rank, metric, _ = PUBLISHED[workspace.name]
    rows = pd.read_csv(workspace / "reports" / "results.csv")
    rows = rows[(rows.part == "test") & (rows.stopping == "validation") & (rows.metric == metric)]
    rows = rows[rows.student == rows.student[rows.method == "full"].iloc[0]]
    rows = rows[(rows.method == "full") | ((rows["size"] == size) & (rows["rank"] == rank))]
    means = {method: rows.value[rows.method == method].mean() for method in METHODS}
    write_json(RESULTS / "paper" / f"{workspace.name}.json", means)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        record(Path(each))
