"""Ordinary programs get the right meta-gradient, or a refusal that names the cause."""

import copy
import itertools
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import farzi
from farzi.engine.side_effects import SideEffects
from farzi.losses.head import cross_entropy
from farzi.losses.mixture import mix
from tests.engine.reference import distance, flat_gradient, plain_training, probe
from tests.engine.test_unroll import gradient, loss, regression

Pair = namedtuple("Pair", "x y")


@dataclass(frozen=True)
class Fields:
    x: object
    y: object


class Opaque:
    def __init__(self, x, y):
        self.x, self.y = x, y


NESTINGS = {
    "tuple": (lambda x, y: (x, y), lambda d: d),
    "named tuple": (Pair, lambda d: (d.x, d.y)),
    "dataclass": (Fields, lambda d: (d.x, d.y)),
    "namespace": (lambda x, y: SimpleNamespace(x=x, y=y), lambda d: (d.x, d.y)),
    "user's dict": (lambda x, y: UserDict(x=x, y=y), lambda d: d.data.values()),
    "read-only dict": (lambda x, y: MappingProxyType({"x": x, "y": y}), lambda d: d.values()),
    "deep": (
        lambda x, y: [OrderedDict(a=("text", Fields([x], None))), {3: y}],
        lambda d: (d[0]["a"][1].x[0], d[1][3]),
    ),
    "half hidden": (lambda x, y: (x, Opaque(x, y)), lambda d: ((d[0] + d[1].x) / 2, d[1].y)),
}


@pytest.mark.parametrize("where", ["data", "batch"])
@pytest.mark.parametrize("kind", NESTINGS)
def test_data_and_batches_may_be_nested_in_any_way(kind, where):
    pack, unpack = NESTINGS[kind]

    def train(_, weights, data, **options):
        def nested(data, step=None):
            return pack(data["x"].sin(), data["y"])

        def unpacking(weights, batch, step):
            return loss(weights, dict(zip("xy", unpack(batch), strict=True)), step)

        if where == "batch":
            return farzi.unroll(unpacking, weights, data, batch=nested, checkpoints=3, **options)
        return farzi.unroll(unpacking, weights, nested(data), checkpoints=3, **options)

    if (kind, where) == ("half hidden", "data"):
        with pytest.raises(farzi.FarziError, match="lists, tuples or dataclasses"):
            gradient(train)
    else:
        wanted = gradient(plain_training, lambda w, d, t: loss(w, {**d, "x": d["x"].sin()}, t))
        assert distance(gradient(train), wanted) < 1e-10


@pytest.mark.parametrize(
    ("optimizer", "values"),
    [
        ("adam", {"weight_decay": 0.1, "eps": 1e-2, "eps_root": 1e-3, "betas": [0.8, 0.9]}),
        ("adamw", {"weight_decay": 0.1, "max_grad_norm": 0.2}),
        ("sgd", {"weight_decay": 0.1, "momentum": 0.5, "max_grad_norm": 0.2}),
    ],
)
def test_every_setting_gets_its_gradient(optimizer, values):
    weights, data = regression()
    values = [*values.items(), ("w", 0.1), ("b", [0.1, 0.2, 0.3])]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for _, x in values]

    def train(*tensors):
        options = {name: x for (name, _), x in zip(values, tensors, strict=True)}
        lr = {name: options.pop(name) for name in "wb"}
        return probe(
            farzi.unroll(loss, weights, data, steps=3, lr=lr, optimizer=optimizer, **options)
        )

    assert flat_gradient(train(*tensors), tensors).abs().min() > 1e-6
    assert torch.autograd.gradcheck(train, tensors)


def test_a_weight_decay_of_zero_gets_a_gradient():
    weights, data = regression()
    decay = torch.zeros((), requires_grad=True)

    def train(decay):
        return probe(farzi.unroll(loss, weights, data, steps=3, lr=0.1, weight_decay=decay))

    slope = (train(1e-8) - train(0.0)).item() / 1e-8
    assert flat_gradient(train(decay), [decay]).item() == pytest.approx(slope, rel=1e-4)


