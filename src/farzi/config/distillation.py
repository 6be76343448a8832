"""The settings of one distillation."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from farzi.data.sizes import Size, size_text
from farzi.errors import require
from farzi.runtime.settings import Count, Fraction, Natural, NotNegative, Positive, Rule, Settings
from farzi.summary.recipe import FEW_CANDIDATES, SAMPLED_FROM, Recipe, Schedule, default_candidates

Form = Literal["tied", "labelled"]
Method = Literal["auto", "soft-label", "tied-start", "farzi", "farzi-labelled", "dc", "mm", "mtt"]
Inputs = Literal["generated", "real"]
Precision = Literal["coded", "float32", "float16", "int8"]

USUAL_RANK, USUAL_ROW = 32, 25

_SHORT_BATCH = 1600
# A position costs about as much as scoring this many more tokens, and by default the outer loop
# scores at most so many in all: a quarter of an hour on two cores.
_POSITION_TOKENS, _OUTER_TOKENS = 1500, 8e10
# Through a long training, meta-gradients are slow and mostly noise, so only its last positions are
# differentiated. Its student also learns most of the labels, which a high outer rate would spoil.
_MOST_DIFFERENTIATED, _WHOLE_RATE, _LEAST_WHOLE_RATE = 128_000, 0.02, 0.005
_SHORT_COST = 160_000

FORMS: dict[Method, Form] = {
    "auto": "labelled",
    "soft-label": "labelled",
    "tied-start": "tied",
    "farzi": "tied",
    "farzi-labelled": "labelled",
    "dc": "tied",
    "mm": "tied",
    "mtt": "tied",
}
STARTS: dict[Form, Method] = {"labelled": "soft-label", "tied": "tied-start"}
"""This is the unrefined method of each form."""


@dataclass(frozen=True)
class Refinement(Settings):
    """The settings of the outer loop, which improves a summary by meta-gradients.

    Args:
        steps: the number of outer steps. By default the loop ends when validation stops rising,
            and after at most 80 windows, or 24 to 320 whole trainings, by their cost.
        lr: the outer learning rate; by default 0.01, or for whole trainings from 0.02 down to
            0.005, by their cost.
        window: the inner steps that each outer step differentiates, unless it starts from `fresh`.
        starts_from: `fresh` differentiates a new student's whole training, and is the default with
            `student_steps`. A window goes on from `students` in training, which is the default
            without, or from the `teachers`' checkpoints as in the paper.
        targets: whether the loss on real data is against the teachers' predictions, or against
            the real next events as in the paper.
        real_events: the size of each batch of real data; by default 1,600, or for a whole training
            a tenth of its positions, up to 12,800.
        optimizer: the inner optimiser. SGD has momentum.
        inner_lr: the inner learning rate; by default the student's, or the teacher's.
        checkpoints: the most inner steps to hold in memory; by default up to 100.
        checks: the number of validation checks, of which the best summary is kept; by default 8
            for whole trainings, and else 4.
    """

    steps: Count | None = None
    lr: Positive | None = None
    window: Count = 10
    starts_from: Literal["fresh", "students", "teachers"] | None = None
    targets: Literal["teachers", "events"] = "teachers"
    real_events: Count | None = None
    optimizer: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive | None = None
    checkpoints: Count | None = None
    checks: Count | None = None


class OuterLoop(NamedTuple):
    """What a `Refinement` leaves open, filled in for one summary."""

    steps: int
    lr: float
    window: int
    """An outer step differentiates at most this many inner steps, which are the last."""
    real_events: int
    checks: int
    patience: int | None
    """The loop ends after this many checks in a row without a gain. None takes every step."""


@dataclass(frozen=True)
class StudentRecipe(Settings):
    """Changes to a `Recipe`. Whatever is not set follows the data, or the summary.

    Args:
        steps: the number of optimiser steps.
        lr: the highest learning rate.
        weight_decay: AdamW's.
        batch_events: the positions in a batch.
        context: the most events that the model reads at once. A summary's sequences are cut into
            equal rows of at most this length: by default, the history that the teachers use.
        candidates: the tokens scored at each step, or 0 for all. By default a large catalogue is
            sampled.
        dropout_scale: the share of the model's own dropout to use.
        schedule: `cosine`, `constant` or `short`.
    """

    steps: Natural | None = None
    lr: Positive | None = None
    weight_decay: NotNegative | None = None
    batch_events: Count | None = None
    context: Count | None = None
    candidates: Natural | None = None
    dropout_scale: Fraction | None = None
    schedule: Schedule | None = None

    def over(self, usual: Recipe) -> Recipe:
        """Return `usual` with these changes. With 0 steps nothing trains, so those are left."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(usual, **{**given, "steps": self.steps or usual.steps})

    def row_length(self, size: Size) -> int:
        """Return the length of the rows into which each sequence of `size` is cut."""
        return math.ceil(size.length / math.ceil(size.length / (self.context or USUAL_ROW)))

    def for_summary(
        self,
        size: Size,
        form: Form,
        vocabulary: int = 0,
        inputs: Inputs = "real",
        student_steps: int | None = None,
        pairs: bool = False,
    ) -> Recipe:
        """Return the recipe for a summary of this size and form, over so many tokens."""
        # Trained for longer, a student of blurred inputs gets worse at reading real ones.
        pace = 0.45 if form == "tied" and not pairs else 1.5
        length = 2 if pairs else self.row_length(size)
        steps = 10 * round(pace * math.sqrt(max(size.events, 100)))
        candidates = default_candidates(vocabulary)
        usual = Recipe(steps, 0.03, batch_events=800, candidates=candidates, dropout_scale=0.5)
        if student_steps:
            lr = _rate_for(student_steps)
            usual = Recipe(student_steps, lr, "short", 0.0, _SHORT_BATCH, length, candidates, 0.0)
        elif pairs or (inputs, form) == ("generated", "labelled"):
            if not pairs:  # Short rows hold simple patterns, which are soon learnt.
                steps = min(steps, max(400, 10 * round(length * math.sqrt(size.events) / 10)))
            lr = _rate_for(self.steps or steps)
            usual = replace(usual, steps=steps, lr=lr, weight_decay=0.05, dropout_scale=0.0)
            if vocabulary >= SAMPLED_FROM and not (pairs or self.steps):
                # Rare tokens come up seldom, so many light steps teach more than few full ones.
                usual = replace(usual, steps=2 * steps, lr=lr / 2, candidates=FEW_CANDIDATES)
        return replace(self.over(usual), context=length - (form == "tied"))


