"""The model of `params.yaml`, which explains each setting."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.readers.settings import Reading
from farzi.data.sizes import size_text
from farzi.data.splits import Split
from farzi.errors import FarziError, require
from farzi.models.architecture import Architecture
from farzi.ridge.settings import FeatureSettings, Kip, Mode
from farzi.runtime.hub import is_pretrained
from farzi.summaries.recipe import Recipe, Schedule
from farzi.synthesis.settings import (
    Distillation,
    Inputs,
    Method,
    Precision,
    Refinement,
    StudentRecipe,
    check_context,
)

SizeText = Annotated[str, AfterValidator(size_text)]
Share = Annotated[float, Field(gt=0, le=1)]

_UNLABELLED = {"name", "numbering", "sizes", "methods", "ranks"}
_DISTILLATION = TypeAdapter(Distillation)


class Section(BaseModel):
    """A part of `params.yaml`, which refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Ingest(Section):
    """The settings of the `ingest` stage."""

    source: str | Annotated[list[str], Field(min_length=1)] = "ml-100k"
    path: str | None = None
    verify: bool = True
    reading: Reading = Reading()
    filters: Filters = Filters()
    split: Split = Split()


class Subsample(Section):
    """The settings of the `subsample` stage."""

    share: Share = 1.0
    baselines: list[Literal["random", "head"]] = ["random"]
    window: Literal["auto", "first", "latest"] = "auto"
    seed: NonNegativeInt = 0


class ModelEntry(Section):
    """A teacher's or a student's model: an `Architecture`, and the file of its numbering."""

    name: str = Architecture.name
    width: int = Architecture.width
    layers: int = Architecture.layers
    heads: int = Architecture.heads
    dropout: float = Architecture.dropout
    numbering: str | None = None

    @property
    def architecture(self) -> Architecture:
        """Return the model's name and shape."""
        return Architecture(self.name, self.width, self.layers, self.heads, self.dropout)

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        _ = self.architecture
        return self


class DataRecipe(Section):
    """A `Recipe` for real data, whose steps and candidates may be left to follow that data."""

    steps: int | None = None
    lr: float = Recipe.lr
    schedule: Schedule = Recipe.schedule
    weight_decay: float = Recipe.weight_decay
    batch_events: int = Recipe.batch_events
    context: int = Recipe.context
    candidates: int | None = None
    dropout_scale: float = Recipe.dropout_scale

    def for_data(self, dataset: Dataset, usual: Recipe | None = None) -> Recipe:
        """Fill in what is not set, from `usual` or else from the usual recipe for such data."""
        usual = usual or Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
        return replace(usual, **self._given())

    def _given(self) -> dict[str, Any]:
        """With 0 steps a pretrained teacher is taken as it is, and the recipe is not used."""
        return self.model_dump(exclude_none=True, exclude={"steps"} if self.steps == 0 else None)

    @model_validator(mode="after")
    def _is_a_recipe(self) -> Self:
        Recipe(**self._given())
        return self


class Teachers(Section):
    """The settings of the `teachers` stage."""

    count: PositiveInt = 4
    models: Annotated[list[ModelEntry], Field(min_length=1)] | None = None
    recipe: DataRecipe = DataRecipe()
    checks: PositiveInt = 8
    seed: NonNegativeInt = 0


class SummaryEntry(BaseModel):
    """Summaries to make. An entry's extra keys override the settings of the `distill` section."""

    model_config = ConfigDict(extra="allow", frozen=True)

    method: Method
    sizes: list[SizeText] = Field(min_length=1)
    seeds: list[NonNegativeInt] | None = Field(default=None, min_length=1)
    precisions: list[Precision] | None = Field(default=None, min_length=1)
    teachers: list[str] | None = Field(default=None, min_length=1)
    teacher_count: PositiveInt | None = None