class Sometimes(nn.Linear):
    """It is skipped in two calls out of three, and counts them in plain Python."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) if self.calls % 3 == 2 else x


class Averaging(nn.Module):
    """It keeps state in every way that modules do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("in_place", torch.zeros(4))
        self.register_buffer("replaced", torch.zeros(4))
        self.frozen = nn.Parameter(torch.zeros(4), requires_grad=False)
        self.plain, self.generator = torch.zeros(()), torch.Generator().manual_seed(0)

    def forward(self, x):
        mean = x.detach().mean(0)
        self.in_place.data.lerp_(mean, 0.3)
        self.frozen.data.lerp_(mean.square(), 0.3)
        self.replaced = 0.5 * self.replaced + mean
        self.plain += torch.rand((), generator=self.generator)
        return x * self.plain.cos() + self.in_place + self.replaced - self.frozen


LAYERS = {
    "linear": lambda: nn.Linear(4, 4),
    "frozen": lambda: nn.Linear(4, 4).requires_grad_(False),
    "dropout": lambda: nn.Dropout(0.3),
    "layer norm": lambda: nn.LayerNorm(4),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "cumulative batch norm": lambda: nn.BatchNorm1d(4, momentum=None),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(4, 4)),
    "hooked spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "sometimes": lambda: Sometimes(4, 4),
    "averaging": Averaging,
}
RULES = [
    ("adam", {"eps": 1e-3}),
    ("adam", {"eps": 1e-3, "betas": (0.8, 0.9), "weight_decay": 0.1}),
    ("adamw", {"eps": 1e-3, "weight_decay": 0.1}),
    ("sgd", {"momentum": 0.7, "weight_decay": 0.1}),
]
BUDGETS = [*({"checkpoints": n} for n in (1, 2, 3, None)), {"adjoint": "reversed"}]


def network(names, seed=0):
    torch.manual_seed(seed)
    layers = itertools.chain.from_iterable((LAYERS[name](), nn.Tanh()) for name in names)
    module = nn.Sequential(nn.Linear(3, 4), *layers, nn.Linear(4, 1)).double()
    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    return module, x, lambda w, x, step: (functional_call(module, w, x) - 1).square().mean()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    names=st.lists(st.sampled_from([*LAYERS]), min_size=1, max_size=3),
    rule=st.sampled_from(RULES),
    budget=st.sampled_from(BUDGETS),
    steps=st.integers(1, 7),
    limit=st.sampled_from([None, 0.5]),
    by_name=st.booleans(),
)
def test_random_modules_match_plain_autograd(names, rule, budget, steps, limit, by_name):
    def run(train, **options):
        module, x, function = network(names)
        weights = dict(module.named_parameters())
        rates = torch.linspace(0.02, 0.06, len(weights), dtype=x.dtype, requires_grad=True)
        lr = dict(zip(weights, rates, strict=True)) if by_name else rates[0]
        options |= {"optimizer": rule[0], "max_grad_norm": limit, **rule[1]}
        final = train(function, weights, x, steps=steps, lr=lr, **options)
        module.eval()
        found = flat_gradient(probe(final), [x, rates, module[0].weight])
        counts = [(layer.training, getattr(layer, "calls", 0)) for layer in module.modules()]
        return found, final, module.state_dict(), counts, torch.rand(2)

    torch.testing.assert_close(
        run(farzi.unroll, **budget), run(plain_training), rtol=1e-6, atol=1e-8
    )


