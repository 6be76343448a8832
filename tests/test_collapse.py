"""The measures of collapse, held against two closed forms; and `rank: auto`."""

import math

import pytest
import torch

from examples.deep_collapse import Problem
from farzi import Architecture, FarziError, measure_collapse
from farzi.config.sections import CollapseSample
from farzi.distillation.labels import factor
from farzi.models.architecture import BUILT_IN
from farzi.research.collapse import measure_layers
from farzi.runtime.devices import CPU
from tests.support import model_of


@pytest.mark.parametrize(
    ("classes", "layers", "collapsed", "low_rank"),
    [(6, 3, 0.12553, 0.13245), (10, 4, 0.21462, 0.17483), (15, 5, 0.33826, 0.23676)],
)
def test_both_closed_forms_have_the_loss_of_their_formulas(classes, layers, collapsed, low_rank):
    problem = Problem(classes, layers)
    for (solution, loss), known in [
        (problem.collapsed(), collapsed),
        (problem.low_rank(), low_rank),
    ]:
        assert float(problem.loss(solution)) == pytest.approx(loss, abs=1e-8)
        assert loss == pytest.approx(known, abs=1e-5)


def test_full_collapse_measures_as_ideal():
    problem = Problem()
    layers = problem.measures(problem.collapsed()[0])
    assert [tuple(layer) for layer in layers] == [pytest.approx((0, 1, 1, 10, 10), abs=1e-9)] * 4


def test_the_low_rank_solution_collapses_within_classes_only():
    problem = Problem()
    layers = problem.measures(problem.low_rank()[0])
    assert [layer.effective_rank for layer in layers] == [5, 5, 5, 10]
    assert max(layer.dnc1 for layer in layers) < 1e-20
    # The incidence matrix has singular values √8 and √3, and the last means 3, 2 and 1.
    assert (layers[1].dnc2, layers[3].dnc2) == pytest.approx((math.sqrt(8 / 3), 3))
    assert layers[1].dnc3 == pytest.approx(math.sqrt(0.5))


def test_gradient_descent_beats_collapse_at_a_lower_rank():
    problem = Problem()
    solution = problem.train(0, steps=5000)
    assert problem.low_rank()[1] < problem.loss(solution) < problem.collapsed()[1]
    assert problem.measures(solution)[1].effective_rank < 10


def test_scatter_is_averaged_over_samples_and_over_classes():
    found = measure_collapse([[0.0], [2], [0], [2], [5]], ["a", "a", "a", "a", "b"])
    assert found.dnc1 == pytest.approx((4 / 5) / 4)
    assert math.isnan(found.dnc3)
    with pytest.raises(FarziError, match="two classes"):
        measure_collapse([[0.0], [1]], [3, 3])
    with pytest.raises(FarziError, match="one class a sample"):
        measure_collapse([[0.0], [1]], [0, 1, 2])


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_has_measurable_layers(dataset, name):
    model = model_of(Architecture(name, width=16), dataset.vocabulary_size, 10)
    layers = measure_layers(model, dataset, CollapseSample(20, 500))
    assert len(layers) >= 3
    assert all(0 < layer["dnc3"] < 1 for layer in layers.values())
    assert 2 <= layers["head"]["effective_rank"] <= 16
    chosen = measure_layers(
        model, dataset, CollapseSample(20, 500, [first := next(iter(layers)), "no"])
    )
    assert [*chosen] == [first]


def test_training_separates_the_classes(dataset, teachers):
    before, after = (
        measure_layers(
            teachers[0].model(CPU, checkpoint), dataset, CollapseSample(30, 1000, ["head"])
        )["head"]
        for checkpoint in (0, -1)
    )
    assert after["dnc1"] < before["dnc1"] / 2
    assert after["dnc3"] > before["dnc3"]


@pytest.mark.parametrize("rank", [2, 7])
def test_rank_auto_finds_the_rank_of_the_predictions(rank):
    torch.manual_seed(0)
    hidden = torch.randn(400, rank) @ torch.randn(rank, 24) + 0.01 * torch.randn(400, 24)
    assert len(factor(hidden, 0.15 * torch.randn(80, 24), "auto")[1]) == rank


@pytest.mark.parametrize("at_once", [1 << 26, 0])
def test_a_low_rank_start_is_closer_than_its_svd(monkeypatch, at_once):
    monkeypatch.setattr("farzi.distillation.labels.DENSE_ELEMENTS", at_once)
    torch.manual_seed(0)
    hidden, embedding = torch.randn(200, 12), 0.7 * torch.randn(60, 12)
    truth = (hidden @ embedding.T).softmax(dim=-1)

    def loss():
        return torch.nn.functional.cross_entropy(torch.matmul(*factor(hidden, embedding, 4)), truth)

    polished = loss()
    monkeypatch.setattr("farzi.distillation.labels._NEGLIGIBLE_ERROR", torch.inf)
    assert polished < loss() - (0.1 if at_once else 0.03)