class Distill(Section):
    """The settings of the `distill` stage."""

    summaries: list[SummaryEntry] = Field(min_length=1)
    seed: NonNegativeInt = 0
    inputs: Inputs = Distillation.inputs
    rank: PositiveInt | Literal["auto"] | None = Distillation.rank
    temperature: PositiveFloat = 1.0
    precision: Precision = "float32"
    start: Literal["teachers", "random"] = "teachers"
    recipe: StudentRecipe = StudentRecipe()
    refinement: Refinement = Refinement()
    student: ModelEntry | None = None
    student_steps: PositiveInt | None = None
    top: PositiveInt | None = None

    def settings_of(self, entry: SummaryEntry, size: str) -> Distillation:
        """Return the section's settings, with an entry's laid over them."""
        overrides = {**(entry.model_extra or {}), "method": entry.method, "size": size}
        return _DISTILLATION.validate_python(
            merged(self.model_dump(exclude={"summaries", "student"}), overrides)
        )

    def all_settings(self) -> list[Distillation]:
        """Return the settings of each entry at each of its sizes."""
        return [self.settings_of(entry, size) for entry in self.summaries for size in entry.sizes]

    def row_lengths(self) -> dict[str, list[int]]:
        """Return each given size, from the smallest, with the known lengths of its rows."""
        lengths: dict[str, set[int]] = {}
        for each in sorted(self.all_settings(), key=lambda settings: settings.shape):
            if each.sized and not each.follows_history:
                lengths.setdefault(each.size, set()).add(each.recipe.row_length(each.shape))
        return {size: sorted(own) for size, own in lengths.items()}


class Student(ModelEntry):
    """A model to evaluate, with limits on what it trains on."""

    name: str
    lr_scale: PositiveFloat = 1.0
    sizes: list[SizeText] | None = None
    methods: list[Method | Literal["full", "random", "head", "equal-cost"]] | None = None
    ranks: list[PositiveInt] | None = None

    @property
    def label(self) -> str:
        """Return the name, with each setting that is not the default."""
        changed = self.model_dump(exclude_defaults=True, exclude=_UNLABELLED)
        return " ".join([self.name, *(f"{key}={value:g}" for key, value in changed.items())])

    def trains_on(self, method: str | None, size: str | None, rank: int | None = None) -> bool:
        """Tell whether the limits allow this summary or baseline. Only summaries have a rank."""
        limits = (method, self.methods), (size, self.sizes), (rank, self.ranks if rank else None)
        return all(not listed or value in listed for value, listed in limits)


class CollapseSample(Section):
    """The sample and the layers on which collapse is measured."""

    classes: int = Field(default=100, ge=2)
    events: PositiveInt = 10_000
    layers: list[str] | None = None


class Evaluate(Section):
    """The settings of the `evaluate` stage."""

    students: list[Student] = Field(default=[Student(name="sasrec")], min_length=1)
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    lr_scales: list[PositiveFloat] | None = Field(default=None, min_length=1)
    checks: PositiveInt = 8
    mask_seen: bool | Literal["auto"] = "auto"
    full_recipe: DataRecipe | None = None
    equal_cost: bool = True
    baseline_lr: PositiveFloat = 0.005
    baseline_passes: PositiveFloat = 32
    collapse: CollapseSample = CollapseSample()


class Scaling(Section):
    """The settings of the `scaling` stage."""

    share: Share = 0.95
    resamples: PositiveInt = 200


class Report(Section):
    """The settings of the `report` stage."""

    share: Share = 0.95
    titles: str | None = None


class Ridge(Section):
    """The settings of the `ridge` stage."""

    datasets: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], str] = {}
    features: list[FeatureSettings] = Field(default=[FeatureSettings()], min_length=1)
    per_class: list[PositiveInt] = Field(default=[1, 10, 50], min_length=1)
    modes: list[Mode] = Field(default=["real"], min_length=1)
    alpha: NonNegativeFloat | Literal["auto"] = "auto"
    distilled_alpha: NonNegativeFloat = 0.0
    kip: Kip | None = Kip()
    seed: NonNegativeInt = 0


class Runtime(Section):
    """The settings of how jobs run, which change no result."""

    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    workers: PositiveInt | None = None
    threads: PositiveInt | None = None
    ray: str | None = Field(default=None, pattern=r"^(local|(ray://)?[\w.-]+:\d+)$")
    gpus: float = Field(default=0, ge=0, le=1)
    stages: list[str] | None = Field(default=None, min_length=1)
    experiment: str | None = Field(default=None, min_length=1)
    snapshot_seconds: float = Field(default=20, ge=0)


