"""The plain loop, `farzi.train`, and what a step costs."""

import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import farzi
from farzi.data.dataset import Corpus
from farzi.data.splits import split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.models.packing import Packing, rectangles_of
from farzi.refine.inner import InnerStudent
from farzi.runtime.devices import CPU
from farzi.runtime.tensorfiles import read_tree, write_tree
from farzi.summary.recipe import LARGE_CATALOGUE
from farzi.training.batches import RealBatches, SummaryBatches
from farzi.training.loop import RowAdamW, Trainer
from tests import own_models
from tests.own_models import NUMBERING, SOUND, Plain
from tests.support import model_of


def logits_of(module, tokens):
    output = module(tokens)
    return getattr(output, "logits", output)


def generated(lengths, items):
    tokens = np.random.default_rng(0).integers(items, size=sum(lengths))
    ids, offsets = [*map(str, range(len(lengths)))], np.cumsum([0, *lengths])
    corpus = Corpus(ids, Vocabulary(map(str, range(items))), tokens, offsets)
    return split_corpus("generated", corpus, farzi.Split())


def random_summary(items, **recipe):
    torch.manual_seed(0)
    factors = torch.randn(16, 25, 4), torch.randn(4, items), torch.full((16,), 25)
    ids, tokens = [*map(str, range(items))], torch.randint(items, (16, 25))
    return farzi.Summary(*factors, tokens, 1.0, ids, recipe=farzi.Recipe(**recipe))


class Largest(TorchDispatchMode):
    """Notes the most elements that any operation computes, leaving out views and row updates."""

    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if (
            not operation.is_view
            and "index_copy_" not in str(operation)
            and "index_fill_" not in str(operation)
        ):
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor) and not tensor.is_sparse:
                    self.elements = max(self.elements, tensor.numel())
        return result


@pytest.mark.parametrize("candidates", [0, 20])
@pytest.mark.parametrize("data", ["real", "labelled", "tied"])
@pytest.mark.parametrize("source", ["sasrec", "gru", own_models.Frozen, own_models.Capped])
def test_the_plain_loop_and_unroll_take_the_same_steps(dataset, summary, source, data, candidates):
    recipe = farzi.Recipe(8, 0.02, batch_events=60, context=9, candidates=candidates)
    summary = replace(summary, tokens=summary.tokens if data == "labelled" else None)
    trained = []
    for unrolled in (False, True):
        model = model_of(source, 60, 9)
        model.module.double()
        batches = RealBatches(dataset, recipe, CPU)
        if data != "real":
            batches = SummaryBatches.of(summary.to(CPU, torch.float64), recipe, unrolled=unrolled)
        if unrolled:
            trained.append(InnerStudent(model, recipe, 3, {}).train(batches, 8))
        else:
            Trainer(model, batches, recipe, 3).train(8)
            trained.append(model.trainable())
    torch.testing.assert_close(*trained, rtol=0, atol=1e-9)
    assert not any(map(torch.equal, trained[0].values(), model.trainable().values()))


@pytest.mark.parametrize("shared", [False, True], ids=["own numbers", "shared numbers"])
@pytest.mark.parametrize("make", SOUND)
def test_train_takes_the_steps_of_the_users_own_loop(summary, make, shared):
    numbering = {**NUMBERING, "i5": NUMBERING["i6"]} if shared else NUMBERING
    summary = replace(summary, recipe=farzi.Recipe(3, 1e-3, "constant", 0.1, 1000, 5, 0, 0.0))
    torch.manual_seed(0)
    ours = make(61).double()
    outputs = logits_of(ours, torch.ones(2, 2, dtype=torch.long)).shape[-1]
    theirs = copy.deepcopy(ours)
    assert farzi.train(ours, summary, numbering, padding="right", length=5) is ours

    for layer in theirs.modules():
        layer.p = 0.0
        if isinstance(layer, nn.MultiheadAttention):
            layer.dropout = 0.0
    ((inputs, targets),) = DataLoader(
        farzi.SummaryDataset(summary, numbering, outputs, length=5), 100
    )
    optimizer = torch.optim.AdamW(theirs.parameters(), 1e-3, weight_decay=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        farzi.summary_loss(logits_of(theirs, inputs), targets.double()).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-5)


