"""Tuning a student on validation data, no less on the rivals of a summary than on the summary."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.logs import WORK, dataset_of
from benchmarks.machine import hardware, own_device
from farzi import Architecture, Recipe, Summary
from farzi.experiments.tuning import Option
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.files import read_json, settings_digest, write_json
from farzi.runtime.progress import Progress, silent
from farzi.runtime.snapshots import Cache
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, headline_metric, signed
from farzi.training.batches import batches_of
from farzi.training.fitting import Trajectory, fit

SEEDS = (0, 1, 2)

_CHECKS = 4
_DROPOUT_STEP = 0.15
_STRONG_DECAY, _SHORT_WINDOW = 0.01, 10  # The decay is the share of a weight that a step takes.


class Trial(NamedTuple):
    """A student with one way to train it: on a summary, or on the full data if that is None."""

    student: Architecture
    summary: Summary | None
    recipe: Recipe

    def changed(self, **settings: Any) -> "Trial":
        """Return it with these settings in its recipe."""
        return self._replace(recipe=replace(self.recipe, **settings))

    @property
    def dropout(self) -> float:
        """Return the rate that the student trains with."""
        return round(self.student.dropout * self.recipe.dropout_scale, 2)

    def with_dropout(self, rate: float) -> "Trial":
        """Return it with another rate of dropout, or unchanged if that rate is below zero."""
        if rate < 0:
            return self
        student = replace(self.student, dropout=round(rate, 2))
        return self._replace(student=student).changed(dropout_scale=1.0)

    def trained(self, log: str, seed: int, checks: int = _CHECKS) -> Trajectory:
        """Train a fresh student, with checks on the log's validation data."""
        dataset = dataset_of(log)
        validation = Evaluator.for_checks(dataset, dataset.masks_seen("auto"), own_device())
        factory = self._factory(log)
        return fit(factory, self.summary, self.recipe, validation, seed=seed, checks=checks)

    def tested(self, log: str, run: Trajectory) -> Scores:
        """Score a training's best checkpoint on the log's test data."""
        dataset, device = dataset_of(log), own_device()
        test = Evaluator(dataset, "test", dataset.masks_seen("auto"), device)
        return test.score(run.model(self._factory(log), device))

    def _factory(self, log: str) -> ModelFactory:
        corpus = dataset_of(log).corpus
        return ModelFactory.of(self.student, corpus, Recipe.context, None, own_device())


Move = Callable[[Trial], Trial]


def more_decay(trial: Trial) -> Trial:
    """Regularise more."""
    return trial.changed(weight_decay=4 * trial.recipe.weight_decay)


def less_decay(trial: Trial) -> Trial:
    """Regularise less."""
    return trial.changed(weight_decay=trial.recipe.weight_decay / 4)


def smaller_batches(trial: Trial) -> Trial:
    """Take twice the steps at the same cost. On real data the windows shrink with the batch."""
    recipe = trial.recipe
    context = recipe.context // 2 if recipe.context >= 50 else recipe.context
    batch = recipe.batch_events // 2
    return trial.changed(steps=2 * recipe.steps, batch_events=batch, context=context)


def longer(trial: Trial) -> Trial:
    """Train for twice as long."""
    return trial.changed(steps=2 * trial.recipe.steps)


SAME_COST = (more_decay, smaller_batches)
MOVES = (*SAME_COST, longer)