class Parameters(Section):
    """The whole of `params.yaml`."""

    ingest: Ingest = Ingest()
    subsample: Subsample = Subsample()
    teachers: Teachers = Teachers()
    distill: Distill
    evaluate: Evaluate = Evaluate()
    scaling: Scaling = Scaling()
    report: Report = Report()
    ridge: Ridge = Ridge()
    runtime: Runtime = Runtime()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        names = [model.name for model in self.teachers.models or ()]
        self._check_pretrained(names)
        for place, entry in enumerate(self.distill.summaries):
            where = f"distill.summaries.{place}"
            chosen = entry.teachers or names
            listed = f"has only {names}" if names else "is null, so list the models there"
            require(set(chosen) <= set(names), f"{where}.teachers: teachers.models {listed}.")
            available = self.teachers.count * (sum(name in chosen for name in names) or 1)
            require(
                (entry.teacher_count or 0) <= available,
                f"{where}.teacher_count: there are only {available}. Raise teachers.count.",
            )
            for size in entry.sizes:
                try:
                    settings = self.distill.settings_of(entry, size)
                except ValidationError as error:
                    raise FarziError(_explain(error, f"{where}.")) from None
                check_context(settings, self.teachers.recipe.context)
        sizes = list(dict.fromkeys(each.size for each in self.distill.all_settings()))
        first = self.evaluate.students[0]
        require(
            any(
                first.trains_on(e.method, size) for e in self.distill.summaries for size in e.sizes
            ),
            f"evaluate.students.0: its sizes and methods match no summary. The sizes are {sizes}.",
        )
        return self

    def _check_pretrained(self, teachers: list[str]) -> None:
        pretrained = [*filter(is_pretrained, teachers)]
        require(
            self.teachers.recipe.steps != 0 or pretrained,
            "teachers.recipe: steps must be above 0, unless the teacher is hf:NAME.",
        )
        require(
            not pretrained or len(teachers) == 1,
            "teachers.models: a pretrained language model teaches alone.",
        )
        for name in filter(is_pretrained, [*teachers, *(x.name for x in self.evaluate.students)]):
            require(
                is_pretrained(self.ingest.reading.tokenizer),
                f"{name} reads its own tokens: set ingest.reading.tokenizer to '{name}'.",
            )


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it. Keys may be dotted; a list is replaced whole."""
    result = dict(base)
    for key, value in changes.items():
        head, _, rest = str(key).partition(".")
        change = {rest: value} if rest else value
        if isinstance(change, Mapping):
            old = result.get(head)
            require(not isinstance(old, list), f"{head} is a list: give the whole of it.")
            change = merged(old if isinstance(old, Mapping) else {}, change)
        result[head] = change
    return result


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys."""
    flat = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat.update(flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def parse_yaml(text: str, where: str) -> Any:
    """Parse YAML as DVC does, and name `where` in any error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise FarziError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds sections of settings."""
    require(path.is_file(), f"{path} is missing. Go to a workspace, or make one with `farzi init`.")
    content = parse_yaml(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
    require(isinstance(content, dict), f"{path} must hold sections of settings.")
    return dict(content)


def validated(content: Mapping[str, Any], where: str) -> Parameters:
    """Check the settings, and name the first wrong key."""
    try:
        return Parameters.model_validate(content)
    except ValidationError as error:
        raise FarziError(f"{where}: {_explain(error)}") from None


def load_parameters(path: Path) -> Parameters:
    """Read and check a `params.yaml`."""
    return validated(read_yaml(path), str(path))


def _explain(error: ValidationError, prefix: str = "") -> str:
    fault = error.errors()[0]
    # For a value that may be of several types, pydantic adds the one that it tried.
    parts = [str(part) for part in fault["loc"]]
    key = prefix + ".".join(part for part in parts if not re.match(r"constrained-|.*\[", part))
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a setting.{_suggestion(key)}"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    given = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
    return f"{key}: {fault['msg']}{given}."


def _suggestion(key: str) -> str:
    """Name the whole keys that are nearest: those of a like name, in the section given if any."""
    words = [word for word in key.split(".") if not word.isdecimal()]
    ends = {known: known.split(".")[-1] for known in _keys_of(Parameters)}
    near = [x for x in ends if difflib.SequenceMatcher(None, words[-1], ends[x]).ratio() > 0.7]
    near = (
        [known for known in near if known.startswith(f"{words[0]}.")]
        or [x for x in near if ends[x] == words[-1]]
        or near
    )
    best = difflib.get_close_matches(".".join(words), near, n=1, cutoff=0)
    return f" Did you mean {best[0]}?" if best else ""


def _keys_of(kind: Any) -> Iterator[str]:
    if is_dataclass(kind) or (isinstance(kind, type) and issubclass(kind, BaseModel)):
        for name, inner in get_type_hints(kind).items():
            if get_origin(inner) is not ClassVar and not name.startswith("_"):
                yield from (name, *(f"{name}.{key}" for key in _keys_of(inner)))
    for member in get_args(kind):
        yield from _keys_of(member)