@pytest.mark.parametrize("candidates", [0, 20])
@pytest.mark.parametrize("make", SOUND)
def test_any_module_learns_from_a_summary(summary, make, candidates):
    torch.manual_seed(0)
    recipe = replace(summary.recipe, steps=100, candidates=candidates)
    model = farzi.train(make(64), summary, NUMBERING, recipe=recipe).eval()
    seen = [int(summary.vocabulary[token][1:]) for token in summary.input_tokens()]
    guesses = logits_of(model, torch.tensor([[NUMBERING[f"i{item}"]] for item in seen])).argmax(-1)
    moves = [(60 - guess - item) % 60 for item, guess in zip(seen, guesses[:, 0], strict=True)]
    assert np.isin(moves, [1, 2, 3]).mean() > (
        0.5 if make is own_models.Frozen else 0.8
    )  # Chance is 0.05.


def test_train_gives_the_modules_settings_and_the_callers_random_state_back(summary):
    model = Plain(60, dropout=0.4).eval()
    state = torch.get_rng_state()
    with torch.no_grad():
        farzi.train(model, summary, recipe=replace(summary.recipe, steps=2))
    assert (model.training, model.dropout.p, model.output.weight.grad) == (False, 0.4, None)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_module_that_diverges_gets_its_weights_back(summary):
    before = (model := Plain(60)).output.weight.clone()
    with pytest.raises(farzi.FarziError, match="lower lr"):
        farzi.train(model, summary, recipe=replace(summary.recipe, steps=20, lr=1e30))
    assert torch.equal(model.output.weight, before)


def test_a_tied_summary_needs_a_module_with_embeddings(summary):
    tied, model = replace(summary, tokens=None), own_models.Padded(61)
    before = model.embedding.weight.clone()
    farzi.train(model, tied, NUMBERING, recipe=farzi.Recipe(2, weight_decay=0))
    changed = (model.embedding.weight != before).any(dim=1)
    assert changed.nonzero()[:, 0].tolist() == [*range(1, 61)]
    with pytest.raises(farzi.FarziError, match="labelled"):
        farzi.train(own_models.Indexing(60), tied)


@pytest.mark.parametrize("make", [Plain, own_models.Tied, own_models.Wrapped])
def test_no_batch_is_held_against_the_whole_catalogue(make, monkeypatch):
    summary, results = random_summary(50_000, steps=2, batch_events=400), []
    for whole in (False, True):
        if whole:
            monkeypatch.setattr("farzi.summary.targets._BATCH_ELEMENTS", 10**9)
        torch.manual_seed(0)
        model = make(50_003)
        with Largest() as largest:
            farzi.train(model, summary)
        assert (largest.elements >= 400 * 50_000 / 3) == whole
        results.append(model.recurrence.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)


@pytest.mark.parametrize("make", [Plain, own_models.Tied])
def test_a_sampled_step_is_the_same_whether_its_targets_are_held_or_not(make, monkeypatch):
    summary, results = random_summary(5000, steps=2, batch_events=100, candidates=64), []
    for elements in (0, 10**9):
        monkeypatch.setattr("farzi.summary.targets._BATCH_ELEMENTS", elements)
        torch.manual_seed(0)
        results.append(farzi.train(make(5003), summary).recurrence.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)


@pytest.mark.parametrize("data", ["real", "summary"])
@pytest.mark.parametrize("source", ["sasrec", "gru", own_models.Tied])
def test_a_sampled_step_touches_only_its_rows_and_can_be_resumed(source, data, tmp_path):
    items, recipe = 100_000, farzi.Recipe(10, batch_events=100, context=25, candidates=64)
    batches = SummaryBatches.of(random_summary(items), recipe)
    if data == "real":
        batches = RealBatches(generated([30] * 200, items), recipe, CPU)
    whole, resumed = (Trainer(model_of(source, items, 25), batches, recipe, 0) for _ in range(2))
    whole.train(2)
    write_tree(tmp_path / "state", before := whole.state_dict())
    with Largest() as largest:
        whole.train(2)
    assert largest.elements < items / 2
    after = whole.model.state_dict()
    table = next(name for name in after if "embedding" in name)
    assert 50 < (after[table] != before["model"][table]).any(dim=1).sum() < 800
    resumed.load_state_dict(read_tree(tmp_path / "state", "state"))
    resumed.train(2)
    torch.testing.assert_close(resumed.model.state_dict(), after, rtol=0, atol=0)


