"""The tables and the plot of docs/engine.md, from the results of `benchmarks.engine` on a CPU."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.contenders import PEERS
from benchmarks.engine import HEADLINE_STEPS, LARGE, SMALL
from benchmarks.machine import RESULTS
from benchmarks.pages import DOCS, fill, markdown_table
from benchmarks.problem import WIDTH, Shape
from farzi.engine.schedule import forward_steps
from farzi.runtime.files import read_json

_FORWARD_PRODUCTS, _REVERSE_PRODUCTS = 5, 11


def main() -> None:
    """Rewrite the engine's tables and chart from the recorded run."""
    record = read_json(RESULTS / "engine-cpu.json")
    runs = pd.DataFrame(record["runs"]).assign(shape=lambda t: [str(Shape(*s)) for s in t["shape"]])
    best = runs.groupby(["shape", "contender", "steps"], sort=False).agg(
        seconds=("seconds", "min"), bytes=("bytes", "max"), status=("status", "first")
    )
    errors = ", ".join(f"{error:.0e} ({peer})" for peer, error in record["agreement"].items())
    fill(
        "engine.md",
        {
            "machine": f"Measured on {record['machine']}, with {record['threads']} threads and "
            f"PyTorch {record['torch']}. The memory cap is {record['cap_bytes'] / 1e9:g} GB. In "
            f"float64 at 30 steps, the peers' gradients differ from Farzi's by {errors}.",
            "table": _table(best),
            "targets": _targets(best, runs),
            "limit": _limit(best, record["product_rate"]),
        },
    )
    _plot(best.loc[str(SMALL)])


def _cell(row: Any) -> str:
    return f"{row.seconds:.1f} s, {row.bytes / 1e6:,.0f} MB" if row.status == "ok" else row.status


def _table(best: pd.DataFrame) -> str:
    steps = sorted(best.index.unique("steps"))
    rows = []
    for (shape, contender), group in best.groupby(["shape", "contender"], sort=False):
        cells = {row.Index[2]: _cell(row) for row in group.itertuples()}
        rows.append([shape, contender, *(cells.get(count, "") for count in steps)])
    return markdown_table(["Shape", "Engine", *(f"T = {count:,}" for count in steps)], rows)


def _targets(best: pd.DataFrame, runs: pd.DataFrame) -> str:
    small = best.loc[str(SMALL)]
    headline = small.xs(HEADLINE_STEPS, level="steps")
    ours, peers = headline.loc["Farzi"], headline.loc[[*PEERS]].query("status == 'ok'")
    speeds = "; ".join(
        f"{s / ours.seconds:.2f}x against {peer}" for peer, s in peers.seconds.items()
    )
    fastest, leanest = peers.seconds.min() / ours.seconds, peers.bytes.min() / ours.bytes
    growth = small.bytes["Farzi", 1000] / small.bytes["Farzi", 100] - 1
    large = best.bytes[str(LARGE), "Farzi", HEADLINE_STEPS] + runs.start_up_bytes.max()
    rows = [
        ("2x faster than the fastest peer, at 10x150 and T = 200", speeds, fastest >= 2),
        ("20x less memory than the leanest peer, there", f"{leanest:.0f}x", leanest >= 20),
        ("Memory at T = 1,000 within 10% of T = 100", f"{growth:+.1%}", abs(growth) <= 0.1),
        ("17,770 items at T = 200 under 3 GB, with start-up", f"{large / 1e9:.2f} GB", large < 3e9),
    ]
    marked = [(target, value, "met" if met else "**missed**") for target, value, met in rows]
    return markdown_table(["Target", "Measured", ""], marked)


def _limit(best: pd.DataFrame, rate: float) -> str:
    operations = 2 * SMALL.sequences * SMALL.length * SMALL.vocabulary * WIDTH
    rows = []
    for steps, row in best.loc[str(SMALL)].loc["Farzi"].iterrows():
        forwards = forward_steps(steps, 100) / steps
        products = _FORWARD_PRODUCTS * forwards + _REVERSE_PRODUCTS
        floor, taken = 1e3 * products * operations / rate, 1e3 * row.seconds / steps
        rows.append(
            [
                f"{steps:,}",
                f"{forwards:.1f}",
                f"{products:.1f}",
                f"{floor:.0f}",
                f"{taken:.0f}",
                f"{taken / floor:.1f}x",
            ]
        )
    header = [
        "T",
        "Forward passes a step",
        "Products a step",
        f"ms at {rate / 1e9:.0f} GFLOP/s",
        "ms measured",
        "Distance",
    ]
    return markdown_table(header, rows)


def _plot(small: pd.DataFrame) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for contender in ("Farzi", *PEERS):
        rows = small.loc[contender].query("status == 'ok'")
        style: dict[str, Any] = {"marker": "o", "lw": 3 if contender == "Farzi" else 1}
        time.plot(rows.index, 1e3 * rows.seconds / rows.index, label=contender, **style)
        memory.plot(rows.index, rows.bytes / 1e6, **style)
    time.set(xscale="log", xlabel="Inner steps", ylabel="ms an inner step", ylim=(0, None))
    memory.set(xscale="log", yscale="log", xlabel="Inner steps", ylabel="MB above start-up")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(DOCS / "engine.png", dpi=110)


if __name__ == "__main__":
    main()
