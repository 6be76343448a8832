"""A tiny run of the real DVC, MLflow and Prefect, on loopback. The tests share one workspace."""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pandas as pd
import pytest
from ruamel.yaml import YAML

from farzi import FarziError
from farzi.tasks.fingerprint import STAGES
from farzi.tasks.runner import environment, occupied, process_group, stage_graph
from farzi.tasks.tracking import Tracker, local_store, open_experiment
from farzi.tasks.workspace import Workspace, create_workspace

pytestmark = pytest.mark.xdist_group("workspace")


def command(workspace, *words, status=0, **variables):
    result = subprocess.run(
        [sys.executable, "-m", *words],
        cwd=workspace.root,
        env=environment(variables),
        text=True,
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def stages_run(log):
    return set(re.findall(r"Running stage '(\w+)'", log)) - {"fingerprint"}


@contextmanager
def serving(workspace, name, ready):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [sys.executable, "-m", "farzi", name, "--port", str(port)]
    log = workspace.state / f"{name}.out"
    with (
        log.open("w") as out,
        process_group(words, cwd=workspace.root, stdout=out, stderr=out) as process,
    ):
        while ready not in log.read_text():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as client:
            yield client
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)), "The server outlived its command."


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, log_file):
    workspace = Workspace(tmp_path_factory.mktemp("workspace") / "my runs")
    create_workspace(workspace.root)
    (workspace.root / "=log.csv").write_text(re.sub(r",i(?=\d)", ",<script>", log_file.read_text()))
    (workspace.root / "titles.csv").write_text(
        "".join(f"<script>{n},Film {n}\n" for n in range(30))
    )
    changes = {
        "ingest.source": "=log.csv",
        "report.titles": "titles.csv",
        "runtime.workers": 2,
        "evaluate.seeds": [0, 1],
    }
    YAML().dump(workspace.derive("smoke", changes).content, workspace.parameters)
    assert stages_run(command(workspace, "dvc", "repro")) == set(STAGES)
    return workspace


def test_results_cover_every_method_and_student(workspace):
    results = pd.read_csv(workspace.reports / "results.csv")
    assert [*results.columns[:8]] == [
        "dataset",
        "method",
        "size",
        "teacher",
        "student",
        "seed",
        "metric",
        "value",
    ]
    assert set(results.method) == {
        "full",
        "popularity",
        "teachers",
        "random",
        "head",
        "soft-label",
        "tied-start",
        "farzi",
        "farzi-labelled",
    }
    assert set(results.student.dropna()) == {"sasrec", "gru4rec", "fmlp"}
    assert set(results.dataset) == {"'=log.csv"}
    assert results.value.notna().all()
    assert not results.duplicated(
        ["method", "size", "student", "seed", "metric", "part", "stopping"]
    ).any()
    assert set(pd.read_csv(workspace.reports / "gains.csv").method) == {"farzi", "farzi-labelled"}


def test_the_report_is_one_safe_page_that_agrees_with_the_results(workspace):
    page = (workspace.reports / "report.html").read_text()
    assert page.count("<svg") == 5
    assert "&lt;script&gt;" in page
    assert "Film " in page
    assert not re.search(r'<script|(src|href)="(?!#|data:)', page)
    results = pd.read_csv(workspace.reports / "results.csv")
    rows = results.query("method == 'full' and student == 'sasrec' and metric == 'ndcg_at_100'")
    full = rows.query("part == 'test' and stopping == 'validation'").value.mean()
    assert f"against {full:.2f})" in re.search("<h1>.*</h1>", page)[0]
    metrics = json.loads(command(workspace, "dvc", "metrics", "show", "--json"))[""]["data"]
    assert metrics["reports/metrics.json"]["data"]["answer"][
        "full_data_ndcg_at_100"
    ] == pytest.approx(full, abs=1e-3)
    assert "index.html" in command(workspace, "dvc", "plots", "show")


