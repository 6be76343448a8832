import pytest
import torch

from benchmarks.engine import outer_step
from benchmarks.problem import Problem, Shape
from tests.engine.reference import distance


@pytest.mark.parametrize(
    ("peer", "package"),
    [
        ("autograd", "torch"),
        ("autograd, tuned loss", "torch"),
        ("higher", "higher"),
        ("TorchOpt", "torchopt"),
    ],
)
def test_peers_compute_the_gradient_that_farzi_does(peer, package):
    pytest.importorskip(package, reason="a benchmark extra")
    problem = Problem(Shape(3, 6, 20), torch.device("cpu"), torch.float64)
    assert distance(outer_step(problem, peer, 8), outer_step(problem, "Farzi", 8)) < 1e-8
