"""The pipeline gives what the commands and the Python API give, also for the user's own models."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from ruamel.yaml import YAML

import farzi
from farzi.runtime.settings import merged
from farzi.workspace.layout import Workspace, create_workspace
from farzi.workspace.parameters import read_yaml
from tests import own_models
from tests.pipeline.support import command, serving, stages_run
from tests.pipeline.test_deployments import Run

pytestmark = pytest.mark.xdist_group("failures")


def workspace_with(root, changes):
    """A new workspace, whose other settings are the defaults."""
    create_workspace(root)
    workspace = Workspace(root)
    YAML().dump(merged(read_yaml(workspace.parameters), changes), workspace.parameters)
    return workspace


def test_equal_settings_give_equal_tensors_by_each_way_in(tmp_path, log_file, empty_cache):
    changes = {
        "ingest.source": str(log_file),
        "teachers": {"count": 2, "recipe.steps": 30, "slack": 1.0},
        "distill.summaries": [{"method": "farzi-labelled", "sizes": ["4x10"]}],
        "distill.refinement.steps": 4,
        "evaluate.students": [
            {"name": "gru", "methods": ["farzi-labelled", "random", "equal-cost"]}
        ],
    }
    by_dvc = workspace_with(tmp_path / "dvc", changes)
    command(by_dvc, "dvc", "repro")
    by_prefect = workspace_with(tmp_path / "prefect", {**changes, "runtime.stages": ["distill"]})
    by_prefect.state.mkdir()
    with serving(by_prefect, "serve", "Prefect is at") as server:
        assert Run(server, "farzi/pipeline").end()["type"] == "COMPLETED"
        made = str(next(by_prefect.data("summaries").glob("farzi-labelled-*")))
        deployed = Run(server, "farzi-evaluate/evaluate", summary=made, students=["gru"])
        assert deployed.end()["type"] == "COMPLETED"
        verdicts = deployed.artifacts()["verdict"].replace("\\", "")
    options = (
        "--size 4x10 --teacher-count 2 --teacher-steps 30 --slack 1 --outer-steps 4 --no-cache"
    )
    command(by_dvc, "farzi", "distill", str(log_file), *options.split())
    teachers = {"teacher_count": 2, "teacher_steps": 30, "slack": 1.0}
    summary = farzi.distill(log_file, "4x10", refinement=farzi.Refinement(steps=4), **teachers)
    assert summary.provenance["refinement"]["best_step"] > 0
    farzi.save_summary(summary, tmp_path / "python")
    paths = [next(w.data("summaries").glob("farzi-labelled-*")) for w in (by_dvc, by_prefect)]
    paths += [by_dvc.root / "summary.safetensors", tmp_path / "python"]
    assert len({path.read_bytes() for path in paths}) == 1

    result = farzi.evaluate(summary, log_file, student="gru")
    assert result["verdict"].startswith(
        json.loads((by_dvc.reports / "metrics.json").read_text())["verdict"]
    )
    assert result["verdict"] in verdicts
    rows = pd.read_parquet(by_dvc.data("evaluation/results.parquet"))
    rows = rows.query("part == 'test' and stopping == 'validation' and method != 'teachers'")
    staged = {
        method: dict(zip(own.metric, own.value, strict=True))
        for method, own in rows.groupby("method")
    }
    assert staged == {
        "farzi-labelled": result["metrics"],
        "full": result["full_data"],
        **result["baselines"],
    }


@pytest.mark.slow
def test_a_searched_size_is_the_same_by_dvc_and_in_python_and_has_its_baselines(tmp_path, log_file):
    changes = {
        "ingest.source": str(log_file),
        "teachers": {"count": 3, "recipe.steps": 30},
        "distill.summaries": [{"method": "soft-label", "sizes": ["auto"], "precision": "int8"}],
        "distill.recipe.steps": 30,
        "evaluate.students": [{"name": "untied-transformer", "sizes": ["auto"]}],
        "runtime.workers": 1,
    }
    workspace = workspace_with(tmp_path, changes)
    command(workspace, "dvc", "repro")
    options = {"teacher_count": 3, "teacher_steps": 30, "recipe": farzi.StudentRecipe(30)}
    summary = farzi.distill(log_file, precision="int8", workers=1, **options)
    (staged,) = workspace.data("summaries").glob("soft-label-auto-*")
    assert farzi.load_summary(staged).digest() == summary.digest()
    rows = pd.read_csv(workspace.reports / "results.csv")
    assert set(rows[rows["size"] == str(summary.size)].method) == {
        "soft-label",
        "random",
        "equal-cost",
    }
    assert "Its inputs are generated." in (workspace.reports / "report.html").read_text()


MODELS = """
import torch
from layers import Padded, Plain

def teacher():
    model = Plain(61)
    model.load_state_dict(torch.load(__file__.replace("mine.py", "weights.pt")))
    return model
"""


@pytest.mark.slow
def test_own_models_in_params_and_what_each_change_reruns(tmp_path, log_file):
    changes = {
        "ingest.source": str(log_file),
        "subsample.baselines": [],
        "teachers": {
            "models": [{"name": "mine:teacher", "numbering": "numbers.json"}],
            "recipe.steps": 40,
        },
        "distill": {
            "summaries": [{"method": "soft-label", "sizes": ["20x10"]}],
            "recipe.steps": 40,
        },
        "evaluate": {
            "students": [
                {"name": "mine:Padded", "numbering": "numbers.json"},
                {"name": "gru", "lr_scale": 1e30},
            ],
            "lr_scales": [1],
        },
        "runtime.workers": 1,
    }
    workspace = workspace_with(tmp_path, changes)
    (tmp_path / "mine.py").write_text(MODELS)
    (tmp_path / "layers.py").write_text(source := Path(own_models.__file__).read_text())
    (tmp_path / "numbers.json").write_text(json.dumps(own_models.NUMBERING))
    torch.save(own_models.trained(own_models.Plain, log_file).state_dict(), tmp_path / "weights.pt")
    command(workspace, "dvc", "repro")
    metrics = json.loads((workspace.reports / "metrics.json").read_text())
    assert "trains mine:Padded" in metrics["verdict"]
    assert "may have seen the test events" in metrics["verdict"]
    assert min(metrics["test"]["teachers"], metrics["answer"]["ndcg_at_100"]) > 60
    assert metrics["test"]["full (gru lr_scale=1e+30)"] == 0  # It diverged, and ended nothing.
    assert len([*workspace.data("teachers").iterdir()]) == 1

    log = command(
        workspace, "farzi", "run", "-S", "distill.rank=4", "-S", "runtime.stages=[evaluate]"
    )
    assert stages_run(log) == {"distill", "evaluate"}
    assert "Reused 4 of 6 students from the cache (mine:Padded on the full" in log

    seen = {workspace.data("fingerprints/teachers").read_text()}
    for change in (
        lambda: torch.save(own_models.Plain(61).state_dict(), tmp_path / "weights.pt"),
        lambda: (tmp_path / "layers.py").write_text(f"{source}\nMORE = 1\n"),
    ):
        change()
        command(workspace, "farzi.tasks", "fingerprint")
        seen.add(workspace.data("fingerprints/teachers").read_text())
    assert len(seen) == 3
