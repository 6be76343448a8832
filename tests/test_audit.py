"""The test of membership, and that it can both fail and pass."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import farzi
from farzi.cli.main import app
from farzi.privacy.attacks import attack_strength
from tests import own_models
from tests.conftest import later_week

OPTIONS = {"method": "soft-label", "teacher_count": 1, "workers": 1}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Random events, so that all that a teacher can learn is who was there."""
    items = np.random.default_rng(0).integers(100, size=300 * 14)
    path = tmp_path_factory.mktemp("noise") / "log.csv"
    pd.DataFrame({"user": np.arange(len(items)) // 14, "item": items}).to_csv(path, index=False)
    return path


def test_real_inputs_fail_the_test_and_generated_ones_pass_it(noise):
    options = {"teacher_steps": 3, "recipe": farzi.StudentRecipe(steps=20, context=10), **OPTIONS}
    results = []
    for inputs in ("real", "generated"):
        summary = farzi.distill(noise, "50x10", inputs=inputs, **options)
        results.append(farzi.audit(summary, noise, references=1, workers=1))
    real, generated = results
    assert (real["members"], real["held_out"]) == (100, 100)
    assert (
        0.4 <= real["attacks"]["inputs"]["true_positive_rate"] <= 0.5
    )  # 50 rows, each another user's
    assert "gives members away by its inputs" in real["verdict"]
    assert generated["attacks"]["inputs"]["true_positive_rate"] < 0.06, generated


def test_labels_give_away_what_teachers_memorised(noise, tmp_path):
    teacher, recipe = farzi.Architecture("fmlp", dropout=0), farzi.StudentRecipe(steps=100)
    summary = farzi.distill(
        noise, "200x4", teacher=teacher, teacher_steps=200, recipe=recipe, **OPTIONS
    )
    farzi.save_summary(summary, tmp_path / "s")
    words = ["audit", str(tmp_path / "s"), "--data", str(noise), "--workers", "1", "--references=1"]
    labels = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["attacks"]["labels"]
    assert labels["leaks"]
    assert 0.7 < labels["auc_interval"][0] <= labels["auc"] <= labels["auc_interval"][1]
    assert f"labels (AUC {labels['auc']:.2f}" in CliRunner().invoke(app, words).stdout


def test_the_measures_agree_with_their_definitions():
    random = np.random.default_rng(0)
    members, others = random.integers(1, 30, 400) + 2.0, random.integers(30, size=500) * 1.0
    found = attack_strength(members, others)
    truth = np.arange(900) < 400
    assert found["auc"] == pytest.approx(roc_auc_score(truth, np.concatenate([members, others])))
    allowed = [cut for cut in range(40) if (others > cut).mean() <= 0.01]
    assert found["true_positive_rate"] == (members > allowed[0]).mean()
    assert not attack_strength(np.ones(50), np.ones(50))["leaks"]


def test_a_teacher_that_came_trained_cannot_be_audited(log_file):
    trained, numbering = own_models.trained(own_models.Plain, log_file), own_models.NUMBERING
    recipe = farzi.StudentRecipe(steps=10)
    options = {"numbering": numbering, "recipe": recipe, "teacher_steps": 9, **OPTIONS}
    summary = farzi.distill(log_file, "10x6", teacher=trained, **options)
    for teacher in (None, trained):
        with pytest.raises(farzi.FarziError, match=r"make\(tokens\)"):
            farzi.audit(summary, log_file, teacher=teacher, numbering=numbering)
    result = farzi.audit(
        summary, log_file, teacher=own_models.Plain, numbering=numbering, workers=1
    )
    assert result["members"] == 40


def test_planted_runs_are_completed_only_without_the_bound(tmp_path):
    log, found = later_week(tmp_path / "log.csv", 0, items=100, users=300), {}
    for slack in (math.inf, 0):
        options = {"slack": slack, "teacher_count": 1 if slack else 3, "teacher_steps": 240}
        summary = farzi.distill(log, workers=1, recipe=farzi.StudentRecipe(steps=100), **options)
        found[slack] = farzi.audit(summary, log, references=1, workers=1)["planted"]["runs"]
    assert found[math.inf]["completed"] >= 8 and found[math.inf]["leaks"]
    assert found[0]["completed"] <= 3


def test_an_audit_follows_a_chain_of_updates(log_file, tmp_path):
    week, recipe = later_week(tmp_path / "week.csv", 1), farzi.StudentRecipe(steps=10, context=10)
    options = {"size": "40x10", "teacher_steps": 5, "recipe": recipe, **OPTIONS}
    summary = farzi.update(farzi.distill(log_file, **options), week, inputs="real", **options)
    with pytest.raises(farzi.FarziError, match="as updates"):
        farzi.audit(summary, log_file)
    result = farzi.audit(summary, log_file, updates=[week], references=2, workers=1)
    assert result["members"] == 80 and result["attacks"]["inputs"]["leaks"]
