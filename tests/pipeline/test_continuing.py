"""The pipeline goes on from a summary that `params.yaml` names."""

import json

import pytest

import farzi
from tests.conftest import later_week
from tests.pipeline.support import command, new_workspace


@pytest.mark.slow
def test_the_pipeline_continues_a_summary_and_reports_its_lineage(summary, tmp_path):
    changes = {"ingest.source": "new.csv", "ingest.continues": "old.safetensors"}
    changes["distill.summaries"] = [{"method": "soft-label", "sizes": ["auto"]}]
    workspace = new_workspace(tmp_path / "work", changes)
    farzi.save_summary(summary, workspace.root / "old.safetensors")
    later_week(workspace.root / "new.csv", 1, items=20, first=50)
    command(workspace, "dvc", "repro")
    file = json.loads((workspace.reports / "metrics.json").read_text())["file"]
    new = farzi.load_summary(workspace.root / file)
    assert new.vocabulary[:60] == summary.vocabulary and new.manifest.lineage[0].new_items == 10
    assert "Update by update" in (workspace.reports / "report.html").read_text()


@pytest.mark.slow
def test_the_pipelines_teachers_learn_from_simulated_users_under_epsilon(tmp_path):
    changes = {"ingest.source": "log.csv", "ingest.epsilon": 8}
    changes["distill.summaries"] = [{"method": "soft-label", "sizes": ["auto"]}]
    workspace = new_workspace(tmp_path / "work", changes)
    later_week(workspace.root / "log.csv", 0, users=1500)
    command(workspace, "dvc", "repro")
    file = json.loads((workspace.reports / "metrics.json").read_text())["file"]
    simulated = json.loads(workspace.data("ingested/simulated/dataset.json").read_text())
    assert farzi.load_summary(workspace.root / file).manifest.data_hash == simulated["hash"]
    assert "differentially private" in (workspace.reports / "report.html").read_text()
