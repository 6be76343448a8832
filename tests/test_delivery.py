"""Getting a summary into other training code, and the docs that show how."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import farzi
from farzi import capacity
from farzi.data.readers.titles import read_titles
from farzi.models.registry import build_model
from farzi.synthesis.lesson import SummaryLesson
from farzi.training.lessons import encode, encode_tokens
from tests.test_cli import run

ROOT = Path(__file__).parents[1]
IDS = ["007", "7", "NA", "é,"]


def summary_of(form, vocabulary=IDS):
    torch.manual_seed(0)
    tokens = torch.tensor([[0, 1, 2, 3], [3, 3, 0, 0]]) if form == "labelled" else None
    return farzi.Summary(
        torch.randn(2, 4, 3), torch.randn(3, 4), torch.tensor([4, 3]), tokens, 2.0, vocabulary
    )


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("form", ["labelled", "tied"])
def test_the_dataset_and_its_loss_equal_farzis_own_training(form):
    summary, model = summary_of(form), build_model(farzi.Architecture(width=8), 4, 4, 0).eval()
    weights, lesson = dict(model.named_parameters()), SummaryLesson(summary, summary.recipe)
    ((inputs, targets),) = DataLoader(farzi.SummaryDataset(summary), batch_size=2)
    hidden = (
        encode(model, weights, inputs @ model.embedding)
        if form == "tied"
        else encode_tokens(model, weights, inputs)
    )
    torch.testing.assert_close(
        farzi.summary_loss(hidden @ model.embedding.T, targets),
        lesson.loss(model, weights, lesson.data),
    )


def test_the_dataset_takes_the_users_numbering():
    summary = summary_of("labelled")
    inputs, targets = farzi.SummaryDataset(summary, {"007": 4, 7: 3, "NA": 2, "é,": 1})[0]
    assert inputs.tolist() == [4, 3, 2, 1]
    torch.testing.assert_close(targets.flip(1)[:, :4], summary.distributions()[0])
    logits = torch.zeros(4, 5).index_fill(1, torch.tensor(0), -torch.inf)
    assert farzi.summary_loss(logits, targets).exp().item() == pytest.approx(4)
    with pytest.raises(farzi.FarziError, match="lacks 3 ids"):
        farzi.SummaryDataset(summary, {"7": 0})


def test_exported_targets_follow_their_own_prefixs_distribution(tmp_path):
    summary = summary_of("labelled")
    assert farzi.export(summary, tmp_path / "rows.parquet", rows=7000) == 7000
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    counts = Counter(zip(map(tuple, rows.prefix), rows.target, strict=True))
    for sequence, length in enumerate(summary.lengths):
        for position in range(length):
            prefix = tuple(IDS[token] for token in summary.tokens[sequence, : position + 1])
            expected = (1000 * summary.distributions()[sequence, position]).tolist()
            assert [counts[prefix, target] for target in IDS] == pytest.approx(expected, abs=1)


def test_a_tied_summary_exports_drawn_prefixes(tmp_path):
    certain = replace(
        summary_of("tied"),
        latent=200 * torch.eye(4)[torch.tensor([[0, 1, 2, 3], [3, 1, 0, 0]])],
        decoder=torch.eye(4),
    )
    farzi.export(certain, tmp_path / "rows.parquet", rows=5)
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    found = [
        " ".join([*prefix, target]) for prefix, target in zip(rows.prefix, rows.target, strict=True)
    ]
    assert found == ["007 7", "007 7 NA", "007 7 NA é,", "é, 7", "é, 7 007"]


def test_every_format_holds_the_same_rows_with_ids_as_written(tmp_path):
    farzi.save_summary(summary_of("labelled"), tmp_path / "s")
    for name in ("r.parquet", "r.csv", "r.inter"):
        assert run("export", tmp_path / "s", "--out", tmp_path / name, "--rows", 30).exit_code == 0
    rows = pd.read_parquet(tmp_path / "r.parquet")
    expected = [
        [str(number), " ".join(prefix), target] for number, prefix, target in rows.to_numpy()
    ]
    for name, separator in (("r.csv", ","), ("r.inter", "\t")):
        assert (
            pd.read_csv(tmp_path / name, sep=separator, dtype=str, na_filter=False)
            .to_numpy()
            .tolist()
            == expected
        )
    assert (
        (tmp_path / "r.inter")
        .read_text()
        .startswith("session_id:token\titem_id_list:token_seq\titem_id:token\n")
    )
    with pytest.raises(farzi.FarziError, match=r"\.parquet"):
        farzi.export(summary_of("labelled", ["a b", "c", "d", "e"]), tmp_path / "spaces.csv")


@pytest.mark.parametrize(
    "content",
    [
        "1|Amélie, 2001|x\n".encode("cp1252"),
        "1::Amélie, 2001::x\n".encode(),
        'id,year,title\n1,0,"Amélie, 2001"\n'.encode(),
    ],
)
def test_titles(tmp_path, content):
    (tmp_path / "titles").write_bytes(content)
    assert read_titles(tmp_path / "titles")["1"] == "Amélie, 2001"


def test_a_run_that_cannot_fit_is_refused_before_any_training(log_file, monkeypatch):
    monkeypatch.setattr(capacity, "total_memory", lambda: 10**9)
    with pytest.raises(farzi.FarziError, match=r"at least 2.\.. GB.*Lower the size 90000x100"):
        farzi.distill(log_file, "90000x100", progress=lambda _: pytest.fail("started"))


def test_the_page_from_a_csv_to_a_trained_model(log_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    shutil.copy(log_file, "clicks.csv")
    training, model = blocks("docs/own-data.md", "python")
    Path("my_models.py").write_text(model)
    for line in "".join(blocks("docs/own-data.md", "sh")).splitlines():
        result = run(*line.split()[1:])
        assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["metrics"]["hr_at_10"] > 70
    torch.manual_seed(0)
    exec(training, {})
    assert "next: i53" in capsys.readouterr().out


def test_the_engine_pages_example():
    names = {}
    exec(blocks("docs/engine.md", "python")[0], names)
    trust = names["logits"].detach()
    assert trust[:10].max() < trust[10:].median()


def test_the_ridge_pages_example():
    names = {}
    exec(blocks("docs/ridge.md", "python")[0], names)
    assert names["points"].shape == (10, 64)
    assert abs(names["model"].coef_ - names["distiller"].full_coef_).max() < 1e-8
