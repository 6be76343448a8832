"""The public logs on which Farzi is measured, and their summaries."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.machine import processor
from farzi.config.options import config_from
from farzi.data.dataset import Dataset
from farzi.loading.data import load_data
from farzi.runtime.files import cache_folder, read_json, write_json

WORK = Path("runs/benchmarks")
"""Summaries are kept here, so that a benchmark can stop and go on. Delete it to measure anew."""

_PAIRS = {"format": "table", "user": "1", "item": "2", "time": "none"}


class Log(NamedTuple):
    """A log's files, under the folder that `FARZI_TEST_DATA` names, and how to read them."""

    title: str
    pattern: str
    reading: dict[str, Any]
    max_vocabulary: int | None = None

    @property
    def paths(self) -> list[Path]:
        """Return its files, in the order of time."""
        return sorted(Path(os.environ.get("FARZI_TEST_DATA", "data")).resolve().glob(self.pattern))

    @property
    def words(self) -> list[str]:
        """Return its files and its options, as `farzi distill` takes them."""
        given = {**self.reading, "max-vocabulary": self.max_vocabulary}
        return [*map(str, self.paths), *(f"--{key}={x}" for key, x in given.items() if x)]

    def dataset(self) -> Dataset:
        """Read it, and hold out each user's last two events."""
        options = {"max_vocabulary": self.max_vocabulary, "split_method": "last-event"}
        return load_data(self.paths, config_from(**self.reading, **options).ingest, print)

    def summary(
        self, name: str, options: str = "", split: str = "last-event"
    ) -> tuple[Path, dict[str, Any]]:
        """Run `farzi distill`, and return the file with the command's time and memory.

        Without `options` no teacher is reused, so that the time includes them.
        """
        path, record = WORK / f"{name}.safetensors", WORK / f"{name}.json"
        if not record.exists():
            WORK.mkdir(parents=True, exist_ok=True)
            words = [*self.words, f"--out={path}", f"--split={split}"]
            warm = not options and any((cache_folder() / "models").glob("*"))
            words += ["--no-cache"] if warm else options.split()
            write_json(record, measured("-m", "farzi", "distill", *words))
        return path, read_json(record)


LOGS = {
    "ml-100k": Log("MovieLens-100k", "ml-100k/u.data", {}),
    "ml-1m": Log("MovieLens-1M", "ml-1m/ml-1m.txt*", _PAIRS),
    "diginetica-cut": Log("Diginetica, cut", "diginetica/week-1[2-5].txt*", _PAIRS, 2000),
    "beauty": Log("Beauty", "beauty/Beauty.txt*", {"format": "keyed-sequences"}),
    "diginetica": Log("Diginetica", "diginetica/week-*.txt*", _PAIRS),
}
YOOCHOOSE = Log("Yoochoose", "yoochoose/day-*.txt*", _PAIRS)
YOOCHOOSE_DAY = Log("Yoochoose, one day", "yoochoose/day-01.txt*", _PAIRS, 2000)


def measured(*arguments: str, **variables: str) -> dict[str, Any]:
    """Run Python. Its memory is the peak of the sum over its processes, seen ten times a second."""
    command = [sys.executable, *arguments]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # Stages call `python`.
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, env={**os.environ, "PATH": path, **variables}) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.perf_counter() - started, "memory": peak, "machine": processor()}
