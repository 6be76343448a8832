"""One outer step, in time and memory, against higher, TorchOpt and unrolled autograd.

    python -m benchmarks.engine [--device cuda] [--cap-gb 10] [--long]

Each measurement has a process of its own. It needs only torch, numpy and safetensors, with `src`
on the path; a peer that is not installed is recorded as such.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.contenders import CONTENDERS, PEERS, compile_kernels
from benchmarks.machine import RESULTS, peak_memory, processor
from benchmarks.problem import Problem, Shape
from farzi.runtime.devices import choose_device, seeded
from farzi.runtime.files import write_json

SMALL, LARGE, HUGE = Shape(10, 150, 1682), Shape(25, 200, 17_770), Shape(25, 200, 100_000)
HEADLINE_STEPS = 200
_ROUNDS = 2  # of the headline comparison, taken in turns so that a noisy machine is fair to all
_VARIANTS = ["Farzi, 200 checkpoints", "Farzi, 10 checkpoints", "Farzi, compiled"]
_SAMPLED = "Farzi, 1,024 candidates"


def plan(long: bool) -> Iterator[tuple[Shape, str, int]]:
    """Yield the shape, the contender and the steps of each measurement."""
    rivals = ["Farzi", *PEERS]
    yield from ((SMALL, name, steps) for steps in (10, 100) for name in rivals)
    yield from ((SMALL, name, HEADLINE_STEPS) for name in rivals * _ROUNDS + _VARIANTS)
    yield from ((SMALL, name, 1000) for name in rivals)
    yield HUGE, _SAMPLED, 100
    for steps in (10, HEADLINE_STEPS, *[1000] * long):
        yield from ((LARGE, name, steps) for name in [*rivals, _SAMPLED])


def outer_step(problem: Problem, contender: str, steps: int) -> torch.Tensor:
    """Return a contender's meta-gradient through so many inner steps."""
    with seeded(0, problem.device):
        return problem.meta_gradient(CONTENDERS[contender](problem, steps)).cpu()


def measure(
    shape: Shape, contender: str, steps: int, device: torch.device, cap: float
) -> dict[str, Any]:
    """Time one outer step. Start-up covers the imports and one step of a tiny problem."""
    if contender == "Farzi, compiled":
        os.environ["FARZI_NATIVE"] = "0"  # The C kernels would stand in for the compiled ones.
    on_gpu = device.type == "cuda"
    peak = torch.cuda.max_memory_allocated if on_gpu else peak_memory
    outer_step(Problem(Shape(2, 4, 2000), device), contender, 2)
    start_up, started = peak(), time.perf_counter()
    problem = Problem(shape, device)
    if contender == "Farzi, compiled":
        compile_kernels()
        outer_step(problem, contender, 2)
    set_up = time.perf_counter() - started

    def watch() -> None:
        while peak() - start_up <= cap:
            time.sleep(0.1)
        print(json.dumps({"status": "over the cap"}), flush=True)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    outer_step(problem, contender, steps)
    seconds = time.perf_counter() - started
    memory = {"bytes": peak() - start_up, "start_up_bytes": start_up}
    return {"status": "ok", "seconds": seconds, "set_up_seconds": set_up, **memory}


def agreement(device: torch.device, steps: int = 30) -> dict[str, float]:
    """Return each installed peer's relative distance from Farzi's meta-gradient, in float64."""
    problem = Problem(SMALL, device, torch.float64)
    ours, errors = outer_step(problem, "Farzi", steps), {}
    for peer in PEERS:
        try:
            errors[peer] = float((outer_step(problem, peer, steps) - ours).norm() / ours.norm())
        except ModuleNotFoundError:
            continue
    return errors


def product_rate(device: torch.device) -> float:
    """Return the most floating-point operations a second on a large square product."""
    size = 8192 if device.type == "cuda" else 1536
    matrix, times = torch.randn(size, size, device=device), []
    for _ in range(15):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def _in_own_process(request: Any, options: list[str]) -> Any:
    command = [sys.executable, "-m", "benchmarks.engine", *options, "--one", json.dumps(request)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        return {"status": f"failed: {(result.stderr.strip().splitlines() or ['killed'])[-1][:100]}"}
    return json.loads(result.stdout.splitlines()[-1])


def main() -> None:
    """Take every measurement, and record them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cap-gb", type=float, default=10, help="memory above start-up")
    parser.add_argument("--long", action="store_true", help="also 1,000 steps at the large shape")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    device, cap = choose_device(arguments.device), arguments.cap_gb * 1e9
    if arguments.one == "agreement":
        print(json.dumps(agreement(device)))
        return
    if arguments.one:
        shape, contender, steps = arguments.one
        print(json.dumps(measure(Shape(*shape), contender, steps, device, cap)))
        return

    runs: list[dict[str, Any]] = []
    record = {
        "machine": torch.cuda.get_device_name(device) if device.type == "cuda" else processor(),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "cap_bytes": cap,
        "product_rate": product_rate(device),
        "agreement": _in_own_process("agreement", sys.argv[1:]),
        "runs": runs,
    }
    print(record, file=sys.stderr)
    stopped: dict[tuple[Shape, str], dict[str, Any]] = {}  # More steps would only need more memory.
    for shape, contender, steps in plan(arguments.long):
        result = stopped.get((shape, contender)) or _in_own_process(
            [shape, contender, steps], sys.argv[1:]
        )
        if result["status"] != "ok":
            stopped[shape, contender] = result
        runs.append({"shape": shape, "contender": contender, "steps": steps, **result})
        print(runs[-1], file=sys.stderr)
        write_json(arguments.out or RESULTS / f"engine-{device.type}.json", record)


if __name__ == "__main__":
    main()
