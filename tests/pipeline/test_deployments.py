"""The deployments, on a real Prefect server."""

import base64
import json
import shutil
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from prefect.settings import PREFECT_API_URL, temporary_settings

from farzi import FarziError, load_summary
from farzi.errors import PassingFault
from farzi.flows.deployments import close_orphans
from farzi.workspace.commands import run_module
from farzi.workspace.fingerprints import STAGES
from farzi.workspace.layout import Workspace
from farzi.workspace.store import local_store
from tests.conftest import later_week
from tests.pipeline.browser import browsing
from tests.pipeline.support import eventually, processes_in, serving, snapshot_times, stages_run

pytestmark = pytest.mark.xdist_group("workspace")


@pytest.fixture(scope="module")
def server(workspace):
    settings = workspace.parameters.read_bytes()
    with serving(workspace, "serve", "Prefect is at") as client:
        yield client
    assert workspace.parameters.read_bytes() == settings


def request(server, deployment, **parameters):
    found = server.get(f"/api/deployments/name/{deployment}").json()
    return server.post(
        f"/api/deployments/{found['id']}/create_flow_run", json={"parameters": parameters}
    )


class Run:
    def __init__(self, server, deployment, **parameters):
        response = request(server, deployment, **parameters)
        assert response.is_success, (response.status_code, response.text)
        self.server, self.id = server, response.json()["id"]

    def end(self):
        def final():
            state = self.server.get(f"/api/flow_runs/{self.id}").json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and state

        return eventually(final, 400, 0.5)

    def find(self, what, **more):
        own = {
            "logs": {"flow_run_id": {"any_": [self.id]}},
            "flow_runs": {"id": {"any_": [self.id]}},
        }
        key = "logs" if what == "logs" else "flow_runs"
        return self.server.post(f"/api/{what}/filter", json={key: own[key], **more}).json()

    def artifacts(self):
        return {artifact["key"]: artifact["data"] for artifact in self.find("artifacts")}


