"""Tuning a student on validation data, in one way for a summary and for each of its rivals."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from benchmarks.logs import WORK, dataset_of
from farzi import Architecture, Recipe
from farzi.experiments.tuning import Option
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.files import settings_digest
from farzi.runtime.progress import Progress, silent
from farzi.runtime.snapshots import Cache
from farzi.scoring.evaluator import Evaluator
from farzi.training.batches import batches_of
from farzi.training.fitting import Trajectory, fit

SEEDS = (0, 1, 2)

Move = Callable[[Recipe], Recipe]

_CHECKS = 4


def more_decay(recipe: Recipe) -> Recipe:
    """Regularise more."""
    return replace(recipe, weight_decay=4 * recipe.weight_decay)


def smaller_batches(recipe: Recipe) -> Recipe:
    """Take twice the steps at the same cost. On real data the windows shrink with the batch."""
    context = recipe.context // 2 if recipe.context >= 50 else recipe.context
    batch = recipe.batch_events // 2
    return replace(recipe, steps=2 * recipe.steps, batch_events=batch, context=context)


def longer(recipe: Recipe) -> Recipe:
    """Train for twice as long."""
    return replace(recipe, steps=2 * recipe.steps)


MOVES = (more_decay, smaller_batches)


@dataclass(frozen=True)
class Study:
    """One student on one kind of data from a log.

    Args:
        log: the log's name.
        student: its model.
        options: the ways to begin, of which validation chooses one.
        moves: the changes to try in turn, after two other rates. With None, nothing is tuned.
    """

    log: str
    student: Architecture
    options: Sequence[Option]
    moves: Sequence[Move] | None = MOVES

    def run(self, progress: Progress = silent) -> dict[str, Any]:
        """Tune with the first seed, and only then score every seed's student on test data."""
        dataset, chosen = dataset_of(self.log), self.tuned()
        test = Evaluator(dataset, "test", dataset.masks_seen("auto"), CPU)
        runs = [self._trained(chosen, seed) for seed in SEEDS]
        positions = batches_of(chosen.summary, dataset, chosen.recipe, CPU).positions
        return {
            "recipe": asdict(chosen.recipe),
            "cost": round(chosen.recipe.steps * positions),
            "validation": [run.value for run in runs],
            "test": [test.score(run.model(self._factory(), CPU)).metrics() for run in runs],
        }

    def tuned(self) -> Option:
        """Keep each change that validation prefers: half the rate, another rate, then the moves."""

        def best(*options: Option) -> Option:
            return max(options, key=lambda option: self._trained(option, SEEDS[0]).value)

        first = best(*self.options)
        if self.moves is None:
            return first
        chosen = best(first, first.scaled(0.5))
        chosen = best(chosen, chosen.scaled(2.0 if chosen is first else 0.5))
        for move in self.moves:
            chosen = best(chosen, chosen._replace(recipe=move(chosen.recipe)))
        return chosen

    def _factory(self) -> ModelFactory:
        return ModelFactory.of(self.student, dataset_of(self.log).corpus, Recipe.context)

    def _trained(self, option: Option, seed: int) -> Trajectory:
        dataset, cache = dataset_of(self.log), Cache(WORK / "students")
        data = dataset.digest, option.summary and option.summary.digest()
        key = settings_digest([*data, asdict(self.student), asdict(option.recipe), seed])
        if tree := cache.load(key):
            return Trajectory.from_tree(tree)
        validation = Evaluator.for_checks(dataset, dataset.masks_seen("auto"), CPU)
        run = fit(self._factory(), *option, validation, seed=seed, checks=_CHECKS)
        cache.save(key, run.keeping(run.best).as_tree())
        described = self.log, self.student.name, option.summary and option.summary.size
        print(
            *described, *vars(option.recipe).values(), f"seed {seed}: {run.value:.2f}", flush=True
        )
        return run
