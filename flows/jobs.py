"""A stage's jobs as Prefect tasks on Ray."""

import os
from collections.abc import Sequence
from typing import Any

import ray
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options

from farzi.errors import FarziError, PassingFault, require
from farzi.jobs.pool import Task
from farzi.runtime.console import say
from farzi.runtime.progress import Progress, silent
from farzi.workspace.stage import Stage

_POLL_SECONDS = 0.5
_RESTARTS = 10  # of a job whose worker or node dies; it goes on from its snapshot


class _Parcel:
    """Carries a job past Prefect, which would take its parameters apart to look for futures."""

    def __init__(self, job: Task[Any]) -> None:
        self.job = job


@task(task_run_name="{parcel.job.name}", cache_policy=NO_CACHE, persist_result=False)
def run_job(parcel: _Parcel) -> Any:
    """Run one job on a Ray worker."""
    return parcel.job.run(progress=silent)


def run_jobs(
    stage: Stage,
    jobs: Sequence[Task[Any]],
    progress: Progress,
    address: str,
    options: dict[str, Any],
) -> list[Any]:
    """Run each job as a task, the longest first, and return their results in the order given."""
    runtime = stage.config.runtime
    results: list[Any] = []  # not returned by the flow, which would search it for futures
    wanted = {"CPU": runtime.threads or 1, "GPU": runtime.gpus}

    @flow(
        name="farzi-jobs",
        flow_run_name=f"{os.environ.get('FARZI_RUN_NAME', '')} {stage.name}".strip(),
        task_runner=RayTaskRunner(address, {**options, "log_to_driver": False}),
    )
    def spread() -> None:
        _check_resources(wanted, address)
        with remote_options(num_cpus=wanted["CPU"], num_gpus=wanted["GPU"], max_retries=_RESTARTS):
            longest = sorted(range(len(jobs)), key=lambda place: -jobs[place].cost)
            futures: dict[int, Any] = {
                place: run_job.submit(_Parcel(jobs[place])) for place in longest
            }
        pending = {future.wrapped_future: place for place, future in futures.items()}
        done = {}
        while pending:
            for reference in ray.wait([*pending], timeout=_POLL_SECONDS)[0]:
                place = pending.pop(reference)
                done[place] = futures[place].result()
            progress(sum(jobs[place].cost for place in done) / sum(job.cost for job in jobs))
        results.extend(done[place] for place in range(len(jobs)))

    try:
        spread()
    except ray.exceptions.AuthenticationError as error:
        raise FarziError(
            f"Ray at {address} needs its token. Put it in ~/.ray/auth_token, or in a file that "
            "RAY_AUTH_TOKEN_PATH names."
        ) from error
    except (ray.exceptions.RayError, ConnectionError) as error:
        if isinstance(error, ray.exceptions.RayTaskError):
            raise
        reason = " ".join(str(error).split())[:300]
        raise PassingFault(f"Ray at {address} failed: {reason} Run it again to go on.") from error
    finally:  # Left until exit, these would wait a minute for a server that has been stopped.
        EventsWorker.drain_all()
        APILogWorker.drain_all()
    return results


def _check_resources(wanted: dict[str, float], address: str) -> None:
    """Ray lets a job that fits no node wait for ever, as a cluster may grow."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(all(node.get(name, 0) >= n for name, n in wanted.items()) for node in nodes):
        problem = f"No Ray node has {wanted['CPU']} CPUs and {wanted['GPU']} GPUs for a job."
        require(address != "local", f"{problem} Lower runtime.threads or runtime.gpus.")
        say(f"Warning: {problem} Waiting for one to join.")
