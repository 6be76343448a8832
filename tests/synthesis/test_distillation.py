import pickle
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from farzi import Architecture, FarziError, Recipe, Refinement, StudentRecipe
from farzi.config.distillation import Distillation
from farzi.data.dataset import spans
from farzi.distillation.labels import factor
from farzi.method import _objective
from farzi.refine import objectives
from farzi.refine.refinement import outer_loop
from farzi.runtime.progress import silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.metrics import Check
from farzi.teachers.ensemble import Ensemble
from farzi.teachers.knowledge import Knowledge
from farzi.training.batches import SummaryBatches
from farzi.training.tuning import Option
from tests.support import distilled, factory_of, outcome_of_student, teachers_of

CPU = torch.device("cpu")


def settings(method, size="4x8", rank=16, start="teachers", **refinement):
    options = {"steps": 6, "window": 2, "real_events": 160, "checks": 2, **refinement}
    return Distillation(
        method,
        size,
        rank=rank,
        start=start,
        recipe=StudentRecipe(steps=30, context=25),
        refinement=Refinement(**options),
    )


def student_scores(dataset, summary):
    student = factory_of(Architecture(width=16), dataset.vocabulary_size, 50)
    options = [Option(summary, summary.recipe)]
    outcome = outcome_of_student(dataset, student, options)
    return outcome.scores["recipe"]["test"]


def start_and_objective(dataset, teachers, chosen):
    start, _ = distilled(dataset, teachers, chosen.unrefined())
    kind = _objective(SimpleNamespace(settings=chosen, knowledge=Knowledge.of(dataset, teachers)))
    return start, kind(dataset, Ensemble(teachers, CPU), [teachers[0].factory], chosen)


def looped(start, objective, validate, metric="mrr"):
    env = SimpleNamespace(validation=SimpleNamespace(metric=metric), snapshot=Snapshot())
    env.progress = silent
    return outer_loop(env, start, objective, validate)


def last_summary(dataset, teachers, chosen):
    """Refines, with a validation score that always rises."""
    start, objective = start_and_objective(dataset, teachers, chosen)
    scores = (Check(value, 0) for value in range(1, 100))
    return start, *looped(start, objective, lambda _: next(scores))


def test_at_full_rank_the_start_is_the_teachers_mean_log_probability(dataset, teachers):
    summary, _ = distilled(
        dataset,
        teachers,
        replace(settings("soft-label", rank=32), temperature=2.0, precision="float32"),
    )
    logs = []
    for teacher in teachers:
        model = teacher.model(CPU).module.eval()
        logs.append(
            (model(model.embedding[summary.tokens]) @ model.embedding.T).log_softmax(dim=-1)
        )
    torch.testing.assert_close(
        summary.distributions(), (sum(logs) / 2).softmax(dim=-1), atol=1e-5, rtol=1e-3
    )


def test_a_higher_rank_fits_better():
    hidden, embedding = torch.randn(50, 12), 0.3 * torch.randn(40, 12)
    truth = (hidden @ embedding.T).softmax(dim=-1)
    errors = [
        (torch.matmul(*factor(hidden, embedding, rank)).softmax(dim=-1) - truth).abs().sum()
        for rank in (2, 6, 12)
    ]
    assert errors[0] > errors[1] > 100 * errors[2]


