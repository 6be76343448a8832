"""What the outer loop minimises: Farzi's objective and its three rivals, behind one interface."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, all_training_events
from farzi.engine.layout import Layout, Weights
from farzi.models.base import SequenceModel
from farzi.synthesis.ensemble import Ensemble
from farzi.synthesis.lesson import SummaryLesson
from farzi.synthesis.settings import Distillation
from farzi.synthesis.summary import Summary
from farzi.training.fitting import Trajectory
from farzi.training.learner import Learner
from farzi.training.lessons import Lesson, RealLesson, to_device
from farzi.training.recipe import Recipe

_POOL = 4  # students in training at once
_WARM_UP = 0.2  # of a student's life, not differentiated: its first steps are chaotic
_EPS_ROOT = 1e-10
_SGD_LR = 0.3


class Objective:
    """Gives a loss, differentiable for the summary, at each outer step."""

    def __init__(
        self, dataset: Dataset, ensemble: Ensemble, settings: Distillation, recipe: Recipe
    ) -> None:
        self.dataset, self.ensemble, self.seed = dataset, ensemble, settings.seed
        self.settings = refinement = settings.refinement
        self.form = settings.form
        self.device = ensemble.embedding.device
        self.options: dict[str, Any] = {"checkpoints": refinement.checkpoints}
        if refinement.optimizer == "sgd":
            self.options.update(optimizer="sgd", momentum=0.9, weight_decay=0.0)
        else:
            self.options.update(eps_root=_EPS_ROOT)
        default_lr = _SGD_LR if refinement.optimizer == "sgd" else recipe.lr
        self.recipe = replace(recipe, lr=refinement.inner_lr or default_lr)
        real = replace(recipe, batch_events=refinement.real_events)
        self._real = RealLesson(dataset, real, self.device)
        self._sampler = WindowSampler(all_training_events(dataset), recipe.context)
        self._students: dict[int, Learner] = {}

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        raise NotImplementedError

    def memory(self) -> list[dict[str, Any]]:
        """All that `restore` needs."""
        return [{"seed": learner.seed, **learner.memory()} for learner in self._students.values()]

    def restore(self, memory: list[dict[str, Any]], lesson: Lesson) -> None:
        for place, saved in enumerate(memory):
            self._students[place] = self.fresh_learner(lesson, saved["seed"], self._life(), place)
            self._students[place].restore(saved)

    def forget(self) -> None:
        """Drop the students in training, whose weights may no longer be finite."""
        self._students = {
            place: replace(student, state=None) for place, student in self._students.items()
        }

    def step_seed(self, step: int) -> int:
        return (self.seed + 1) * 1_000_000 + step  # Apart from the seeds of evaluated students.

    def real_loss(self, model: SequenceModel, weights: Weights, step: int) -> Tensor:
        """The loss on a batch of real training windows, with no dropout."""
        lesson: Lesson = self._real
        if self.settings.targets == "teachers":
            lesson = self._labelled_windows(step)
        batch = lesson.batch(lesson.data, self.seed, step) if lesson.batched else lesson.data
        return lesson.loss(model.eval(), weights, batch)

    def fresh_learner(self, lesson: Lesson, seed: int, recipe: Recipe, turn: int) -> Learner:
        """Students take the teachers' architectures in turn."""
        architecture = self.ensemble.teachers[turn % len(self.ensemble.teachers)].architecture
        learner = Learner.fresh(architecture, lesson, recipe, seed, self.device)
        return replace(learner, options=self.options)

    def pooled_student(self, lesson: Lesson, step: int) -> Learner:
        """The student whose turn it is. One that has finished gives way to a fresh one."""
        place, life, window = step % _POOL, self._life(), self.settings.window
        student = self._students.get(place)
        if student is None or student.state is None or student.step + window > life.steps:
            age = max(1, round(_WARM_UP * life.steps))
            if student is None:  # The first students start at different ages.
                age += (life.steps - age) // window * place // _POOL * window
            student = self.fresh_learner(lesson, self.step_seed(step), life, place)
            with torch.no_grad():
                student.train(lesson, age)
            self._students[place] = student
        return student

    def teacher_learner(
        self, teacher: Trajectory, checkpoint: int, lesson: Lesson, step: int
    ) -> Learner:
        """A learner at one of a teacher's checkpoints, with a fresh optimiser."""
        lr = self.recipe.lr if self.settings.optimizer == "sgd" else teacher.recipe.lr
        recipe = replace(self.recipe, lr=self.settings.inner_lr or lr, schedule="constant")
        weights = teacher.checkpoints[checkpoint]
        return Learner(teacher.model(), weights, recipe, self.step_seed(step), options=self.options)

    def _life(self) -> Recipe:
        """In the labelled form, half of a real student's steps do as well, and cost less."""
        steps = self.recipe.steps // (2 if self.form == "labelled" else 1)
        return replace(self.recipe, steps=max(steps, 2 * self.settings.window))

    def _labelled_windows(self, step: int) -> Lesson:
        count = max(1, self.settings.real_events // self.recipe.context)
        windows = self._sampler.draw(count, np.random.default_rng([self.seed, step]))
        tokens = to_device(windows.tokens(self.dataset, int(windows.counts.max())), self.device)
        lengths = to_device(windows.counts, self.device)
        labelled = Summary(self.ensemble.hidden(tokens), self.ensemble.embedding.T, lengths, tokens)
        return SummaryLesson(labelled, replace(self.recipe, batch_events=tokens.numel()))


class StudentWindows(Objective):
    """The real loss after the next few steps of a student that is training on the summary.

    The default. Students keep their weights and Adam's state between windows, so the gradient is
    taken where real students will be, and no step is spent on getting there again.
    """

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        student = self.pooled_student(lesson, step)
        return self.real_loss(student.model, student.train(lesson, self.settings.window), step)


class TeacherStarts(Objective):
    """The paper's objective: the real loss after training from a random teacher checkpoint."""

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        random = np.random.default_rng(self.step_seed(step))
        teacher = self.ensemble.teachers[int(random.integers(len(self.ensemble.teachers)))]
        learner = self.teacher_learner(
            teacher, int(random.integers(len(teacher.steps))), lesson, step
        )
        return self.real_loss(learner.model, learner.train(lesson, self.settings.window), step)


class MetaMatching(Objective):
    """MM (Wang et al.): the real loss after training from random weights."""

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        recipe = replace(self.recipe, schedule="constant")
        learner = self.fresh_learner(lesson, self.step_seed(step), recipe, step)
        return self.real_loss(learner.model, learner.train(lesson, self.settings.window), step)


class TrajectoryMatching(Objective):
    """MTT (Cazenavette et al.): from one teacher checkpoint, land near the next."""

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        random = np.random.default_rng(self.step_seed(step))
        teacher = self.ensemble.teachers[int(random.integers(len(self.ensemble.teachers)))]
        first = int(random.integers(len(teacher.steps) - 1))
        learner = self.teacher_learner(teacher, first, lesson, step)
        layout = Layout(learner.weights)
        start, goal = (
            layout.flatten(weights) for weights in teacher.checkpoints[first : first + 2]
        )
        reached = layout.flatten(learner.train(lesson, self.settings.window))
        return (reached - goal).square().sum() / (start - goal).square().sum()


class GradientMatching(Objective):
    """DC (Zhao et al.): along a student's training, make each layer's two gradients point alike."""

    def loss(self, lesson: Lesson, step: int) -> Tensor:
        student, window = self.pooled_student(lesson, step), self.settings.window
        distances = []
        for inner in range(step * window, (step + 1) * window):
            weights = {name: w.detach().requires_grad_() for name, w in student.weights.items()}
            leaves = list(weights.values())
            real = torch.autograd.grad(self.real_loss(student.model, weights, inner), leaves)
            batch = (
                lesson.batch(lesson.data, student.seed, inner) if lesson.batched else lesson.data
            )
            own = torch.autograd.grad(
                lesson.loss(student.model, weights, batch), leaves, create_graph=True
            )
            pairs = zip(own, real, strict=True)
            distances += [
                1 - torch.cosine_similarity(a.ravel(), b.ravel(), dim=0) for a, b in pairs
            ]
            with torch.no_grad():
                student.train(lesson, 1)
        return torch.stack(distances).mean()


def choose_objective(settings: Distillation) -> type[Objective]:
    rivals = {"dc": GradientMatching, "mm": MetaMatching, "mtt": TrajectoryMatching}
    own = StudentWindows if settings.refinement.starts_from == "students" else TeacherStarts
    return rivals.get(settings.method, own)
