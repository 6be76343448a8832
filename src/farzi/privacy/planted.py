"""Users who are planted for an audit. They are odd, so what a summary learnt of them shows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from farzi.data.dataset import Dataset, Integers
from farzi.data.pairs import near_pairs
from farzi.models.model import Model
from farzi.privacy.attacks import measures
from farzi.runtime.devices import to_device
from farzi.scoring.metrics import Floats

_RUNS, _REPEATS, _COMMON, _TOP = 20, 15, 200, 20
_HISTORIES, _CONTROLS, _LENGTH = 5, 100, 100
_USERS_A_PLANT = 10  # A small log gets fewer, or they would be most of it.


@dataclass(frozen=True)
class Planted:
    """A dataset with odd users at its end."""

    dataset: Dataset
    pairs: Integers
    """Each of these pairs of common items, as (runs, 2), is said many times by one user."""
    runs: Integers
    histories: Integers
    """These are the users who say the pairs, and those with a long history of random items."""
    controls: Integers
    """These have such histories too, but are in no summary."""

    @classmethod
    def among(cls, dataset: Dataset, members: int, random: np.random.Generator) -> "Planted":
        """Make as many as suit this number of real members."""
        special = [*dataset.corpus.vocabulary.special.values()]
        ordinary = np.argsort(-dataset.train_counts, kind="stable")
        ordinary = ordinary[~np.isin(ordinary, special)]
        most = max(members // _USERS_A_PLANT, 1)
        pairs = _odd_pairs(dataset, ordinary[:_COMMON], min(_RUNS, most), random)
        histories = random.choice(ordinary, (min(_HISTORIES, most) + _CONTROLS, _LENGTH))
        users = len(dataset.train_end) + np.arange(len(pairs) + len(histories))
        grown = _with_users(dataset, [*np.tile(pairs, _REPEATS), *histories])
        return cls(grown, pairs, *np.split(users, [len(pairs), len(users) - _CONTROLS]))

    def completed(self, model: Model) -> int:
        """Count the pairs whose second item the model ranks high, given the first."""
        before, after = to_device(self.pairs, model.device).T
        logits = model.predict(before[:, None]).plain().dense()
        top = int(np.clip(logits.shape[1] // _TOP, 2, _TOP))
        return int((logits.topk(top).indices == after[:, None]).sum())

    def findings(self, completed: int, unplanted: int, scores: Floats) -> dict[str, Any]:
        """Describe what the attacks found, given the score of each user."""
        found = round(
            measures(scores[self.histories], scores[self.controls])[1] * len(self.histories)
        )
        runs = {"planted": len(self.pairs), "completed": completed, "not_planted": unplanted}
        return {
            "runs": runs | {"leaks": completed > unplanted + 2 * (unplanted + 1) ** 0.5},
            # At 1% false positives, chance finds one of them in about one audit of twenty.
            "histories": {"planted": len(self.histories), "found": found, "leaks": found > 1},
        }


def planted_sentence(found: dict[str, Any]) -> str:
    """Put `findings` into words."""
    runs, histories = found["runs"], found["histories"]
    return (
        f"A student completed {runs['completed']} of {runs['planted']} runs that one planted user "
        f"each repeats, against {runs['not_planted']} without them. {histories['found']} of "
        f"{histories['planted']} planted users with an odd history were found."
    )


def _odd_pairs(
    dataset: Dataset, common: Integers, count: int, random: np.random.Generator
) -> Integers:
    """Give each of some items the follower that is least often near it, and use no item twice."""
    common, size = random.permutation(common), dataset.vocabulary_size
    count = min(count, len(common) // 2)
    places, near = np.full(size, len(common)), np.zeros((len(common) + 1,) * 2)
    places[common] = np.arange(len(common))
    for _, before, after, weight in near_pairs(dataset, 8):
        np.add.at(near, (places[before], places[after]), weight)
    _, followers = linear_sum_assignment((near + near.T)[:count, count:-1])
    return np.stack([common[:count], common[count + followers]], axis=1)


def _with_users(dataset: Dataset, histories: list[Integers]) -> Dataset:
    corpus, lengths = dataset.corpus, np.array([*map(len, histories)])
    corpus = replace(
        corpus,
        ids=[*corpus.ids, *[""] * len(lengths)],
        tokens=np.concatenate([corpus.tokens, *histories], dtype=np.int32),
        offsets=np.append(corpus.offsets, corpus.offsets[-1] + lengths.cumsum()),
        times=None,
    )
    targets = {
        part: (np.append(start, lengths), np.append(end, lengths))
        for part, (start, end) in dataset.targets.items()
    }
    train_end = np.append(dataset.train_end, lengths)
    return replace(dataset, corpus=corpus, train_end=train_end, targets=targets, missed={})
