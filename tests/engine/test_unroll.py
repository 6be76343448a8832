import random
import weakref
from functools import cache

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

import farzi
from farzi.engine.adjoints import Reversed
from farzi.engine.schedule import forward_steps
from farzi.engine.tape import current_tape
from tests.engine.reference import distance, flat_gradient, plain_training, probe

OPTIMIZERS = [
    ("adam", torch.optim.Adam, {}),
    ("adam", torch.optim.Adam, {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("adamw", torch.optim.AdamW, {}),
    ("sgd", torch.optim.SGD, {}),
    ("sgd", torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
]


def regression():
    torch.manual_seed(0)
    x, y, w, b = (
        torch.randn(size, dtype=torch.float64, requires_grad=True)
        for size in ((6, 3), (6, 2), (3, 2), (2,))
    )
    return {"w": w, "b": b}, {"x": x, "y": y}


def loss(weights, data, step):
    rows = slice(step % 2, None, 2)
    return (
        ((data["x"][rows] @ weights["w"] + weights["b"]).tanh() - data["y"][rows]).square().mean()
    )


def noisy_loss(weights, data, step):
    return loss(weights, {**data, "x": nn.functional.dropout(data["x"], 0.3)}, step)


def gradient(train, function=loss, **options):
    weights, data = regression()
    final = train(function, weights, data, **{"steps": 12, "lr": 0.05, **options})
    return flat_gradient(probe(final), [*weights.values(), *data.values()])


@pytest.mark.parametrize(("name", "theirs", "options"), OPTIMIZERS)
def test_final_weights_are_pytorchs(name, theirs, options):
    weights, data = regression()
    ours = farzi.unroll(
        loss, weights, data, steps=9, lr=lambda t: 0.1 / (1 + t), optimizer=name, **options
    )
    optimizer = theirs(weights.values(), lr=1, **options)
    for step in range(9):
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        optimizer.zero_grad()
        loss(weights, data, step).backward()
        optimizer.step()
    torch.testing.assert_close(ours, weights, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("name", "_", "options"), OPTIMIZERS)
def test_gradients_for_data_weights_and_rates_match_finite_differences(name, _, options):
    weights, data = regression()
    rates = torch.linspace(0.1, 0.02, 4, dtype=torch.float64, requires_grad=True)

    def train(x, w, lr):
        inputs = {**weights, "w": w}, {**data, "x": x}
        return probe(
            farzi.unroll(loss, *inputs, steps=4, lr=lr, optimizer=name, checkpoints=2, **options)
        )

    assert torch.autograd.gradcheck(train, (data["x"], weights["w"], rates), atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"checkpoints": 1}, {"checkpoints": 3}, {"adjoint": "unrolled"}, {"adjoint": "reversed"}],
)
def test_every_adjoint_matches_plain_autograd_with_dropout(options):
    expected = gradient(plain_training, noisy_loss)
    assert distance(gradient(farzi.unroll, noisy_loss, **options), expected) < 1e-8


@pytest.mark.parametrize(("name", "_", "options"), [*OPTIMIZERS[:3], OPTIMIZERS[4]])
def test_every_optimizer_with_momentum_can_be_run_backwards(name, _, options):
    adjoint = Reversed()
    approximate = gradient(farzi.unroll, optimizer=name, adjoint=adjoint, **options)
    assert distance(approximate, gradient(farzi.unroll, optimizer=name, **options)) < 1e-8
    assert adjoint.drift < 1e-10


def test_running_backwards_for_long_reports_its_drift():
    adjoint = Reversed()
    with pytest.warns(RuntimeWarning, match="drifted"):
        gradient(farzi.unroll, steps=400, adjoint=adjoint)
    assert not adjoint.drift < 1e-3


def test_one_learning_rate_gets_the_sum_of_the_steps_gradients():
    weights, data = regression()
    one = torch.tensor(0.05, dtype=torch.float64, requires_grad=True)
    ours = flat_gradient(probe(farzi.unroll(loss, weights, data, steps=5, lr=one)), [one])
    assert (
        distance(ours, flat_gradient(probe(plain_training(loss, weights, data, 5, one)), [one]))
        < 1e-10
    )


def test_windows_that_carry_state_equal_one_run():
    def in_windows(function, weights, data, steps, lr):
        weights, state = farzi.unroll(function, weights, data, steps=4, lr=lr, return_state=True)
        assert state.step == 4
        return farzi.unroll(function, weights, data, steps=steps - 4, lr=lr, state=state)

    assert distance(gradient(in_windows), gradient(plain_training)) < 1e-10


def test_a_detached_state_truncates_the_gradient():
    weights, data = regression()
    other = {name: tensor.detach().clone().requires_grad_() for name, tensor in data.items()}
    weights, state = farzi.unroll(loss, weights, data, steps=4, lr=0.05, return_state=True)
    weights = {name: tensor.detach() for name, tensor in weights.items()}
    probe(farzi.unroll(loss, weights, other, steps=4, lr=0.05, state=state.detach())).backward()
    assert data["x"].grad is None
    assert other["x"].grad.norm() > 0


def test_batches_made_outside_the_loss_give_the_same_gradient():
    def prepare(data, step):
        return {"x": data["x"].sin() * (step + 1), "y": data["y"]}

    expected = gradient(plain_training, lambda w, data, step: loss(w, prepare(data, step), step))
    assert distance(gradient(farzi.unroll, batch=prepare, checkpoints=3), expected) < 1e-10


class StockLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.1, batch_first=True)
        self.recurrence = nn.GRU(4, 4, batch_first=True)

    def forward(self, x):
        x = nn.functional.scaled_dot_product_attention(*[self.attention(x)[:, None]] * 3)[:, 0]
        return self.recurrence(x)[0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_users_module_with_stock_attention_and_gru(device):
    torch.manual_seed(0)
    module = StockLayers().double().to(device)
    x = torch.randn(2, 5, 4, dtype=torch.float64, device=device, requires_grad=True)

    def run(train):
        torch.manual_seed(1)
        final = train(
            lambda w, x, _: functional_call(module, w, x).square().mean(),
            dict(module.named_parameters()),
            x,
            steps=4,
            lr=0.01,
        )
        return flat_gradient(probe({"w": final["recurrence.weight_hh_l0"]}), [x])

    ours = run(farzi.unroll)
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        assert distance(ours, run(plain_training)) < 1e-8


def test_an_embedding_row_that_no_step_uses_has_a_finite_gradient():
    table = torch.randn(4, 2, dtype=torch.float64, requires_grad=True)
    goal = torch.randn(2, 2, dtype=torch.float64, requires_grad=True)

    def train(table, goal):
        return farzi.unroll(
            lambda w, goal, _: (w["e"][:2] - goal).square().sum(),
            {"e": table},
            goal,
            steps=3,
            lr=0.1,
        )["e"]

    assert torch.autograd.gradcheck(train, (table, goal))


@pytest.mark.parametrize("where", ["loss", "late step", "batch"])
def test_a_tensor_that_comes_by_closure_is_refused(where):
    weights, data = regression()
    stray = 2 * torch.ones((), dtype=torch.float64, requires_grad=True)

    def leaky(weights, data, step):
        return loss(weights, data, step) * (
            stray if where == "loss" or (where == "late step" and step == 2) else 1
        )

    batch = (lambda data, _: {**data, "x": data["x"] * stray}) if where == "batch" else None
    with pytest.raises(farzi.FarziError, match="closure"):
        farzi.unroll(leaky, weights, data, steps=3, lr=0.1, batch=batch)


def test_a_loss_that_cannot_be_replayed_is_refused():
    source = random.Random(0)
    with pytest.raises(farzi.FarziError, match="another value"):
        gradient(farzi.unroll, lambda w, data, _: loss(w, data, source.randrange(2)))


def test_the_random_stream_ends_where_plain_training_leaves_it():
    gradient(plain_training, noisy_loss)
    expected = torch.rand(3)
    gradient(farzi.unroll, noisy_loss, checkpoints=2)
    assert torch.equal(torch.rand(3), expected)


def test_backward_can_run_twice_but_not_after_an_input_changes():
    weights, data = regression()
    value = probe(farzi.unroll(noisy_loss, weights, data, steps=6, lr=0.1, checkpoints=2))
    first, second = (torch.autograd.grad(value, data["x"], retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    data["x"].detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        value.backward()


@pytest.mark.parametrize(
    ("steps", "checkpoints"), [(1, 1), (7, 1), (5, 5), (20, 3), (37, 4), (60, 9)]
)
def test_the_schedule_repeats_the_fewest_steps_possible(steps, checkpoints):
    @cache
    def fewest(steps, slots):
        if not steps or not slots:
            return float("inf") if steps else 0
        return min(
            k + 1 + fewest(steps - k - 1, slots - 1) + fewest(k, slots) for k in range(steps)
        )

    calls = []
    gradient(
        farzi.unroll, lambda *a: calls.append(1) or loss(*a), steps=steps, checkpoints=checkpoints
    )
    assert len(calls) - steps == forward_steps(steps, checkpoints) == fewest(steps, checkpoints)


def test_no_more_steps_are_alive_than_the_budget_allows():
    alive, most = weakref.WeakSet(), []

    def watching(*arguments):
        alive.add(current_tape())
        most.append(len(alive))
        return loss(*arguments)

    gradient(farzi.unroll, watching, steps=80, checkpoints=5)
    assert 5 <= max(most) <= 5 + 3  # the step being run, the one before it, and the one reversed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps"),
        ({"lr": [0.1, 0.2]}, "2 values for 12 steps"),
        ({"lr": {"w": 0.1}}, r"no rate for \['b'\]"),
        ({"lr": {"w": 0.1, "b": 0.1, "c": 0.1}}, r"names \['c'\]"),
        ({"lr": {"w": torch.ones(3, 2), "b": 0.1}}, r"lr\['w'\] has 6 values"),
        ({"lr": lambda step: {"w": 0.1, "b": 0.1}}, "a schedule for each name"),
        ({"weight_decay": torch.ones(12)}, "weight_decay must be the same"),
        ({"max_grad_norm": 0}, "max_grad_norm"),
        ({"optimizer": "lion"}, "lion"),
        ({"adjoint": "magic"}, "magic"),
        ({"checkpoints": 0}, "checkpoints"),
        ({"momentum": 0.9}, "betas"),
        ({"optimizer": "sgd", "adjoint": "reversed"}, "no momentum"),
        ({"state": farzi.OptimizerState(1, {})}, "another optimiser"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(farzi.FarziError, match=message):
        gradient(farzi.unroll, **options)
