"""The C kernels, held against PyTorch's."""

import functools
import shutil

import pytest
import torch

from farzi.losses import kernels, native
from farzi.losses.head import cross_entropy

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
    monkeypatch.setattr(native, "_FEWEST_PRODUCTS", 1)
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
    monkeypatch.setattr(native, "library", native.library.__wrapped__)
    monkeypatch.setattr(native, "_FEWEST_PRODUCTS", 1)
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
    monkeypatch.setattr(native, "library", functools.cache(native.library.__wrapped__))
    with pytest.warns(RuntimeWarning, match=reason) as told:
        assert not native.handles(*call)
        torch.testing.assert_close(cross_entropy(*call), wanted)
    assert len(told) == 1


@compiled
def test_the_compiler_may_have_a_launcher_before_it(monkeypatch):
    monkeypatch.setenv("CC", "env cc")
    assert native.library.__wrapped__() is not None
