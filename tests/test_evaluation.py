"""Metrics against cases worked out by hand, and the evaluator against the slow way."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import farzi
from farzi import Architecture, Recipe, Split
from farzi.config.sections import CollapseSample
from farzi.data.splits import split_corpus
from farzi.report.statistics import by_popularity, paired_gain, ranking_agreement
from farzi.scoring.evaluator import Evaluator, rank_targets
from farzi.scoring.metrics import Scores
from farzi.scoring.neighbours import Neighbours, Weights
from farzi.scoring.rules import Rules, score_popularity
from farzi.training.tuning import Option
from tests.data.test_preparation import corpus_of
from tests.support import factory_of, ingested, model_of, outcome_of_student

CPU = torch.device("cpu")


def metrics(scores, targets, seen=None, kind="events", sequences=None):
    seen = seen and tuple(map(torch.tensor, seen))
    rank, auc, loss = rank_targets(scores, torch.tensor(targets), seen).double().numpy()
    return Scores(kind, np.array(sequences or range(len(targets))), rank, auc, loss).metrics()


def test_ranking_metrics_by_hand():
    found = metrics(-torch.arange(201.0).expand(4, -1), [0, 2, 14, 150])  # ranks 1, 3, 15 and 151
    del found["cross_entropy"]
    assert found == pytest.approx(
        {
            "hr_at_10": 50,
            "hr_at_100": 75,
            "ndcg_at_10": 100 * (1 + 1 / 2) / 4,
            "ndcg_at_100": 100 * (1 + 1 / 2 + 1 / 4) / 4,
            "mrr": 100 * (1 + 1 / 3 + 1 / 15 + 1 / 151) / 4,
            "auc": (200 + 198 + 186 + 50) / 200 / 4,
        }
    )


def test_language_metrics_by_hand():
    scores = torch.tensor([0.5, 0.25, 0.125, 0.125]).log().expand(3, -1)
    found = metrics(scores, [0, 2, 0], kind="text", sequences=[0, 0, 1])
    assert found == pytest.approx(
        {
            "perplexity": 32 ** (1 / 3),
            "sentence_perplexity": (4 + 2) / 2,
            "accuracy": 200 / 3,
            "cross_entropy": math.log(32) / 3,
        }
    )


def test_a_tie_counts_against_the_target():
    found = metrics(torch.zeros(1, 100), [0])
    assert (found["hr_at_10"], found["mrr"], found["auc"]) == (0, 1, 0)


def test_seen_items_leave_the_ranking():
    scores = torch.tensor([[4.0, 3, 2, 1]])
    found = metrics(scores, [2], seen=([0, 0], [0, 0]))
    assert (found["mrr"], found["auc"]) == (50, 0.5)
    assert metrics(scores, [0])["hr_at_10"] == 100
    masked_repeat = metrics(scores, [0], seen=([0], [0]))
    assert [masked_repeat[name] for name in ("hr_at_100", "ndcg_at_100", "mrr", "auc")] == [0] * 4


@pytest.mark.parametrize("seen", [None, ([0], [2])])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_scores_that_are_not_numbers_are_the_worst(bad, seen):
    found = metrics(torch.tensor([[1.0, bad, 0]]), [0], seen)
    assert found == {**dict.fromkeys(found, 0), "cross_entropy": math.inf}


@pytest.mark.parametrize("part", ["validation", "test"])
def test_the_evaluator_agrees_with_one_user_at_a_time(dataset, part):
    model = model_of(Architecture(width=8), dataset.vocabulary_size, 7)
    module = model.module.double()
    scores, expected = Evaluator(dataset, part, True, CPU).score(model), []
    for user in range(120):
        events = dataset.corpus.sequence(user).tolist()
        *history, target = events[:-1] if part == "validation" else events
        logits = module(module.embedding[history[-7:]][None])[0, -1] @ module.embedding.T
        rivals = [item for item in range(60) if item not in history]
        expected.append(sum(bool(logits[item] >= logits[target]) for item in rivals))
    assert scores.rank.tolist() == expected


@pytest.mark.parametrize("positions", [8192, 4])
def test_every_token_of_a_held_out_sentence_is_predicted(monkeypatch, positions):
    monkeypatch.setattr("farzi.models.model._POSITIONS", positions)
    dataset = split_corpus("d", corpus_of(*["ABCDEFGHI"] * 5, kind="text"), Split())
    model = model_of(Architecture(width=8), 9, 4)
    losses, module = Evaluator(dataset, "test", False, CPU).score(model).cross_entropy, model.module

    def loss(first, target):
        hidden = module(module.embedding[None, first:target])[0, -1]
        return -(hidden @ module.embedding.T).log_softmax(dim=0)[target].item()

    firsts = [0, 0, 0, 0, 2, 2, 4, 4]
    assert losses == pytest.approx([loss(first, n + 1) for n, first in enumerate(firsts)])


def test_the_rules_count_training_events_only():
    """Counting the held-out events too would put C first, by popularity and after C."""
    dataset = split_corpus("d", corpus_of("AABCC", "BAACC", "ABACC"), Split())
    evaluator = Evaluator(dataset, "test", False, CPU)
    assert score_popularity(evaluator).rank.tolist() == [3, 3, 3]
    assert Rules(Evaluator.for_checks(dataset, False, CPU)).score(evaluator)[
        "markov"
    ].rank.tolist() == [3, 3, 3]


def test_the_rules_by_hand():
    """A is followed by B twice and by C once. The tests are B, then C, then D after `DCA`."""
    corpus = corpus_of("ABDDDAB", "ABDDDAC", "ACDDCAD")
    dataset = split_corpus("d", corpus, Split())
    rules = Rules(Evaluator.for_checks(dataset, False, CPU))
    rules.smoothing = 0.1
    scores = rules.score(Evaluator(dataset, "test", False, CPU))
    assert scores["popularity"].rank.tolist() == [4, 4, 1]
    assert scores["markov"].rank.tolist() == [1, 2, 3]
    assert scores["recent"].rank.tolist() == [3, 4, 3]
    masked = rules.score(Evaluator(dataset, "test", True, CPU))
    assert (
        masked["recent"].rank.tolist() == masked["markov"].rank.tolist() == [math.inf, 1, math.inf]
    )


def test_neighbours_use_pairs_that_lie_apart_and_training_events_only():
    """Each letter is followed by noise, and then by its own capital. Held-out pairs are new."""
    rows = [f"{a}{noise}{a.upper()}" for a in "abcd" for noise in "wxyz"]
    held = [f"{a}{noise}" for a in "abcd" for noise in "wxyz"]
    corpus = corpus_of(*(f"{row}qr" for row in rows), *(f"{x[0]}s{x[0].upper()}" for x in held))
    dataset = split_corpus("d", corpus, Split())
    test = Evaluator(dataset, "test", True, CPU)
    validation = Evaluator.for_checks(dataset, True, CPU)
    ranks = Neighbours(validation).score(test, Weights(smoothing=0, damping=0.5)).rank
    assert ranks[len(rows) :].max() == 1 < 8 < ranks[: len(rows)].min()


def outcome_of(dataset, recipes, **options):
    student = factory_of(Architecture(width=8), dataset.vocabulary_size, 8)
    chosen = [Option(None, recipe) for recipe in recipes]
    return outcome_of_student(dataset, student, chosen, checks=2, **options)


def test_validation_chooses_the_rate_and_the_recipe_score_does_not(dataset):
    recipe = Recipe(steps=30, lr=1e-5, batch_events=200, context=8)
    outcome = outcome_of(dataset, [recipe], lr_scales=[1, 3000, 1e35])
    assert outcome.lr == pytest.approx({"validation": 0.03, "recipe": 1e-5})
    assert outcome.test.value("mrr") > 1.5 * outcome.scores["recipe"]["test"].value("mrr")


def test_validation_chooses_among_the_options(dataset):
    recipes = [Recipe(steps, 0.03, batch_events=200, context=8) for steps in (1, 30, 2)]
    assert outcome_of(dataset, recipes).steps == {"validation": 30, "recipe": 1}


def test_a_student_that_diverges_scores_as_the_worst(dataset):
    collapse = CollapseSample(5, 100)
    outcome = outcome_of(
        dataset, [Recipe(20, 1e30, batch_events=200, context=8)], collapse=collapse
    )
    assert (outcome.test.value("ndcg_at_100"), outcome.test.value("cross_entropy")) == (0, math.inf)


def test_with_one_seed_a_gain_has_the_t_interval_over_users():
    after, before = np.random.default_rng(0).normal(size=(2, 1, 40))
    expected = stats.ttest_rel(after[0], before[0]).confidence_interval()
    assert paired_gain(after, before, np.zeros((1, 2)))[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("spreads", [(0, 0), (0.3, 0), (0.1, 0.3)])
def test_a_gains_interval_holds_the_truth_when_seeds_differ(spreads):
    """Over users alone, the last two would hold it about one time in three."""
    random, seeds, held = np.random.default_rng(0), np.array([*np.ndindex(3, 3)]), 0
    for _ in range(300):
        by_seed = (random.normal(size=(3, 2)) * spreads)[seeds, [0, 1]].sum(axis=1, keepdims=True)
        gains = by_seed + random.normal(size=1000) + random.normal(size=(9, 1000))
        _, low, high = paired_gain(gains, 0 * gains, seeds)
        held += low < 0 < high
    assert 0.9 <= held / 300 <= 0.99


def test_strata_run_from_cold_to_warm(dataset):
    short = dataset.corpus.lengths <= np.median(dataset.corpus.lengths)
    scores = Scores(
        "events", np.arange(120), np.where(short, 1.0, 500.0), np.zeros(120), np.zeros(120)
    )
    users = [
        value
        for axis, _, value in by_popularity(dataset, "test", scores, "hr_at_100")
        if axis == "user"
    ]
    assert (len(users), users[:5], users[-3:]) == (10, [100] * 5, [0] * 3)


def test_ranking_agreement_by_hand():
    proxy, full, full_test = np.array([[1.0, 2, 4, 3], [1, 2, 3, 4], [10, 20, 30, 35]])
    assert ranking_agreement(proxy, full, full_test) == pytest.approx((0.8, 2, 5))


def test_a_long_history_gives_each_token_once_at_its_latest():
    tokens = np.random.default_rng(0).integers(5, size=300)
    log = pd.DataFrame({"user": np.arange(300) % 2, "item": tokens, "time": range(300)})
    dataset = ingested(log, farzi.Reading(), farzi.Filters(), farzi.Split("time"), notify=print)
    evaluator = Evaluator(dataset, "test", True, CPU)
    for targets in (np.arange(10, 30), np.arange(10)):
        owner, seen, age = evaluator.histories(targets)
        for row, target in enumerate(targets):
            before = tokens[evaluator.sequences[target] :: 2][: evaluator.positions[target]]
            wanted = {token: [*before[::-1]].index(token) + 1 for token in range(5)}
            assert sorted(zip(seen[owner == row], age[owner == row], strict=True)) == [
                *wanted.items()
            ]
