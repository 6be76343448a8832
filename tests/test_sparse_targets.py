"""Targets that list the likeliest tokens, and take the rest as one class."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import farzi
from farzi.summary.storage import file_bytes
from farzi.training.batches import SummaryBatches
from tests import own_models
from tests.support import model_of
from tests.test_storage import FORMATS, metadata_of

STORED = FORMATS / "summary-1-sparse-targets.safetensors"


def loss_and_gradient(summary, model, **changes):
    batches = SummaryBatches.of(summary, replace(summary.recipe, **changes))
    model.module.eval()
    loss = batches.loss(model, batches.batch(batches.data, 0, 0))
    return loss, torch.autograd.grad(loss, [*model.trainable().values()])


def test_with_all_tokens_but_one_listed_the_loss_is_the_dense_one(summary):
    model = model_of("gru", 60, 10)
    torch.testing.assert_close(
        loss_and_gradient(summary.sparse(1000), model), loss_and_gradient(summary, model)
    )


def test_a_model_that_agrees_with_the_list_keeps_its_own_tail():
    logits = torch.randn(1, 3, 20, generator=torch.Generator().manual_seed(0)).requires_grad_()
    probabilities, tokens = logits.detach().softmax(dim=2).topk(4)
    (gradient,) = torch.autograd.grad(farzi.summary_loss(logits, (tokens, probabilities)), logits)
    assert gradient.abs().max() < 1e-6


def test_blocks_change_no_result_and_none_holds_all_positions(summary, monkeypatch):
    class Watch(TorchDispatchMode):
        most = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            wide = (x for x in tree_leaves(result) if getattr(x, "shape", ())[-1:] == (60,))
            self.most = max([self.most, *(x.numel() // 60 for x in wide)])
            return result

    sparse, model = summary.sparse(5), model_of(farzi.Architecture("gru", 8), 60, 10)
    whole = loss_and_gradient(sparse, model)
    monkeypatch.setattr("farzi.summary.sparse._BLOCK_ELEMENTS", 60 * 30)
    with Watch() as watch:
        torch.testing.assert_close(loss_and_gradient(sparse, model), whole)
    assert watch.most == 30 < summary.events


def test_candidates_estimate_the_same_loss(summary):
    sparse, model = summary.sparse(2), model_of("sasrec", 60, 10)
    exact, _ = loss_and_gradient(sparse, model, batch_events=10)
    sampled, _ = loss_and_gradient(sparse, model, batch_events=10, candidates=20)
    assert sampled != exact
    assert sampled.item() == pytest.approx(exact.item(), rel=0.05)


def test_the_dataset_gives_whole_distributions_or_the_lists(summary):
    sparse = replace(summary.sparse(5), lengths=torch.arange(20) % 10 + 1)
    torch.testing.assert_close(sparse.distributions().sum(dim=2), torch.ones(20, 10))
    torch.testing.assert_close(sparse.distributions().amax(2), summary.distributions().amax(2))
    model = model_of(own_models.Plain, 60, 10)
    ((inputs, targets),) = DataLoader(farzi.SummaryDataset(sparse, sparse=True), batch_size=20)
    torch.testing.assert_close(
        farzi.summary_loss(model.module(inputs), targets), loss_and_gradient(sparse, model)[0]
    )
    with pytest.raises(farzi.FarziError, match="needs a summary with sparse targets"):
        farzi.SummaryDataset(summary, sparse=True)


def test_a_log_takes_fewer_bytes_and_trains_a_student_as_well(log_file, summary, tmp_path):
    options = {"teacher_count": 1, "teacher_steps": 80, "workers": 1, "top": 4}
    recipe = farzi.StudentRecipe(context=10)
    sparse = farzi.distill(log_file, "20x10", method="soft-label", recipe=recipe, **options)
    assert file_bytes(sparse) < 0.8 * file_bytes(summary)
    farzi.save_summary(sparse, tmp_path / "s")
    assert farzi.load_summary(tmp_path / "s").digest() == sparse.digest()
    assert farzi.evaluate(tmp_path / "s", log_file, workers=1)["share"] > 0.9
    assert farzi.export(tmp_path / "s", tmp_path / "rows.csv", rows=50) == 50


def test_a_stored_file_opens_whole_and_is_written_the_same(tmp_path):
    summary = farzi.load_summary(STORED)
    torch.testing.assert_close(
        summary.distributions()[0], torch.tensor([[0.5, 0.25, 0.05, 0.2], [0.2, 0.05, 0.25, 0.5]])
    )
    farzi.save_summary(summary, tmp_path / "again")
    assert farzi.load_summary(tmp_path / "again").digest() == summary.digest()
    assert metadata_of(STORED)["requires"] == '["sparse-targets"]'
    with pytest.raises(farzi.FarziError, match="lists 2 tokens a position"):
        _ = summary.latent


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("top_tokens", lambda x: x.long() + 3),
        ("top_tokens", lambda x: x.long() * 0),
        ("top_tokens", lambda x: x.float()),
        ("top_probabilities", lambda x: x * 2),
        ("top_probabilities", lambda x: x * torch.nan),
        ("background", lambda x: -x),
    ],
)
def test_an_edited_file_is_refused_by_the_tensors_name(tmp_path, name, change):
    tensors = load_file(STORED)
    save_file({**tensors, name: change(tensors[name])}, tmp_path / "s", metadata_of(STORED))
    with pytest.raises(farzi.FarziError, match=f"is damaged: its {name}"):
        farzi.load_summary(tmp_path / "s")
