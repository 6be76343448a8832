"""One contract for every model, and every fast path against the plain one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import functional_call

import farzi
from farzi.engine.tape import Memo
from farzi.losses import kernels
from farzi.losses.head import cross_entropy, plain_cross_entropy
from farzi.losses.logits import LinearLogits
from farzi.losses.mixture import mix
from farzi.losses.sampled import Candidates, CandidateSampler
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.builtin import Dropout
from farzi.summary.targets import HardTargets
from farzi.training.batches import SummaryBatches
from tests.engine.reference import distance, flat_gradient, plain_training, probe
from tests.support import model_of

VOCABULARY, LENGTH = 11, 6
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(kernels, "block_rows", lambda *_: 5)


def small_model(name, context=LENGTH, device="cpu"):
    shape = Architecture(name, width=8, layers=2, heads=2, dropout=0.0 if name == "gru" else 0.2)
    model = model_of(shape, VOCABULARY, context, device=torch.device(device))
    model.module.double()
    return model


def small_summary(form, device="cpu"):
    torch.manual_seed(0)
    latent, decoder = (
        torch.randn(size, dtype=torch.float64).to(device).requires_grad_()
        for size in ((4, LENGTH, 3), (3, VOCABULARY))
    )
    tokens = torch.randint(VOCABULARY, (4, LENGTH)).to(device) if form == "labelled" else None
    return farzi.Summary(latent, decoder, torch.tensor([6, 6, 4, 3], device=device), tokens)


def train_on(summary, model, recipe, **options):
    batches = SummaryBatches.of(summary, recipe, unrolled=True)
    torch.manual_seed(1)
    return farzi.unroll(
        lambda weights, batch, _: batches.loss(model, batch, weights),
        {name: tensor.detach() for name, tensor in model.trainable().items()},
        batches.data,
        steps=5,
        lr=0.01,
        batch=None if batches.constant else lambda data, step: batches.batch(data, 0, step),
        **options,
    )


def plain_logits(module, weights, distributions):
    """Run a built-in model on distributions, with no help from Farzi's adapter."""
    if isinstance(module, farzi.SequenceModel):
        table = weights["embedding"]
        hidden = functional_call(module, weights, distributions @ table)
        if "bias" in weights:
            return hidden @ (table / table.norm(dim=1, keepdim=True)).T + weights["bias"]
        return hidden @ table.T
    if hasattr(module, "body"):
        own = {name.removeprefix("body."): w for name, w in weights.items() if "body" in name}
        hidden = functional_call(module.body, own, distributions @ own["embedding"])
        return hidden @ weights["output.weight"].T
    own = {name.removeprefix("recurrence."): w for name, w in weights.items() if "recur" in name}
    states, _ = functional_call(
        module.recurrence, own, distributions @ weights["embedding.weight"] * 8**0.5
    )
    states = torch.nn.functional.layer_norm(
        states, [8], weights["norm.weight"], weights["norm.bias"]
    )
    return states @ weights["output.weight"].T


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sequences", [4, 2], ids=["whole", "batched"])
@pytest.mark.parametrize("form", ["tied", "labelled"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_meta_gradient_matches_unrolled_autograd(name, form, sequences, device):
    model, summary = small_model(name, device=device), small_summary(form, device)
    recipe = farzi.Recipe(batch_events=5 * sequences)  # The rows' mean length is just under 5.

    def plain_loss(weights, distributions, step):
        epoch, turn = divmod(step, 4 // sequences)
        order = np.random.default_rng([0, epoch]).permutation(4) if sequences < 4 else range(4)
        rows = list(order[turn * sequences :][:sequences])
        if form == "labelled":  # Dropout depends on the rows' order, and on the padded length.
            rows.sort(key=lambda row: int(summary.lengths[row]))
        length = LENGTH if form == "tied" else int(summary.lengths[rows].max())
        x = distributions[rows, :length]
        used = torch.arange(length, device=device) < summary.lengths[rows, None]
        if form == "tied":
            inputs, x, used = x[:, :-1], x[:, 1:], used[:, 1:]
        else:
            inputs = torch.eye(VOCABULARY).to(x)[summary.tokens[rows, :length]]
        logits = plain_logits(model.module, weights, inputs)
        return torch.nn.functional.cross_entropy(logits[used], x[used])

    factors = [summary.latent, summary.decoder]
    ours = flat_gradient(probe(train_on(summary, model, recipe, checkpoints=2)), factors)
    torch.manual_seed(1)
    distributions = (summary.latent @ summary.decoder).softmax(dim=-1)
    with torch.backends.cudnn.flags(enabled=False):
        plain = plain_training(plain_loss, model.trainable(), distributions, 5, 0.01)
    assert distance(ours, flat_gradient(probe(plain), factors)) < 1e-8


@pytest.mark.parametrize("candidates", [0, 6])
@pytest.mark.parametrize("form", ["tied", "labelled"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_meta_gradient_matches_finite_differences(name, form, candidates, monkeypatch):
    model, summary = small_model(name), small_summary(form)
    recipe = farzi.Recipe(batch_events=2 * LENGTH, candidates=candidates)
    # The proposal for candidates is a constant of the refinement.
    draws = summary.targets.draws()
    monkeypatch.setattr(type(summary.targets), "draws", lambda _: draws)
    direction = torch.randn_like(summary.latent)

    def value(shift):
        # With Adam's usual eps, a gradient near zero makes the function too steep to difference.
        shifted = replace(
            summary, targets=replace(summary.factors, latent=summary.latent + shift * direction)
        )
        return probe(train_on(shifted, model, recipe, eps=1e-4))

    exact = flat_gradient(value(0), [summary.latent]) @ direction.ravel()
    assert exact.item() == pytest.approx(((value(1e-7) - value(-1e-7)) / 2e-7).item(), rel=1e-5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_score_depends_on_every_earlier_input_and_on_no_later_one(name):
    model = small_model(name)

    def scores(tokens):
        return model.predict(torch.tensor([tokens])).dense()

    tokens = [*range(LENGTH)]
    whole = scores(tokens)
    for cut in range(1, LENGTH):
        torch.testing.assert_close(scores(tokens[:cut]), whole[:cut], rtol=0, atol=1e-12)
        changed = scores([*tokens[:cut], 9, *tokens[cut + 1 :]])
        torch.testing.assert_close(changed[:cut], whole[:cut], rtol=0, atol=1e-12)
        assert (changed[cut:] - whole[cut:]).abs().amax(dim=1).min() > 1e-9


def test_a_sequence_longer_than_the_context_is_read_in_windows():
    model, tokens = small_model("sasrec", context=4), torch.randint(VOCABULARY, (3000, 9))
    hidden, module = model.predict(tokens).states.view(3000, 9, -1), model.module
    torch.testing.assert_close(hidden[:, :4], module(module.embedding[tokens[:, :4]]))
    torch.testing.assert_close(hidden[:, 5], module(module.embedding[tokens[:, 2:6]])[:, -1])
    torch.testing.assert_close(hidden[:, 8], module(module.embedding[tokens[:, 5:]])[:, -1])


@pytest.mark.parametrize("soft", [False, True])
def test_the_head_matches_the_plain_one_to_second_order(soft):
    torch.manual_seed(0)
    hidden, embedding = (
        torch.randn(size, dtype=torch.float64, requires_grad=True) for size in ((13, 4), (7, 4))
    )
    targets = torch.randn(13, 7).double().softmax(dim=1) if soft else torch.randint(7, (13,))
    weight = torch.rand(13, dtype=torch.float64)

    def derivatives(head):
        value = head(hidden, embedding, targets, weight)
        first = torch.autograd.grad(value.log(), [hidden, embedding], create_graph=True)
        return value, first, flat_gradient(probe(dict(enumerate(first))), [hidden, embedding])

    torch.testing.assert_close(derivatives(cross_entropy), derivatives(plain_cross_entropy))


def test_the_head_is_finite_for_huge_logits():
    hidden = torch.tensor([[1e3], [-1e3]], requires_grad=True)
    value = cross_entropy(
        hidden, torch.tensor([[1.0], [-1.0]]), torch.tensor([1, 1]), torch.ones(2)
    )
    assert value.item() == 2000
    assert flat_gradient(value, [hidden]).tolist() == pytest.approx([2, 0], abs=1e-20)


def test_fast_paths_stay_exact_when_mixed_with_ordinary_operations():
    """The data is also used directly, and the loss and the embedding are transformed."""
    torch.manual_seed(0)
    x = torch.randn(12, 7, dtype=torch.float64).softmax(dim=1).requires_grad_()
    weights, weight = {"e": torch.randn(7, 3, dtype=torch.float64)}, torch.rand(12).double()

    def gradient(train, head, product):
        def loss(weights, x, step):
            embedding = weights["e"].tanh()
            hidden = product(x, embedding).sin() + x[:, :3]
            return head(hidden, embedding, x, weight).square()

        return flat_gradient(probe(train(loss, weights, x, steps=50, lr=0.01)), [x])

    expected = gradient(plain_training, plain_cross_entropy, torch.matmul)
    assert distance(gradient(farzi.unroll, cross_entropy, mix), expected) < 1e-8


def test_no_dense_tensor_is_kept_for_a_step(monkeypatch):
    model, kept, original = small_model("sasrec"), [], Memo.__call__
    monkeypatch.setattr(Memo, "__call__", lambda *a: kept.append(original(*a)) or kept[-1])
    train_on(small_summary("tied"), model, farzi.Recipe())
    tensors = [t for result in kept for t in (result if isinstance(result, tuple) else [result])]
    assert len(tensors) == 5 * 5
    assert max(tensor.numel() for tensor in tensors) < 4 * LENGTH * VOCABULARY


@pytest.mark.parametrize("sure", [[], [3, 29, 3, 0]])
def test_candidates_estimate_the_whole_sum_without_bias(sure):
    torch.manual_seed(0)
    frequency, values = torch.rand(30) ** 3 + 0.01, torch.rand(30)
    sampler, random = CandidateSampler(frequency, 8), np.random.default_rng(0)
    draws = [sampler.draw(random) for _ in range(4000)]
    assert all(len(tokens) == 8 and frequency.argmax() in tokens for tokens, *_ in draws)
    draws = [each.including(torch.tensor(sure)) if sure else each for each in draws]
    estimates = torch.stack(
        [(values[tokens] * correction.exp()).sum() for tokens, correction, _ in draws]
    )
    assert abs(estimates.mean() - values.sum()) < 4 * estimates.std() / 4000**0.5


@pytest.mark.parametrize("copies_kept", [False, True], ids=["as on a CPU", "as on a GPU"])
def test_with_every_token_a_candidate_the_sampled_loss_is_exact(copies_kept, monkeypatch):
    if copies_kept:
        monkeypatch.setattr(torch.Tensor, "unique", lambda tokens: tokens.sort().values)
    arguments = torch.randn(9, 4), torch.randn(7, 4), torch.randint(7, (9,)), torch.rand(9)
    logits, every = (
        LinearLogits(arguments[0], None, arguments[1]),
        Candidates(torch.randperm(7), torch.zeros(7)),
    )
    batch = {"targets": arguments[2]}
    sampled = HardTargets.loss(logits, batch, arguments[3], every.including(arguments[2]))
    torch.testing.assert_close(sampled, plain_cross_entropy(*arguments))


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    output = Dropout(0.3)(torch.ones(100_001))
    assert (output == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert output.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [("lstm", "Unknown model"), ("nowhere:Net", "Cannot import"), ("json:loads", "Cannot make")],
)
def test_a_wrong_model_name_is_explained(name, message):
    with pytest.raises(farzi.FarziError, match=message):
        model_of(name, VOCABULARY, LENGTH)
