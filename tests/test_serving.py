"""A trained model works as it is served, and ordinary modules work as they are."""

import re
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

import farzi
from farzi.models.making import starting_weights
from tests.own_models import NUMBERING, Plain, trained
from tests.support import factory_of

LENGTH = 24
LEFT, RIGHT = ({"padding": side, "length": LENGTH} for side in ("left", "right"))


class Placed(nn.Module):
    """Its positions are large beside its items, so it fails wherever it was not trained."""

    def __init__(self, tokens):
        super().__init__()
        self.items, self.places = nn.Embedding(tokens, 32, padding_idx=0), nn.Embedding(LENGTH, 32)
        nn.init.normal_(self.items.weight, std=0.05)
        self.block = nn.TransformerEncoderLayer(32, 1, 32, 0.0, batch_first=True, norm_first=True)
        self.norm = nn.LayerNorm(32)

    def placed(self, rows):
        return self.items(rows) + self.places(torch.arange(rows.shape[1]))

    def forward(self, rows):
        later = torch.ones(rows.shape[1], rows.shape[1], dtype=torch.bool).triu(1)
        return self.norm(self.block(self.placed(rows), later)) @ self.items.weight.T


class Rigid(Placed):
    def placed(self, rows):
        return self.items(rows) + self.places.weight.expand(len(rows), LENGTH, -1).view_as(
            self.items(rows)
        )


@pytest.fixture(scope="module")
def short_rows(log_file):
    recipe = farzi.StudentRecipe(context=4, steps=200, batch_events=240, lr=0.02)
    options = {"teacher_count": 1, "teacher_steps": 80, "workers": 1, "recipe": recipe}
    return farzi.distill(log_file, "120x4", method="soft-label", **options)


@torch.no_grad()
def hits(model, history, left):
    """The share of walks round the ring after which it names one of the three next items."""
    walks = (torch.arange(60)[:, None] + torch.arange(history)) % 60
    sides = (LENGTH - history, 0) if left else (0, LENGTH - history)
    scores = model.eval()(nn.functional.pad(60 - walks, sides))[:, -1 if left else history - 1]
    return float(((60 - scores.argmax(dim=1) - walks[:, -1] - 1) % 60 < 3).float().mean())


def in_own_loop(model, summary, numbering, **said):
    optimizer, schedule = summary.recipe.optimizer(model.parameters())
    for inputs, targets in farzi.SummaryDataset(summary, numbering, **said).loader():
        optimizer.zero_grad()
        farzi.summary_loss(model(inputs), targets).backward()
        optimizer.step()
        schedule.step()
    return model


@pytest.mark.parametrize("train", [farzi.train, in_own_loop])
@pytest.mark.parametrize(
    ("make", "said"), [(Placed, {}), (Placed, LEFT), (Placed, RIGHT), (Rigid, LEFT), (Rigid, RIGHT)]
)
def test_a_model_works_with_its_padding_on_any_history(short_rows, train, make, said):
    torch.manual_seed(0)
    length = {"length": LENGTH} if train is in_own_loop else {}
    model = train(make(61), short_rows, NUMBERING, **length | said)
    for left in [said["padding"] == "left"] if said else [True, False]:
        assert min(hits(model, history, left) for history in (1, 3, 11, LENGTH)) > 0.85


def test_rows_of_four_alone_would_not_do(short_rows):
    torch.manual_seed(0)
    model = farzi.train(Placed(61), short_rows, NUMBERING, padding="right", length=4)
    assert hits(model, 3, left=False) > 0.85 > 0.5 > hits(model, 3, left=True)


def test_a_tied_summary_trains_every_position_too(log_file):
    options = {"teacher_count": 1, "teacher_steps": 80, "workers": 1, "rank": 60}
    summary = farzi.distill(log_file, "30x8", method="tied-start", **options)
    torch.manual_seed(0)
    model = farzi.train(Placed(61), summary, NUMBERING, recipe=replace(summary.recipe, steps=200))
    assert min(hits(model, history, False) for history in (1, 11, LENGTH)) > 0.7
    with pytest.raises(farzi.FarziError, match="cannot be padded"):
        farzi.train(Placed(61), summary, NUMBERING, **LEFT)


