"""Testing whether a summary tells the users it was made from apart from other users."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.config.sections import ModelEntry
from farzi.config.tree import Config
from farzi.data.dataset import Dataset, Integers
from farzi.data.reading import Reading
from farzi.data.runs import among, runs_in
from farzi.data.samplers import training_only
from farzi.data.sketches import agreement, sketch
from farzi.distillation.copies import runs_of
from farzi.errors import require
from farzi.evaluation.sources import prepared, source_of
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.loading.models import load_model
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.privacy.attacks import attack_strength, measures, verdict_of
from farzi.privacy.planted import Planted, planted_sentence
from farzi.privacy.twins import twin_of
from farzi.runtime.progress import Notify, silent
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Floats
from farzi.summary.summary import Summary
from farzi.training.fitting import Trajectory, fit

_GROUPS = 3  # They are the members, the users held out, and the attacker's own.
_FEWEST_USERS, _MOST_TESTED = 10, 5000  # These are for each group.
_LONGEST_RUN = 16
_ATTACKER = ModelEntry("fmlp", width=64)


def audited_parts(
    summary: Summary, data: Sequence[Any], reading: Reading | None, notify: Notify
) -> list[Dataset]:
    """Read the events of the distillation and of each update, in the summary's own numbering."""
    require(
        not summary.manifest.student,
        "An audit cannot hold text out of a pretrained teacher, which may have read it already.",
    )
    if len(data) == 1 and not summary.manifest.lineage:
        return [source_of(summary, data[0], reading, notify)]
    require(
        len(data) > 1,
        "The summary has been updated. Give its first events as data, and those of each update as "
        "updates (--update).",
    )
    return [prepared(summary, x, reading, notify).in_vocabulary(summary.vocabulary) for x in data]


def audit_twin(
    executor: Executor, config: Config, summary: Summary, parts: Sequence[Dataset], references: int
) -> dict[str, Any]:
    """Make a twin of `summary` from a third of the users, and attack its inputs and labels."""
    random, seed = np.random.default_rng(config.distill.seed), config.distill.seed
    # A user who is in several parts is one user, whom a number stands for.
    ids, numbers = np.unique([x for part in parts for x in part.corpus.ids], return_inverse=True)
    real = random.permutation(np.unique(numbers[np.concatenate([x.train_end >= 2 for x in parts])]))
    require(
        len(real) >= _GROUPS * _FEWEST_USERS,
        f"An audit needs {_GROUPS * _FEWEST_USERS} sequences, and {parts[0].name} has {len(real)}.",
    )
    members, others, attackers = np.array_split(real, _GROUPS)
    planted = Planted.among(parts[0], len(members), random)
    owners = np.split(numbers, np.cumsum([len(part.train_end) for part in parts[:-1]]))
    odd = len(ids) + np.arange(len(planted.dataset.train_end) - len(owners[0]))
    parts, owners[0] = [planted.dataset, *parts[1:]], np.append(owners[0], odd)

    def of(users: Integers) -> list[Dataset]:
        pairs = zip(parts, owners, strict=True)
        return [training_only(part, np.flatnonzero(np.isin(own, users))) for part, own in pairs]

    def by_user(values: Sequence[NDArray[Any]], combine: np.ufunc = np.add) -> Floats:
        combine.at(totals := np.zeros(odd[-1] + 1), np.concatenate(owners), np.concatenate(values))
        return totals

    groups = [np.append(members, owners[0][np.append(planted.runs, planted.histories)]), attackers]
    groups += [random.permutation(real)[: len(members)] for _ in range(references - 1)]
    twins = []
    for number, group in enumerate(groups):
        stages = executor.stages.until((number + 1) / (len(groups) + 1))
        quiet = replace(executor, notify=silent, stages=stages)
        twins.append(twin_of(summary, quiet, config, of(group), seed + number))

    members, others = members[:_MOST_TESTED], others[:_MOST_TESTED]
    tested = of(np.concatenate([members, others, odd]))
    students = _students(executor, twins, seed)
    # Scaled so, a difference between two models' losses has one spread for any length of history.
    roots = np.sqrt(np.maximum(by_user([np.maximum(x.train_end - 1, 0) for x in tested]), 1))
    own, *theirs = (by_user([_losses(x, model) for x in tested]) / roots for model in students)
    outside = [~np.isin(np.arange(len(own)), group) | (group is attackers) for group in groups[1:]]
    scores = {
        "inputs": by_user([_longest_runs(x, twins[0]) for x in tested], np.maximum),
        "labels": np.average(theirs, axis=0, weights=outside) - own,
    }
    if "sketch" in summary.source:  # The second release stored one.
        scores["sketch"] = by_user([agreement(sketch(of(groups[0])[0]), tested[0])])
    attacks = {name: attack_strength(each[members], each[others]) for name, each in scores.items()}
    single = measures(*((theirs[0] - own)[users] for users in (members, others)))
    attacks["labels"]["one_reference"] = dict(
        zip(("auc", "true_positive_rate"), single, strict=True)
    )
    completed, unplanted = map(planted.completed, students[:2])
    found = planted.findings(completed, unplanted, scores["labels"][owners[0]])
    return {
        "verdict": f"{verdict_of(attacks)} {planted_sentence(found)}",
        "attacks": attacks,
        "planted": found,
        "members": len(members),
        "held_out": len(others),
        "references": references,
        "seed": seed,
    }


def _longest_runs(dataset: Dataset, summary: Summary) -> Floats:
    """Return the longest run of each user's training events that the summary's inputs hold."""
    longest = np.zeros(len(dataset.train_end))
    for length in range(1, min(summary.size.length, _LONGEST_RUN) + 1):
        held = np.sort(runs_of(summary, length))
        for hashes, owners in runs_in(dataset, dataset.train_end, length):
            longest[owners[among(hashes, held)]] = length
    return longest


def _students(executor: Executor, summaries: Sequence[Summary], seed: int) -> list[Model]:
    """Train the attacker's model on each summary."""
    env, context = executor.env, summaries[0].recipe.context
    model = load_model(env, _ATTACKER, context)
    calls = (partial(_trained, model=model, summary=each, seed=seed) for each in summaries)
    executor.stages.expect(1.0, 1)
    runs = executor.run([Job(call, "the attacker's model") for call in calls])
    return [run.model(model, env.device) for run in runs]


def _trained(env: Environment, model: ModelFactory, summary: Summary, seed: int) -> Trajectory:
    return fit(env, model, summary, replace(summary.recipe, dropout_scale=0.0), seed=seed, checks=1)


def _losses(dataset: Dataset, model: Model) -> NDArray[Any]:
    """Return the cross-entropy of each sequence's training events, summed."""
    ends = dataset.train_end
    own = replace(dataset, targets={"test": (np.minimum(ends, 1), ends)}, missed={})
    scores = Evaluator(own, "test", False, model.device).score(model)
    return np.bincount(scores.sequences, scores.cross_entropy.clip(max=100), len(ends))
