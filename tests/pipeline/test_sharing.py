"""Sharing a finished workspace through git, a DVC remote and an MLflow server."""

import json
import subprocess
import sys

import httpx
import pytest

from farzi.runtime.processes import process_group
from farzi.tasks.support.servers import HOST, Server, free_port
from farzi.tasks.support.workspace import Workspace
from tests.pipeline.support import command, stages_run

pytestmark = pytest.mark.xdist_group("workspace")


def git(folder, *words):
    subprocess.run(["git", *map(str, words)], cwd=folder, check=True, capture_output=True)


def identify(folder):
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.invalid")


@pytest.fixture(scope="module")
def clone(workspace, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    command(workspace, "dvc", "remote", "add", "--default", "team", str(folder / "remote"))
    command(workspace, "dvc", "push")
    identify(workspace.root)
    git(workspace.root, "add", "--all")
    git(workspace.root, "commit", "--message", "Share a run")
    git(folder, "clone", workspace.root, "clone")
    identify(folder / "clone")
    command(Workspace(folder / "clone"), "dvc", "pull")
    return Workspace(folder / "clone")


def test_a_colleague_recomputes_nothing(workspace, clone):
    report = "report.html"
    assert (clone.reports / report).read_bytes() == (workspace.reports / report).read_bytes()
    assert stages_run(command(clone, "dvc", "repro")) == set()


def test_an_experiment_shows_in_the_metrics_and_on_a_remote_mlflow(clone, tmp_path):
    port = free_port()
    (clone.state / "mlflow.db").unlink(missing_ok=True)
    words = ["mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    with process_group([sys.executable, "-m", *words], cwd=tmp_path) as process:
        server = Server(process, port, tmp_path)
        server.wait_for("/health")
        words = ["dvc", "exp", "run", "-S", "report.share=0.01"]
        log = command(clone, *words, MLFLOW_TRACKING_URI=server.address)
        with httpx.Client(base_url=f"{server.address}/api/2.0/mlflow", trust_env=False) as client:
            runs = client.post("/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
    assert stages_run(log) == {"report"}
    assert "report" in [run["info"]["run_name"] for run in runs]
    assert [*tmp_path.rglob("report.html")]
    assert not (clone.state / "mlflow.db").exists()
    changes = json.loads(command(clone, "dvc", "metrics", "diff", "--json"))
    assert changes["reports/metrics.json"]["answer.events"]["new"] == 20
