"""Any module as a teacher or a student, named in each way, and the mistakes that are refused."""

import copy
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import farzi
from farzi.evaluation.verdict import BASELINES
from tests import own_models
from tests.own_models import NUMBERING, SOUND, Plain, trained
from tests.support import factory_of
from tests.test_cli import output_of, run

REFINEMENT = farzi.Refinement(steps=2, window=2, real_events=100, checks=1)
distill = partial(
    farzi.distill,
    recipe=farzi.StudentRecipe(steps=30),
    teacher_steps=40,
    workers=1,
    precision="float32",
)


def described(module):
    modes = [layer.training for layer in module.modules()]
    flags = [(each.requires_grad, each.grad is None) for each in module.parameters()]
    return repr(module), modes, flags, {k: v.tolist() for k, v in module.state_dict().items()}


@pytest.mark.parametrize(
    ("make", "head", "mixes", "longest"),
    [
        (Plain, True, True, None),
        (own_models.Tied, True, True, None),
        (own_models.Wrapped, True, True, None),
        (own_models.Normalised, True, True, None),
        (own_models.Attending, True, True, 6),
        (own_models.Padded, False, True, None),
        (own_models.Capped, False, True, None),
        (own_models.Indexing, False, False, None),
    ],
)
@pytest.mark.parametrize("tokens", [own_models.WIDTH, 40], ids=["as many as its width", "more"])
def test_a_modules_abilities_are_found(make, head, mixes, longest, tokens):
    found = factory_of(make, tokens, 50).abilities
    assert (found.head is not None, found.reads_distributions, found.longest) == (
        head,
        mixes,
        longest,
    )


def test_a_teacher_with_no_linear_head_labels_a_block_of_rows_at_a_time(log_file, monkeypatch):
    options = {"teacher": trained(own_models.Capped, log_file), "numbering": NUMBERING, "rank": 60}
    whole = distill(log_file, "300x6", method="soft-label", **options)
    monkeypatch.setattr("farzi.distillation.labels.DENSE_ELEMENTS", 0)
    in_blocks = distill(log_file, "300x6", method="soft-label", **options)
    assert not torch.equal(in_blocks.latent, whole.latent)
    torch.testing.assert_close(in_blocks.distributions(), whole.distributions(), atol=0.01, rtol=0)


@pytest.mark.parametrize("make", SOUND)
def test_a_trained_module_labels_a_summary_and_is_left_as_it_was(log_file, make):
    teacher, messages = trained(make, log_file), []
    before = described(teacher)
    options = {"teacher": teacher, "numbering": NUMBERING, "notify": messages.append}
    recipe = farzi.StudentRecipe(context=6)
    summary = distill(log_file, "12x6", method="soft-label", rank=60, recipe=recipe, **options)
    assert described(teacher) == before
    assert not any("Warning" in message for message in messages)
    numbers = torch.tensor([NUMBERING[name] for name in summary.vocabulary])
    output = teacher.eval()(numbers[summary.tokens])
    wanted = getattr(output, "logits", output)[..., numbers].softmax(dim=-1).float()
    torch.testing.assert_close(summary.distributions(), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["farzi-labelled", "farzi"])
def test_teachers_of_every_kind_work_together(log_file, method):
    brought = [trained(make, log_file) for make in (own_models.Attending, own_models.Padded)]
    teachers = [*brought, "sasrec", own_models.Indexing]
    summary = distill(
        log_file,
        "20x10",
        method=method,
        teacher=teachers,
        numbering=NUMBERING,
        teacher_count=2,
        refinement=REFINEMENT,
    )
    assert (len(summary.provenance["teachers"]), len(summary.provenance["brought_teachers"])) == (
        6,
        2,
    )
    assert summary.provenance["teachers_validation"]["ndcg_at_100"] > 60  # Chance is about 30.


@pytest.mark.parametrize("method", ["farzi-labelled", "farzi", "mtt"])
@pytest.mark.parametrize(
    "make", [own_models.Normalised, own_models.Frozen, own_models.Padded, own_models.Attending]
)
def test_farzi_trains_a_users_class_as_the_teacher_and_refines_with_it(log_file, make, method):
    options = {"teacher": make, "numbering": NUMBERING, "teacher_count": 1}
    summary = distill(log_file, "10x6", method=method, refinement=REFINEMENT, **options)
    assert summary.provenance["brought_teachers"] == []
    assert summary.provenance["teachers_validation"]["ndcg_at_100"] > 45


