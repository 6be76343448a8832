"""The GPU path, as far as a machine without one can test it.

PyTorch's `meta` device holds no values, so reading one, which would make a GPU wait, is an error.
"""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import farzi
from farzi.losses.kernels import block_rows
from farzi.models.architecture import BUILT_IN
from farzi.runtime.devices import choose_device
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.inner import InnerStudent
from farzi.synthesis.settings import Distillation
from farzi.training.batches import RealBatches, SummaryBatches
from farzi.training.loop import Trainer
from tests.support import model_of

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """As strict as CUDA: an operation's tensors share a device, but for single numbers."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.dim()}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        return operation(*args, **(kwargs or {}))


def outer_step(dataset, device, name, form, **changes):
    recipe = replace(farzi.Recipe(batch_events=100, context=5), **changes)
    latent = torch.randn(4, 5, 3, device=device, requires_grad=True)
    decoder = torch.randn(3, dataset.vocabulary_size, device=device, requires_grad=True)
    tokens = torch.zeros(4, 5, dtype=torch.long, device=device) if form == "labelled" else None
    summary = farzi.Summary(latent, decoder, torch.full((4,), 5), tokens)
    batches = SummaryBatches.of(summary, recipe, unrolled=True)
    model = model_of(farzi.Architecture(name, width=8), dataset.vocabulary_size, 5, device=device)
    student = InnerStudent(model, recipe, 0, {"checkpoints": 1})
    real = RealBatches(dataset, replace(recipe, context=4), device)

    def step():
        loss = real.loss(model, real.batch(real.data, 0, 0), student.train(batches, 2))
        return torch.autograd.grad(loss, [latent, decoder], retain_graph=True)

    return step


CASES = [
    *((name, "tied", {}) for name in BUILT_IN),
    ("sasrec", "labelled", {"batch_events": 10}),
    ("sasrec", "tied", {"batch_events": 10, "candidates": 8}),
]


@pytest.mark.parametrize(("name", "form", "changes"), CASES)
def test_an_outer_step_stays_on_its_device_and_reads_no_value(dataset, name, form, changes):
    step = outer_step(dataset, META, name, form, **changes)
    with OneDevice():
        assert {gradient.device for gradient in step()} == {META}


@pytest.mark.parametrize("changes", [{}, {"candidates": 8}])
def test_the_plain_loop_stays_on_its_device_and_reads_no_value(dataset, changes):
    recipe = replace(farzi.Recipe(batch_events=100, context=5), **changes)
    model = model_of("sasrec", dataset.vocabulary_size, 5, device=META)
    trainer = Trainer(model, RealBatches(dataset, recipe, META), recipe, 0)
    with OneDevice():
        trainer.train(2)
    assert {weight.grad.device for weight in model.trainable().values()} == {META}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda array, device: torch.from_numpy(array), AssertionError, "mixes"),
        (lambda array, device: torch.ones((), device=device).item(), RuntimeError, "meta"),
    ],
)
def test_that_check_catches_a_batch_left_on_the_host_and_a_wait(
    dataset, monkeypatch, fault, error, message
):
    step = outer_step(dataset, META, "sasrec", "labelled", batch_events=10)
    monkeypatch.setattr("farzi.training.batches.to_device", fault)
    with OneDevice(), pytest.raises(error, match=message):
        step()


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "form", "changes"), CASES)
def test_an_outer_step_waits_for_the_gpu_only_to_read_the_replay_check(
    dataset, name, form, changes
):
    step = outer_step(dataset, torch.device("cuda"), name, form, **changes)
    step()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            gradients = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1
    assert all(gradient.is_cuda and gradient.isfinite().all() for gradient in gradients)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["farzi", "farzi-labelled", "dc", "mm", "mtt"])
def test_distilling_on_the_gpu(dataset, teachers, method):
    settings = Distillation(method, "4x8", refinement=farzi.Refinement(steps=3, window=2))
    cuda = torch.device("cuda")
    summary, history = distill_summary(dataset, teachers, settings, masked=True, device=cuda)
    assert summary.latent.isfinite().all()
    assert len(history.norms) == 3 and not history.skipped


def test_blocks_suit_the_device():
    assert block_rows(1682, torch.device("cpu")) * 1682 * 4 < 2**21
    assert block_rows(1682, torch.device("cuda")) > 10_000


@pytest.mark.parametrize(
    "exhaust", [lambda: torch.empty(2**50), lambda: bytearray(2**50)], ids=["torch", "python"]
)
def test_running_out_of_memory_in_a_training_names_a_setting(summary, exhaust):
    class Greedy(torch.nn.Embedding):
        def forward(self, tokens):
            if len(tokens) > 3:  # It passes the trial on a tiny batch.
                exhaust()
            return super().forward(tokens)

    with pytest.raises(farzi.FarziError, match=r"Out of memory.*batch_events"):
        farzi.train(Greedy(60, 60), summary)


def test_devices_by_name():
    assert choose_device().type == ("cuda" if torch.cuda.is_available() else "cpu")
    for name, message in (("tpu", "Unknown device"), ("cuda:99", "not available")):
        with pytest.raises(farzi.FarziError, match=message):
            choose_device(name)


def test_the_core_and_its_benchmark_import_on_a_bare_host():
    blocked = "pydantic pandas pyarrow scipy rich typer joblib psutil matplotlib prefect dvc mlflow"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked.split()})); "
        "import farzi.experiments.comparison, farzi.experiments.distillation, benchmarks.engine; "
        "from farzi.runtime.jobs import Job, run_jobs; import farzi; farzi.train; "
        "assert run_jobs([Job(lambda progress: 1)] * 2, None, print, on_gpu=True) == [1, 1]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