def test_a_row_that_comes_up_now_and_then_ends_near_where_dense_adamw_takes_it():
    dense, rows = (nn.Parameter(torch.ones(2, 3)) for _ in range(2))
    optimizers = torch.optim.AdamW([dense], 1e-3, weight_decay=1), RowAdamW([rows], 1, 0.999)
    optimizers[1].param_groups[0]["lr"] = 1e-3
    torch.manual_seed(0)
    for step in range(1501):
        gradient = torch.stack([torch.randn(3), torch.rand(3) * (step % 150 == 100)])
        gradient[1] += 1e-9 * (step == 1500)  # This brings the second row up to date.
        dense.grad, rows.grad = gradient, gradient.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(rows, dense, rtol=0, atol=0.01)
    assert (dense[1] < 0.999**1501 - 0.03).all()


def test_a_large_catalogue_is_sampled_unless_candidates_is_given():
    log = [(user, item) for user in range(2000) for item in range(user * 11, user * 11 + 12)]
    table = {"user": [user for user, _ in log], "item": [item for _, item in log]}
    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 1, "workers": 1}
    for given, used in [(None, (1024, 1024)), (0, (0, 0))]:
        recipe = farzi.StudentRecipe(candidates=given)
        summary = farzi.distill(
            pa.table(table), "2x5", recipe=recipe, filters=farzi.Filters(min_users=1), **options
        )
        assert len(summary.vocabulary) >= LARGE_CATALOGUE
        assert (summary.recipe.candidates, summary.manifest.teacher_recipe.candidates) == used


@pytest.mark.parametrize(
    ("given", "student_steps", "stored"),
    [(None, None, "cosine"), (None, 8, "short"), ("short", None, "short"), ("cosine", 8, "cosine")],
)
def test_a_given_schedule_is_the_one_that_a_summary_stores(given, student_steps, stored):
    table = pa.table({"user": np.arange(400) // 10, "item": np.arange(400) % 23})
    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 1, "workers": 1}
    recipe = farzi.StudentRecipe(schedule=given)
    summary = farzi.distill(table, "2x5", recipe=recipe, student_steps=student_steps, **options)
    assert summary.recipe.schedule == stored


def test_packing_keeps_every_position_once_and_pads_little():
    lengths = np.random.default_rng(0).lognormal(0.7, 1, 500).astype(int).clip(1, 50)
    starts = 100 * np.arange(500)
    shapes, cells, used = Packing.of([*rectangles_of(starts, lengths, CPU)])
    wanted = [
        start + n for start, length in zip(starts, lengths, strict=True) for n in range(length)
    ]
    assert sorted(cells[used]) == wanted
    assert set(cells) == set(wanted)
    assert sum(rows * length for rows, length in shapes) == len(cells) < 1.7 * len(used)
    assert Packing.of([*rectangles_of(starts, np.full(500, 7), CPU)]).shapes == [(500, 7)]


def test_packing_changes_no_gradient(monkeypatch):
    dataset = generated(np.random.default_rng(0).lognormal(1.5, 1, 900).astype(int) + 4, 40)
    model, batches = model_of("sasrec", 40, 50), RealBatches(dataset, farzi.Recipe(), CPU)
    model.module.double().eval()
    results = []
    for call, groups in [(256, range(3, 9)), (10**9, [1])]:
        monkeypatch.setitem(farzi.models.packing._CALL_POSITIONS, "cpu", call)
        batch = batches.batch({}, 0, 0)
        assert len(batch["shapes"]) in groups
        results.append(
            torch.autograd.grad(batches.loss(model, batch), [*model.trainable().values()])
        )
    torch.testing.assert_close(*results)
