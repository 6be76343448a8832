"""Getting a summary into other training code."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import farzi
from farzi.report.titles import read_titles
from farzi.training.batches import SummaryBatches
from tests.support import model_of
from tests.test_cli import run

IDS = ["007", "7", "NA", "é,"]


def summary_of(form, vocabulary=IDS):
    torch.manual_seed(0)
    tokens = torch.tensor([[0, 1, 2, 3], [3, 3, 0, 0]]) if form == "labelled" else None
    return farzi.Summary(
        torch.randn(2, 4, 3), torch.randn(3, 4), torch.tensor([4, 3]), tokens, 2.0, vocabulary
    )


@pytest.mark.parametrize("form", ["labelled", "tied"])
def test_the_dataset_and_its_loss_equal_farzis_own_training(form):
    summary, model = summary_of(form), model_of(farzi.Architecture(width=8), 4, 4)
    module, batches = model.module.eval(), SummaryBatches.of(summary, summary.recipe)
    ((inputs, targets),) = DataLoader(farzi.SummaryDataset(summary), batch_size=2)
    hidden = module(inputs @ module.embedding if form == "tied" else module.embedding[inputs])
    torch.testing.assert_close(
        farzi.summary_loss(hidden @ module.embedding.T, targets), batches.loss(model, batches.data)
    )


@pytest.mark.parametrize("name", ["boundary", "<boundary>"])
def test_a_special_token_is_numbered_by_its_name(name):
    summary = replace(summary_of("labelled", ["a", "b", "c", None]), special_tokens={"boundary": 3})
    inputs, _ = farzi.SummaryDataset(summary, {"a": 1, "b": 2, "c": 3, name: 0})[0]
    assert inputs.tolist() == [1, 2, 3, 0]


def test_a_word_is_not_taken_for_the_special_token_of_its_name():
    summary = summary_of("labelled", ["a", "b", "boundary", None])
    with pytest.raises(farzi.FarziError, match="<boundary>"):
        farzi.SummaryDataset(
            replace(summary, special_tokens={"boundary": 3}), {"a": 1, "b": 2, "boundary": 3}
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
