"""Running independent jobs side by side on the cores at hand."""

import itertools
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from farzi.errors import FarziError, PassingFault
from farzi.runtime.devices import ONE_AT_A_TIME
from farzi.runtime.processes import follow_parent
from farzi.runtime.progress import Progress, portion

T = TypeVar("T")

_POLL_SECONDS = 0.5
_MOST_WORKERS = 16  # This bounds the default, as each worker holds its own copy of PyTorch.


class Task(NamedTuple, Generic[T]):
    """A piece of work that depends on no other."""

    run: Callable[..., T]
    """It is called with the keyword `progress`."""
    cost: float = 1.0
    """This is a guess at its time, relative to the other jobs."""
    name: str = "job"


def share_cores(workers: int | None, threads: int | None, cards: int = 0) -> tuple[int, int]:
    """Return how many jobs run at once, and the threads of each.

    By default each of `cards` GPUs has one job. The threads do not depend on the number of jobs,
    because they change a result's rounding, and a job must give the same result in any company.
    """
    if workers is None and cards:
        workers = cards if find_spec("joblib") else 1
    if workers == 1:
        return 1, threads or torch.get_num_threads()
    from joblib import cpu_count  # A bare GPU host does not get this far.

    cores = cpu_count(only_physical_cores=True)
    workers = workers or max(1, min(cores // (threads or 1), _MOST_WORKERS))
    return workers, threads or max(1, cores // workers)


def run_tasks(
    tasks: Sequence[Task[T]],
    workers: int | None,
    progress: Progress,
    *,
    cards: int = 0,
    threads: int | None = None,
    code: Sequence[str] = (),
) -> list[T]:
    """Run the jobs, the longest first, and return their results in the order given.

    Each worker is a process. Jobs that cannot be sent to one, such as those of a model that holds
    an open file, take turns in this process. `code` names the versions of the user's models, of
    which no worker may hold an older one.
    """
    workers, threads = share_cores(workers, threads, cards)
    shares = np.array([job.cost for job in tasks]) / sum(job.cost for job in tasks)
    if min(workers, len(tasks)) > 1:
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        try:
            with ONE_AT_A_TIME:
                return _run_in_pool(
                    tasks, shares, min(workers, len(tasks)), threads, cards, code, progress
                )
        except TerminatedWorkerError as error:
            raise PassingFault(
                "A worker was killed, perhaps for want of memory. Run the same command to go on, "
                "with fewer workers if it happens again."
            ) from error
        except OSError as error:
            raise FarziError(f"The workers cannot share their data: {error}.") from error
        except (pickle.PicklingError, BrokenExecutor):
            pass
    with ONE_AT_A_TIME, _threads(threads):
        parts = zip(tasks, np.cumsum(shares), shares, strict=True)
        return [job.run(progress=portion(progress, end - part, end)) for job, end, part in parts]


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _run_in_pool(
    tasks: Sequence[Task[T]],
    shares: NDArray[np.float64],
    workers: int,
    threads: int,
    cards: int,
    code: Sequence[str],
    progress: Progress,
) -> list[T]:
    import joblib

    order = np.argsort(-shares, kind="stable")
    finished = threading.Event()
    with tempfile.TemporaryDirectory(prefix="farzi-") as folder:
        board = Path(folder) / "progress"
        done = np.memmap(board, dtype=np.float64, mode="w+", shape=len(tasks))

        def report() -> None:
            while not finished.wait(_POLL_SECONDS):
                progress(float(done @ shares))

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        # Workers are kept between calls, and are started anew when their arguments differ.
        setting = os.getpid(), Path.cwd(), [*sys.path], code
        try:
            with joblib.parallel_config(
                "loky", inner_max_num_threads=threads, initializer=_start, initargs=setting
            ):
                pool = joblib.Parallel(workers, batch_size=1, pre_dispatch="n_jobs", mmap_mode="c")
                results = pool(joblib.delayed(_work)(tasks[i], board, i, cards) for i in order)
        finally:
            finished.set()
            reporter.join()
    progress(1.0)
    return [results[place] for place in np.argsort(order)]


def _start(parent: int, *setting: object) -> None:
    follow_parent(parent)


def _work(job: Task[T], board: Path, index: int, cards: int) -> T:
    done = np.memmap(board, dtype=np.float64, mode="r+")

    def report(share: float) -> None:
        done[index] = share

    with _own_card(board, cards) if cards > 1 else nullcontext():
        result = job.run(progress=report)
    report(1.0)
    return result


@contextmanager
def _own_card(board: Path, cards: int) -> Iterator[None]:
    """Take the first free seat, and make its card the one that `cuda` means in this process."""
    for seat in itertools.count():
        with suppress(FileExistsError):
            (taken := board.with_name(f"seat-{seat}")).touch(exist_ok=False)
            break
    try:
        torch.cuda.set_device(seat % cards)
        yield
    finally:
        taken.unlink(missing_ok=True)
