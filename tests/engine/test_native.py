"""The C kernels, held against PyTorch's."""

import shutil
from functools import cache, partial

import pytest
import torch
from torch.func import functional_call

from farzi.losses import kernels, native
from farzi.losses.head import cross_entropy
from farzi.losses.mixture import mix
from farzi.models import builtin, fused
from farzi.native import calls
from tests.engine.reference import distance

compiled = pytest.mark.skipif(
    not shutil.which("cc") or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="needs a C compiler and AVX2",
)


@compiled
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("rows", "vocabulary", "width", "scale"),
    [(1, 2, 1, 1), (48, 96, 16, 1), (49, 97, 17, 1), (203, 151, 40, 0.3), (100, 33, 5, 60)],
)
def test_both_orders_agree(monkeypatch, soft, threads, rows, vocabulary, width, scale):
    monkeypatch.setattr(calls, "_FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    hidden, embedding = scale * torch.randn(width, rows).T, torch.randn(vocabulary, width)
    dense = torch.randn(rows, vocabulary).softmax(dim=1)
    call = hidden, embedding, dense if soft else dense.argmax(dim=1), torch.rand(2 * rows)[::2]
    assert native.handles(*call)
    direction, results = (torch.randn_like(hidden), torch.randn_like(embedding)), []
    for backend in (kernels, native):
        first, sink = backend.first_order(*call), torch.ones(rows, vocabulary)
        second = backend.second_order(*call, first.normalizer, direction, sink if soft else None)
        results.append([*first, *second, sink])
    for wanted, found in zip(*results, strict=True):
        assert (found - wanted).norm() <= 1e-4 * wanted.norm()


@compiled
@pytest.mark.parametrize("level", ["AVX2", "AVX512"])
@pytest.mark.parametrize("width", [5, 32, 48, 64, 65, 96, 130])
def test_factored_targets_agree_with_dense_ones_at_each_vector_size(monkeypatch, level, width):
    if level > torch.backends.cpu.get_cpu_capability():
        pytest.skip("needs AVX-512")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: level)
    monkeypatch.setattr(calls, "library", calls.library.__wrapped__)
    monkeypatch.setattr(calls, "_FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.manual_seed(0)
    hidden, embedding, weight = torch.randn(101, width), torch.randn(150, width), torch.rand(101)
    latent, decoder = torch.randn(101, 7), torch.randn(140, 7).T
    dense = torch.nn.functional.pad((latent @ decoder).softmax(dim=1), (0, 10))
    wanted = kernels.first_order(hidden, embedding, dense, weight)
    assert native.handles_factors(hidden, embedding, latent, decoder, weight)
    for backend in (kernels, native):
        found = backend.factored_first_order(hidden, embedding, latent, decoder, weight)
        assert all((a - b).norm() <= 1e-4 * b.norm() for a, b in zip(found, wanted, strict=True))


@compiled
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1, 16), (7, 1, 32), (1, 50, 48), (101, 1100, 80)])
def test_mixtures_agree_with_plain_products(monkeypatch, threads, shape):
    monkeypatch.setattr(calls, "_FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    rows, vocabulary, width = shape
    strided, table = torch.rand(rows, 2 * vocabulary)[:, ::2], torch.randn(vocabulary, width)
    for x in (strided, strided.contiguous(), strided.T.contiguous().T):
        found, wanted = (derivatives(partial(f, x), [table]) for f in (mix, torch.matmul))
        assert max(map(distance, found, wanted)) < 1e-5


def derivatives(function, inputs):
    """Return an output, the gradients of a loss of it, and the gradients of a loss of those."""
    torch.manual_seed(1)
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    loss = (out * (out + torch.randn(out.shape))).sum()
    first = torch.autograd.grad(loss, inputs, create_graph=True)
    second = torch.autograd.grad(sum((g * torch.randn(g.shape)).sum() for g in first), inputs)
    return [x.detach() for x in (out, *first, *second)]


LAYERS = {
    "norm": lambda width, dropout: fused.LayerNorm(width, eps=0.1),
    "feed-forward": lambda width, dropout: builtin.FeedForward(width, width + 32, dropout),
    "one head": lambda width, dropout: builtin.SelfAttention(width, 1, dropout),
    "many heads": lambda width, dropout: builtin.SelfAttention(width, width // 16, dropout),
}


@compiled
@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("shape", "dropout", "threads", "scale"),
    [
        ((1, 1, 16), 0, 3, 1),
        ((50, 4, 64), 0.3, 3, 1),
        ((5, 25, 48), 0, 1, 1),
        ((3, 149, 32), 0.3, 2, 1),
        ((2, 48, 32), 0, 2, 8),
    ],
)
def test_fused_layers_agree_in_every_order(monkeypatch, kind, shape, dropout, threads, scale):
    monkeypatch.setattr(calls, "_FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    layer, used = LAYERS[kind](shape[2], dropout), set()
    weights = {
        name: scale * (w + 0.1 * torch.randn_like(w)) for name, w in layer.named_parameters()
    }
    inputs = [torch.randn(shape[::-1]).permute(2, 1, 0), *weights.values()]

    def run(x, *values):
        out = functional_call(layer, dict(zip(weights, values, strict=True)), x)
        used.add(type(out.grad_fn).__name__)
        return out

    wanted = derivatives(run, inputs)
    assert "_LayerBackward" not in used
    with fused.allowed(True):
        found = derivatives(run, inputs)
    assert "_LayerBackward" in used
    assert max(map(distance, found, wanted)) < 2e-5 * scale**3


@pytest.mark.parametrize("target", [-1, 5])
def test_a_token_outside_the_vocabulary_is_an_error(target):
    with pytest.raises(RuntimeError, match="out of bounds"):
        cross_entropy(torch.randn(1, 4), torch.randn(5, 4), torch.tensor([target]), torch.ones(1))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_state_that_is_not_finite_shows_in_the_loss_and_the_gradient(value):
    hidden, embedding = torch.randn(3, 4), torch.randn(50, 4, requires_grad=True)
    hidden[1, 2] = value
    loss = cross_entropy(hidden, embedding, torch.arange(3), torch.ones(3))
    assert not loss.isfinite()
    assert not torch.autograd.grad(loss, embedding)[0].isfinite().all()


@compiled
@pytest.mark.parametrize(
    ("command", "reason"),
    [("no-such-cc", "No such file.*no-such-cc"), ("cc -fno-such-flag", "cc said: .*no-such-flag")],
)
def test_a_build_that_fails_is_explained_once_and_pytorch_does_the_work(
    monkeypatch, command, reason
):
    call = torch.randn(3, 4), torch.randn(5, 4), torch.arange(3), torch.ones(3)
    wanted = cross_entropy(*call)
    monkeypatch.setenv("CC", command)
    monkeypatch.setattr(calls, "library", cache(calls.library.__wrapped__))
    with pytest.warns(RuntimeWarning, match=reason) as told:
        assert not native.handles(*call)
        torch.testing.assert_close(cross_entropy(*call), wanted)
    assert len(told) == 1


@compiled
def test_the_compiler_may_have_a_launcher_before_it(monkeypatch):
    monkeypatch.setenv("CC", "env cc")
    assert calls.library.__wrapped__() is not None
