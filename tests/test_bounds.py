"""By default, no label rests on one user alone."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import farzi
from farzi.cli.main import app
from farzi.data.samplers import WindowSampler, training_events
from farzi.distillation import polishing
from farzi.losses.ensembles import mean_logits
from farzi.losses.logits import DenseLogits, LinearLogits
from farzi.teachers.folds import Fold, without
from tests import own_models
from tests.synthesis.test_generation import dataset_of

ODD = [(f"i{n}", f"i{n + 30}") for n in range(0, 30, 5)]


@pytest.fixture(scope="module")
def planted(log_file):
    rows = [(f"odd{n}", item, t) for n, x in enumerate(ODD) for t, item in enumerate(x * 15)]
    return pd.concat([pd.read_csv(log_file), pd.DataFrame(rows, columns=["user", "item", "time"])])


def odd_chances(summary):
    """Leaves out the places where the ring itself, or a repeat, leads to the odd item."""
    chances, number, found = summary.distributions(), summary.vocabulary.index, []
    for a, b in ODD:
        near = torch.tensor([number(f"i{int(b[1:]) - n}") for n in range(7)])
        places = (summary.tokens == number(a)) & (torch.isin(summary.tokens, near).cumsum(1) == 0)
        found.append(float(chances[places][:, number(b)].max()))
    return found


def test_what_one_user_repeats_reaches_the_labels_only_without_the_bound(planted, monkeypatch):
    options = {"workers": 1, "teacher_steps": 60}
    free = farzi.distill(planted, slack=math.inf, teacher_count=1, **options)
    assert free.manifest.privacy.mode == "none" and np.median(odd_chances(free)) > 0.04
    bounded = farzi.distill(planted, **options)
    assert bounded.manifest.privacy.mode == "bounded"
    assert max(odd_chances(bounded)) < 0.03 and np.median(odd_chances(bounded)) < 0.002
    # A large summary is fitted in batches, on sampled candidates.
    monkeypatch.setattr(polishing, "DENSE_ELEMENTS", 1)
    monkeypatch.setattr(polishing, "SAMPLED_FROM", 1)
    monkeypatch.setattr(polishing, "FEW_CANDIDATES", 20)
    assert np.median(odd_chances(farzi.distill(planted, **options))) < 0.01


def test_each_user_is_left_out_of_one_fold_and_a_bot_weighs_little():
    dataset = dataset_of([[1, 2, 3, 4, 5, 6]] * 300 + [[1, 2] * 5000])
    kept = np.array([without(dataset, Fold(n, 4)).train_end > 0 for n in range(4)])
    assert (kept.sum(axis=0) == 3).all()
    own = without(dataset, Fold(int(kept[:, -1].argmax()), 4))
    windows = WindowSampler(training_events(own), 50, own.weights).draw(
        5000, np.random.default_rng(0)
    )
    assert 0 < windows.counts[windows.sequences == 300].sum() / windows.counts.sum() < 0.03


@pytest.mark.parametrize("slack", [0.0, 1.0, None])
def test_the_cap_is_the_same_for_models_with_linear_heads_and_without(slack):
    torch.manual_seed(0)
    members = [
        LinearLogits(0.3 * torch.randn(7, width), None, torch.randn(9, width)) for width in (2, 3)
    ]
    first, second = (each.dense().log_softmax(1) for each in members)
    cap = first.minimum(second) + (math.inf if slack is None else slack)
    wanted = (0.25 * first + 0.75 * second).minimum(cap).softmax(1)
    for given in (members, [members[0], DenseLogits(second, None)]):
        torch.testing.assert_close(mean_logits(given, [1, 3], slack).dense().softmax(1), wanted)


def test_what_teachers_barely_share_is_not_blown_up():
    logits = torch.full((2, 1, 100), -20.0)
    logits[0, 0, 0], logits[1, 0, 1], logits[1, 0, 0] = 0, 0, -7
    capped = mean_logits([DenseLogits(each, None) for each in logits], [1, 1], 0.0)
    assert capped.dense().softmax(1)[0, 0] < 0.02


@pytest.mark.parametrize(("ordered", "width"), [(False, 16), (True, 64)])
def test_long_histories_get_narrow_teachers_unless_that_costs(ordered, width):
    random = np.random.default_rng(0)
    ring = [(random.integers(400) + np.arange(40)) % 400 for _ in range(150)]
    log = ring if ordered else random.integers(300, size=(150, 40))
    options = {"teacher_count": 2, "teacher_steps": 40, "workers": 1, "method": "soft-label"}
    summary = farzi.distill([[*map(str, each)] for each in log], "10x4", **options)
    assert [each.width for each in summary.manifest.teachers] == [width] * 2


def test_what_cannot_be_bounded_is_said(log_file, tmp_path):
    said, trained = [], own_models.trained(own_models.Plain, log_file)
    options = {"method": "soft-label", "numbering": own_models.NUMBERING, "workers": 1}
    summary = farzi.distill(log_file, "10x6", teacher=trained, notify=said.append, **options)
    assert any("trained cannot be bounded" in line for line in said)
    real = farzi.distill(log_file, "10x6", inputs="real", teacher_steps=5, **options)
    for each in (summary, real):
        farzi.save_summary(each, tmp_path / "s")
        assert "is not bounded" in CliRunner().invoke(app, ["inspect", str(tmp_path / "s")]).stdout
