"""One outer step, in time and memory, against JAX, higher, TorchOpt and unrolled autograd.

    python -m benchmarks.engine [--quick] [--json] [--device cuda] [--cap-gb 10] [--long]

It needs only torch, numpy and safetensors, with `src` on the path. A peer that is not installed is
recorded as such.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.contenders import PEERS
from benchmarks.machine import RESULTS, hardware
from benchmarks.problem import Shape
from benchmarks.races import Race, Result, agreement
from farzi.runtime.devices import choose_device
from farzi.runtime.files import write_json

SMALL, LARGE = Shape(10, 150, 1682), Shape(25, 200, 17_770)
HEADLINE = Race(SMALL, ["Farzi", *PEERS], rounds=2)
AGREEMENT_STEPS = 20

_MAIN = ["Farzi", "JAX", "higher"]
_SAMPLED = "Farzi, 1,024 candidates"


def plan(long: bool) -> Iterator[Race]:
    """Yield the races of a whole run. Memory is known only for a contender that races alone."""
    labelled = SMALL._replace(form="labelled")
    yield HEADLINE
    yield Race(labelled, _MAIN, rounds=2)
    yield from (Race(SMALL, [name]) for name in (*_MAIN, "Farzi, 10 checkpoints"))
    yield Race(SMALL, ["Farzi"], 1000)
    if long:
        yield from (Race(LARGE, [name], rounds=2) for name in (*_MAIN, _SAMPLED))


def speed_over(results: dict[str, Result]) -> dict[str, float]:
    """Return how many times faster Farzi was than each peer that ran, by each one's best round."""
    best = {name: min(each["seconds"]) for name, each in results.items() if "seconds" in each}
    return {
        re.sub(r"\W+", "_", name.lower()): seconds / best["Farzi"]
        for name, seconds in best.items()
        if name in PEERS and "Farzi" in best
    }


def main() -> None:
    """Take the measurements, and record those of a whole run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the headline race")
    parser.add_argument("--json", action="store_true", help="print the whole record")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cap-gb", type=float, default=10, help="memory above start-up")
    parser.add_argument("--long", action="store_true", help="also the large shape")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    device, cap = choose_device(arguments.device), arguments.cap_gb * 1e9
    out = arguments.out or (None if arguments.quick else RESULTS / f"engine-{device.type}.json")
    torch.set_num_threads(HEADLINE.threads)
    record: dict[str, Any] = {
        "machine": hardware(device),
        "torch": str(torch.__version__),
        "cap_bytes": cap,
        "runs": [],
    }
    for race in [HEADLINE] if arguments.quick else plan(arguments.long):
        results = race.run(str(device), cap)
        record.setdefault("speed_over", speed_over(results))
        settings = {"shape": race.shape, "steps": race.steps, "threads": race.threads}
        for contender, result in results.items():
            record["runs"].append({**settings, "contender": contender, **result})
            print(record["runs"][-1], file=sys.stderr)
    if not arguments.quick:
        record["agreement"] = agreement(SMALL, device, AGREEMENT_STEPS)
    if out:
        write_json(out, record)
    speeds = (
        f"{speed:.2f} times as fast as {name}" for name, speed in record["speed_over"].items()
    )
    print(json.dumps(record) if arguments.json else "\n".join(speeds))


if __name__ == "__main__":
    main()
