"""Registers the deployments and runs their flows: `python -m farzi.flows.deployments`."""

from prefect import serve
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from farzi.flows.pipeline import pipeline

if __name__ == "__main__":
    deployment = RunnerDeployment.from_flow(
        pipeline, name="pipeline", entrypoint_type=EntrypointType.MODULE_PATH
    )
    # A run uses every core, so runs take turns.
    serve(deployment, limit=1, query_seconds=2, print_starting_message=False)
