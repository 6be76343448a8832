"""ADER's protocol on Diginetica: each week's model is tested on the whole of the next week.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.weekly [--items 2000 --weeks 8] [WAY ...]

Test events of items that no earlier week has are deleted, and then visits of one event. Every
prefix is scored, with no masking. A run that is stopped goes on from the weeks that it finished.
"""

import argparse
from dataclasses import replace
from functools import lru_cache
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch

import farzi
from benchmarks.chains import chain
from benchmarks.logs import LOGS, WORK
from benchmarks.machine import RESULTS
from farzi.data.dataset import Corpus, Dataset
from farzi.data.vocabulary import Vocabulary
from farzi.models.factory import ModelFactory
from farzi.models.layout import Layout
from farzi.models.model import Model
from farzi.runtime.devices import CPU
from farzi.runtime.files import read_json, write_json
from farzi.scoring.evaluator import Evaluator
from farzi.summary.recipe import Recipe
from farzi.training.batches import RealBatches
from farzi.training.loop import Trainer

_SASREC, _HISTORY, _ADERS_PREFIXES = farzi.Architecture("sasrec", 150, 2, 1, 0.3), 50, 688_105
_EVERY_ID = farzi.Filters(min_users=1)
_RATE, _PASSES, _TUNING_PASSES = 0.003, 20, 4
Trained = tuple[Model, Vocabulary, dict[str, Any]]


class Weeks:
    """The log, perhaps cut to its commonest items, and each way of learning from it."""

    def __init__(self, items: int | None) -> None:
        files = LOGS["diginetica"].paths
        tables = [pd.read_csv(x, sep=" ", names=["user", "item"], dtype=str) for x in files]
        common = pd.concat(tables).item.value_counts().index[:items]
        self.tables = [table[table.item.isin(common)] for table in tables]
        self.folder, self._ids = WORK / f"weekly-{items or 'all'}", Vocabulary(sorted(common))

    def dataset(self, weeks: range, known: pd.Series | None = None) -> Dataset:
        """Return these weeks' visits as training data, and all their prefixes as test data."""
        table = pd.concat([self.tables[week].assign(week=week) for week in weeks])
        table = table if known is None else table[table.item.isin(known)]
        tokens = pd.Index(self._ids).get_indexer(table.item)
        visits = table.assign(token=tokens).groupby(["week", "user"], sort=False).token.agg(list)
        lengths = (visits := visits[visits.map(len) > 1]).map(len).to_numpy()
        offsets = np.append(0, lengths.cumsum())
        corpus = Corpus([""] * len(visits), self._ids, np.concatenate(visits.tolist()), offsets)
        prefixes = np.ones_like(lengths), lengths
        return Dataset("weeks", corpus, {}, lengths, {"validation": prefixes, "test": prefixes})

    def tested(self, week: int, model: Model, vocabulary: Vocabulary) -> dict[str, float]:
        """Score a model on the week after `week`. A target that it has no number for is a miss."""
        test = self.dataset(range(week + 1, week + 2), pd.concat(self.tables[: week + 1]).item)
        scores = Evaluator(test.in_vocabulary(vocabulary), "test", False, CPU).score(model)
        hits = scores.per_target("hr_at_20")
        ranks = scores.per_target("mrr") * (hits > 0)
        return {"recall": hits.mean(), "mrr": ranks.mean(), "prefixes": scores.targets}

    def updated(self, week: int) -> Trained:
        """Train a fresh model on the chain of updates' latest summary."""
        path, seconds = chain(self.folder, self.tables[: week + 1], filters=_EVERY_ID)
        summary = farzi.load_summary(path)
        return (
            _student(summary),
            summary.vocabulary,
            {"seconds": seconds, "bytes": path.stat().st_size},
        )

    def distilled(self, week: int) -> Trained:
        """Train a fresh model on one summary of all the weeks so far."""
        started = perf_counter()
        tables = (x.assign(user=f"{n} " + x.user) for n, x in enumerate(self.tables[: week + 1]))
        summary = farzi.distill(pd.concat(tables), filters=_EVERY_ID, cache=False)
        return _student(summary), summary.vocabulary, {"seconds": perf_counter() - started}

    def retrained(self, week: int) -> Trained:
        """Train a fresh model on all the weeks so far."""
        return self._on_events(range(week + 1), _PASSES, None)

    def fine_tuned(self, week: int) -> Trained:
        """Train last week's model on this week."""
        last = self.fine_tuned(week - 1) if week else None
        return self._on_events(range(week, week + 1), _TUNING_PASSES if week else _PASSES, last)

    def _on_events(self, weeks: range, passes: int, last: Trained | None) -> Trained:
        seen = Vocabulary(pd.concat(self.tables[: weeks.stop]).item.unique())
        data, model = self.dataset(weeks).in_vocabulary(seen), _fresh(seen, 1.0)
        if last:  # Ids are numbered as they first appear, so the old ones come first.
            weights = last[0].state_dict()
            new = model.state_dict()["embedding"][len(last[1]) :]
            model.load_state_dict(weights | {"embedding": torch.cat([weights["embedding"], new])})
        usual = Recipe.for_data(data.train_events, len(seen))
        recipe = replace(usual, lr=_RATE, steps=passes * data.train_events // usual.batch_events)
        Trainer(model, RealBatches(data, recipe, CPU), recipe, 0).train(recipe.steps)
        return model, seen, {}


def _fresh(vocabulary: Vocabulary, dropout_scale: float) -> Model:
    factory = ModelFactory.of(_SASREC, vocabulary, _HISTORY, layout=Layout("right", _HISTORY))
    return factory.build(_HISTORY, 0, CPU, dropout_scale)


def _student(summary: farzi.Summary) -> Model:
    model = _fresh(summary.vocabulary, 1.0)
    numbering = {item: number for number, item in enumerate(summary.vocabulary)}
    farzi.train(model.module, summary, numbering, padding="right", length=_HISTORY)
    return model


def main() -> None:
    """Record each week's scores for each way. All weeks are distilled at the last alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    ways = ["updated", "distilled", "fine_tuned", "retrained"]
    parser.add_argument("ways", nargs="*", default=ways)
    parser.add_argument("--items", type=int)
    parser.add_argument("--weeks", type=int, default=16)
    given = parser.parse_args()
    weeks = Weeks(given.items)
    weeks.fine_tuned = lru_cache(1)(weeks.fine_tuned)  # type: ignore[method-assign]
    for way in given.ways:
        path = RESULTS / "weekly" / f"{given.items or 'all'}-{way}.json"
        record = read_json(path) if path.exists() else {}
        for week in range(given.weeks)[-1 if way == "distilled" else 0 :]:
            if str(week) not in record:
                model, vocabulary, facts = getattr(weeks, way)(week)
                record[str(week)] = weeks.tested(week, model, vocabulary) | facts
                write_json(path, record)
        if len(record) == 16 and not given.items:
            assert sum(each["prefixes"] for each in record.values()) == _ADERS_PREFIXES


if __name__ == "__main__":
    main()
