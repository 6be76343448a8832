"""A workspace with the `dvc.yaml`, `params.yaml` and presets of release f9d8f94."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import farzi
from tests.pipeline.support import command, stages_run
from tests.release.test_programs import SUBCLASS, output_of

pytestmark = pytest.mark.xdist_group("failures")

RELEASED = Path(__file__).with_name("workspace")
COLUMNS = (
    "dataset method size teacher student seed metric value part stopping split masked form variant "
    "precision student_settings inner_optimizer rank student_width student_parameters "
    "teacher_count distill_seed outer_steps inner_steps student_steps sequences events bytes "
    "student_lr student_seconds teacher_seconds distill_seconds name settings_hash"
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = SimpleNamespace(root=tmp_path_factory.mktemp("released"))
    command(folder, "farzi", "init", ".")
    shutil.rmtree(folder.root / "presets")
    shutil.copytree(RELEASED, folder.root, dirs_exist_ok=True)
    (folder.root / "released_models.py").write_text(SUBCLASS)
    return folder


def test_a_run_of_its_smoke_preset(home, log_file):
    students = "[{name: sasrec}, {name: 'released_models:MyLSTM', width: 8, sizes: [4x10]}]"
    changes = [f"ingest.source={log_file}", f"evaluate.students={students}", "runtime.workers=1"]
    words = [word for change in changes for word in ("--set", change)]
    log = command(home, "farzi", "run", "--preset", "smoke", "--name", "old", *words)
    assert len(stages_run(log)) == 7
    root = home.root / "runs" / "old"

    results = pd.read_csv(root / "reports" / "results.csv")
    assert [*results.columns[: len(COLUMNS.split())]] == COLUMNS.split()
    assert set(results.method) >= {
        *("full", "popularity", "teachers", "random", "head"),
        *("soft-label", "tied-start", "farzi", "farzi-labelled"),
    }
    own = results[results.student == "released_models:MyLSTM"]
    assert (set(own["size"]), set(own.student_width)) == ({"full", "4x10"}, {8})
    refined = results.query("method == 'farzi' and stopping == 'recipe'").iloc[0]
    given = ["rank", "outer_steps", "inner_steps", "student_steps", "teacher_count", "events"]
    assert [refined[name] for name in given] == [8, 4, 3, 20, 2, 40]
    assert results.query("method == 'full' and stopping == 'recipe'").student_steps.min() >= 30
    gains = pd.read_csv(root / "reports" / "gains.csv")
    assert {"metric", "runs", "users", "start", "refined", "gain", "low", "high"} <= set(gains)
    metrics = json.loads((root / "reports" / "metrics.json").read_text())
    assert set(metrics["answer"]) >= {
        *("ndcg_at_100", "full_data_ndcg_at_100", "share"),
        *("events", "bytes", "seconds_to_make"),
    }
    assert {"full (sasrec)", "farzi 4x10 (sasrec)", "popularity"} <= set(metrics["test"])

    path = root / "data" / "summaries" / f"{refined['name']}.safetensors"
    assert (farzi.load_summary(path).form, path.stat().st_size) == ("tied", refined.bytes)
    result = output_of("evaluate", path, "--data", root / "data" / "ingested", "--workers", 1)
    assert result["events"]["summary"] == 40


@pytest.mark.parametrize("preset", sorted(path.stem for path in RELEASED.glob("presets/*.yaml")))
def test_each_of_its_presets_is_valid_and_still_shipped(home, preset):
    from farzi.workspace.layout import Workspace

    assert Workspace(home.root).derive(preset, {}).content
    assert (Path(farzi.__file__).parent / "template" / "presets" / f"{preset}.yaml").is_file()
