"""The paper's own objective, and its three rivals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from farzi.config.distillation import Distillation, check_context
from farzi.engine.layout import Layout
from farzi.engine.modes import SoundSecondDerivatives, twice_differentiable
from farzi.errors import require
from farzi.refine.inner import InnerStudent
from farzi.refine.objectives import Objective
from farzi.teachers.ensemble import Teacher
from farzi.training.batches import Batches


class FromCheckpoints(Objective):
    """The base of objectives whose students start from the teachers' own weights."""

    def _random_checkpoint(self, step: int, spared: int) -> tuple[Teacher, int]:
        """Draw a teacher, and one of its checkpoints but the last `spared`."""
        random, teachers = np.random.default_rng(self.step_seed(step)), self._ensemble.teachers
        teacher = teachers[int(random.integers(len(teachers)))]
        return teacher, int(random.integers(len(teacher.trajectory.steps) - spared))

    def _student_at(self, teacher: Teacher, checkpoint: int, step: int) -> InnerStudent:
        """Return a student at one of a teacher's checkpoints, with a fresh optimiser."""
        run = teacher.trajectory
        lr = self.recipe.lr if self.settings.optimizer == "sgd" else run.recipe.lr
        recipe = replace(self.recipe, lr=self.settings.inner_lr or lr, schedule="constant")
        model = teacher.factory.build(run.context, run.seed, self.device, recipe.dropout_scale)
        model.load_state_dict(run.checkpoints[checkpoint])
        return InnerStudent(model, recipe, self.step_seed(step), self._options)


class TeacherStarts(FromCheckpoints):
    """The real loss after training from a random teacher checkpoint, as in the paper.

    Choose it to reproduce the paper. It needs teachers that Farzi trained.
    """

    def loss(self, batches: Batches, step: int) -> Tensor:
        student = self._student_at(*self._random_checkpoint(step, 0), step)
        return self._loss_after_window(student, batches, step)


class MetaMatching(Objective):
    """MM (Wang et al.), a rival: the real loss after training from random weights."""

    def loss(self, batches: Batches, step: int) -> Tensor:
        """Take a fresh student's first window."""
        student = self._fresh_student(self.step_seed(step), step, schedule="constant")
        return self._loss_after_window(student, batches, step)


class TrajectoryMatching(FromCheckpoints):
    """MTT (Cazenavette et al.), a rival: from one teacher checkpoint, land near the next.

    It needs teachers that Farzi trained, and no real data.
    """

    def loss(self, batches: Batches, step: int) -> Tensor:
        """Return the squared distance that is left, as a share of that at the start."""
        teacher, first = self._random_checkpoint(step, 1)
        student = self._student_at(teacher, first, step)
        layout, ends = Layout(student.weights), teacher.trajectory.checkpoints[first : first + 2]
        start, goal = (layout.flatten(weights).to(self.device) for weights in ends)
        reached = layout.flatten(student.train(batches, self.settings.window))
        return (reached - goal).square().sum() / (start - goal).square().sum()


class GradientMatching(Objective):
    """DC (Zhao et al.), a rival: make each layer's gradient point as it does on real data.

    It differentiates no optimiser step, but takes a batch of real data at each inner one.
    """

    def loss(self, batches: Batches, step: int) -> Tensor:
        """Return the mean cosine distance along the next window of a student's training."""
        student, window = self._pooled_student(batches, step), self.settings.window
        distances = []
        for inner in range(step * window, (step + 1) * window):
            weights = {name: w.detach().requires_grad_() for name, w in student.weights.items()}
            leaves, batch = [*weights.values()], batches.batch(batches.data, student.seed, inner)
            loss = self._real_loss(student.model, weights, inner)
            real = torch.autograd.grad(loss, leaves, materialize_grads=True)
            with twice_differentiable(), SoundSecondDerivatives():
                loss = batches.loss(student.model, batch, weights)
                own = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
            pairs = zip(own, real, strict=True)
            distances += [1 - torch.cosine_similarity(a.ravel(), b.ravel(), 0) for a, b in pairs]
            with torch.no_grad():
                student.train(batches, 1)
        return torch.stack(distances).mean()


def paper_objective(settings: Distillation, teachers: Sequence[Teacher]) -> type[Objective]:
    """Return the objective that the method names, if these teachers can serve it."""
    for teacher in teachers if settings.uses_checkpoints else ():
        require(
            not teacher.brought,
            f"{settings.method} with these settings trains from its teachers' checkpoints, and "
            f"{teacher.name} was trained elsewhere. Use farzi-labelled, or let Farzi train it.",
        )
        check_context(settings, teacher.trajectory.context)
    rivals: dict[str, type[Objective]] = {
        "dc": GradientMatching,
        "mm": MetaMatching,
        "mtt": TrajectoryMatching,
    }
    return rivals.get(settings.method, TeacherStarts)