@pytest.mark.parametrize("make", [own_models.Padded, own_models.Normalised, own_models.Attending])
def test_a_users_module_is_a_student(summary, log_file, make):
    summary = replace(summary, recipe=replace(summary.recipe, steps=40))
    result = farzi.evaluate(summary, log_file, student=make, numbering=NUMBERING, workers=1)
    assert result["student"] == f"tests.own_models:{make.__name__}"
    assert 0.8 < result["share"] < 1.2
    assert [*result["baselines"]] == [*BASELINES]
    assert "test events" not in result["verdict"]


def test_the_evaluation_says_when_a_teacher_or_a_student_was_trained_elsewhere(log_file):
    teacher, other = trained(Plain, log_file), trained(own_models.Tied, log_file)
    summary = distill(
        log_file, "10x10", teacher=teacher, numbering=NUMBERING, refinement=REFINEMENT
    )
    evaluate = partial(farzi.evaluate, summary, log_file, numbering=NUMBERING, workers=1)
    before, result = described(other), evaluate(student=other)
    assert described(other) == before
    assert "may have seen the test events" in result["verdict"]
    assert result["baselines"]["untouched"]["hr_at_10"] > 80
    for student in (teacher, lambda tokens: copy.deepcopy(teacher)):
        with pytest.raises(farzi.FarziError, match="weights of the summary's teacher"):
            evaluate(student=student)
    with pytest.raises(farzi.FarziError, match="trained elsewhere"):
        distill(log_file, "4x8", method="mtt", teacher=teacher, numbering=NUMBERING)


def test_a_maker_that_loads_trained_weights_is_a_trained_teacher(log_file):
    teacher, options = trained(Plain, log_file), {"method": "soft-label", "numbering": NUMBERING}
    given, made = (
        distill(log_file, "4x8", teacher=t, **options) for t in (teacher, lambda n: teacher)
    )
    assert torch.equal(given.latent, made.latent)
    assert made.provenance["brought_teachers"]


def test_a_teacher_under_the_wrong_numbering_gets_a_warning(log_file):
    messages, teacher = [], trained(Plain, log_file)
    wrong = {item: 61 - number for item, number in NUMBERING.items()}
    make = partial(distill, log_file, "4x8", method="soft-label", teacher=teacher)
    with pytest.raises(farzi.FarziError, match="its own numbering"):
        make()
    make(numbering=wrong, notify=messages.append)
    assert any("its numbering" in message for message in messages)


def changed(forward):
    return type("Changed", (Plain,), {"forward": forward})


class Remembering(Plain):
    last = None

    def forward(self, tokens):
        self.last = 1 + (self.last or 0)
        return super().forward(tokens) * self.last


def sequence_first(tokens):
    model = Plain(tokens)
    model.recurrence.batch_first = False
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (changed(lambda m, x: m.output(m.states(x))[:, -1]), r"shape \(3, 60\).*every position"),
        (changed(lambda m, x: m.output(m.states(x)).mT), r"shape \(3, 60, 7\)"),
        (changed(lambda m, x: m.states(x)), "16 logits a position"),
        (changed(lambda m, x: (m.output(m.states(x)),) * 2), "2 tensors could be its logits"),
        (changed(lambda m, x: m.output(m.states(x)).argmax(-1)), "int64"),
        (changed(lambda m, x: m.output(m.states(x)) * torch.nan), "NaN"),
        (changed(lambda m, x, lengths: None), "fails on token numbers.*lengths"),
        (changed(lambda m, x: m.output(m.states(x.flip(1)).flip(1))), "looks ahead"),
        (partial(own_models.Attending, causal=False), "looks ahead"),
        (changed(lambda m, x: m.output(m.states(x)).squeeze()), r"shape \(60,\)"),
        (changed(lambda m, x: m.output(m.states(x) + torch.ones(50, 1))), "rows of any length"),
        (sequence_first, "batch_first"),
        (Remembering, "hidden state"),
        (lambda tokens: Plain(tokens - 1), "row 59 in a table of 59"),
        (lambda tokens: Plain(tokens).requires_grad_(False), "frozen"),
        (lambda tokens: None, "gave a NoneType"),
        (lambda tokens, width: None, "Cannot make.*width"),
        (farzi.Architecture("tests.own_models:Plain", width=8), "its own width"),
        (7, "not int"),
    ],
)
@pytest.mark.parametrize("role", ["teacher", "student"])
def test_a_wrong_model_is_refused_before_any_training(summary, log_file, model, message, role):
    work = (
        partial(distill, log_file)
        if role == "teacher"
        else partial(farzi.evaluate, summary, log_file)
    )
    with pytest.raises(farzi.FarziError, match=message):
        work(**{role: model}, workers=1, progress=lambda _: pytest.fail("started"))


