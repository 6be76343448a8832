"""Timing some engines in turns on one problem, in a process of their own.

python -m benchmarks.races RACE    # as JSON, which `Race.run` writes
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from benchmarks.contenders import CONTENDERS, PEERS
from benchmarks.machine import peak_memory
from benchmarks.problem import Problem, Shape

Result = dict[str, Any]


class Race(NamedTuple):
    """Some contenders, each of which takes the same outer step once in each round."""

    shape: Shape
    contenders: Sequence[str]
    steps: int = 100
    threads: int = 2
    rounds: int = 1

    def run(self, device: str, cap: float) -> dict[str, Result]:
        """Return each contender's status and times. One that races alone gets its memory too."""
        request = json.dumps([self, device, cap])
        command = [sys.executable, "-m", "benchmarks.races", request]
        shared = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Or JAX fills the card.
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=shared)
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["killed"])[-1][:100]
            return {name: {"status": f"failed: {reason}"} for name in self.contenders}
        return dict(json.loads(done.stdout.splitlines()[-1]))


def agreement(shape: Shape, device: torch.device, steps: int) -> dict[str, float]:
    """Return each installed peer's relative distance from Farzi's meta-gradient, in float64.

    There is no dropout, as JAX draws other numbers.
    """
    problem = Problem(shape, device, torch.float64, dropout=0.0)
    ours, errors = CONTENDERS["Farzi"](problem, steps)(), {}
    for name, peer in PEERS.items():
        with suppress(ModuleNotFoundError):
            errors[name] = float((peer(problem, steps)() - ours).norm() / ours.norm())
    return errors


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _run_here(race: Race, device: torch.device, cap: float) -> dict[str, Result]:
    """Start-up covers the imports and an outer step of a tiny problem."""
    results: dict[str, Result] = {name: {"status": "not installed"} for name in race.contenders}
    for name in race.contenders:
        with suppress(ModuleNotFoundError):
            CONTENDERS[name](Problem(Shape(2, 4, 2000, race.shape.form), device), 2)()
            results[name] = {"status": "ok", "seconds": []}
    peak = torch.cuda.max_memory_allocated if device.type == "cuda" else peak_memory
    start_up = peak()

    def watch() -> None:
        while peak() - start_up <= cap:
            time.sleep(0.5)
        print(json.dumps({name: {"status": "over the cap"} for name in results}), flush=True)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    problem, outer_steps = Problem(race.shape, device), {}
    for name in (name for name, result in results.items() if result["status"] == "ok"):
        started = time.perf_counter()
        outer_steps[name] = CONTENDERS[name](problem, race.steps)
        results[name]["compile_seconds"] = time.perf_counter() - started
    for name in [*outer_steps] * race.rounds:
        results[name]["seconds"].append(_seconds(outer_steps[name]))
    if len(results) == 1 and (device.type == "cpu" or "JAX" not in results):
        results[race.contenders[0]].update(bytes=peak() - start_up, start_up_bytes=start_up)
    return results


def _main(request: str) -> None:
    (shape, *settings), device, cap = json.loads(request)
    race = Race(Shape(*shape), *settings)
    torch.set_num_threads(race.threads)
    if sys.platform == "linux" and device == "cpu":  # JAX takes every core that it is allowed.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: race.threads])
    print(json.dumps(_run_here(race, torch.device(device), cap)))


if __name__ == "__main__":
    _main(sys.argv[1])
