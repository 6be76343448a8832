"""A tiny run of the real DVC, MLflow and Prefect, on loopback. The tests share one workspace."""

import json
import re
import socket
import subprocess
import sys

import pandas as pd
import pytest

from farzi import FarziError
from farzi.tasks.support.commands import occupied, stage_graph
from farzi.tasks.support.fingerprints import STAGES
from farzi.tasks.support.store import local_store, open_experiment
from farzi.tasks.support.tracking import Tracker
from farzi.tasks.support.workspace import Workspace, create_workspace
from tests.pipeline.support import command, serving, stages_run

pytestmark = pytest.mark.xdist_group("workspace")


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
        "markov",
        "recent",
        "equal-cost",
        "teachers",
        "random",
        "head",
        "soft-label",
        "tied-start",
        "farzi",
        "farzi-labelled",
    }
    assert set(results.student.dropna()) == {"sasrec", "gru", "fmlp"}
    assert set(results.dataset) == {"'=log.csv"}
    assert results.value.notna().all()
    assert not results.duplicated(
        ["method", "size", "variant", "student", "seed", "metric", "part", "stopping"]
    ).any()
    assert set(pd.read_csv(workspace.reports / "gains.csv").method) == {"farzi", "farzi-labelled"}


def test_the_report_is_one_safe_page_that_agrees_with_the_results(workspace):
    page = (workspace.reports / "report.html").read_text()
    assert page.count("<svg") == 5
    assert "&lt;script&gt;" in page
    assert "Film " in page
    assert "blocks.1.expand" in page
    assert not re.search(r'<script|(src|href)="(?!#|data:)', page)
    results = pd.read_csv(workspace.reports / "results.csv")
    rows = results.query("method == 'full' and student == 'sasrec' and metric == 'ndcg_at_100'")
    full = rows.query("part == 'test' and stopping == 'validation'").value.mean()
    assert f"against {full:.2f})" in re.search("<h1>.*</h1>", page)[0]
    metrics = json.loads(command(workspace, "dvc", "metrics", "show", "--json"))[""]["data"]
    assert metrics["reports/metrics.json"]["data"]["answer"][
        "full_data_ndcg_at_100"
    ] == pytest.approx(full, abs=1e-3)
    written = json.loads((workspace.reports / "metrics.json").read_text())
    assert f"<h1>{written['verdict']}</h1>" in page
    assert [*written["baselines"]] == [
        "popularity",
        "markov",
        "recent",
        "random",
        "equal-cost",
        "head",
    ]
    assert written["answer"]["share"] == pytest.approx(
        written["answer"]["ndcg_at_100"] / full, abs=1e-3
    )
    assert rows.query("part == 'test' and stopping == 'validation'").share.mean() == pytest.approx(
        1
    )
    assert results.query("method == 'soft-label'").coverage.between(0.1, 1).all()
    assert "index.html" in command(workspace, "dvc", "plots", "show")


def test_mlflow_groups_the_stages_under_one_run(workspace):
    client, experiment = open_experiment(workspace, local_store(workspace))
    runs = client.search_runs([experiment], order_by=["start_time"])
    runs = runs[
        : [*(i for i, r in enumerate(runs) if "mlflow.parentRunId" not in r.data.tags), None][1]
    ]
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
    assert named["sasrec on full, seed 0"].data.metrics["effective_rank/head"] > 1
    assert "dnc1/blocks.0.project" in named["layers of teacher 0 sasrec"].data.metrics
    refined = next(run for name, run in named.items() if name.startswith("farzi-4x10"))
    assert len(client.get_metric_history(refined.info.run_id, "outer_loss")) == 4
    with serving(workspace, "ui", "MLflow is at") as server:
        found = server.get("/api/2.0/mlflow/runs/get", params={"run_id": parent.info.run_id}).json()
        assert found["run"]["info"]["run_name"] == parent.info.run_name


def test_a_second_repro_recomputes_nothing(workspace):
    assert stages_run(command(workspace, "dvc", "repro")) == set()


def test_the_flows_graph_is_dvcs(workspace):
    graph = stage_graph(workspace)
    assert [*graph] == ["fingerprint", *STAGES]
    assert [*stage_graph(workspace, ["subsample"])] == ["fingerprint", "ingest", "subsample"]
    assert graph["teachers"] == ["fingerprint", "ingest", "subsample"]


def test_a_busy_workspace_and_a_mistyped_setting_are_refused_at_once(workspace):
    with occupied(workspace.derive(None, {})):
        assert "Another run is using" in command(workspace, "farzi", "run", status=2)
    assert "Did you mean rank?" in command(
        workspace, "farzi", "run", "--set", "distill.rnak=3", status=2
    )
    with pytest.raises(FarziError, match="exists already"):
        create_workspace(workspace.root)


def test_a_run_left_by_a_killed_stage_is_closed_by_the_next(tmp_path):
    workspace = Workspace(tmp_path)
    code = (
        "import os, pathlib; from farzi.tasks.support.tracking import *\n"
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
