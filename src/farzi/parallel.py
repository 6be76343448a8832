"""Running independent jobs side by side on the cores at hand."""

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray

from farzi.errors import FarziError, PassingFault, require
from farzi.processes import follow_parent
from farzi.progress import Progress, portion

T = TypeVar("T")

_POLL_SECONDS = 0.5
_MOST_WORKERS = 16  # by default: each one holds its own copy of PyTorch


class Job(NamedTuple, Generic[T]):
    run: Callable[..., T]
    """Called with the keyword `progress`."""
    cost: float = 1.0
    """A guess at its time, relative to the other jobs."""
    name: str = "job"


def run_jobs(
    jobs: Sequence[Job[T]],
    workers: int | None,
    progress: Progress,
    *,
    on_gpu: bool = False,
    threads: int | None = None,
) -> list[T]:
    """Run the jobs, the longest first, and return their results in the order given.

    Each worker is a process with `threads`, or an equal share of the cores: busy threads that
    compete for cores run several times slower. By default jobs on a GPU take turns.
    """
    require(workers is None or workers >= 1, "workers must be 1 or more.")
    cores = joblib.cpu_count(only_physical_cores=True)
    usual = 1 if on_gpu else min(cores // (threads or 1), _MOST_WORKERS)
    workers = min(workers or usual, len(jobs))
    shares = np.array([job.cost for job in jobs]) / sum(job.cost for job in jobs)
    if workers <= 1:
        parts = zip(jobs, np.cumsum(shares), shares, strict=True)
        return [job.run(progress=portion(progress, end - part, end)) for job, end, part in parts]
    try:
        return _run_in_pool(jobs, shares, workers, threads or max(1, cores // workers), progress)
    except BrokenExecutor as error:
        raise PassingFault(
            "A worker was killed, perhaps for want of memory. Run the same command to go on, "
            "with fewer workers if it happens again."
        ) from error
    except OSError as error:
        raise FarziError(f"The workers cannot share their data: {error}.") from error


def _run_in_pool(
    jobs: Sequence[Job[T]],
    shares: NDArray[np.float64],
    workers: int,
    threads: int,
    progress: Progress,
) -> list[T]:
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
            with joblib.parallel_config("loky", inner_max_num_threads=threads):
                pool = joblib.Parallel(workers, batch_size=1, pre_dispatch="n_jobs", mmap_mode="c")
                results = pool(joblib.delayed(_work)(jobs[i], board, i, os.getpid()) for i in order)
        finally:
            finished.set()
            reporter.join()
    progress(1.0)
    return [results[place] for place in np.argsort(order)]


def _work(job: Job[T], board: Path, index: int, parent: int) -> T:
    follow_parent(parent)
    done = np.memmap(board, dtype=np.float64, mode="r+")

    def report(share: float) -> None:
        done[index] = share

    result = job.run(progress=report)
    report(1.0)
    return result
