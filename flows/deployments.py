"""Registers the deployments and runs their flows: `python -m farzi.flows.deployments`."""

from typing import Any

from prefect import Flow, serve
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from farzi.flows.evaluation import evaluate
from farzi.flows.pipeline import pipeline
from farzi.flows.sweep import sweep

if __name__ == "__main__":
    flows: dict[str, Flow[..., Any]] = {"pipeline": pipeline, "sweep": sweep, "evaluate": evaluate}
    deployments = [
        RunnerDeployment.from_flow(flow, name=name, entrypoint_type=EntrypointType.MODULE_PATH)
        for name, flow in flows.items()
    ]
    # A run uses every core, so runs take turns.
    serve(*deployments, limit=1, query_seconds=2, print_starting_message=False)