@pytest.mark.parametrize(("name", "options"), RULES)
def test_frozen_skipped_and_clipped_weights_end_as_in_pytorch(name, options):
    module, x, function = network(["frozen", "sometimes", "batch norm"])
    twin, weights, state = copy.deepcopy(module), dict(module.named_parameters()), None
    lr = {key: 0.01 * (1 + place) for place, key in enumerate(weights)}
    own = {"lr": lr, "optimizer": name, "max_grad_norm": 0.5, "return_state": True, **options}
    for steps in (4, 5):
        weights, state = farzi.unroll(function, weights, x, steps=steps, state=state, **own)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    optimizer = kind([{"params": [p], "lr": lr[k]} for k, p in twin.named_parameters()], **options)
    for _ in range(9):
        optimizer.zero_grad()
        (twin(x) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        optimizer.step()
    torch.testing.assert_close(weights, dict(twin.named_parameters()), rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(dict(module.named_buffers()), dict(twin.named_buffers()))
    assert state.skipped == {"3.weight": 6, "3.bias": 6}


def test_a_module_that_is_frozen_as_a_whole_is_trained():
    module, x, function = network(["linear"])
    weights = dict(module.requires_grad_(False).named_parameters())
    final = farzi.unroll(function, weights, x, steps=5, lr=0.05)
    assert function(final, x, 0) < function(weights, x, 0)


def test_buffers_that_are_lent_to_a_module_advance_once_a_step():
    def run(train, **options):
        module, x, _ = network(["spectral norm", "batch norm"])
        lent = {name: buffer.clone() for name, buffer in module.named_buffers()}

        def function(weights, x, step):
            return nn.MSELoss()(functional_call(module, (weights, lent), x), x[:, :1])

        final = train(function, dict(module.named_parameters()), x, steps=6, lr=0.1, **options)
        return flat_gradient(probe(final), [x]), lent, module.state_dict()

    torch.testing.assert_close(run(farzi.unroll, checkpoints=2), run(plain_training))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("adjoint", ["checkpointed", "unrolled"])
@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("normed", [parametrizations.weight_norm, nn.utils.weight_norm])
def test_weight_norm_matches_finite_differences(monkeypatch, normed, dim, adjoint):
    monkeypatch.setitem(LAYERS, "normed", lambda: normed(nn.Linear(4, 4), dim=dim))
    module, x, function = network(["normed"])
    weights = dict(module.named_parameters())

    def train(x):
        return probe(farzi.unroll(function, weights, x, steps=3, lr=0.1, adjoint=adjoint))

    assert torch.autograd.gradcheck(train, x, fast_mode=True)


@pytest.mark.parametrize("around", ["unroll", "backward"])
def test_autocast_is_replayed(around):
    def run(adjoint):
        module, x, _ = network(["linear"])
        x, types = x.detach().float().requires_grad_(), set()

        def function(weights, x, step):
            output = functional_call(module, weights, x)
            types.add(output.dtype)
            return (output.float() - 1).square().mean()

        weights = dict(module.float().named_parameters())
        with torch.autocast("cpu", enabled=around == "unroll"):
            final = farzi.unroll(
                function, weights, x, steps=4, lr=0.1, optimizer="sgd", adjoint=adjoint
            )
        with torch.autocast("cpu", enabled=around == "backward"):
            found = flat_gradient(probe(final), [x])
        assert types == {torch.bfloat16 if around == "unroll" else torch.float32}
        return found

    assert distance(run("checkpointed"), run("unrolled")) < 1e-2


def test_the_vocabulary_kernels_keep_their_precision_under_autocast():
    def run(enabled):
        torch.manual_seed(0)
        x = torch.rand(5, 7).softmax(dim=1).requires_grad_()

        def function(weights, x, step):
            return cross_entropy(mix(x, weights["e"]), weights["e"], x, x.new_ones(5))

        with torch.autocast("cpu", enabled=enabled):
            final = farzi.unroll(function, {"e": torch.randn(7, 3)}, x, steps=3, lr=0.1)
        return flat_gradient(probe(final), [x])

    torch.testing.assert_close(run(True), run(False))


def test_the_generator_of_any_device_is_restored(monkeypatch):
    states = {}
    backend = SimpleNamespace(
        get_rng_state=states.get, set_rng_state=lambda state, where: states.update({where: state})
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: backend)
    device = torch.device("mps")
    effects, states[device] = SideEffects([device]), "before"
    moment, states[device] = effects.save(), "after"
    effects.restore(moment)
    assert states == {device: "before"}


class OnceOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @once_differentiable
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0].cos()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (OnceOnly.apply, "OnceOnly, which has no second derivative"),
        (lambda w: torch.cdist(w, 2 * w, p=1), "_cdist, which has no second derivative"),
        (lambda w: nn.functional.embedding(torch.tensor([0]), w, max_norm=0.1), "in place"),
        (lambda w: nn.functional.embedding(torch.tensor([0]), w, scale_grad_by_freq=True), "freq"),
    ],
)
def test_an_operation_that_cannot_be_differentiated_twice_is_named(part, message):
    with pytest.raises(farzi.FarziError, match=message):
        gradient(farzi.unroll, lambda w, *rest: loss(w, *rest) + part(w["w"]).square().sum())


