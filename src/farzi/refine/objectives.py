"""What the outer loop minimises: a student's loss on real data, after training on the summary."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farzi.config.distillation import USUAL_ROW, Distillation
from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, training_events
from farzi.distillation.labels import as_product
from farzi.engine.layout import Weights
from farzi.engine.modes import twice_differentiable
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.refine.inner import InnerStudent
from farzi.runtime.devices import to_device
from farzi.summary.summary import Summary
from farzi.teachers.ensemble import Ensemble
from farzi.training.batches import Batches, RealBatches, SummaryBatches

_POOL = 4  # This many students are in training at once.
_WARM_UP = 0.2  # This share of a student's life is not differentiated, as it is chaotic.
_EPS_ROOT, _WHOLE_EPS_ROOT = 1e-10, 1e-12
_SGD_LR = 0.3


class Objective(ABC):
    """Gives a loss at each outer step, which is differentiable for the summary.

    Args:
        dataset: the real data, of which the training events are used.
        ensemble: the teachers.
        students: the models that the inner loop trains, in turn.
        settings: the distillation.
    """

    normalised = False
    """It is true if only the direction of each gradient is to count."""

    def __init__(
        self,
        dataset: Dataset,
        ensemble: Ensemble,
        students: Sequence[ModelFactory],
        settings: Distillation,
    ) -> None:
        self.settings = refinement = settings.refinement
        self.loop = settings.outer_loop(dataset.vocabulary_size)
        self.device = ensemble.device
        self._dataset, self._ensemble, self._factories = dataset, ensemble, students
        self._seed, self._form = settings.seed, settings.form
        self._options: dict[str, Any] = {"checkpoints": refinement.checkpoints}
        if refinement.optimizer == "sgd":
            self._options.update(optimizer="sgd", momentum=0.9, weight_decay=0.0)
        else:
            self._options.update(
                eps_root=_WHOLE_EPS_ROOT if settings.whole_trainings else _EPS_ROOT
            )
        recipe = settings.student_recipe(dataset.vocabulary_size)
        default_lr = _SGD_LR if refinement.optimizer == "sgd" else recipe.lr
        context = min(factory.context(recipe.context) for factory in students)
        self.recipe = replace(recipe, lr=refinement.inner_lr or default_lr, context=context)
        real = replace(self.recipe, batch_events=self.loop.real_events)
        self._real = RealBatches(dataset, real, self.device)
        # The teachers need a history to label pairs by, which is then cut into single events.
        length = min(USUAL_ROW, ensemble.context) if settings.in_pairs else context
        self._windows = WindowSampler(training_events(dataset), length)
        self._pool: dict[int, InnerStudent] = {}

    @abstractmethod
    def loss(self, batches: Batches, step: int) -> Tensor:
        """Return the loss of an outer step, for a student that trains on `batches`."""

    def state_dict(self) -> list[dict[str, Any]]:
        return [student.state_dict() for student in self._pool.values()]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        """Go on with the students that `state_dict` returned."""
        for place, saved in enumerate(state):
            self._pool[place] = self._pool_member(saved["seed"], place)
            self._pool[place].load_state_dict(saved)

    def forget(self) -> None:
        """Retire the students in training, whose weights may no longer be finite."""
        for student in self._pool.values():
            student.state = None

    def step_seed(self, step: int) -> int:
        """Return a seed for an outer step, which no evaluated student has."""
        return (self._seed + 1) * 1_000_000 + step

    def _real_loss(self, model: Model, weights: Weights, step: int) -> Tensor:
        """Return the loss on a batch of real training windows, with no dropout."""
        teachers = self.settings.targets == "teachers"
        batches = self._labelled_windows(step) if teachers else self._real
        model.module.eval()
        with twice_differentiable():  # cuDNN cannot differentiate a recurrence in this mode.
            return batches.loss(model, batches.batch(batches.data, self._seed, step), weights)

    def _loss_after_window(self, student: InnerStudent, batches: Batches, step: int) -> Tensor:
        return self._real_loss(student.model, student.train(batches, self.settings.window), step)

    def _fresh_student(self, seed: int, turn: int, **changes: Any) -> InnerStudent:
        factory, recipe = self._factories[turn % len(self._factories)], self.recipe
        model = factory.build(recipe.context, seed, self.device, recipe.dropout_scale)
        return InnerStudent(model, replace(recipe, **changes), seed, self._options)

    def _pool_member(self, seed: int, place: int) -> InnerStudent:
        """In the labelled form, half of a real student's steps do as well, and cost less."""
        steps = self.recipe.steps // 2 if self._form == "labelled" else self.recipe.steps
        return self._fresh_student(seed, place, steps=max(steps, 2 * self.settings.window))

    def _pooled_student(self, batches: Batches, step: int) -> InnerStudent:
        """Return the student whose turn it is. One that has finished gives way to a fresh one."""
        place, window = step % _POOL, self.settings.window
        old = self._pool.get(place)
        if old is None or old.state is None or old.step + window > old.recipe.steps:
            student = self._pool[place] = self._pool_member(self.step_seed(step), place)
            age = max(1, round(_WARM_UP * student.recipe.steps))
            if old is None:  # The first students start at different ages.
                age += (student.recipe.steps - age) // window * place // _POOL * window
            with torch.no_grad():
                student.train(batches, age)
        return self._pool[place]

    def _labelled_windows(self, step: int) -> Batches:
        count = max(1, round(self.loop.real_events / self._windows.mean_length))
        windows = self._windows.draw(count, np.random.default_rng([self._seed, step]))
        tokens = to_device(windows.tokens(self._dataset, int(windows.counts.max())), self.device)
        hidden, embedding = as_product(self._ensemble, tokens, "auto")
        lengths = torch.from_numpy(windows.counts)
        labelled = Summary(hidden.view(*tokens.shape, -1), embedding.T, lengths, tokens)
        whole = replace(self.recipe, batch_events=tokens.numel() + tokens.shape[1])
        return SummaryBatches.of(labelled, whole, unrolled=True)


class WholeTrainings(Objective):
    """The real loss after a fresh student's whole training by the summary's recipe.

    Choose it for a short training, which cannot learn all that the labels say: the summary comes
    to hold what can be learnt in time. An outer step costs up to four such trainings.
    """

    normalised = True  # An untied student's gradients are many times as long as a tied one's.

    def loss(self, batches: Batches, step: int) -> Tensor:
        """Train the student whose turn it is."""
        student = self._fresh_student(self.step_seed(step), step)
        steps = student.recipe.steps
        with torch.no_grad():
            student.train(batches, max(int(_WARM_UP * steps), steps - self.loop.window))
        weights = student.train(batches, steps - student.step)
        return self._real_loss(student.model, weights, step)


class StudentWindows(Objective):
    """The real loss after the next few steps of a student that is training on the summary.

    Choose it where a whole training is too long to differentiate. Students keep their weights and
    Adam's state between windows, so the gradient is taken where real students will be.
    """

    def loss(self, batches: Batches, step: int) -> Tensor:
        """Take the next window of the student whose turn it is."""
        return self._loss_after_window(self._pooled_student(batches, step), batches, step)