@pytest.mark.parametrize(
    ("model", "numbering", "said", "message"),
    [
        (Rigid(61), NUMBERING, {}, "padding and length"),
        (Rigid(61), NUMBERING, {"length": LENGTH}, "takes only rows of 24"),
        (Placed(61), NUMBERING, {"padding": "left"}, "padding and length"),
        (Placed(61), NUMBERING, {"length": 25}, "row 24 in a table of 24"),
        (Placed(61), NUMBERING, {"padding": "both"}, "left, right"),
        (Plain(60), {item: n - 1 for item, n in NUMBERING.items()}, LEFT, "number for padding"),
        (Placed(61), None, {}, "pads with 0.*numbering"),
        (Plain(61), {}, {}, "lacks 60 ids"),
        (Plain(61), dict.fromkeys(NUMBERING, 1), {}, "the same number"),
    ],
)
def test_what_cannot_be_made_right_is_asked_for(short_rows, model, numbering, said, message):
    with pytest.raises(farzi.FarziError, match=message):
        farzi.train(model, short_rows, numbering, **said)


def test_farzis_own_order_is_never_silent(short_rows):
    with pytest.warns(UserWarning, match="No numbering"):
        farzi.train(Plain(60), short_rows, recipe=farzi.Recipe(1))
    numbered = replace(short_rows, vocabulary=[item[1:] for item in short_rows.vocabulary])
    with pytest.raises(farzi.FarziError, match="number your ids itself"):
        farzi.train(Plain(61), numbered)


def test_a_fresh_model_that_pads_gets_a_number_for_it():
    assert factory_of(Placed, 40, 50).numbering.numbers.tolist() == [*range(1, 41)]


def test_the_verdict_is_that_of_the_model_as_served(short_rows, log_file):
    options = {"student": Rigid, "numbering": NUMBERING, "metric": "hr_at_5", "workers": 1}
    result = farzi.evaluate(short_rows, log_file, **options, **LEFT)
    assert min(result[key]["hr_at_5"] for key in ("metrics", "full_data")) > 90
    assert result["headline"] == "hr_at_5" and "(HR@5 " in result["verdict"]
    assert result["full_data"]["hr_at_5"] >= result["baselines"]["equal-cost"]["hr_at_5"]


@pytest.mark.parametrize("trained_at", [LENGTH, 10])
def test_a_teachers_padding_is_found_or_asked_for(short_rows, log_file, trained_at):
    torch.manual_seed(0)
    teacher, rows = Placed(61), (torch.arange(60)[:, None] + torch.arange(10)) % 60
    optimizer = torch.optim.Adam(teacher.parameters(), 0.01)
    for step in range(200):
        inputs = nn.functional.pad(60 - rows[:, step % 9 :], (trained_at - 10 + step % 9, 0))
        wanted = 60 - (rows[:, -1] + torch.multinomial(torch.tensor([0, 6.0, 3, 1]), 60, True)) % 60
        optimizer.zero_grad()
        nn.functional.cross_entropy(teacher(inputs)[:, -1], wanted).backward()
        optimizer.step()
    distil = partial(farzi.distill, log_file, "9x4", method="soft-label", teacher=teacher)
    distil = partial(distil, numbering=NUMBERING, workers=1)
    declared = distil(padding="left", length=trained_at)
    assert declared.manifest.teachers_validation["ndcg_at_100"] > 70
    if trained_at == LENGTH:
        assert torch.equal(distil().latent, declared.latent)
    else:
        with pytest.raises(farzi.FarziError, match=r"as to 10.*padding and length"):
            distil()


def returning(change):
    def forward(self, rows):
        return change(self, rows, Plain.forward(self, rows))

    return type("Changed", (Plain,), {"forward": forward})


def with_closure(tokens):
    model = Plain(tokens)
    model.forward = lambda rows: model.output(model.states(rows))
    return model


def with_compiled_method(tokens):
    model = Plain(tokens)
    model.forward = torch.compile(model.forward, backend="eager")
    return model


