"""The table of docs/engine.md, from the results of `benchmarks.engine` on a CPU."""

from collections import defaultdict
from typing import Any

from benchmarks.engine import AGREEMENT_STEPS
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from benchmarks.problem import WIDTH, Shape
from benchmarks.races import Result
from benchmarks.scale import fill_netflix_cost
from farzi.runtime.files import read_json

_PRODUCTS = {"tied": 16, "labelled": 10}


def main() -> None:
    """Rewrite the engine's table from the recorded run."""
    record = read_json(RESULTS / "engine-cpu.json")
    fill("engine.md", {"machine": _machine(record), "table": _table(record)})
    fill_netflix_cost()


def _machine(record: dict[str, Any]) -> str:
    speeds, errors = record["speed_over"], record["agreement"]
    compiling = [run["compile_seconds"] for run in record["runs"] if _is(run, "JAX")]
    start_up = max(run.get("start_up_bytes", 0) for run in record["runs"] if _is(run, "Farzi"))
    first = {run["contender"]: run.get("seconds", []) for run in reversed(record["runs"])}
    rounds = [jax / own for jax, own in zip(first["JAX"], first["Farzi"], strict=True)]
    return (
        f"Measured on {record['machine']}, which reach {record['product_rate'] / 1e9:.0f} GFLOP/s, "
        f"with PyTorch {record['torch']}. In turns, at the first settings and on two threads, "
        f"Farzi is **{speeds['jax']:.2f} times as fast as JAX and {speeds['higher']:.2f} times as "
        f"fast as `higher`**, by the best round of each. Round by round, it is {min(rounds):.2f} "
        f"to {max(rounds):.2f} times as fast as JAX. "
        f"JAX first compiles for {min(compiling):.0f} to {max(compiling):.0f} "
        f"s, which is not counted. In float64, with no dropout and at T = {AGREEMENT_STEPS}, its "
        f"gradient differs from Farzi's by {errors['JAX']:.0e}, and no peer's by more than "
        f"{max(errors.values()):.0e}. Farzi's start-up takes {start_up / 1e6:.0f} MB, and the cap "
        f"is {record['cap_bytes'] / 1e9:g} GB."
    )


def _is(run: Result, contender: str) -> bool:
    return bool(run["contender"] == contender and run["status"] == "ok")


def _table(record: dict[str, Any]) -> str:
    groups: dict[tuple[Shape, int], dict[str, list[Result]]] = defaultdict(dict)
    for run in record["runs"]:
        groups[Shape(*run["shape"]), run["steps"]].setdefault(run["contender"], []).append(run)
    rows = []
    for (shape, steps), contenders in groups.items():
        operations = 2 * shape.sequences * shape.length * shape.vocabulary * WIDTH
        limit = 1e3 * _PRODUCTS[shape.form] * operations / record["product_rate"]
        rows.append([f"**{shape}, T = {steps:,}**", "", "", f"Limit: {limit:,.0f} ms", ""])
        for name in sorted(contenders, key=lambda name: not name.startswith("Farzi")):
            rows.append([name, *_cells(contenders[name], None if "candidates" in name else limit)])
    header = ["Engine", "ms a step, 1 thread", "2 threads", "Distance from the limit", "Memory"]
    return markdown_table(header, rows)


def _cells(runs: list[Result], limit: float | None) -> list[str]:
    if failed := [run["status"] for run in runs if run["status"] != "ok"]:
        return ["", "", "", failed[0]]
    # The first race on so many threads is the one in turns, if there was one.
    times = {run["threads"]: 1e3 * min(run["seconds"]) / run["steps"] for run in reversed(runs)}
    memory = max(run.get("bytes", 0) for run in runs)
    cells = [f"{times[threads]:,.0f}" if threads in times else "" for threads in (1, 2)]
    return [*cells, f"{times[2] / limit:.1f}x" if limit else "", f"{memory / 1e6:,.0f} MB"]


if __name__ == "__main__":
    main()
