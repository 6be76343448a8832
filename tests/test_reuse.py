"""Nothing is trained twice, and nothing stale is ever reused."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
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
    distill("4x8", teacher_count=3)  # Each then leaves out other users.
    assert len(trainings) == 5
    distill("4x8", cache=False)
    assert len(trainings) == 7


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


EDITED = """
import os, torch
from torch import nn
import edited_helper
KNOB = {knob}
class Model(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.table, self.output, self.steps = nn.Embedding(tokens, 8), nn.Linear(8, tokens), 0
    def forward(self, tokens):
        self.steps += 1
        states = self.table(tokens) * float(os.environ.get("EDITED_SCALE", 1))
        if tokens.numel() > 100:  # No tiny batch gets here.
            states = edited_helper.change(states) * KNOB
        return self.output(states)
"""


@pytest.mark.parametrize("edit", ["constant", "helper", "environment", "precision"])
def test_no_edit_of_a_model_is_served_from_the_cache(
    log_file, trainings, tmp_path, monkeypatch, edit
):
    def distill(knob=1, helper="x"):
        (tmp_path / "edited.py").write_text(EDITED.format(knob=knob))
        (tmp_path / "edited_helper.py").write_text(f"def change(x): return {helper}")
        for name in ("edited", "edited_helper"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        farzi.distill(log_file, "4x8", **OPTIONS, teacher="edited:Model")
        return len(trainings)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert (distill(), distill()) == (2, 2)
    monkeypatch.setenv("EDITED_SCALE", "2" if edit == "environment" else "1")
    if edit == "precision":
        monkeypatch.setenv("FARZI_BFLOAT16", "0")
    assert distill(2 if edit == "constant" else 1, "x.detach()" if edit == "helper" else "x") == 4


def test_a_model_that_reaches_what_cannot_be_hashed_is_not_cached(log_file, trainings, empty_cache):
    lock, said = threading.Lock(), []
    make = lambda tokens: lock and Plain(tokens)  # noqa: E731
    for _ in range(2):
        farzi.distill(log_file, "4x8", **OPTIONS, teacher=make, notify=said.append)
    assert (len(trainings), [*empty_cache.glob("*")]) == (4, [])
    assert any("will not be reused" in line for line in said)


def test_calls_in_threads_give_what_they_give_alone(log_file):
    def digest(seed):
        options = {**OPTIONS, "teacher_steps": 60, "cache": False}
        return farzi.distill(log_file, "4x8", seed=seed, **options).digest()

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(digest, range(2))] == [*map(digest, range(2))]
