import pytest
import torch

from benchmarks.contenders import CONTENDERS
from benchmarks.engine import speed_over
from benchmarks.problem import Problem, Shape
from benchmarks.races import Race
from tests.engine.reference import distance


@pytest.mark.parametrize("form", ["tied", "labelled"])
@pytest.mark.parametrize(
    ("peer", "package", "dropout"),
    [
        ("autograd", "torch", 0.2),
        ("autograd, tuned loss", "torch", 0.2),
        ("higher", "higher", 0.2),
        ("TorchOpt", "torchopt", 0.2),
        ("JAX", "jax", 0.0),
    ],
)
def test_peers_compute_the_gradient_that_farzi_does(form, peer, package, dropout):
    pytest.importorskip(package, reason="a benchmark extra")
    problem = Problem(Shape(3, 6, 20, form), torch.device("cpu"), torch.float64, dropout)
    theirs, ours = (CONTENDERS[name](problem, 8)() for name in (peer, "Farzi"))
    assert distance(theirs, ours) < 1e-8


def test_a_race_times_every_round_and_compares_the_best():
    results = Race(Shape(2, 5, 20), ["Farzi", "autograd"], steps=2, rounds=2).run("cpu", 1e9)
    ours, theirs = (results[name]["seconds"] for name in ("Farzi", "autograd"))
    assert len(ours) == len(theirs) == 2
    results["JAX"] = {"status": "not installed"}
    assert speed_over(results) == {"autograd": min(theirs) / min(ours)}
