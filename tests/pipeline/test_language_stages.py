"""The preset for a pretrained language model, with a tiny one in its place."""

import json

import pandas as pd
import pytest

import farzi
from farzi.workspace.layout import Workspace, create_workspace
from tests.language_models import save_model, text
from tests.pipeline.support import command


@pytest.mark.slow
def test_the_preset_tunes_a_model_from_a_folder_and_reports(tmp_path):
    home = Workspace(tmp_path)
    create_workspace(tmp_path)
    save_model(tmp_path / "tiny")
    (tmp_path / "speech.txt").write_text(text(150), encoding="utf-8")
    preset = tmp_path / "presets" / "state-union.yaml"
    own = preset.read_text().replace("distilbert/distilgpt2", "tiny")
    preset.write_text(own.replace("source: state-union", "source: speech.txt"))
    changes = ["teachers.recipe.lr=0.01", "evaluate.seeds=[0]", "runtime.workers=1"]
    words = [word for change in changes for word in ("-S", change)]
    command(home, "farzi", "run", "--preset", "state-union", "--name", "r", *words)
    run = Workspace(tmp_path / "runs" / "r")
    metrics = json.loads((run.reports / "metrics.json").read_text())
    assert "of what real text gives in 16 steps" in metrics["verdict"]
    assert metrics["answer"]["perplexity"] < 0.3 * metrics["baselines"]["untouched"]
    assert farzi.load_summary(run.root / metrics["file"]).top == 64
    assert set(pd.read_csv(run.reports / "results.csv").student_steps.dropna()) == {16}
    page = (run.reports / "report.html").read_text(encoding="utf-8")
    assert "AutoModelForCausalLM" in page
    assert "<td>&#34; " in page
    assert "Ġ" not in page

    before = run.data("fingerprints/teachers").read_text()
    save_model(tmp_path / "tiny", initializer_range=0.1)
    command(run, "farzi.tasks", "fingerprint")
    assert run.data("fingerprints/teachers").read_text() != before
