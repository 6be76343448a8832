"""The head in bfloat16, held against PyTorch's in float32."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import farzi
from farzi.losses import kernels, precision
from farzi.losses.head import cross_entropy

pytestmark = pytest.mark.skipif(
    not precision.has_bfloat16(), reason="needs AMX, or AVX512-BF16 on AMD"
)

SHAPES = [(1, 2, 1), (32, 64, 32), (33, 97, 17), (301, 515, 65), (600, 290, 257)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rounded(*call):
    with pytest.MonkeyPatch.context() as patch, precision.training(precision.FEWEST_STEPS):
        patch.setattr(precision, "FEWEST_TOKENS", 1)
        return kernels.first_order(*call)


def assert_rounded(found, wanted):
    errors = [(a - b).norm() / b.norm() for a, b in zip(found[1:], wanted[1:], strict=True)]
    assert 1e-4 < max(errors) < 2e-2


def head_of(rows, vocabulary, width):
    return torch.randn(width, rows).T, 2 * torch.randn(vocabulary, width) / width**0.5


@pytest.mark.parametrize(("rows", "vocabulary", "width"), SHAPES)
def test_tokens_agree_up_to_the_rounding(rows, vocabulary, width):
    call = *head_of(rows, vocabulary, width), torch.randint(vocabulary, (rows,)), torch.rand(rows)
    assert_rounded(rounded(*call), kernels.first_order(*call))


@pytest.mark.parametrize(("rank", "known"), [(3, 1), (32, 0.8), (70, 0.1)])
@pytest.mark.parametrize(("rows", "vocabulary", "width"), SHAPES[1:])
def test_factors_agree_up_to_the_rounding(rows, vocabulary, width, rank, known):
    latent, decoder = head_of(rows, int(known * vocabulary), rank)
    call = *head_of(rows, vocabulary, width), kernels.Factors(latent, decoder.T), torch.rand(rows)
    assert_rounded(rounded(*call), kernels.first_order(*call))


def test_logits_far_from_zero_neither_overflow_nor_vanish():
    hidden, embedding = torch.tensor([[512.0], [-512.0]]), torch.arange(1.0, 101)[:, None]
    found = rounded(hidden, embedding, torch.tensor([99, 0]), torch.ones(2))
    assert found.hidden.abs().max() < 0.01


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_state_that_is_not_finite_shows_in_the_gradient(value):
    hidden, embedding = head_of(3, 50, 4)
    hidden[1, 2] = value
    found = rounded(hidden, embedding, torch.arange(3), torch.ones(3))
    assert not found.embedding.isfinite().all()


def test_a_large_head_is_exact_outside_plain_training():
    call = *head_of(5, precision.FEWEST_TOKENS, 8), torch.arange(5), torch.ones(5)
    torch.testing.assert_close(cross_entropy(*call), kernels.first_order(*call).loss)


@pytest.mark.parametrize(
    ("fewest_tokens", "steps", "rounds"), [(60, 100, True), (61, 100, False), (60, 99, False)]
)
def test_only_a_long_training_of_a_large_head_is_rounded(
    monkeypatch, summary, fewest_tokens, steps, rounds
):
    def trained():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(60, 16), nn.Linear(16, 60))
        farzi.train(model, summary, recipe=replace(summary.recipe, steps=steps))
        return model(torch.arange(60)).softmax(dim=-1)

    monkeypatch.setattr("farzi.summary.targets._EXPANDED_ELEMENTS", 0)
    monkeypatch.setattr("farzi.summary.targets._BATCH_ELEMENTS", 0)
    monkeypatch.setattr(precision, "FEWEST_TOKENS", fewest_tokens)
    found = trained()
    monkeypatch.setenv("FARZI_BFLOAT16", "0")
    error = (found - trained()).abs().max()
    assert 0 < error < 0.01 if rounds else error == 0