def test_a_sparse_embedding_gives_the_gradient_of_a_dense_one():
    def with_table(sparse):
        def function(weights, data, step):
            rows = nn.functional.embedding(torch.tensor([0, 0, 1]), weights["w"], sparse=sparse)
            return loss(weights, data, step) * rows.square().sum()

        return function

    wanted = gradient(plain_training, with_table(False))
    assert distance(gradient(farzi.unroll, with_table(True)), wanted) < 1e-10


def test_gradient_checkpointing_is_refused_where_it_would_use_stale_weights():
    module, x, function = network(["linear"])
    weights, recomputed = dict(module.named_parameters()), partial(checkpoint, use_reentrant=False)

    def run(function):
        return flat_gradient(probe(farzi.unroll(function, weights, x, steps=3, lr=0.1)), [x])

    torch.testing.assert_close(run(partial(recomputed, function)), run(function))
    module.forward = lambda x: recomputed(module[1], module[0](x))
    with pytest.raises(farzi.FarziError, match="checkpointing runs Linear again"):
        run(function)


def test_such_an_operation_may_be_applied_to_the_data_alone():
    def function(weights, data, step):
        return loss(weights, {**data, "x": OnceOnly.apply(data["x"])}, step)

    wanted = gradient(plain_training, function)
    for adjoint in ("checkpointed", "unrolled"):
        assert distance(gradient(farzi.unroll, function, adjoint=adjoint), wanted) < 1e-10


def test_the_gradient_of_a_meta_gradient_is_refused():
    weights, data = regression()
    value = probe(farzi.unroll(loss, weights, data, steps=3, lr=0.1))
    (first,) = torch.autograd.grad(value, data["x"], create_graph=True)
    with pytest.raises(farzi.FarziError, match="unrolled"):
        torch.autograd.grad((first * data["x"]).sum(), data["x"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("changing", ["states", "targets", "an early step", "the gradient"])
def test_state_outside_any_module_is_refused(changing, device):
    torch.manual_seed(0)
    x, calls = torch.randn(5, 3, device=device, requires_grad=True), itertools.count()

    def function(weights, x, step):
        call, targets = next(calls), torch.arange(5, device=device)
        if changing == "states":
            x = x * (1 + 1e-3 * call)
        elif changing == "targets":
            targets = (targets + call) % 7
        elif changing == "an early step":
            x = x + (call == 0)
        else:
            weights["e"].register_hook(lambda gradient: gradient * (1 + call))
        return cross_entropy(x, weights["e"], targets, x.new_ones(5))

    start = {"e": torch.randn(7, 3, device=device)}
    budget = 1 if changing == "an early step" else 4
    final = farzi.unroll(function, start, x, steps=4, lr=0.1, checkpoints=budget)
    with pytest.raises(farzi.FarziError, match="another value"):
        probe(final).backward()
