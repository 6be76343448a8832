"""Sharing a finished workspace through git, a DVC remote and an MLflow server."""

import json
import shutil
import subprocess
import sys

import httpx
import pytest

from farzi.runtime.files import file_digest
from farzi.runtime.processes import process_group
from farzi.workspace.layout import Workspace, create_workspace
from farzi.workspace.parameters import read_yaml
from farzi.workspace.servers import HOST, Server, free_port
from farzi.workspace.sharing import ignore_in_git, keep_from_remotes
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
    command(Workspace(folder / "clone"), "dvc", "pull", "--allow-missing")
    return Workspace(folder / "clone")


def test_a_colleague_gets_the_results_and_no_raw_event_or_teacher(workspace, clone):
    report = "report.html"
    assert (clone.reports / report).read_bytes() == (workspace.reports / report).read_bytes()
    assert [*clone.data("summaries").glob("*.safetensors")]
    folders = [workspace.data(name) for name in ("ingested", "cut", "teachers")]
    private = [workspace.root / "=log.csv", *(file for each in folders for file in each.iterdir())]
    sent = {file_digest(file) for file in clone.root.parent.rglob("*") if file.is_file()}
    assert file_digest(clone.reports / report) in sent
    assert not sent & {*map(file_digest, private)}


def test_rules_are_added_to_a_gitignore_and_to_a_released_dvc_yaml(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    create_workspace(tmp_path)
    (log := tmp_path / "my [1]*.csv").touch()
    ignore_in_git(tmp_path, [log])
    for name in ("mine", "data/ingested/x", ".farzi/models/x", log.name):
        git(tmp_path, "check-ignore", "--", name)
    wanted = read_yaml(tmp_path / "dvc.yaml")
    text = (tmp_path / "dvc.yaml").read_text()
    (tmp_path / "dvc.yaml").write_text(text.replace(": {push: false}", ""))
    keep_from_remotes(tmp_path)
    assert read_yaml(tmp_path / "dvc.yaml") == wanted


def test_an_experiment_shows_in_the_metrics_and_on_a_remote_mlflow(workspace, clone, tmp_path):
    port = free_port()
    shutil.copy(workspace.root / "=log.csv", clone.root)
    command(clone, "dvc", "repro")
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
