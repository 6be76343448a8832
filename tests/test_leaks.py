"""A summary's file spells out nothing about a user."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import farzi
from farzi.distillation.copies import RealRows, copied_share
from farzi.evaluation.sources import data_to_score
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from tests.support import ingested

FORMATS = Path(__file__).parent / "formats"
QUICK = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 20, "workers": 1}
ODD = ["i50", "i3", "i41", "i17"]


def dataset_of(data, min_users=2, **reading):
    filters = farzi.Filters(min_users=min_users)
    return ingested(data, farzi.Reading(**reading), filters, farzi.Split(), notify=print)


def rows_of(summary):
    rows, names = summary.in_rows(summary.recipe.context), summary.token_names()
    return [[names[t] for t in row[:n]] for row, n in zip(rows.tokens, rows.lengths, strict=True)]


def test_the_bytes_hold_no_planted_id_run_name_or_time(log_file, tmp_path):
    planted = [("first", item) for item in ODD * 3] + [("u1", "my-address")] * 3
    held_out = [("u2", "a-diagnosis"), ("u3", "a-diagnosis")]
    early = pd.DataFrame(planted, columns=["user", "item"]).assign(time=range(15))
    late = pd.DataFrame(held_out, columns=["user", "item"]).assign(time=1_800_000_123)
    pd.concat([early, pd.read_csv(log_file), late]).to_csv(
        log := tmp_path / "acme.csv", index=False
    )
    said, recipe = [], farzi.StudentRecipe(context=4)
    summary = farzi.distill(log, "100x4", **QUICK, recipe=recipe, notify=said.append)
    farzi.save_summary(summary.to("cpu", torch.float32), tmp_path / "s")  # Coding would hide them.
    stored = (tmp_path / "s").read_bytes()
    for secret in ("my-address", "a-diagnosis", "acme", "1800000123", "sketch", "u1"):
        assert secret.encode() not in stored[: stored.index(b"}}") + 2]
    header = re.findall(rb"i\d+", stored[: 8 + int.from_bytes(stored[:8], "little")])
    assert " ".join(ODD).encode() not in b" ".join(header)
    assert summary.vocabulary == sorted(f"i{n}" for n in range(60))
    for kind in ("<i8", "<i4", "<i2"):
        assert np.array([*map(summary.vocabulary.index, ODD)], kind).tobytes() not in stored
    assert summary.tokens[0].numpy().tobytes() in stored  # The search can find a run.
    assert any(line.startswith("2 ids stay out, with 5 events") for line in said)


def test_a_held_out_event_of_a_rare_item_is_a_miss():
    log = [list("abab"), list("baba"), list("abax"), list("xbya"), list("zab")]
    dataset = dataset_of(log)
    assert dataset.corpus.vocabulary == ["a", "b"]
    scores = {
        part: Evaluator(dataset, part, False, CPU).score_rule(lambda x: torch.zeros(len(x), 2))
        for part in ("validation", "test")
    }
    assert [each.targets for each in scores.values()] == [5, 5]
    assert [each.value("hr_at_10") for each in scores.values()] == [60, 80]
    assert scores["test"].value("cross_entropy") == pytest.approx(np.log(2))
    assert dataset_of(log, min_users=1).corpus.vocabulary == list("abxyz")


def test_a_word_of_one_sentence_becomes_the_unknown_token(tmp_path):
    (tmp_path / "t.txt").write_text("the cat sat\n" * 30 + "the hunter2 hunter2 sat\n")
    dataset = dataset_of(tmp_path / "t.txt", format="text")
    names = dataset.corpus.vocabulary.names()
    assert names == ["cat", "sat", "the", "<boundary>", "<unknown>"]
    assert [names[t] for t in dataset.corpus.sequence(30)[1:-1]] == ["the", *[names[4]] * 2, "sat"]


@pytest.mark.parametrize("length", [3, 4, 5])
def test_no_row_is_the_history_of_one_visit(length):
    random = np.random.default_rng(0)
    visits = [[*map(str, random.integers(7, size=random.integers(3, 8)))] for _ in range(400)]
    alone = {tuple(visit) for visit in visits if visits.count(visit) == 1}
    recipe = farzi.StudentRecipe(context=length)
    made = {
        inputs: farzi.distill(visits, f"150x{length}", **QUICK, recipe=recipe, inputs=inputs)
        for inputs in ("generated", "real")
    }
    assert not alone & {tuple(row) for row in rows_of(made["generated"])}
    assert made["generated"].provenance["copied"] == 0 < 0.1 < made["real"].provenance["copied"]
    history = next(each for each in sorted(alone) if len(each) == length)
    tokens = made["generated"].tokens.clone()
    tokens[0] = torch.tensor([*map(int, history)])
    assert copied_share(dataset_of(visits), replace(made["generated"], tokens=tokens)) == 1 / 150


def test_a_short_sentence_is_a_copy_anywhere_in_a_row(tmp_path):
    (tmp_path / "t.txt").write_text("a b c\nc b a\n" * 20 + "b a c\n")
    dataset = dataset_of(tmp_path / "t.txt", format="text")
    rows = np.array([[3, 0, 3, 1, 0, 2, 3, 0], [3, 0, 3, 0, 1, 2, 3, 0]])
    assert RealRows(dataset, 8).copy_ends(rows).nonzero() == ([0], [6])


@pytest.mark.parametrize("release", ["f9d8f94", "d53e567"])
def test_a_released_summary_keeps_its_numbering_and_knows_its_source(release, tmp_path):
    summary = farzi.load_summary(FORMATS / f"summary-1-by-{release}.safetensors")
    assert summary.vocabulary == [*dict.fromkeys(pd.read_csv(FORMATS / "source.csv").item)]
    farzi.save_summary(summary, tmp_path / "again")
    again = farzi.load_summary(tmp_path / "again")
    assert (again.vocabulary, again.digest()) == (summary.vocabulary, summary.digest())
    dataset, later = data_to_score(again, FORMATS / "source.csv", None, print)
    assert (later, dataset.digest) == (None, summary.provenance["data_hash"])


def test_what_the_cache_holds_is_its_owners_alone(log_file, empty_cache):
    farzi.distill(log_file, "4x8", **QUICK)
    kept = [*empty_cache.glob("*"), *empty_cache.with_name("sources").glob("*"), empty_cache]
    assert [path.stat().st_mode & 0o077 for path in kept] == [0, 0, 0]


@pytest.mark.parametrize("sign", "=+-@")
def test_a_spreadsheet_runs_no_exported_id(summary, tmp_path, sign):
    signed = replace(summary, vocabulary=[f"{sign}{n}" for n in range(60)])
    with pytest.warns(match="apostrophe"):
        farzi.export(signed, tmp_path / "rows.csv", rows=200)
    rows = pd.read_csv(tmp_path / "rows.csv", dtype=str)
    assert all(cell.startswith(f"'{sign}") for cell in [*rows.prefix, *rows.target])
    farzi.export(signed, tmp_path / "rows.parquet", rows=200)
    assert pd.read_parquet(tmp_path / "rows.parquet").target.tolist() == [
        x[1:] for x in rows.target
    ]
