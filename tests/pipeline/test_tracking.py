"""What MLflow holds after a pipeline, and what its page shows."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from farzi.workspace.fingerprints import STAGES
from farzi.workspace.layout import Workspace
from farzi.workspace.store import local_store, open_experiment
from farzi.workspace.tracking import Tracker
from tests.pipeline.browser import browsing
from tests.pipeline.support import command, serving, stages_run

pytestmark = pytest.mark.xdist_group("workspace")

PARENT = "mlflow.parentRunId"


def pipelines(workspace, name=None):
    """The client, and each pipeline's runs, with its top run first."""
    client, experiment = open_experiment(workspace, local_store(workspace), name)
    runs = client.search_runs([experiment], order_by=["start_time"])

    def family(top):
        children = (run for run in runs if run.data.tags.get(PARENT) == top.info.run_id)
        return [top, *(each for child in children for each in family(child))]

    return client, [family(run) for run in runs if PARENT not in run.data.tags]


def assert_holds_the_result(client, top, workspace):
    found = json.loads((workspace.reports / "metrics.json").read_text())
    assert top.info.status == "FINISHED"
    assert top.data.params["distill.rank"] == "8"
    assert top.data.tags["verdict"] == found["verdict"]
    assert top.data.metrics["share"] == found["answer"]["share"]
    for path in (workspace.reports / "report.html", workspace.root / found["file"]):
        logged = Path(client.download_artifacts(top.info.run_id, path.name))
        assert logged.read_bytes() == path.read_bytes()


def test_a_pipeline_is_at_most_forty_runs_with_true_durations(workspace):
    client, ((top, *runs), *_) = pipelines(workspace)
    assert len(runs) < 40
    assert [r.info.run_name for r in runs if r.data.tags[PARENT] == top.info.run_id] == [*STAGES]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert_holds_the_result(client, top, workspace)
    ingested = json.loads(workspace.data("ingested/dataset.json").read_text())
    assert top.data.tags["data_hash"] == ingested["hash"]
    named = {run.info.run_name: run for run in runs}
    student = named["sasrec: full, seed 0"]
    assert student.data.metrics["weights/effective_rank/head"] > 1
    assert student.info.end_time - student.info.start_time == pytest.approx(
        1000 * student.data.metrics["seconds"], abs=1
    )
    assert "teacher 0/weights/dnc1/blocks.0.project" in named["evaluate"].data.metrics
    refined = next(run for name, run in named.items() if name.startswith("farzi-4x10"))
    assert len(client.get_metric_history(refined.info.run_id, "outer_loss")) == 4


def test_a_cached_pipeline_is_logged_and_two_are_compared_on_the_printed_page(workspace, tmp_path):
    log = command(workspace, "dvc", "repro", FARZI_RUN_NAME="from the cache")
    assert stages_run(log) == set()
    client, ((first, *_), *_, (cached,)) = pipelines(workspace)
    assert_holds_the_result(client, cached, workspace)
    with serving(workspace, "ui", "MLflow is at"), browsing(tmp_path / "mlflow.png") as page:
        page.goto(re.search(r"MLflow is at (\S+)", (workspace.state / "ui.out").read_text())[1])
        for run in (cached, first):
            link = page.get_by_role("link", name=run.info.run_name, exact=True)
            page.get_by_role("row").filter(has=link).get_by_role("checkbox").first.check()
        page.screenshot(path=tmp_path / "runs.png")
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").first.wait_for()


def test_a_moved_store_keeps_its_artifacts_and_a_failed_one_costs_no_metric(tmp_path, capsys):
    (file := tmp_path / "kept.txt").write_text("kept")
    before, after = Workspace(tmp_path / "before"), Workspace(tmp_path / "after")
    for workspace in (before, after):
        if workspace is after:
            shutil.move(before.root, after.root)
        tracker = Tracker(workspace, workspace.root.name, "run", "own name")
        with tracker.pipeline({}):
            tracker.log_overall(metrics={"share": 1}, files=[tmp_path / "missing", file])
    assert not before.root.exists()
    assert capsys.readouterr().err.count("cannot log missing") == 2
    client, found = pipelines(after, "own name")
    assert [(top.info.status, top.data.metrics) for (top,) in found] == [
        ("FINISHED", {"share": 1})
    ] * 2
    for (top,) in found:
        assert [each.path for each in client.list_artifacts(top.info.run_id)] == ["kept.txt"]


def test_a_queued_experiment_logs_to_the_store_that_outlasts_its_copy(tmp_path):
    copy = Workspace(tmp_path / ".dvc/tmp/exps/standalone/tmp1")
    assert local_store(copy) == local_store(Workspace(tmp_path))


def test_a_run_left_by_a_killed_stage_is_closed_by_the_next(tmp_path):
    workspace = Workspace(tmp_path)
    code = (
        "import os, pathlib; from farzi.workspace.tracking import *\n"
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
