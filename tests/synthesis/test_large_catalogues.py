import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

import farzi
from farzi import method
from farzi.distillation import inputs, polishing, updates
from farzi.jobs.environment import Environment
from farzi.losses.ensembles import average
from farzi.losses.logits import LinearLogits
from farzi.losses.sampled import at_quantiles
from farzi.teachers.folds import Fold, without
from farzi.teachers.starts import place_items
from farzi.teachers.teaching import built_in
from tests.synthesis.test_generation import dataset_of

ITEMS, SHELF = 600, 10


def visits(count, seed=0):
    """Each visit stays on one shelf of ten items."""
    random = np.random.default_rng(seed)
    shelves = random.integers(ITEMS // SHELF, size=(count, 1))
    return SHELF * shelves + random.integers(SHELF, size=(count, 6))


def table_of(rows):
    return pd.DataFrame({"user": np.arange(rows.size) // rows.shape[1], "item": rows.ravel()})


@pytest.mark.parametrize("tokens", [1, 63, 64, 65, 1000])
def test_quantiles_by_groups_are_those_of_a_running_sum(tokens):
    torch.manual_seed(0)
    chances = torch.rand(50, tokens, dtype=torch.float64) * (torch.rand(50, tokens) < 0.3)
    chances[:, tokens // 2] += 0.1
    points = 1 - torch.rand(50, 7, dtype=torch.float64)
    running = chances.cumsum(1)
    wanted = torch.searchsorted(running, points * running[:, -1:])
    assert torch.equal(at_quantiles(chances, points), wanted)
    assert (chances.gather(1, at_quantiles(chances, torch.ones_like(points))) > 0).all()


@pytest.mark.parametrize("tokens", [40, 64, 1000, 6001])
def test_the_likeliest_by_groups_are_those_of_topk(tokens):
    logits = torch.randn(20, tokens, generator=torch.Generator().manual_seed(0))
    assert torch.equal(polishing._likeliest(logits, 8), logits.topk(8).indices)


def test_teachers_of_different_folds_start_alike_with_neighbours_together():
    dataset, tables = dataset_of(visits(3000).tolist()), []
    factory = built_in(Environment(dataset, False), farzi.Architecture("cosine", 64), 6)
    for fold in range(2):
        model = factory.build(6, 0, torch.device("cpu"))
        place_items(model, without(dataset, Fold(fold, 4)), None)
        tables.append(normalize(model.module.embedding.detach(), dim=1))
    assert (tables[0] * tables[1]).sum(1).mean() > 0.9
    shelves = torch.tensor([int(name) // SHELF for name in dataset.corpus.vocabulary])
    together, angles = shelves[:, None] == shelves, tables[0] @ tables[0].T
    assert angles[together].mean() > 0.8 and angles[~together].mean().abs() < 0.05


def test_only_models_that_score_by_angles_are_averaged():
    torch.manual_seed(0)
    states, table, bias = torch.randn(5, 3), torch.randn(9, 3), torch.randn(9)
    one = LinearLogits(states, None, table, bias, unit_rows=True)
    longer = LinearLogits(states, None, 3 * table, bias, unit_rows=True)
    torch.testing.assert_close(average([one, longer]).dense(), one.dense())
    assert average([one, LinearLogits(states, None, table, bias)]) is None


def test_a_sampled_catalogue_is_covered_labelled_and_updated(monkeypatch):
    for module in (inputs, polishing, updates):
        monkeypatch.setattr(module, "SAMPLED_FROM", 1)
    monkeypatch.setattr(inputs, "_CANDIDATES", 200)
    monkeypatch.setattr(polishing, "FEW_CANDIDATES", 100)
    monkeypatch.setattr(polishing, "DENSE_ELEMENTS", 1)
    options = {"workers": 1, "teacher_steps": 40}
    old = farzi.distill(table_of(visits(3000)), **options)
    new = farzi.update(old, table_of(visits(1000, seed=1)), **options)
    for summary in (old, new):
        assert len(summary.tokens.unique()) == ITEMS
        shelves = torch.tensor([int(name) // SHELF for name in summary.vocabulary])
        own = shelves[summary.tokens[:, :1]] == shelves
        assert (summary.distributions()[:, 0] * own).sum(1).mean() > 0.8
        assert (shelves[summary.tokens[:, 0]] == shelves[summary.tokens[:, 1]]).float().mean() > 0.5
    (update,) = new.manifest.lineage
    assert min(update.before, update.after) > 35 and not update.worse


def test_too_many_labels_are_refused_before_any_training(monkeypatch):
    monkeypatch.setattr(method, "train_default_teachers", None)
    rows = np.arange(180_000).reshape(-1, 6)
    with pytest.raises(farzi.FarziError, match=r"probabilities\. Keep fewer tokens"):
        farzi.distill(table_of(rows), "100000x100", filters=farzi.Filters(min_users=1))


def test_the_fit_lowers_a_chance_that_the_cap_cut_and_the_rank_would_keep(monkeypatch):
    odd = [(f"odd{n}", item) for n in range(10) for item in [10 * n, 300 + 10 * n] * 15]
    table = pd.concat([table_of(visits(2000)), pd.DataFrame(odd, columns=["user", "item"])])
    chances = []
    for weight in (0.0, polishing._EXCESS_WEIGHT):
        monkeypatch.setattr(polishing, "_EXCESS_WEIGHT", weight)
        options = {"workers": 1, "teacher_steps": 40, "slack": 0, "precision": "float32"}
        summary = farzi.distill(table.astype(str), **options)
        number, labels = summary.vocabulary.index, summary.distributions()
        pairs = [(number(str(10 * n)), number(str(300 + 10 * n))) for n in range(10)]
        chances.append(sum(labels[summary.tokens == a][:, b].median() for a, b in pairs))
    assert chances[1] < 0.8 * chances[0]
