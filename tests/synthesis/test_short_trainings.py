"""Refinement through a student's whole training, and when refinement stops."""

from dataclasses import replace

import pytest
import torch

import farzi
from farzi import FarziError, Recipe, Refinement, StudentRecipe
from farzi.config.distillation import Distillation
from farzi.refine.gains import described
from farzi.refine.inner import InnerStudent
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Check
from farzi.teachers.ensemble import Ensemble
from farzi.training.batches import SummaryBatches
from tests.support import distilled
from tests.synthesis.test_distillation import CPU, looped, start_and_objective
from tests.test_cli import output_of

QUICK = {"teacher_count": 1, "teacher_steps": 80, "workers": 1}


def test_the_stored_recipe_is_the_one_that_refinement_differentiates(summary, teachers, tmp_path):
    recipe = Recipe(12, 0.03, "short", 0.0, context=10, dropout_scale=0.0)
    farzi.save_summary(replace(summary, recipe=recipe), tmp_path / "s")
    models = [teachers[0].factory.build(10, 0, CPU, 0.0) for _ in range(3)]
    unrolled = InnerStudent(models[0], recipe, 0, {})
    unrolled.train(SummaryBatches.of(summary, recipe, unrolled=True), recipe.steps)
    farzi.train(models[1].module, tmp_path / "s")
    torch.testing.assert_close(models[1].state_dict(), unrolled.weights, atol=1e-3, rtol=0)

    module, rows = models[2].module, farzi.SummaryDataset(tmp_path / "s")
    optimizer = torch.optim.AdamW(module.parameters(), betas=(0.8, 0.95), weight_decay=0)
    inputs, targets = torch.utils.data.default_collate([*rows])
    for quarters in [1, 2, 3, 4, 4, 4, 4, 10 / 3, 8 / 3, 2, 4 / 3, 2 / 3]:
        optimizer.param_groups[0]["lr"] = 0.03 * quarters / 4
        optimizer.zero_grad()
        logits = module(module.embedding[inputs]) @ module.embedding.T
        farzi.summary_loss(logits, targets).backward()
        optimizer.step()
    torch.testing.assert_close(models[2].state_dict(), unrolled.weights, atol=1e-3, rtol=0)


# On so simple a log, the teachers' labels and their pairs leave refinement only noise to gain.
WEAK_STARTS = {
    "farzi-labelled": {"start": "random", "refinement": Refinement(40, 0.2)},
    "farzi": {"recipe": StudentRecipe(context=25), "refinement": Refinement(40, 0.05)},
}


@pytest.mark.parametrize("method", WEAK_STARTS)
def test_a_short_training_gains_and_so_do_others(log_file, method):
    said, settings = [], {"student_steps": 5, **WEAK_STARTS[method], **QUICK}
    summary = farzi.distill(log_file, "12x10", method=method, notify=said.append, **settings)
    gains = summary.provenance["refinement"]
    assert (summary.recipe.steps, gains["students"]) == (5, ["sasrec", "untied-transformer"])
    for trial in "own", "unseen_student", "stock_optimizer":
        assert gains[trial]["refined"] > gains[trial]["start"] + 1
    assert "gru, which it never saw" in " ".join(said)


@pytest.mark.parametrize(("most", "taken"), [(128_000, [4, 16]), (40, [15, 5]), (3, [19, 1])])
def test_only_the_end_of_a_long_training_is_differentiated(
    dataset, teachers, monkeypatch, most, taken
):
    monkeypatch.setattr("farzi.config.distillation._MOST_DIFFERENTIATED", most)
    calls, train = [], InnerStudent.train

    def noted(student, batches, steps):
        calls.append((steps, torch.is_grad_enabled()))
        return train(student, batches, steps)

    monkeypatch.setattr(InnerStudent, "train", noted)
    chosen = Distillation(size="2x4", student_steps=20, refinement=Refinement(real_events=20))
    start, objective = start_and_objective(dataset, teachers, chosen)
    objective.loss(SummaryBatches.of(start, objective.recipe, unrolled=True), 0)
    assert calls == [(taken[0], False), (taken[1], True)]


