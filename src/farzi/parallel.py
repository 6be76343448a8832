"""Running independent jobs side by side on the cores at hand."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import joblib
import numpy as np

from farzi.progress import Progress, portion

T = TypeVar("T")

_POLL_SECONDS = 0.5
_MOST_WORKERS = 16  # by default: each one holds its own copy of PyTorch


class Job(NamedTuple, Generic[T]):
    run: Callable[[Progress], T]
    cost: float = 1.0
    """A guess at its time, relative to the other jobs."""


def run_jobs(jobs: Sequence[Job[T]], workers: int | None, progress: Progress) -> list[T]:
    """Run the jobs, the longest first, and return their results in the order given.

    Each worker is a process with an equal share of the cores: busy threads that compete for cores
    run several times slower.
    """
    cores = joblib.cpu_count(only_physical_cores=True)
    workers = min(workers or min(cores, _MOST_WORKERS), len(jobs))
    shares = np.array([job.cost for job in jobs]) / sum(job.cost for job in jobs)
    if workers <= 1:
        parts = zip(jobs, np.cumsum(shares), shares, strict=True)
        return [job.run(portion(progress, end - share, end)) for job, end, share in parts]

    order = np.argsort(-shares, kind="stable")
    finished = threading.Event()
    with tempfile.TemporaryDirectory(prefix="farzi-") as folder:
        board = Path(folder) / "progress"
        done = np.memmap(board, dtype=np.float64, mode="w+", shape=len(jobs))

        def report() -> None:
            while not finished.wait(_POLL_SECONDS):
                progress(float(done @ shares))

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            with joblib.parallel_config("loky", inner_max_num_threads=max(1, cores // workers)):
                pool = joblib.Parallel(workers, batch_size=1, pre_dispatch="n_jobs", mmap_mode="c")
                results = pool(joblib.delayed(_work)(jobs[i], board, i, os.getpid()) for i in order)
        finally:
            finished.set()
            reporter.join()
    progress(1.0)
    return [results[place] for place in np.argsort(order)]


def _work(job: Job[T], board: Path, index: int, parent: int) -> T:
    if not any(thread.name == "follow-parent" for thread in threading.enumerate()):
        threading.Thread(target=_follow, args=(parent,), name="follow-parent", daemon=True).start()
    done = np.memmap(board, dtype=np.float64, mode="r+")

    def report(share: float) -> None:
        done[index] = share

    result = job.run(report)
    report(1.0)
    return result


def _follow(parent: int) -> None:
    """End this worker when its parent is killed."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