def assert_png(address):
    assert base64.b64decode(address.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_a_new_evaluation_setting_retrains_no_teacher(server, workspace):
    overrides = {
        "evaluate.seeds": [5],
        "evaluate": {"students": [{"name": "sasrec"}]},
        "runtime.workers": 1,
    }
    run = Run(server, "farzi/pipeline", overrides=overrides, name="again")
    assert run.end()["type"] == "COMPLETED"
    tasks = run.find("task_runs", sort="EXPECTED_START_TIME_ASC")
    assert [task["name"] for task in tasks] == ["fingerprint", *STAGES]
    log = "\n".join(line["message"] for line in run.find("logs"))
    assert stages_run(log) == {"evaluate", "scaling", "report"}
    assert {*run.artifacts()} == {"answer", "results", "results-plot"}
    found = json.loads((workspace.root / "runs/again/reports/metrics.json").read_text())
    for fact in (f"runs/again/{found['file']}", '"evaluate.seeds": [5]', "ndcg_at_100"):
        assert fact in run.artifacts()["answer"]
    assert "git add" not in log
    assert_png(run.artifacts()["results-plot"])
    assert set(pd.read_csv(workspace.root / "runs/again/reports/results.csv").seed.dropna()) == {5}


def test_a_sweep_gives_each_combination_its_own_workspace(server, workspace):
    run = Run(server, "farzi-sweep/sweep", grid={"report.share": [0.01, 1.0]})
    assert run.end()["type"] == "COMPLETED"
    rows = json.loads(run.artifacts()["sweep"])
    assert [row["report.share"] for row in rows] == ["0.01", "1.0"]
    assert rows[0]["events"] == 20 < rows[1]["events"]
    for row in rows:
        stored = json.loads((workspace.root / row["folder"] / "reports/metrics.json").read_text())
        assert stored["answer"]["events"] == row["events"]
    assert_png(run.artifacts()["sweep-plot"])


def test_an_existing_summary_scores_as_it_did_in_the_pipeline(server, workspace):
    (summary,) = workspace.data("summaries").glob("farzi-labelled-*")
    run = Run(server, "farzi-evaluate/evaluate", summary=str(summary), seeds=[1])
    assert run.end()["type"] == "COMPLETED"
    own, full = json.loads(run.artifacts()["evaluation"])
    assert (own["trained on"], full["trained on"]) == ("summary", "full data")
    results = pd.read_csv(workspace.reports / "results.csv").query(
        "method == 'farzi-labelled' and student == 'sasrec' and seed == 1 and part == 'test'"
    )
    assert own["auc"] == pytest.approx(results.query("metric == 'auc'").value.iloc[0], abs=0.05)
    assert "A 4x10 summary trains sasrec" in run.artifacts()["verdict"]
    assert_png(run.artifacts()["evaluation-plot"])


def test_the_form_offers_presets_and_takes_overrides(server, tmp_path):
    deployment = server.get("/api/deployments/name/farzi/pipeline").json()["id"]
    with browsing(tmp_path / "form.png") as page:
        page.goto(f"{server.base_url}/v2/deployments/deployment/{deployment}/run")
        page.get_by_role("tab", name="Preset").click()
        page.get_by_role("button", name="Select Preset").click()
        page.get_by_role("option", name="smoke").click()
        page.get_by_role("tab", name="JSON").last.click()
        page.get_by_role("tabpanel", name="JSON").get_by_role("textbox").fill('{"seed": -1}')
        page.wait_for_timeout(1000)  # The editor hands its text over after a pause.
        with page.expect_response("**/create_flow_run") as response:
            page.get_by_role("button", name="Submit").click()
        run = response.value.json()
    assert run["parameters"] == {"preset": "smoke", "overrides": {"seed": -1}, "name": None}


def test_wrong_parameters_are_refused_before_any_work(server, workspace):
    assert request(server, "farzi-evaluate/evaluate", summary="s", seeds=["one"]).status_code == 409
    assert request(server, "farzi-sweep/sweep", grid={"distill.rank": 8}).status_code == 409
    state = Run(server, "farzi-sweep/sweep", grid={"distill.rank": [4, -1]}, name="wrong").end()
    assert (state["type"], "distill.rank must be" in state["message"]) == ("FAILED", True)
    assert not [*workspace.root.glob("runs/wrong*")]


def test_a_killed_stage_is_retried_and_a_cancelled_one_leaves_nothing(server, workspace):
    own = Workspace(workspace.root / "runs" / "long")
    overrides = {"teachers.recipe.steps": 10**6, "runtime": {"snapshot_seconds": 0.5, "workers": 1}}
    run = Run(server, "farzi/pipeline", overrides=overrides, name="long")
    eventually(lambda: snapshot_times(own, "teachers"))
    for process in processes_in(own.root):
        with suppress(psutil.Error):
            if process.cmdline()[-2:] == ["farzi.tasks", "teachers"]:
                process.kill()
    eventually(
        lambda: any("Going on from" in line["message"] for line in run.find("logs")), 180, 0.5
    )
    server.post(f"/api/flow_runs/{run.id}/set_state", json={"state": {"type": "CANCELLING"}})
    assert run.end()["type"] == "CANCELLED"
    eventually(lambda: not processes_in(own.root), 30)
    assert "\n  teachers:" not in (own.root / "dvc.lock").read_text()


@pytest.mark.parametrize(
    ("code", "passing"),
    [
        ("print('Error: a wrong setting'); exit(2)", False),
        ("1 / 0", False),
        ("print('Error: no network'); exit(75)", True),
        ("import os; os.kill(os.getpid(), 9)", True),
    ],
)
def test_only_passing_faults_ask_for_a_retry(tmp_path, code, passing):
    (tmp_path / "stage.py").write_text(code)
    with pytest.raises(FarziError) as caught:
        run_module(["stage"], tmp_path, print)
    assert isinstance(caught.value, PassingFault) == passing


def test_a_run_that_the_last_server_left_running_is_marked_as_crashed(server, workspace):
    flow = server.post("/api/flows/", json={"name": "left"}).json()["id"]
    run = server.post("/api/flow_runs/", json={"flow_id": flow, "state": {"type": "RUNNING"}})
    with temporary_settings({PREFECT_API_URL: f"{server.base_url}/api"}):
        close_orphans()
    assert server.get(f"/api/flow_runs/{run.json()['id']}").json()["state_type"] == "CRASHED"


def test_the_update_deployment_takes_in_each_file_once(server, workspace, log_file):
    (folder := workspace.root / "arriving").mkdir()
    shutil.copy(log_file, folder / "week-9.csv")
    later_week(folder / "week-10.csv", 1, items=70)
    (folder / "week-11.csv").write_text((folder / "week-10.csv").read_text() + "\n")
    run = Run(server, "farzi-update/update", folder="arriving", accept_worse=True)
    assert run.end()["type"] == "COMPLETED"
    own = workspace.root / "summaries" / "current"
    (update,) = load_summary(own / "latest.safetensors").manifest.lineage
    assert update.new_items == 10 and "<td>10</td>" in (own / "report.html").read_text()
    # Prefect sends logs in the background, so they may arrive after the run's end.
    assert eventually(lambda: "passed over" in str(run.find("logs")), 60, 0.5)
    client = MlflowClient(local_store(workspace))
    experiments = [each.experiment_id for each in client.search_experiments()]
    (logged,) = client.search_runs(experiments, "params.`update.file` = 'week-10.csv'")
    assert logged.data.metrics["updates/new_items"] == 10
