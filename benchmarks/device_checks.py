"""Checks of all that runs on a device, as plain functions, so that a bare host needs no pytest."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from farzi import Architecture, Recipe, Refinement, Summary
from farzi.data.dataset import Corpus, Dataset
from farzi.data.splits import Split, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.experiments.runner import Runner
from farzi.experiments.teaching import train_teachers
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU, cards_of
from farzi.runtime.jobs import run_jobs
from farzi.runtime.progress import silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.evaluator import Evaluator
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.inner import InnerStudent
from farzi.synthesis.settings import Distillation, Method
from farzi.training.batches import RealBatches, SummaryBatches
from farzi.training.loop import Trainer

_SMALL = Recipe(steps=40, lr=0.02, batch_events=200, context=8)


def ring(users: int, items: int, length: int) -> Dataset:
    """Return users who each walk round a ring of items, one to three places at a time."""
    random = np.random.default_rng(0)
    moves = random.choice([1, 2, 3], (users, length), p=[0.6, 0.3, 0.1])
    tokens = (random.integers(items, size=(users, 1)) + moves.cumsum(axis=1)) % items
    ids, offsets = [*map(str, range(users))], length * np.arange(users + 1)
    corpus = Corpus(ids, Vocabulary(map(str, range(items))), tokens.ravel(), offsets)
    return split_corpus("ring", corpus, Split())


def runner_on(dataset: Dataset, device: torch.device) -> Runner:
    """Return a runner whose jobs take turns in this process, and keep nothing."""

    def execute(label: str, jobs: list) -> list:  # type: ignore[type-arg]
        own = [job._replace(run=partial(job.run, dataset)) for job in jobs]
        return run_jobs(own, 1, silent, cards=cards_of(device))

    return Runner(dataset, device, device, execute, lambda message: None, Snapshot(), None)  # type: ignore[arg-type]


def outer_step(
    dataset: Dataset, device: torch.device, name: str, form: str, **changes: int
) -> Callable[[], tuple[Tensor, ...]]:
    """Return a function that takes the meta-gradient of two inner steps on a random summary."""
    recipe = replace(Recipe(batch_events=100, context=5), **changes)  # type: ignore[arg-type]
    generator = torch.Generator().manual_seed(0)
    latent, decoder = (
        torch.randn(shape, generator=generator).to(device).requires_grad_()
        for shape in ((4, 5, 3), (3, dataset.vocabulary_size))
    )
    tokens = torch.arange(20, device=device).view(4, 5) if form == "labelled" else None
    summary = Summary(latent, decoder, torch.full((4,), 5), tokens)
    batches = SummaryBatches.of(summary, recipe, unrolled=True)
    factory = ModelFactory.of(Architecture(name, width=8), dataset.corpus, 5)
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
    model = ModelFactory.of("sasrec", dataset.corpus, 8).build(8, 0, device)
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
    model = ModelFactory.of(Architecture(teacher, 16), dataset.corpus, 8, None, device)
    options = {"count": 1, "seed": 0, "checks": 2}
    teachers = train_teachers(runner_on(dataset, device), [model], _SMALL, masked=True, **options)  # type: ignore[arg-type]
    settings = Distillation(method, "4x8", refinement=Refinement(steps=2, window=2, checks=1))
    settings = replace(settings, recipe=replace(settings.recipe, steps=8))
    summary, history = distill_summary(dataset, teachers, settings, masked=True, device=device)
    assert summary.latent.isfinite().all() and len(history.norms) == 2 and not history.skipped


def mixed_precision_keeps_the_quality(device: torch.device) -> None:
    """Check that a wide model learns as well in bfloat16 as in float32."""
    dataset, recipe = ring(200, 40, 10), replace(_SMALL, steps=20, lr=0.002, batch_events=100)
    factory = ModelFactory.of(Architecture("untied-transformer", 256, 1, 2, 0), dataset.corpus, 8)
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