@pytest.mark.parametrize(
    ("steps", "given", "rate"),
    [(100, None, 0.02), (200, None, 0.01), (5000, None, 0.005), (5000, 0.03, 0.03)],
)
def test_a_long_training_has_a_lower_outer_rate(steps, given, rate):
    settings = Distillation(size="80x50", student_steps=steps, refinement=Refinement(lr=given))
    assert settings.outer_loop(100).lr == rate


def test_the_users_own_student_is_the_one_refined_for(log_file, tmp_path):
    options = "--student-steps", 5, "--student", "tests.own_models:Plain", "--outer-steps", 2
    quick = "--teacher-count", 1, "--teacher-steps", 80, "--workers", 1
    facts = output_of("distill", log_file, "--out", tmp_path / "s", *options, *quick)
    assert facts["refinement"]["students"] == ["tests.own_models:Plain"]
    assert farzi.load_summary(tmp_path / "s").recipe.steps == 5


@pytest.mark.parametrize(
    ("steps", "values", "checked", "best"),
    [
        (None, [5, 4, 6], [0, 20], 0),
        (None, [5, 6, 5, 7, 9], [0, 20, 40, 60], 60),
        (None, [5, 6, 7, 8, 9], [0, 20, 40, 60, 80], 80),
        (8, [5, 4, 4, 4, 4], [0, 2, 4, 6, 8], 0),
    ],
)
def test_only_an_open_number_of_steps_ends_when_validation_stops_rising(
    dataset, teachers, steps, values, checked, best
):
    refinement = Refinement(steps, window=1, real_events=20)
    chosen = Distillation(size="2x4", recipe=StudentRecipe(steps=6), refinement=refinement)
    start, objective = start_and_objective(dataset, teachers, chosen)
    scores = (Check(value, 0) for value in values)
    _, history = looped(start, objective, lambda _: next(scores))
    assert (history.check_steps, history.best_step) == (checked, best)
    assert len(history.losses) == checked[-1]


@pytest.mark.parametrize(
    ("behind", "given", "refined"),
    [
        (Check(0.995, 0.02), {}, False),
        (Check(1.05, -0.1), {}, False),
        (Check(0.98, 0.0), {}, True),
        (Check(1.0, 0.05), {}, True),
        (Check(1.0, 0.0), {"steps": 1}, True),
        (Check(1.0, 0.0), {"targets": "events"}, True),
    ],
)
def test_a_start_that_teaches_as_well_as_the_teachers_is_not_refined(
    dataset, teachers, monkeypatch, behind, given, refined
):
    validation = Evaluator.for_checks(dataset, False, CPU)
    scores = validation.score(Ensemble(teachers, CPU))
    value, loss = scores.value(validation.metric), scores.value("cross_entropy")
    check = Check(behind.value * value, behind.loss + loss)
    monkeypatch.setattr("farzi.refine.refinement.validated", lambda *_: check)
    refinement = Refinement(real_events=20, checks=320, **given)
    settings = Distillation(size="2x4", student_steps=2, refinement=refinement)
    summary, history = distilled(dataset, teachers, settings, masked=False)
    assert bool(history.norms) == refined
    assert ("is not refined" in described(summary.provenance["refinement"], 0)) != refined


@pytest.mark.parametrize(
    ("given", "scores", "kept"),
    [
        (None, {25: 10, 10: 12, 6: 11, 3: 9}, 10),
        (None, {25: 10, 10: 9, 6: 8, 3: 12}, 3),
        (None, {25: 10, 10: 10, 6: 10, 3: 10}, 25),
        (25, {}, 25),
    ],
)
def test_validation_chooses_the_rows_unless_they_are_given(
    log_file, monkeypatch, given, scores, kept
):
    monkeypatch.setattr("farzi.distillation.drafts.history_used", lambda *_: 25)
    monkeypatch.setattr(
        "farzi.refine.drafts.validated", lambda *given: Check(scores[given[2].recipe.context], 0)
    )
    said, settings = [], {"student_steps": 5, "recipe": StudentRecipe(context=given), **QUICK}
    summary = farzi.distill(log_file, "2x50", method="soft-label", notify=said.append, **settings)
    assert summary.recipe.context == kept
    assert (f"rows of {kept} events." in " ".join(said)) == (given is None)


def test_two_numbers_of_steps_are_refused():
    with pytest.raises(FarziError, match="cannot go with another recipe"):
        Distillation(student_steps=5, recipe=StudentRecipe(steps=6))