@dataclass(frozen=True)
class Study:
    """One student on one kind of data from a log.

    Args:
        log: the log's name.
        student: its model.
        options: the ways to begin, of which validation chooses one.
        moves: the changes to try in turn, after the learning rate and the dropout. With none, only
            the rate is tuned.
        journal: a file for each training's scores, from which a long study can go on anywhere.
    """

    log: str
    student: Architecture
    options: Sequence[Option]
    moves: Sequence[Move] = MOVES
    journal: Path | None = None

    def run(self, progress: Progress = silent) -> dict[str, Any]:
        """Tune with the first seed, and only then score every seed's student on test data."""
        return self.scored(self.undropped(self.tuned()))

    def scored(self, chosen: Trial) -> dict[str, Any]:
        """Return a trial's settings and its cost, with every seed's scores."""
        dataset = dataset_of(self.log)
        runs = [self._scores(chosen, seed, final=True) for seed in SEEDS]
        positions = batches_of(chosen.summary, dataset, chosen.recipe, CPU).positions
        return {
            "recipe": asdict(chosen.recipe),
            "dropout": chosen.dropout,
            "machines": sorted({run["machine"] for run in runs}),
            "cost": round(chosen.recipe.steps * positions),
            "validation": [run["validation"] for run in runs],
            "test": [run["test"] for run in runs],
        }

    def tuned(self) -> Trial:
        """Keep each change that validation prefers.

        Half the rate is tried, then half again if that helped and else twice the rate; then more
        dropout, and less if that did not help; then each of the moves.
        """
        best = self._best
        first = best(*(Trial(self.student, *option) for option in self.options))
        rated = best(first, first.changed(lr=first.recipe.lr / 2))
        rated = best(rated, rated.changed(lr=rated.recipe.lr * (2 if rated is first else 0.5)))
        if not self.moves:
            return rated
        chosen = best(rated, rated.with_dropout(rated.dropout + _DROPOUT_STEP))
        if chosen is rated:
            chosen = best(rated, rated.with_dropout(rated.dropout - _DROPOUT_STEP))
        for move in self.moves:
            chosen = best(chosen, move(chosen))
        return chosen

    def regularised(self, tuned: Trial) -> Trial:
        """Try what a model needs that overfits real data so much that small changes do not show.

        These are a strong weight decay, twice that if it helped, short windows and more dropout.
        If any of them helped, twice the steps are tried too.
        """
        decay = round(_STRONG_DECAY / tuned.recipe.lr, 2)
        chosen = self._best(tuned, tuned.changed(weight_decay=decay))
        if chosen is not tuned:
            chosen = self._best(chosen, chosen.changed(weight_decay=2 * decay))
        chosen = self._best(chosen, chosen.changed(context=_SHORT_WINDOW))
        chosen = self._best(chosen, chosen.with_dropout(chosen.dropout + _DROPOUT_STEP))
        return tuned if chosen is tuned else self._best(chosen, longer(chosen))

    def undecayed(self, tuned: Trial) -> Trial:
        """Try a quarter of the weight decay, if tuning has left it where it began."""
        if tuned.recipe.weight_decay != self.options[0].recipe.weight_decay:
            return tuned
        return self._best(tuned, less_decay(tuned))

    def lightly_dropped(self, tuned: Trial) -> Trial:
        """Try a little dropout, for a model that takes many passes over a summary with none."""
        return self._best(tuned, tuned.with_dropout(_DROPOUT_STEP / 3))

    def undropped(self, tuned: Trial) -> Trial:
        """Lower the dropout for as long as that helps, if it has helped or little is left."""
        lowered = tuned.student.dropout < self.student.dropout
        if tuned.dropout and (lowered or tuned.dropout < _DROPOUT_STEP):
            less = tuned.with_dropout(max(tuned.dropout - _DROPOUT_STEP, 0))
            if self._best(tuned, less) is less:
                return self.undropped(less)
        return tuned

    def _best(self, *trials: Trial) -> Trial:
        metric = headline_metric(dataset_of(self.log).corpus.kind)
        return max(trials, key=lambda x: signed(metric, self._scores(x, SEEDS[0])["validation"]))

    def _scores(self, trial: Trial, seed: int, final: bool = False) -> dict[str, Any]:
        """Return a training's validation score, and its test metrics if it is a final one."""
        known = read_json(self.journal) if self.journal and self.journal.exists() else {}
        scores: dict[str, Any] = known.setdefault(self._key(trial, seed), {})
        if ("test" if final else "validation") not in scores:
            run = self._trained(trial, seed)
            scores.update(asdict(trial.recipe), dropout=trial.dropout, seed=seed)
            scores["machine"] = hardware(own_device())
            scores.setdefault("validation", run.value)
            if final:
                scores["test"] = trial.tested(self.log, run).metrics()
            if self.journal:
                write_json(self.journal, known)
        return scores

    def _key(self, trial: Trial, seed: int) -> str:
        student, summary, recipe = trial
        data = dataset_of(self.log).digest, summary and summary.digest()
        return settings_digest([*data, asdict(student), asdict(recipe), seed])

    def _trained(self, trial: Trial, seed: int) -> Trajectory:
        cache = Cache(WORK / "students")
        (student, summary, recipe), key = trial, self._key(trial, seed)
        if tree := cache.load(key):
            return Trajectory.from_tree(tree)
        run = trial.trained(self.log, seed)
        cache.save(key, run.keeping(run.best).as_tree())
        described = self.log, student.name, summary and summary.size, *vars(recipe).values()
        outcome = f"{run.value:.2f} in {run.seconds:.0f} s"
        print(*described, f"dropout {trial.dropout}, seed {seed}: {outcome}", flush=True)
        return run
