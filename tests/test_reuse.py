"""Nothing is trained twice, and nothing stale is ever reused."""

import os
from dataclasses import replace
from functools import partial

import pytest
import torch

import farzi
from farzi.runtime import snapshots
from farzi.training.loop import Trainer
from tests.own_models import Plain

OPTIONS = {"method": "soft-label", "teacher_count": 2, "teacher_steps": 10, "workers": 1}


@pytest.fixture
def trainings(monkeypatch, empty_cache):
    """The kind of batches of each training that starts."""
    started, start = [], Trainer.__init__

    def note(self, model, batches, *others):
        started.append(type(batches).__name__)
        start(self, model, batches, *others)

    monkeypatch.setattr(Trainer, "__init__", note)
    return started


def test_another_size_or_method_reuses_the_teachers_and_says_so(log_file, trainings, empty_cache):
    messages = []
    distill = partial(farzi.distill, log_file, **OPTIONS, notify=messages.append)
    first = distill("4x8")
    assert (len(trainings), any("Reused" in each for each in messages)) == (2, False)
    distill("6x5", method="tied-start")
    assert torch.equal(distill("4x8").latent, first.latent)
    assert len(trainings) == 2
    assert "Reused 2 of 2 teachers" in messages[-2]  # The last is about coverage.
    assert f"delete {empty_cache}" in messages[-2]
    distill("4x8", teacher_count=3)
    assert len(trainings) == 3
    distill("4x8", cache=False)
    assert len(trainings) == 5


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"teacher_steps": 11},
        {"mask_seen": False},
        {"split": farzi.Split("user")},
        {"recipe": farzi.StudentRecipe(candidates=9)},
        {"numbering": {f"i{item}": item for item in range(60)}},
        {"teacher": partial(Plain, dropout=0.1)},
        {"teacher": type("Plain", (Plain,), {"states": lambda m, x: 2 * Plain.states(m, x)})},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_changes_a_teacher_trains_it_again(log_file, trainings, change):
    distill = partial(farzi.distill, log_file, "4x8", **{**OPTIONS, "teacher": Plain})
    distill()
    distill()
    assert len(trainings) == 2
    distill(**change)
    assert len(trainings) == 4


def test_another_evaluation_reuses_the_full_data_student(summary, log_file, trainings):
    messages, summary = [], replace(summary, recipe=replace(summary.recipe, steps=10))
    evaluate = partial(farzi.evaluate, data=log_file, workers=1, notify=messages.append)
    first = evaluate(summary)
    trainings.clear()
    assert evaluate(summary) == first
    assert not trainings
    other = evaluate(replace(summary, tokens=summary.tokens.flip(0)))
    assert trainings == ["LabelledBatches"]
    assert (other["full_data"], other["share"] < first["share"]) == (first["full_data"], True)
    assert "sasrec on the full data" in messages[-1]


def test_a_damaged_or_unwritable_cache_costs_only_time(log_file, trainings, empty_cache):
    messages = []
    distill = partial(farzi.distill, log_file, "4x8", **OPTIONS, notify=messages.append)
    first, files = distill(), [*empty_cache.iterdir()]
    files[0].write_bytes(b"damaged")
    assert (torch.equal(distill().latent, first.latent), len(trainings)) == (True, 3)
    empty_cache.rename(empty_cache.with_name("moved"))
    empty_cache.write_text("This is no folder.")
    assert torch.equal(distill().latent, first.latent)
    assert any("will not be reused" in message for message in messages)


def test_a_full_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "CACHE_BYTES", 10_000)
    cache = snapshots.Cache(tmp_path)
    for age, key in enumerate("ab"):
        cache.save(key, torch.zeros(1000))
        os.utime(tmp_path / f"{key}.safetensors", (age, age))
    cache.load("a")
    cache.save("c", torch.zeros(1000))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]
