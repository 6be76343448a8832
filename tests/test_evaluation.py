"""Metrics against cases worked out by hand, and the examiner against the slow way."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from farzi import Architecture, FarziError, Recipe, Split
from farzi.data.splits import split_corpus
from farzi.evaluation.comparisons import by_popularity, paired_gain, ranking_agreement
from farzi.evaluation.examiner import Examiner, rank_targets
from farzi.evaluation.metrics import Scores
from farzi.evaluation.students import evaluate_student
from farzi.models.registry import build_model
from tests.data.test_preparation import corpus_of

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


def test_nan_scores_are_an_error():
    with pytest.raises(FarziError, match="NaN"):
        metrics(torch.tensor([[1.0, math.nan]]), [0])


@pytest.mark.parametrize("part", ["validation", "test"])
def test_the_examiner_agrees_with_one_user_at_a_time(dataset, part):
    model = build_model(Architecture(width=8), dataset.vocabulary_size, 7, 0).double()
    scores = Examiner(dataset, part, True, CPU).score_model(model, dict(model.named_parameters()))
    expected = []
    for user in range(120):
        *history, target = dataset.corpus.sequence(user).tolist()[
            : -1 if part == "validation" else None
        ]
        logits = model(model.embedding[history[-7:]][None])[0, -1] @ model.embedding.T
        expected.append(
            sum(bool(logits[i] >= logits[target]) for i in range(60) if i not in history)
        )
    assert scores.rank.tolist() == expected


def test_every_token_of_a_held_out_sentence_is_predicted():
    dataset = split_corpus("d", corpus_of(*["ABCDEFGHI"] * 5, kind="text"), Split())
    model = build_model(Architecture(width=8), 9, 4, 0).eval()
    hidden = Examiner(dataset, "test", False, CPU).hidden(model, dict(model.named_parameters()))
    assert len(hidden) == 8
    torch.testing.assert_close(hidden[:4], model(model.embedding[None, :4])[0])
    torch.testing.assert_close(hidden[-1], model(model.embedding[None, 4:8])[0, -1])


def test_popularity_ranks_by_training_counts_only():
    dataset = split_corpus("d", corpus_of("AABCC", "BAACC"), Split())
    assert Examiner(dataset, "test", False, CPU).score_popularity().rank.tolist() == [3, 3]


def test_validation_chooses_the_rate_and_the_recipe_score_does_not(dataset):
    recipe = Recipe(steps=30, lr=1e-5, batch_events=200, context=8)
    outcome = evaluate_student(
        dataset,
        None,
        recipe,
        Architecture(width=8),
        seed=0,
        masked=True,
        device=CPU,
        lr_scales=[1, 3000],
        checks=2,
    )
    assert outcome.lr == pytest.approx({"validation": 0.03, "recipe": 1e-5})
    assert outcome.scores["validation", "test"].value("mrr") > 1.5 * outcome.scores[
        "recipe", "test"
    ].value("mrr")


def test_a_paired_gain_is_the_t_interval_over_users():
    after, before = np.random.default_rng(0).normal(size=(2, 3, 40))
    expected = stats.ttest_rel(after.mean(axis=0), before.mean(axis=0)).confidence_interval()
    assert paired_gain(after, before)[1:] == pytest.approx(tuple(expected))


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