@pytest.mark.parametrize(
    ("method", "start"),
    [("farzi", "teachers"), ("farzi-labelled", "teachers"), ("farzi-labelled", "random")],
)
def test_refinement_trains_better_students_than_its_start(dataset, teachers, method, start):
    chosen = settings(method, start=start, steps=20, window=10, lr=0.03, real_events=400)
    before, after, _ = last_summary(dataset, teachers, chosen)
    losses = [
        student_scores(dataset, summary).value("cross_entropy") for summary in (before, after)
    ]
    assert losses[1] < losses[0] - 0.03


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dc", {}),
        ("mm", {"targets": "events"}),
        ("mtt", {}),
        ("farzi", {"starts_from": "teachers"}),
    ],
)
def test_every_objective_runs_and_falls_along_its_gradient(
    dataset, teachers, method, options, optimizer
):
    chosen = settings(method, optimizer=optimizer, window=1 if method == "dc" else 2, **options)
    start, refined, history = last_summary(dataset, teachers, chosen)
    assert not history.skipped
    assert not torch.equal(refined.latent, start.latent)
    _, objective = start_and_objective(dataset, teachers, chosen)
    objective._pooled_student(SummaryBatches.of(start, start.recipe, unrolled=True), 0)

    def loss(latent):
        torch.manual_seed(0)
        batches = SummaryBatches.of(
            replace(start, latent=latent, decoder=start.decoder), start.recipe, unrolled=True
        )
        return deepcopy(objective).loss(batches, 0)

    latent = start.latent.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(latent), latent)
    step = 0.01 * gradient / gradient.norm()
    assert loss(start.latent - step) < loss(start.latent) < loss(start.latent + step)


def test_the_best_summary_by_validation_is_kept(dataset, teachers):
    (start, objective) = start_and_objective(dataset, teachers, settings("farzi", checks=3))
    seen = []

    def validate(summary):
        seen.append(summary)
        return Check([5, 2, 4, 3][len(seen) - 1], 0)

    best, history = looped(start, objective, validate, "perplexity")
    assert (history.check_steps, history.best_step) == ([0, 2, 4, 6], 2)
    assert [torch.equal(best.latent, summary.latent) for summary in seen] == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("broken", "taken"), [({1, 3}, 10), (set(range(2, 99)), 7)])
def test_steps_that_are_not_finite_are_skipped_and_then_stop_the_run(
    dataset, teachers, monkeypatch, broken, taken
):
    sound = objectives.StudentWindows.loss
    monkeypatch.setattr(
        objectives.StudentWindows,
        "loss",
        lambda self, batches, step: sound(self, batches, step) * (np.nan if step in broken else 1),
    )
    summary, history = distilled(dataset, teachers, settings("farzi", steps=10))
    assert summary.latent.isfinite().all()
    assert (len(history.norms), history.skipped) == (taken, len(broken & set(range(taken))))
    assert ("inner_lr" in (history.warning or "")) == (taken < 10)


@pytest.mark.parametrize(("part", "reaches_checks"), [("test", False), ("validation", True)])
def test_held_out_events_reach_no_gradient_and_test_events_no_choice(dataset, part, reaches_checks):
    tokens, (start, end) = dataset.corpus.tokens.copy(), dataset.targets[part]
    held = spans(dataset.corpus.offsets[:-1] + start, end - start)[1]
    tokens[held] = (tokens[held] + 17) % 60
    runs, chosen = [], settings("farzi-labelled", size="130x8", steps=2)
    for each in (dataset, replace(dataset, corpus=replace(dataset.corpus, tokens=tokens))):
        (teacher,) = teachers_of(each, Architecture(width=8), Recipe(steps=10, context=8), checks=1)
        runs.append((teacher.trajectory, *distilled(each, [teacher], chosen)))
    (one, summary, history), (other, second, again) = runs
    torch.testing.assert_close(one.checkpoints, other.checkpoints, rtol=0, atol=0)
    assert (history.losses, history.norms) == (again.losses, again.norms)
    assert torch.equal(summary.tokens, second.tokens)
    assert (one.curve != other.curve) == reaches_checks
    assert (history.check_values != again.check_values) == reaches_checks


class Killed(Exception):
    pass


def killed_after(share):
    def progress(done):
        if done >= share:
            raise Killed

    return progress


