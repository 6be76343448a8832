"""Generated inputs: what they cover, how they repeat, and that they copy nothing."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import farzi
from farzi import Filters, Reading, Recipe, Split
from farzi.config.distillation import Distillation
from farzi.data.sizes import Size
from farzi.distillation.copies import RealRows, chance_matches, copied_share, originality
from farzi.distillation.inputs import token_quotas, write_inputs
from farzi.jobs.environment import Environment
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.teachers.ensemble import Ensemble, history_used
from farzi.teachers.knowledge import Knowledge
from tests.support import ingested, teachers_of

QUICK = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 60, "workers": 1}


def dataset_of(rows):
    table = pd.DataFrame([(u, item) for u, row in enumerate(rows) for item in row])
    return ingested(
        table.set_axis(["user", "item"], axis=1),
        Reading(),
        Filters(),
        Split("last-event"),
        notify=str,
    )


def ensemble_of(dataset, steps=40, name="gru4rec"):
    recipe = Recipe(steps, 0.02, batch_events=400, context=16)
    return Ensemble(teachers_of(dataset, farzi.Architecture(name, dropout=0), recipe), CPU)


def generate_inputs(dataset, teachers, size, length, seed):
    settings = Distillation("soft-label", str(size), seed=seed).in_rows(length)
    env, knowledge = Environment(dataset, True), Knowledge.of(dataset, [])
    return write_inputs(env, knowledge, teachers, settings).numpy()


def runs_of(rows, length):
    return [tuple(row[n : n + length]) for row in rows for n in range(len(row) - length + 1)]


def training_rows(dataset):
    return [dataset.corpus.sequence(n)[:end].tolist() for n, end in enumerate(dataset.train_end)]


def shop(repeats):
    """600 visits to 300 items of very unequal popularity."""
    random, rows = np.random.default_rng(0), []
    chances = 1 / np.arange(1, 301) / (1 / np.arange(1, 301)).sum()
    for _ in range(600):
        row = random.choice(300, 10, replace=False, p=chances)
        for place in np.flatnonzero(random.random(9) < repeats) + 1:
            row[place] = row[random.integers(place)]
        rows.append(row)
    return dataset_of(rows)


@pytest.mark.parametrize("repeats", [0, 0.3])
def test_rows_cover_the_catalogue_and_repeat_as_the_log_does(repeats):
    dataset = shop(repeats)
    teachers = ensemble_of(dataset)
    rows = generate_inputs(dataset, teachers, Size(120, 6), 6, 0)
    assert len(np.unique(rows)) == dataset.vocabulary_size
    rate, real = (
        np.mean([row[n] in row[:n] for row in each for n in range(1, 6)])
        for each in (rows, runs_of(training_rows(dataset), 6))
    )
    assert rate == pytest.approx(real, rel=0.2)
    assert np.array_equal(rows, generate_inputs(dataset, teachers, Size(120, 6), 6, 0))
    assert not np.array_equal(rows, generate_inputs(dataset, teachers, Size(120, 6), 6, 1))

    few = generate_inputs(dataset, teachers, Size(5, 13), 5, 0)
    assert few.shape == (5, 13)
    assert set(np.argsort(-dataset.train_counts)[:25]) <= set(few.ravel())


@given(st.lists(st.integers(0, 1000), min_size=2).filter(any), st.integers(1, 500), st.booleans())
def test_quotas_fill_the_places_from_the_most_useful_token_down(counts, places, text):
    shares = np.array(counts) / sum(counts)
    quotas = token_quotas(shares, places, text)
    assert quotas.sum() == places
    assert quotas[np.argsort(-shares, kind="stable")[: places // 2 if text else places]].all()


def test_rows_follow_the_teachers(dataset, teachers):
    rows = generate_inputs(dataset, Ensemble(teachers, CPU), Size(100, 5), 5, 0)
    items = np.array([int(name[1:]) for name in dataset.corpus.vocabulary])[rows]
    assert np.isin(np.diff(items) % 60, [1, 2, 3]).mean() > 0.5  # Chance is 0.05.


@pytest.mark.parametrize("length", [4, 12, 24])
def test_no_run_of_eight_is_real_even_where_the_teachers_know_them_all(length):
    dataset = dataset_of([(start + np.arange(20)) % 40 for start in range(80)])
    rows = generate_inputs(dataset, ensemble_of(dataset, 100), Size(40, 24), length, 0)
    real = training_rows(dataset)
    assert not set(runs_of(rows.tolist(), 8)) & set(runs_of(real, 8))
    assert set(runs_of(rows.tolist(), 4)) & set(runs_of(real, 4))


def test_where_every_run_is_real_the_summary_does_not_claim_to_hold_none():
    coins = np.random.default_rng(0).integers(2, size=9000)
    log = pd.DataFrame({"user": np.arange(9000) // 30, "item": coins})
    known = farzi.distill(log, "4x16", **QUICK).manifest
    assert known.copied == 0.75  # The first row of each four ends no run of eight.
    assert "75.0% of its rows copy" in originality(known)


@given(st.lists(st.lists(st.integers(0, 2), min_size=3, max_size=9), min_size=2, max_size=6))
def test_a_short_row_is_a_copy_if_one_user_alone_has_it(rows):
    dataset = dataset_of(rows := [*rows, [0, 1, 2, 0, 1], [2, 1, 0, 0, 0]])
    every, training = np.indices((3, 3, 3)).reshape(3, -1).T, training_rows(dataset)
    wanted = [
        sum(tuple(row) in runs_of([each], 3) for each in training) == 1
        or 1 in (rows.count(row), [*map(list, training)].count(row))
        for row in every.tolist()
    ]
    assert RealRows(dataset, 3).copy_ends(every)[:, 2].tolist() == wanted


def test_copies_and_chance_matches_agree_with_a_plain_count(log_file, dataset):
    real, recipe = training_rows(dataset), farzi.StudentRecipe(context=5)
    summary = farzi.distill(log_file, "20x10", inputs="real", **QUICK)
    known = set(runs_of(real, 8))
    copied = np.mean([run in known for run in runs_of(summary.tokens.tolist(), 8)])
    assert copied_share(dataset, summary) == summary.provenance["copied"] == copied == 1
    assert "real sequences" in originality(summary.manifest)

    summary = farzi.distill(log_file, "40x5", recipe=recipe, **QUICK)
    found, own = chance_matches(dataset, summary), [set(runs_of([row], 5)) for row in real]
    matched = np.mean([tuple(row) in set().union(*own) for row in summary.tokens.tolist()])
    held_out = [
        any(run in other for other in own if other is not mine)
        for row, mine in zip(real, own, strict=True)
        for run in runs_of([row], 5)
    ]
    assert (found.length, found.summary, copied_share(dataset, summary)) == (5, matched, 0)
    assert found.held_out == pytest.approx(np.mean(held_out), abs=0.02)


def test_rows_are_as_long_as_the_history_that_the_teachers_use():
    random, used = np.random.default_rng(0), {}
    for lag in (1, 7):
        rows = random.integers(12, size=(400, 24))
        for place in range(lag, 24):
            rows[:, place] = (rows[:, place - lag] + random.integers(1, 3, size=400)) % 12
        dataset = dataset_of(rows)
        teachers = ensemble_of(dataset, 200, "fmlp")
        validation = Evaluator.for_checks(dataset, False, CPU)
        used[lag] = history_used(teachers, validation, validation.check(teachers))
    assert used[1] == 4
    assert 7 <= used[7] <= 12


def test_text_is_generated_too(tmp_path):
    random = np.random.default_rng(0)
    words = [[f"{kind}{n}" for n in range(6)] for kind in "abcdefghi"]
    lines = [" ".join(map(random.choice, words)) for _ in range(300)]
    (tmp_path / "prose.txt").write_text("\n".join(lines))
    options = {"reading": Reading(format="text"), "recipe": farzi.StudentRecipe(context=10)}
    summary = farzi.distill(tmp_path / "prose.txt", "30x10", **options, **QUICK)
    assert (summary.tokens[:, 0] == summary.special_tokens["boundary"]).all()
    assert (len(summary.input_tokens()), summary.provenance["copied"]) == (55, 0)
    kinds = np.array([name[0] for name in summary.token_names()])[summary.tokens[:, 1:]]
    assert (kinds == [*"abcdefghi"]).mean() > 0.7
    assert torch.isfinite(summary.distributions()).all()
