"""The time of everything that users call, through Python and through the command line.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.speed [small] [large]

No default was chosen on these inputs. Each call has a new process and an empty cache, so its time
includes starting Python.
"""

import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.logs import YOOCHOOSE, measured
from benchmarks.machine import RESULTS
from farzi.runtime.files import write_json


class Scale(NamedTuple):
    """The sizes of the inputs."""

    items: int
    clicks: int
    vectors: int
    steps: int


SCALES = {"small": Scale(300, 10_000, 2000, 100), "large": Scale(8000, 200_000, 200_000, 10_000)}
_DAYS = YOOCHOOSE.paths[7:9]
_MODEL = """
import torch
summary = farzi.load_summary("summary.safetensors")
numbering = {item: number for number, item in enumerate(summary.vocabulary)}
layers = torch.nn.Embedding(len(numbering), 64), torch.nn.Linear(64, len(numbering))
model = torch.nn.Sequential(*layers)
"""
_OWN_LOOP = """
loader = torch.utils.data.DataLoader(farzi.SummaryDataset(summary, numbering, length=50), 32)
for batch in loader:
    pass
"""
_RIDGE = """
import numpy
arrays = numpy.load("vectors.npz")
farzi.RidgeDistiller().fit_resample(arrays["X"], arrays["y"])
"""
_UNROLL = """
import torch
x = torch.randn(100, 50, requires_grad=True)
loss = lambda weights, x, step: (x @ weights["w"]).tanh().square().mean()
final = farzi.unroll(loss, {"w": torch.randn(50, 50)}, x, steps=STEPS, lr=0.01)
final["w"].square().sum().backward()
"""
_FILES = '"summary.safetensors", "log.csv"'
CALLS: dict[str, tuple[str | None, str | None]] = {
    "distill": ('farzi.distill("log.csv")', "distill log.csv"),
    "update": (
        'farzi.update("summary.safetensors", "next.csv")',
        "update summary.safetensors next.csv --out next.safetensors",
    ),
    "evaluate": (f"farzi.evaluate({_FILES})", "evaluate summary.safetensors --data log.csv"),
    "audit": (f"farzi.audit({_FILES})", "audit summary.safetensors --data log.csv"),
    "train": (f"{_MODEL}farzi.train(model, summary, numbering)", None),
    "SummaryDataset": (_MODEL + _OWN_LOOP, None),
    "load_summary": ('farzi.load_summary("summary.safetensors")', None),
    "export": (
        'farzi.export("summary.safetensors", "a.parquet")',
        "export summary.safetensors --out b.parquet",
    ),
    "inspect": (None, "inspect summary.safetensors"),
    "ridge": (_RIDGE, "ridge vectors.npz"),
    "unroll": (_UNROLL, None),
}
"""These are each call's Python, and its command."""


def write_inputs(scale: Scale) -> None:
    """Write two days of clicks and some labelled vectors, in the present folder."""
    days = [pd.read_csv(path, sep=" ", names=["user", "item"]) for path in _DAYS]
    common = days[0].item.value_counts().index[: scale.items]
    for name, table in zip(("log.csv", "next.csv"), days, strict=True):
        table[table.item.isin(common)][: scale.clicks].to_csv(name, index=False)
    random = np.random.default_rng(0)
    labels = random.integers(10, size=scale.vectors)
    vectors = random.normal(size=(scale.vectors, 200)) + random.normal(size=(10, 200))[labels]
    np.savez("vectors.npz", X=vectors, y=labels)


def seconds(*arguments: str) -> float:
    """Time Python with these arguments."""
    with tempfile.TemporaryDirectory() as cache:
        return float(measured(*arguments, XDG_CACHE_HOME=cache)["seconds"])


@contextmanager
def workspace(source: Path, **variables: str) -> Iterator[None]:
    """Enter a new workspace whose shipped settings are for this source."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        measured("-m", "farzi", "init", ".", **variables)
        settings = Path("params.yaml")
        settings.write_text(settings.read_text().replace("source: ml-100k", f"source: {source}"))
        yield


def measure(scale: Scale) -> dict[str, dict[str, float]]:
    """Time every call, and then the pipeline on the same log."""
    write_inputs(scale)
    times: dict[str, dict[str, float]] = {name: {} for name in CALLS}
    for name, (code, command) in CALLS.items():
        if command:
            times[name]["command"] = seconds("-m", "farzi", *shlex.split(command))
        if code:
            times[name]["python"] = seconds("-c", f"import farzi\nSTEPS = {scale.steps}\n{code}")
    with workspace(Path("log.csv").resolve()):
        return times | {"pipeline": {"command": seconds("-m", "dvc", "repro")}}


if __name__ == "__main__":
    for each in sys.argv[1:] or SCALES:
        with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
            record = measure(SCALES[each])
        write_json(RESULTS / "speed" / f"{each}.json", record)
