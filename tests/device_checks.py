"""Checks of all that runs on a device. On a host without pytest:

PYTHONPATH=src python -m tests.device_checks
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu import ring
from farzi import Architecture, Recipe, Refinement, Summary
from farzi.config.distillation import Distillation, Method
from farzi.data.dataset import Dataset
from farzi.refine.inner import InnerStudent
from farzi.runtime.devices import CPU, choose_device
from farzi.scoring.evaluator import Evaluator
from farzi.training.batches import RealBatches, SummaryBatches
from farzi.training.loop import Trainer
from tests.support import distilled, factory_of, teachers_of

_SMALL = Recipe(steps=40, lr=0.02, batch_events=200, context=8)


def outer_step(
    dataset: Dataset, device: torch.device, name: str, form: str, **changes: int
) -> Callable[[], tuple[Tensor, ...]]:
    """Return a function that takes the meta-gradient of two inner steps on a random summary."""
    recipe = replace(Recipe(batch_events=100, context=5), **changes)
    generator = torch.Generator().manual_seed(0)
    latent, decoder = (
        torch.randn(shape, generator=generator).to(device).requires_grad_()
        for shape in ((4, 5, 3), (3, dataset.vocabulary_size))
    )
    tokens = torch.arange(20, device=device).view(4, 5) if form == "labelled" else None
    summary = Summary(latent, decoder, torch.full((4,), 5), tokens)
    batches = SummaryBatches.of(summary, recipe, unrolled=True)
    factory = factory_of(Architecture(name, width=8), dataset.corpus.vocabulary, 5)
    model = factory.build(5, 0, device, recipe.dropout_scale)
    student = InnerStudent(model, recipe, 0, {"checkpoints": 1, "eps_root": 1e-6})
    real = RealBatches(dataset, replace(recipe, context=4), device)

    def step() -> tuple[Tensor, ...]:
        loss = real.loss(model, real.batch(real.data, 0, 0), student.train(batches, 2))
        return torch.autograd.grad(loss, [latent, decoder], retain_graph=True)

    return step


def meta_gradient_agrees(name: str, form: str, device: torch.device) -> None:
    """Check that a model's meta-gradient on the device is the CPU's."""
    steps = (outer_step(ring(60, 40, 10), x, name, form, dropout_scale=0) for x in (device, CPU))
    found, wanted = (torch.cat([part.cpu().ravel() for part in step()]) for step in steps)
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def host_does_not_wait(device: torch.device) -> None:
    """Check that the plain loop never waits for a GPU, and an outer step only for its guard."""
    dataset = ring(60, 40, 10)
    model = factory_of("sasrec", dataset.corpus.vocabulary, 8).build(8, 0, device)
    trainer = Trainer(model, RealBatches(dataset, _SMALL, device), _SMALL, 0)
    for work, most in (
        (lambda: trainer.train(3), 0),
        (outer_step(dataset, device, "gru", "tied"), 1),
    ):
        work()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        waits = [each for each in said if "synchronizing" in str(each.message)]
        assert len(waits) <= most, [f"{each.filename}:{each.lineno}" for each in waits]


def distils(method: Method, teacher: str, device: torch.device) -> None:
    """Check that a method refines a summary from a teacher, with finite gradients."""
    dataset = ring(60, 40, 10)
    teachers = teachers_of(dataset, Architecture(teacher, 16), _SMALL, device=device)
    settings = Distillation(method, "4x8", refinement=Refinement(steps=2, window=2, checks=1))
    settings = replace(settings, recipe=replace(settings.recipe, steps=8))
    summary, history = distilled(dataset, teachers, settings, device=device)
    assert summary.latent.isfinite().all() and len(history.norms) == 2 and not history.skipped


def mixed_precision_keeps_the_quality(device: torch.device) -> None:
    """Check that a wide model learns as well in bfloat16 as in float32."""
    dataset, recipe = ring(200, 40, 10), replace(_SMALL, steps=20, lr=0.002, batch_events=100)
    factory = factory_of(
        Architecture("untied-transformer", 256, 1, 2, 0), dataset.corpus.vocabulary, 8
    )
    losses = []
    for mixed in (False, True):
        model = factory.build(8, 0, device)
        model.mixed = mixed
        Trainer(model, RealBatches(dataset, recipe, device), recipe, 0).train(recipe.steps)
        scores = Evaluator.for_checks(dataset, False, device).score(model)
        losses.append(scores.value("cross_entropy"))
    assert losses[0] != losses[1] < 1.02 * losses[0] < 0.7 * np.log(dataset.vocabulary_size), losses


def checks_for(device: torch.device) -> dict[str, Callable[[torch.device], None]]:
    """Return the checks that mean something on this device, by name."""
    checks: dict[str, Callable[[torch.device], None]] = {
        "mixed precision keeps the quality": mixed_precision_keeps_the_quality
    }
    pairs: list[tuple[Method, str]] = [("farzi", "sasrec"), ("mm", "fmlp"), ("mtt", "sasrec")]
    pairs += [("farzi-labelled", "gru"), ("dc", "gru")]
    checks |= {f"{m} distils from {own}": partial(distils, m, own) for m, own in pairs}
    if device.type == "cuda":
        checks["the host does not wait"] = host_does_not_wait
    for name in ("sasrec", "gru4rec", "fmlp", "gru", "untied-transformer"):
        for form in ("tied", "labelled"):
            title = f"the {form} meta-gradient of {name} is the CPU's"
            checks[title] = partial(meta_gradient_agrees, name, form)
    return checks


if __name__ == "__main__":
    for title, check in checks_for(chosen := choose_device()).items():
        check(chosen)
        print(f"passed: {title}")
