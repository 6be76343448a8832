"""The code in the manual and in the docstrings runs, and does what it says."""

import doctest
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import farzi
from scripts.pages import DOCS, code_blocks
from scripts.reference import PAGES
from tests.conftest import later_week
from tests.test_cli import run

FUNCTIONS = [name for name in farzi.__all__ if name[0].islower()]


@pytest.fixture(autouse=True)
def folder(log_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    shutil.copy(log_file, "clicks.csv")
    later_week("next-week.csv", 1)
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


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_is_that_of_the_code(page):
    assert PAGES[page]() in (DOCS / page).read_text(), "Run make docs."


def test_every_link_leads_somewhere():
    for page in [*DOCS.parent.glob("*.md"), *DOCS.rglob("*.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            text = (page.parent / (path or page.name)).read_text().lower()
            titles = [title.replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)]
            assert not anchor or anchor in titles, (page.name, anchor)


def follow(page, names):
    for line in "".join(code_blocks(page, "sh")).splitlines():
        result = run(*line.split()[1:])
        assert result.exit_code == 0, result.stderr
    for block in code_blocks(page, "python"):
        exec(block, names)
    return names


def test_the_quick_start_and_the_guides_that_go_on_from_it():
    names = follow("quick-start.md", {})
    assert set(names["recommend"](["i10", "i11", "i12"])) == {"i13", "i14", "i15"}
    assert "i13" in names["recommend"]([f"i{item % 60}" for item in range(33, 73)])
    again = run("evaluate", "summary.safetensors", "--data", "clicks.csv", "--student", "gru")
    assert "Reused 4 of 4 students" in again.stderr

    follow("your-model.md", names)
    assert "i22" in names["recommend"](["i20", "i21"])  # by the model of the own loop
    assert names["result"]["share"] > 0.9
    names["model"] = names["featured"]
    assert "i22" in names["recommend"](["i20", "i21"])
    for summary in names["taught"], names["own"]:
        assert summary.manifest.teachers_validation["ndcg_at_100"] > 60

    follow("file-size.md", names)
    assert Path("small.safetensors").stat().st_size < Path("large.safetensors").stat().st_size / 2
    assert follow("short-trainings.md", names)["quick"].recipe.steps == 60
    Path("items.txt").write_text("\n".join(f"i{n}" for n in range(60)))
    follow("privacy.md", names)
    follow("updating.md", names)
    assert not farzi.load_summary("current.safetensors").manifest.lineage[0].worse


def test_the_research_tools():
    names = follow("research.md", {})
    trust = names["logits"].detach()
    assert trust[:10].max() < trust[10:].median()
    assert names["points"].shape == (10, 64)
    assert abs(names["model"].coef_ - names["distiller"].full_coef_).max() < 1e-8


SERVED = {
    1: 'rows = torch.tensor([[items] * 48 + known]); scores = model.eval()({"item_id": rows}, rows != items)["logits"][0]; found = summary.vocabulary[scores.argmax()]',  # noqa: E501
    2: 'seen = Dataset.construct(table[:2].assign(user_id=0, item_id=["i10", "i11"], datetime=[1, 2])); found = model.recommend([0], seen, 1, True).item_id[0]',  # noqa: E501
    3: "found = summary.vocabulary[model.eval()(torch.tensor([known])).logits[0, -1].argmax()]",
}


def trainers_program(block):
    blocks = code_blocks("other-trainers.md", "python")
    known = 'known = [numbering["i10"], numbering["i11"]]'
    check = 'assert found in ("i12", "i13"), found'
    return "\n".join([blocks[0], blocks[block], known, SERVED[block], check])


def test_the_guide_to_hugging_faces_trainer(summary):
    farzi.save_summary(summary, "summary.safetensors")
    exec(trainers_program(3), {})


@pytest.mark.slow
def test_the_guides_to_replay_and_rectools_in_an_environment_of_their_own(summary, tmp_path):
    farzi.save_summary(summary, "summary.safetensors")
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["sh", DOCS.parent / "scripts/install-torch.sh", python], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
    libraries = (
        "replay-rec[torch]==0.22.*",
        "rectools[torch]==0.19.*",
        "safetensors",
        "constriction==0.5.*",
    )
    subprocess.run([*install, *libraries], check=True)
    subprocess.run([*install, "--no-deps", DOCS.parent], check=True)
    for block in 1, 2:
        subprocess.run([python, "-c", trainers_program(block)], check=True)