ORDINARY = {
    "tuple": returning(lambda m, rows, x: (m.states(rows), x, None)),
    "dictionary": returning(lambda m, rows, x: {"scores": x, "hidden": m.states(rows)}),
    "softmax": returning(lambda m, rows, x: x.softmax(-1)),
    "softmax when served": returning(lambda m, rows, x: x if m.training else x.softmax(-1)),
    "sigmoid": returning(lambda m, rows, x: x.sigmoid()),
    "finite mask": returning(lambda m, rows, x: x.scatter(2, rows[..., None], -1e9)),
    "closure": with_closure,
    "compiled method": with_compiled_method,
    "compiled": lambda n: torch.compile(Plain(n), backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_module_teaches_and_learns(log_file, make):
    options = {"method": "soft-label", "numbering": NUMBERING, "workers": 1, "teacher_count": 1}
    plain, given = trained(Plain, log_file), make(61)
    getattr(given, "_orig_mod", given).load_state_dict(plain.state_dict())
    wanted, found, learnt = (
        farzi.distill(log_file, "12x5", teacher=each, teacher_steps=200, **options)
        for each in (plain, given, make)
    )
    for summary in wanted, found, learnt:
        ids = torch.tensor([int(item[1:]) for item in summary.vocabulary])
        near = (ids - ids[summary.tokens][..., None] - 1) % 60 < 3
        assert (summary.distributions() * near).sum(dim=2).mean() > 0.6


def test_weights_that_would_not_be_trained_are_refused(short_rows):
    hidden, foreign = Plain(61), Plain(61)
    foreign.forward = lambda rows: hidden.output(foreign.states(rows))
    cut_off = returning(lambda m, rows, x: x.detach())(61)
    for model, message in (foreign, "not its own"), (cut_off, "detach"):
        with pytest.raises(farzi.FarziError, match=message):
            farzi.train(model, short_rows, NUMBERING)


def test_looking_ahead_behind_a_closed_gate_is_refused(short_rows):
    model = returning(lambda m, rows, x: x + m.gate * x.flip(1))(61)
    model.gate = nn.Parameter(torch.zeros(()))
    with pytest.raises(farzi.FarziError, match="looks ahead"):
        farzi.train(model, short_rows, NUMBERING)
    assert model.gate == 0


@pytest.mark.parametrize("scale", [0, 0.5])
def test_dropout_is_scaled_once_whether_a_layer_or_a_function(short_rows, scale, monkeypatch):
    rates, real = [], torch._VF.dropout
    model = returning(lambda m, rows, x: nn.functional.dropout(x, 0.4, m.training))(61, 0.2)
    monkeypatch.setattr(
        torch._VF, "dropout", lambda x, p, on: rates.append(p) or real(x, p, on), False
    )
    farzi.train(model, short_rows, NUMBERING, recipe=farzi.Recipe(1, dropout_scale=scale))
    assert rates[-2:] == [0.2 * scale, 0.4 * scale] and type(model.dropout.p) is float


def test_the_verdict_counts_the_trainings_that_repay_the_making(short_rows, log_file):
    result = farzi.evaluate(short_rows, log_file, workers=1)
    costly = replace(short_rows, provenance={**short_rows.provenance, "work": 10**12})
    later = farzi.evaluate(costly, log_file, workers=1)
    assert 1 <= result["break_even"] < later["break_even"]
    assert re.search(f"About {later['break_even']:,} trainings repay", later["verdict"])


def test_a_model_that_pytorchs_fast_path_would_ruin_is_told_of(short_rows):
    class Masking(Placed):
        def forward(self, rows):
            later = torch.ones(rows.shape[1], rows.shape[1], dtype=torch.bool).triu(1)
            states = self.block(self.block(self.placed(rows), later, rows == 0), later, rows == 0)
            return states @ self.items.weight.T

    model = Masking(61)
    model.block = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    with pytest.warns(UserWarning, match="set_fastpath_enabled"):
        farzi.train(model, short_rows, NUMBERING, recipe=farzi.Recipe(1), **LEFT)


def test_a_trained_model_with_no_numbering_has_a_fingerprint():
    first, second = (starting_weights(Plain(9), "plain", {}) for _ in range(2))
    assert first and second and first != second
