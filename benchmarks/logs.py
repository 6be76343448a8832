"""The public logs on which the default settings are measured, and their default summaries."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import farzi
from benchmarks.machine import processor
from farzi.data.dataset import Dataset
from farzi.data.ingestion import ingest
from farzi.data.sources import SOURCES
from farzi.runtime.files import cache_folder, read_json, write_json

WORK = Path("runs/defaults")
"""Summaries and trained students are kept here, so that a benchmark can stop and go on."""

_PAIRS = {"format": "table", "user": "1", "item": "2", "time": "none"}


class Log(NamedTuple):
    """A log's files, under the folder that `FARZI_TEST_DATA` names, and how to read them.

    A pattern that is the name of one of Farzi's sources stands for that source.
    """

    title: str
    pattern: str
    reading: dict[str, Any]
    max_vocabulary: int | None = None

    @property
    def paths(self) -> list[Path]:
        """Return its files, in the order of time."""
        return sorted(Path(os.environ.get("FARZI_TEST_DATA", "data")).glob(self.pattern))

    @property
    def data(self) -> str | list[Path]:
        """Return it as `farzi.distill` takes it."""
        return self.pattern if self.pattern in SOURCES else self.paths


LOGS = {
    "ml-100k": Log("MovieLens-100k", "ml-100k/u.data", {}),
    "ml-1m": Log("MovieLens-1M", "ml-1m/ml-1m.txt*", _PAIRS),
    "diginetica-cut": Log("Diginetica, cut", "diginetica/week-1[2-5].txt*", _PAIRS, 2000),
    "beauty": Log("Beauty", "beauty/Beauty.txt*", {"format": "keyed-sequences"}),
    "diginetica": Log("Diginetica", "diginetica/week-*.txt*", _PAIRS),
}
DATA = {
    **LOGS,
    "ptb": Log("Penn Treebank, 2,000 words", "ptb", {}, 2000),
    "ptb-10k": Log("Penn Treebank", "ptb", {}),
}


@cache
def dataset_of(name: str) -> Dataset:
    """Read and split a log as `farzi distill` does."""
    log = DATA[name]
    reading, filters = farzi.Reading(**log.reading), farzi.Filters(1, log.max_vocabulary)
    return ingest(log.data, reading, filters, farzi.Split(), notify=lambda message: None)


def default_summary(name: str) -> tuple[farzi.Summary, dict[str, Any]]:
    """Return a log's default summary, with the time and the memory that its command took.

    The time always includes the teachers. They are kept for other benchmarks only if the cache
    is empty, as it cannot shorten the time then.
    """
    log, path, record = LOGS[name], WORK / f"{name}.safetensors", WORK / f"{name}.json"
    if not record.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        options = {**log.reading, "max-vocabulary": log.max_vocabulary, "out": path}
        words = [f"--{key}={value}" for key, value in options.items() if value]
        command = [sys.executable, "-m", "farzi", "distill", *map(str, log.paths), *words]
        warm = any((cache_folder() / "models").glob("*"))
        write_json(record, measured([*command, "--no-cache" if warm else "--cache"]))
    return farzi.load_summary(path), read_json(record)


def measured(command: list[str]) -> dict[str, Any]:
    """Run a command. Its memory is the peak of the sum over its processes, seen twice a second."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.perf_counter() - started, "memory": peak, "machine": processor()}
