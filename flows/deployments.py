"""Registers the deployments and runs their flows: `python -m farzi.flows.deployments`."""

from typing import Any

from prefect import Flow, get_client, serve
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from farzi.flows.common import home_workspace
from farzi.flows.evaluation import evaluate
from farzi.flows.pipeline import pipeline
from farzi.flows.sweep import sweep
from farzi.flows.updates import update
from farzi.models.architecture import BUILT_IN


def deployment_of(flow: Flow[..., Any], name: str) -> RunnerDeployment:
    """Return a deployment whose form has a field for every parameter, and offers names."""
    deployment = RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH)
    fields = deployment._parameter_openapi_schema.properties
    if "preset" in fields:
        fields["preset"]["anyOf"][:1] = _offered("Preset", home_workspace().presets)
    if "overrides" in fields:  # The form draws nothing for an object whose keys are not listed.
        fields["overrides"]["anyOf"][0] = {"title": "JSON", "format": "json-string"}
    if "students" in fields:
        fields["students"]["items"] = {"anyOf": _offered("Built in", [*BUILT_IN])}
    return deployment


def _offered(title: str, names: list[str]) -> list[dict[str, Any]]:
    """Any other name stays allowed, such as that of a preset which is added while this serves."""
    listed = [{"title": title, "type": "string", "enum": names}] if names else []
    return [*listed, {"title": "Other", "type": "string"}]


def close_orphans() -> None:
    """Mark as crashed the runs that were going on when the last server stopped."""
    open_states = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    wanted = FlowRunFilter.model_validate({"state": {"type": {"any_": open_states}}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=wanted):
            state: Any = Crashed(message="The server stopped. Start the run again to go on.")
            client.set_flow_run_state(run.id, state, force=True)


if __name__ == "__main__":
    close_orphans()
    flows: dict[str, Flow[..., Any]] = {"pipeline": pipeline, "sweep": sweep, "evaluate": evaluate}
    flows["update"] = update
    deployments = [deployment_of(flow, name) for name, flow in flows.items()]
    # A run uses every core, so runs take turns.
    serve(*deployments, limit=1, query_seconds=2, print_starting_message=False)
