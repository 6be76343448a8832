"""The code in the manual and in the docstrings runs, and does what it says."""

import dataclasses
import doctest
import json
import shutil

import pytest
import torch

import farzi
from benchmarks.api_page import reference
from benchmarks.own_model import ndcg
from benchmarks.pages import DOCS, code_blocks
from tests.test_cli import run

FUNCTIONS = [name for name in farzi.__all__ if name[0].islower()]


@pytest.fixture(autouse=True)
def folder(log_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    shutil.copy(log_file, "clicks.csv")
    torch.manual_seed(0)


@pytest.mark.parametrize("name", [*FUNCTIONS, "SummaryDataset"])
def test_the_example_of_each_exported_function(name, summary):
    farzi.save_summary(summary, "summary.safetensors")
    names = {"farzi": farzi, "torch": torch, "nn": torch.nn, "summary": summary}
    example = doctest.DocTestParser().get_doctest(
        getattr(farzi, name).__doc__, names, name, None, 0
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (failed, tried > 0) == (0, True)


def test_the_api_reference_is_that_of_the_docstrings():
    assert reference() in (DOCS / "api.md").read_text(), "Run python -m benchmarks.api_page."


def test_your_own_model(capsys):
    names = {}
    for block in code_blocks("own-model.md", "python"):
        exec(block.replace("steps=1000", "steps=60"), names)
        assert ndcg(names.get("student", names["teacher"]), names["histories"]) > 55
    assert "may have seen the test events" in capsys.readouterr().out


def test_your_own_data():
    for line in "".join(code_blocks("own-data.md", "sh")).splitlines():
        result = run(*line.split()[1:])
        assert result.exit_code == 0, result.stderr
    again = run(
        "evaluate", "summary.safetensors", "--data", "clicks.csv", "--student", "gru", "--json"
    )
    assert "Reused 4 of 4 students" in again.stderr
    assert json.loads(again.stdout)["metrics"]["hr_at_10"] > 70


def test_a_users_loop_follows_a_short_recipe(summary):
    recipe = farzi.Recipe(8, 0.04, "short")
    names = {"torch": torch, "model": torch.nn.Linear(1, 1)}
    names["summary"] = dataclasses.replace(summary, recipe=recipe)
    exec(code_blocks("short-trainings.md", "python")[0], names)
    (group,) = names["optimizer"].param_groups
    assert (group["lr"], group["betas"]) == (0.01, (0.8, 0.95))


def test_a_subclass_of_sequence_model():
    names = {}
    exec(code_blocks("models.md", "python")[0], names)
    assert names["summary"].provenance["teachers_validation"]["ndcg_at_100"] > 60


def test_the_engine_pages_example():
    names = {}
    exec(code_blocks("engine.md", "python")[0], names)
    trust = names["logits"].detach()
    assert trust[:10].max() < trust[10:].median()


def test_the_ridge_pages_example():
    names = {}
    exec(code_blocks("ridge.md", "python")[0], names)
    assert names["points"].shape == (10, 64)
    assert abs(names["model"].coef_ - names["distiller"].full_coef_).max() < 1e-8