def _rate_for(steps: int) -> float:
    return min(max(round(0.55 / math.sqrt(max(steps, 1)), 3), 0.003), 0.03)


@dataclass(frozen=True)
class Distillation(Settings):
    """One summary to make.

    Args:
        method: with `soft-label` the targets are the teachers'; `farzi-labelled` refines them.
            `auto` refines if the size, `student_steps` or `refinement` is given. The others are for
            research.
        size: sequences by length, such as `50x50`. `auto` follows the catalogue, or `quality`.
        seed: fixes the distillation.
        rank: the rank of the targets' factors; a number or `auto`. By default
            32, or chosen with the size.
        temperature: what the stored logits are divided by.
        precision: `coded` rounds the targets as far as a student allows, and entropy-codes them.
            The others store plain tensors of that type, which are many times as large.
        start: `random` starts from noise, as in the paper.
        recipe: how students train on the summary.
        refinement: how the summary is improved by meta-gradients.
        inputs: whether they are `generated` by the teachers, or `real` users' events.
        quality: take the smallest size that keeps this share of the full data's score, as 0.98.
        student_steps: refine for a student that takes only this many steps.
        top: keep only this many likeliest tokens of each target; 64 with `hf:NAME`.
    """

    method: Method = "auto"
    size: str = "auto"
    seed: Natural = 0
    rank: Count | Literal["auto"] | None = None
    temperature: Positive = 1.0
    precision: Precision = "coded"
    start: Literal["teachers", "random"] = "teachers"
    recipe: StudentRecipe = field(default_factory=StudentRecipe)
    refinement: Refinement = field(default_factory=Refinement)
    inputs: Inputs = "generated"
    quality: Annotated[float, Rule(lambda x: 0 < x <= 2, "a share such as 0.98")] | None = None
    student_steps: Count | None = None
    top: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", size_text(self.size))
        require(self.recipe.steps != 0, "recipe.steps must be 1 or more.")
        require((self.recipe.context or 3) >= 3, "recipe.context must be 3 or more.")
        require(
            self.quality is None or not self.sized,
            f"quality chooses the size, so it cannot go with size {self.size}. Leave one out.",
        )
        require(
            self.top is None or (self.form == "labelled" and self.precision != "int8"),
            "top needs the labelled form, and cannot go with int8.",
        )
        require(
            not self.student_steps or self.recipe.steps in (None, self.student_steps),
            "student_steps sets the recipe's steps, so it cannot go with another recipe.steps.",
        )

    @property
    def sized(self) -> bool:
        """Tell whether the size is given, and not left to a search."""
        return self.size != "auto"

    @property
    def follows_history(self) -> bool:
        """Tell whether the rows' length is still to be taken from the teachers."""
        return self.recipe.context is None and (self.inputs, self.form) == ("generated", "labelled")

    @property
    def in_pairs(self) -> bool:
        """Tell whether each row is to be one token and the distribution of what follows it."""
        usual = self.recipe.context is None and self.start == "teachers"
        return usual and (self.inputs, self.form) == ("generated", "tied")

    @property
    def shape(self) -> Size:
        """Return the size as numbers. Until a search has chosen it, that is one row."""
        row = 2 if self.in_pairs else self.recipe.context or USUAL_ROW
        return Size.parse(self.size) if self.sized else Size(1, row)

    def at_size(self, size: Size) -> "Distillation":
        """Return the settings of one of the summaries that a search tries."""
        return replace(self, size=str(size), quality=None)

    def in_rows(self, length: int) -> "Distillation":
        """Return the settings with rows of at most this length."""
        return replace(self, recipe=replace(self.recipe, context=length))

    @property
    def form(self) -> Form:
        return FORMS[self.method]

    @property
    def refined(self) -> bool:
        """Tell whether the method goes on from its start."""
        if self.method == "auto":  # For a long training, refinement adds time and no quality.
            return bool(self.sized or self.student_steps or self.refinement != Refinement())
        return self.method not in STARTS.values()

    @property
    def whole_trainings(self) -> bool:
        """Tell whether refinement differentiates whole trainings, and not windows of them."""
        start = self.refinement.starts_from or ("fresh" if self.student_steps else "students")
        return self._real_loss and start == "fresh"

    @property
    def uses_checkpoints(self) -> bool:
        """Tell whether the inner steps start from the teachers' own weights."""
        own = self._real_loss and self.refinement.starts_from == "teachers"
        return own or self.method == "mtt"

    @property
    def _real_loss(self) -> bool:
        return self.refined and self.method not in ("dc", "mm", "mtt")

    def student_recipe(self, vocabulary: int = 0) -> Recipe:
        """Return the recipe that the summary will store."""
        described = self.shape, self.form, vocabulary, self.inputs, self.student_steps
        return self.recipe.for_summary(*described, self.in_pairs)

    def outer_loop(self, vocabulary: int = 0) -> OuterLoop:
        """Return the refinement's settings, with a default for each that is not given."""
        given = self.refinement
        usual = OuterLoop(80, 0.01, given.window, 1600, 4, patience=1)
        if self.whole_trainings:
            recipe = self.student_recipe(vocabulary)
            batch = min(recipe.batch_events, self.shape.events)
            cost, window = recipe.steps * batch, max(_MOST_DIFFERENTIATED // batch, 1)
            scored = min(recipe.candidates or vocabulary, vocabulary) + _POSITION_TOKENS
            steps = 8 * min(max(round(_OUTER_TOKENS / (8 * cost * scored)), 3), 40)
            real_events = min(max(cost // 10, usual.real_events), 12_800)
            lr = max(_WHOLE_RATE * min(_SHORT_COST / cost, 1), _LEAST_WHOLE_RATE)
            usual = OuterLoop(steps, lr, min(window, recipe.steps), real_events, 8, patience=2)
        return OuterLoop(
            given.steps or usual.steps,
            given.lr or usual.lr,
            usual.window,
            given.real_events or usual.real_events,
            given.checks or usual.checks,
            None if given.steps else usual.patience,
        )

    def unrefined(self) -> "Distillation":
        """Return the settings that give this summary's start."""
        return replace(self, method=STARTS[self.form], refinement=Refinement())


def check_context(settings: Distillation, teacher_context: int) -> None:
    """Refuse rows longer than the teachers can read, if their weights are to train on them."""
    needed = settings.student_recipe().context
    require(
        not settings.uses_checkpoints or settings.follows_history or needed <= teacher_context,
        f"{settings.method} at {settings.size} trains from the teachers' checkpoints, which read "
        f"{teacher_context} events. Raise their context to {needed}, or lower recipe.context.",
    )