def test_a_stopped_distillation_resumes_to_the_same_tensors(dataset, teachers, tmp_path):
    chosen = replace(
        settings("farzi", steps=12, lr=0.03), recipe=StudentRecipe(steps=16, batch_events=16)
    )
    whole, history = distilled(dataset, teachers, chosen)
    snapshot, reported = Snapshot(tmp_path / "state", 0), []
    with pytest.raises(Killed):
        distilled(dataset, teachers, chosen, progress=killed_after(0.75), snapshot=snapshot)
    resumed, again = distilled(
        dataset, teachers, chosen, progress=reported.append, snapshot=snapshot
    )
    assert (len({share for share in reported if share > 0.5}), again.losses) == (6, history.losses)
    assert torch.equal(resumed.latent, whole.latent)


def test_a_stopped_teacher_resumes_to_the_same_tensors(dataset, teachers, tmp_path):
    whole, reported = teachers[0].trajectory, []
    train = partial(teachers_of, dataset, whole.architecture, whole.recipe, checks=3)
    with pytest.raises(Killed):
        train(snapshot=Snapshot(tmp_path / "state", 0), progress=killed_after(0.5))
    (resumed,) = train(snapshot=Snapshot(tmp_path / "state", 0), progress=reported.append)
    assert min(reported) > 0.5
    torch.testing.assert_close(resumed.trajectory.checkpoints, whole.checkpoints, rtol=0, atol=0)


def test_a_teacher_is_no_larger_on_its_way_between_processes(teachers):
    run = teachers[0].trajectory
    held = sum(weight.nbytes for checkpoint in run.checkpoints for weight in checkpoint.values())
    assert len(pickle.dumps(run)) < 2 * held


def test_a_teacher_that_diverges_is_refused(dataset):
    with pytest.raises(FarziError, match="diverged"):
        teachers_of(dataset, Architecture(width=8), Recipe(steps=20, lr=1e30, context=8))


@pytest.mark.parametrize("method", ["farzi-labelled", "dc"])
def test_no_recurrence_is_differentiated_with_cudnn_outside_training(dataset, monkeypatch, method):
    """On a GPU, cuDNN would refuse that."""
    teachers = teachers_of(dataset, Architecture("gru", 8), Recipe(steps=2, context=8))
    forward, with_cudnn = torch.nn.GRU.forward, set()

    def note(layer, inputs):
        if torch.is_grad_enabled() and not layer.training:
            with_cudnn.add(torch.backends.cudnn.enabled)
        return forward(layer, inputs)

    monkeypatch.setattr(torch.nn.GRU, "forward", note)
    distilled(dataset, teachers, settings(method, steps=1))
    assert with_cudnn == {False}


def test_tied_rows_of_two(dataset, teachers):
    summary, history = distilled(dataset, teachers, settings("farzi", "30x2", steps=2))
    assert (summary.recipe.context, history.skipped, len(history.losses)) == (1, 0, 2)


@pytest.mark.parametrize("method", ["farzi", "farzi-labelled"])
@pytest.mark.parametrize(
    ("size", "recipe"),
    [("3x14", {"context": 5}), ("130x4", {}), ("2x40", {}), ("4x8", {"candidates": 20})],
)
def test_unusual_shapes_and_the_sampled_head(dataset, teachers, method, size, recipe):
    summary, history = distilled(
        dataset,
        teachers,
        replace(settings(method, size, steps=2), recipe=StudentRecipe(steps=30, **recipe)),
    )
    assert (str(summary.size), history.skipped) == (size, 0)
    assert student_scores(dataset, summary).value("auc") > 0.55


def test_rows_hold_the_summarys_positions(dataset, teachers):
    summary, _ = distilled(dataset, teachers, settings("soft-label", "3x14"))
    rows = summary.in_rows(5)
    assert (tuple(rows.size), rows.lengths.tolist()) == ((9, 5), [5, 5, 4] * 3)
    assert torch.equal(rows.tokens[4], summary.tokens[1, 5:10])
    assert torch.equal(rows.latent[5, :4], summary.latent[1, 10:])


def test_teachers_too_short_for_their_checkpoints_to_be_used(dataset, teachers):
    with pytest.raises(FarziError, match="Raise their context to 13"):
        distilled(dataset, teachers, settings("mtt", "2x14"))