@pytest.mark.parametrize(
    ("numbering", "message"),
    [
        ({"i0": 1}, "lacks 59 ids"),
        ({**NUMBERING, "i0": 1.5}, "whole number"),
        ({**NUMBERING, "i0": -1}, "negative"),
        ({**NUMBERING, "i0": 61}, "row 61"),
        ([*NUMBERING], "must map"),
    ],
)
def test_a_wrong_numbering_is_refused(summary, numbering, message):
    with pytest.raises(farzi.FarziError, match=message):
        farzi.train(Plain(61), summary, numbering)


def test_models_are_named_on_the_command_line(log_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(trained(Plain, log_file).state_dict(), "weights.pt")
    Path("numbers.json").write_text(json.dumps(NUMBERING))
    Path("named_models.py").write_text(
        "import torch\nfrom tests.own_models import Plain\n"
        "model = Plain(61)\nmodel.load_state_dict(torch.load('weights.pt'))\n"
        "def load():\n    return model\n"
    )
    own = ["--numbering", "numbers.json", "--workers", 1]
    for name in ("model", "load"):
        words = ["--size", "10x5", "--method", "soft-label", "--teacher", f"named_models:{name}"]
        output_of("distill", log_file, *words, "--out", name, *own)
    assert torch.equal(farzi.load_summary("model").latent, farzi.load_summary("load").latent)
    shown = run(
        "evaluate", "load", "--data", log_file, "--student", "named_models:Plain", *own
    ).stdout
    assert "A 10x5 summary trains named_models:Plain to" in shown
    assert all(name in shown for name in [*BASELINES, "teachers", "may have seen"])


SCRIPT = """
import sys, torch, farzi

class Mine(torch.nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Embedding(tokens, 8), torch.nn.Linear(8, tokens))

    def forward(self, tokens):
        return self.layers(tokens)

options = dict(teacher_count=1, teacher_steps=60, recipe=farzi.StudentRecipe(60), workers=2)
teachers = [Mine, "__main__:Mine"]
summary = farzi.distill(sys.argv[1], "20x10", method="soft-label", teacher=teachers, **options)
print(farzi.evaluate(summary, sys.argv[1], student=lambda tokens: Mine(tokens), workers=2)["share"])
"""


@pytest.mark.slow
def test_a_class_with_no_file_as_in_a_notebook_works_in_workers(log_file):
    assert 0.7 < float(subprocess.check_output([sys.executable, "-c", SCRIPT, log_file])) < 1.3


def test_a_maker_that_no_worker_can_be_sent_runs_here(log_file):
    lock, processes = threading.Lock(), set()

    def make(tokens):
        with lock:
            processes.add(os.getpid())
            return Plain(tokens)

    options = {"teacher": make, "teacher_count": 2, "workers": 2, "cache": False}
    assert len(distill(log_file, "4x8", method="soft-label", **options).provenance["teachers"]) == 2
    assert processes == {os.getpid()}


def test_a_module_with_the_older_weight_norm_can_be_copied(log_file):
    with pytest.warns(FutureWarning):
        model = nn.Sequential(nn.Embedding(60, 8), nn.utils.weight_norm(nn.Linear(8, 60)))
    options = {"teacher": model, "numbering": {item: n - 1 for item, n in NUMBERING.items()}}
    assert distill(log_file, "4x8", method="soft-label", **options).events == 32


def test_a_scripted_module_is_trained_as_a_copy(log_file):
    def make(tokens):
        return torch.jit.script(Plain(tokens))

    summary = distill(log_file, "4x8", method="soft-label", teacher=make, teacher_count=1)
    assert summary.provenance["teachers_validation"]["ndcg_at_100"] > 45
