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
from farzi.devices import choose_device, memory_advice
from farzi.engine.kernels import block_rows
from farzi.models.architecture import BUILT_IN
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.lesson import SummaryLesson
from farzi.synthesis.settings import Distillation
from farzi.training.learner import Learner
from farzi.training.lessons import RealLesson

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
    lesson = SummaryLesson(
        farzi.Summary(latent, decoder, torch.full((4,), 5, device=device), tokens), recipe
    )
    learner = Learner.fresh(farzi.Architecture(name, width=8), lesson, recipe, 0, device)
    learner.options = {"checkpoints": 1}
    real = RealLesson(dataset, replace(recipe, context=4), device)

    def step():
        weights = learner.train(lesson, 2)
        loss = real.loss(learner.model, weights, real.batch(real.data, 0, 0))
        return torch.autograd.grad(loss, [latent, decoder])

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


def test_the_check_catches_a_mix_up_and_a_wait():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device=META).index_select(0, torch.tensor([0]))
    with pytest.raises(RuntimeError, match="meta"):
        torch.ones(1, device=META).item()


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "form", "changes"), CASES)
def test_an_outer_step_never_waits_for_the_gpu(dataset, name, form, changes):
    step = outer_step(dataset, torch.device("cuda"), name, form, **changes)
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        gradients = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(gradient.is_cuda and gradient.isfinite().all() for gradient in gradients)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["farzi", "farzi-labelled", "dc", "mm", "mtt"])
def test_distilling_on_the_gpu(dataset, teachers, method, tmp_path):
    teachers[0].save(tmp_path / "teacher")
    teacher = teachers[0].load(tmp_path / "teacher", torch.device("cuda"))
    settings = Distillation(method, "4x8", refinement=farzi.Refinement(steps=3, window=2))
    summary, history = distill_summary(dataset, [teacher], settings)
    assert summary.latent.isfinite().all()
    assert len(history.norms) == 3 and not history.skipped


def test_blocks_suit_the_device():
    assert block_rows(1682, torch.device("cpu")) * 1682 * 4 < 2**21
    assert block_rows(1682, torch.device("cuda")) > 10_000


def test_running_out_of_memory_names_a_setting():
    with pytest.raises(farzi.FarziError, match="Lower batch_events"), memory_advice("batch_events"):
        torch.empty(2**50)
    with pytest.raises(farzi.FarziError, match="Lower batch_events"), memory_advice("batch_events"):
        raise torch.OutOfMemoryError


def test_devices_by_name():
    assert choose_device().type == ("cuda" if torch.cuda.is_available() else "cpu")
    for name, message in (("tpu", "Unknown device"), ("cuda:99", "not available")):
        with pytest.raises(farzi.FarziError, match=message):
            choose_device(name)


def test_the_core_and_its_benchmark_import_on_a_bare_host():
    blocked = "pydantic pandas pyarrow scipy rich typer joblib matplotlib prefect dvc mlflow"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked.split()})); "
        "import farzi.synthesis.distiller, benchmarks.engine"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
