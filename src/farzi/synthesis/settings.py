"""The settings of one distillation."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from farzi.errors import require
from farzi.sizes import Size
from farzi.training.recipe import Recipe

Form = Literal["tied", "labelled"]
Method = Literal["soft-label", "tied-start", "farzi", "farzi-labelled", "dc", "mm", "mtt"]

FORMS: dict[Method, Form] = {
    "soft-label": "labelled",
    "tied-start": "tied",
    "farzi": "tied",
    "farzi-labelled": "labelled",
    "dc": "tied",
    "mm": "tied",
    "mtt": "tied",
}
STARTS: dict[Form, Method] = {"labelled": "soft-label", "tied": "tied-start"}
"""The unrefined method of each form."""


@dataclass(frozen=True)
class Refinement:
    """The outer loop. `params.yaml` explains each setting."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    steps: int = 80
    lr: float = 0.01
    window: int = 10
    starts_from: Literal["students", "teachers"] = "students"
    targets: Literal["teachers", "events"] = "teachers"
    real_events: int = 1600
    optimizer: Literal["adam", "sgd"] = "adam"
    inner_lr: float | None = None
    checkpoints: int | None = None
    checks: int = 4

    def __post_init__(self) -> None:
        for name in ("steps", "lr", "window", "real_events", "inner_lr", "checkpoints", "checks"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be above 0.")


@dataclass(frozen=True)
class StudentRecipe:
    """How to train on a summary. With `steps` unset, larger summaries get more steps."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    steps: int | None = None
    lr: float = 0.03
    weight_decay: float = 0.1
    batch_events: int = 800
    context: int = 25
    """A longer sequence is cut into equal rows of at most this length, each its own window."""
    candidates: int = 0
    dropout_scale: float = 0.5
    """Soft targets need less regularising than real events do."""

    def __post_init__(self) -> None:
        require(self.context >= 3, "context must be 3 or more.")
        self.for_summary(Size(1, 2), "labelled")

    def row_length(self, size: Size) -> int:
        return math.ceil(size.length / math.ceil(size.length / self.context))

    def for_summary(self, size: Size, form: Form) -> Recipe:
        # Trained for longer, a student of blurred inputs gets worse at reading real ones.
        pace = 0.45 if form == "tied" else 1.5
        steps = 10 * round(pace * math.sqrt(max(size.events, 100)))
        return Recipe(
            steps=steps if self.steps is None else self.steps,
            lr=self.lr,
            weight_decay=self.weight_decay,
            batch_events=self.batch_events,
            context=self.row_length(size) - (form == "tied"),
            candidates=self.candidates,
            dropout_scale=self.dropout_scale,
        )


@dataclass(frozen=True)
class Distillation:
    """What to distil, and how."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    method: Method = "farzi-labelled"
    size: str = "50x50"
    seed: int = 0
    rank: int | Literal["auto"] = 32
    temperature: float = 1.0
    precision: Literal["float32", "float16"] = "float32"
    start: Literal["teachers", "random"] = "teachers"
    recipe: StudentRecipe = field(default_factory=StudentRecipe)
    refinement: Refinement = field(default_factory=Refinement)

    def __post_init__(self) -> None:
        require(self.method in FORMS, f"Unknown method {self.method!r}: use {', '.join(FORMS)}.")
        object.__setattr__(self, "size", str(Size.parse(self.size)))
        require(self.seed >= 0, "seed must not be negative.")
        counted = isinstance(self.rank, int) and self.rank > 0
        require(counted or self.rank == "auto", "rank must be a whole number above 0, or auto.")
        require(0 < self.temperature < math.inf, "temperature must be above 0.")

    @property
    def shape(self) -> Size:
        return Size.parse(self.size)

    @property
    def form(self) -> Form:
        return FORMS[self.method]

    @property
    def refined(self) -> bool:
        return self.method not in STARTS.values()

    @property
    def student_recipe(self) -> Recipe:
        return self.recipe.for_summary(self.shape, self.form)

    def unrefined(self) -> "Distillation":
        """The settings that give this summary's start."""
        return replace(self, method=STARTS[self.form], refinement=Refinement())


def check_context(settings: Distillation, teacher_context: int) -> None:
    """Refuse rows longer than the teachers can read, if their weights are to train on them."""
    from_teachers = settings.method == "mtt" or (
        settings.method.startswith("farzi") and settings.refinement.starts_from == "teachers"
    )
    needed = settings.student_recipe.context
    require(
        not from_teachers or needed <= teacher_context,
        f"{settings.method} at {settings.size} trains from the teachers' checkpoints, which read "
        f"{teacher_context} events. Raise their context to {needed}, or lower recipe.context.",
    )