def test_mlflow_groups_the_stages_under_one_run(workspace):
    client, experiment = open_experiment(workspace, local_store(workspace))
    runs = client.search_runs([experiment], order_by=["start_time"])
    parent, named = runs[0], {run.info.run_name: run for run in runs}
    assert [
        r.info.run_name for r in runs if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    ] == [*STAGES]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert parent.data.params["distill.rank"] == "8"
    assert (
        parent.data.tags["data_hash"]
        == json.loads(workspace.data("ingested/dataset.json").read_text())["hash"]
    )
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]
    assert "test_ndcg_at_100" in named["farzi 4x10 (sasrec)"].data.metrics
    refined = next(run for name, run in named.items() if name.startswith("farzi-4x10"))
    assert len(client.get_metric_history(refined.info.run_id, "outer_loss")) == 4
    with serving(workspace, "ui", "MLflow is at") as server:
        found = server.get("/api/2.0/mlflow/runs/get", params={"run_id": parent.info.run_id}).json()
        assert found["run"]["info"]["run_name"] == parent.info.run_name


def test_a_second_repro_recomputes_nothing(workspace):
    assert stages_run(command(workspace, "dvc", "repro")) == set()


def test_a_deployment_with_a_new_evaluation_setting_retrains_no_teacher(workspace):
    settings = workspace.parameters.read_bytes()
    overrides = {
        "evaluate.seeds": [5],
        "evaluate": {"students": [{"name": "sasrec"}]},
        "runtime.workers": 1,
    }
    with serving(workspace, "serve", "Prefect is at") as server:
        variables = {
            "PREFECT_API_URL": f"{server.base_url}/api",
            "PREFECT_HOME": str(workspace.state / "client"),
        }
        trigger = [
            "prefect",
            "deployment",
            "run",
            "farzi/pipeline",
            "--watch",
            "--watch-interval",
            "1",
        ]
        command(
            workspace,
            *trigger,
            "-p",
            f"overrides={json.dumps(overrides)}",
            "-p",
            "name=again",
            **variables,
        )
        tasks = server.post(
            "/api/task_runs/filter", json={"sort": "EXPECTED_START_TIME_ASC"}
        ).json()
        log = "\n".join(line["message"] for line in server.post("/api/logs/filter", json={}).json())
        artifacts = server.post("/api/artifacts/filter", json={}).json()
    assert [task["name"] for task in tasks] == ["fingerprint", *STAGES]
    assert stages_run(log) == {"evaluate", "scaling", "report"}
    assert {artifact["key"] for artifact in artifacts} == {"answer", "results"}
    assert set(pd.read_csv(workspace.root / "runs/again/reports/results.csv").seed.dropna()) == {5}
    assert workspace.parameters.read_bytes() == settings


def test_the_flows_graph_is_dvcs(workspace):
    graph = stage_graph(workspace)
    assert [*graph] == ["fingerprint", *STAGES]
    assert graph["teachers"] == ["fingerprint", "ingest", "subsample"]


def test_a_busy_workspace_and_a_mistyped_setting_are_refused_at_once(workspace):
    with occupied(workspace.derive(None, {})):
        assert "Another run is using" in command(workspace, "farzi", "run", status=2)
    assert "Did you mean rank?" in command(
        workspace, "farzi", "run", "--set", "distill.rnak=3", status=2
    )
    with pytest.raises(FarziError, match="exists already"):
        create_workspace(workspace.root)


def test_a_run_left_by_a_killed_stage_is_closed_by_the_next(workspace):
    code = (
        "import os, pathlib; from farzi.tasks.tracking import *\n"
        "tracker = Tracker(Workspace(pathlib.Path.cwd()), 'killed', 'killed')\n"
        "with tracker.stage('ingest', {}): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=workspace.root, check=True)
    client, experiment = open_experiment(workspace, local_store(workspace))
    assert len(client.search_runs([experiment], "status = 'RUNNING'")) == 2
    with pytest.raises(ZeroDivisionError), Tracker(workspace, "next", "next").stage("ingest", {}):
        _ = 1 / 0
    statuses = [run.info.status for run in client.search_runs([experiment], "status != 'FINISHED'")]
    assert sorted(statuses) == ["FAILED", "FAILED", "KILLED", "KILLED"]


def test_a_tracking_server_that_is_down_costs_a_warning(tmp_path, monkeypatch, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        tracker = Tracker(Workspace(tmp_path), "run", "run")
        with tracker.stage("ingest", {}):
            tracker.log(metrics={"events": 1})
            tracker.log_result("result", {}, {"value": 1})
    assert capsys.readouterr().err.count("Warning: cannot log to MLflow") == 1
