"""The sections of `params.yaml`, one for each stage."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from farzi.config.distillation import Distillation, Method, Precision, StudentRecipe
from farzi.data.filters import Filters
from farzi.data.reading import Reading
from farzi.data.sizes import size_text
from farzi.data.splits import Split
from farzi.errors import require
from farzi.models.architecture import Architecture
from farzi.models.layout import Layout, Padding
from farzi.runtime.settings import (
    FILLED,
    Count,
    Fraction,
    Natural,
    NotNegative,
    Positive,
    Rule,
    Settings,
    Share,
    annotations,
    as_tree,
    checked,
    merged,
)
from farzi.scoring.metrics import METRIC_NAMES


@dataclass(frozen=True)
class Ingest(Settings):
    """Reading, filtering and splitting the source.

    Args:
        source: your file, folder or list of them; or a named source, such as `ml-100k`.
        path: a local copy of a named source, which is otherwise downloaded.
        verify: check that copy against the published checksum.
        continues: a summary of earlier events. The source then holds only the new ones.
        half_life: with `continues`, the number of updates after which events count half. `inf`
            keeps all, whatever their times. By default validation on the newest events chooses.
        epsilon: make the summary differentially private for each user. Lower is safer; 8 is usual.
        delta: the chance that this guarantee fails; by default 0.000001.
        catalogue: with `epsilon`, a file of the ids that are public, one a line. Without one, only
            the ids that many users share are kept.
    """

    source: str | Annotated[list[str], FILLED] = "ml-100k"
    path: str | None = None
    verify: bool = True
    reading: Reading = field(default_factory=Reading)
    filters: Filters = field(default_factory=Filters)
    split: Split = field(default_factory=Split)
    continues: Any = None
    half_life: Annotated[float, Rule(lambda value: value > 0, "above 0")] | None = None
    epsilon: Annotated[float, Rule(lambda x: 0.01 <= x <= 100, "from 0.01 to 100")] | None = None
    delta: Annotated[float, Rule(lambda x: 1e-12 <= x <= 1e-3, "from 1e-12 to 0.001")] | None = None
    catalogue: str | Annotated[list[str], FILLED] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.epsilon or not (self.delta or self.catalogue),
            "delta and catalogue go with epsilon.",
        )


@dataclass(frozen=True)
class Subsample(Settings):
    """Cutting the training data, and the samples of it that serve as baselines.

    Args:
        share: the share of the training sequences that all later stages see.
        baselines: `random` sequences, and `head` for the longest, at each summary's size.
        window: whether a sample takes a sequence's `first` or `latest` events; `auto` tries both.
        seed: fixes the cut and the samples.
    """

    share: Share = 1.0
    baselines: list[Literal["random", "head"]] = field(default_factory=lambda: ["random"])
    window: Literal["auto", "first", "latest"] = "auto"
    seed: Natural = 0


@dataclass(frozen=True)
class ModelEntry(Architecture):
    """A teacher's or a student's model.

    Args:
        numbering: a JSON file of your model's number for each of your ids.
        padding: the side on which its rows are padded when it is served. By default it is trained
            to work on either side, and with none.
        length: the length to which they are padded, or its longest history; by default, as many
            events as it takes.
    """

    numbering: Any = None
    padding: Padding | None = None
    length: Count | None = None
    module: Any = field(default=None, repr=False)
    """This is the object that a Python caller gave in place of a name."""

    @property
    def architecture(self) -> Architecture:
        """Return the model's name and shape."""
        return Architecture(self.name, self.width, self.layers, self.heads, self.dropout)

    @property
    def layout(self) -> Layout:
        """Return what is said of how it is fed."""
        return Layout(self.padding, self.length)


@dataclass(frozen=True)
class Student(ModelEntry):
    """A model to evaluate.

    Args:
        lr_scale: a factor for all its learning rates.
        sizes: train it only on summaries and baselines of these sizes.
        methods: train it only on these methods.
        ranks: train it only on summaries of these ranks.
    """

    lr_scale: Positive = 1.0
    sizes: list[str] | None = None
    methods: list[Method | Literal["full", "random", "head", "equal-cost"]] | None = None
    ranks: list[Count] | None = None

    @property
    def label(self) -> str:
        """Return the name, with each setting that is not the default."""
        keys = "width", "layers", "heads", "dropout", "lr_scale", "padding", "length"
        changed = (key for key in keys if getattr(self, key) != getattr(Student, key))
        said = (f"{key}={getattr(self, key):{'' if key == 'padding' else 'g'}}" for key in changed)
        return " ".join([self.name, *said])

    def trains_on(self, method: str, sizes: list[str], rank: int | None = None) -> bool:
        """Tell whether the limits allow a summary or baseline that goes by any of these sizes."""
        sized = not self.sizes or bool({*map(size_text, self.sizes)} & {*sizes})
        named = not self.methods or method in self.methods
        return sized and named and (not rank or rank in (self.ranks or [rank]))


@dataclass(frozen=True)
class Teachers(Settings):
    """The models that learn from the real events.

    Args:
        count: how many to train of each listed model, or of the default mix.
        models: a list of models. By default it is a mix whose shapes follow the data.
        recipe: how they train. With 0 steps, a pretrained language model is taken as it is.
        checks: validation checks, with a checkpoint at each. By default there are 8, or 2 for the
            default mix on a log unless refinement starts from them.
        seed: fixes their weights and batches.
        slack: each teacher leaves out some users, and no label is more than this many nats above
            the least of them. By default validation chooses from 0 to 3. With `inf`, every teacher
            learns from every user.
    """

    count: Count = 4
    models: Annotated[list[ModelEntry], FILLED] | None = None
    recipe: StudentRecipe = field(default_factory=StudentRecipe)
    checks: Count | None = None
    seed: Natural = 0
    slack: Annotated[float, Rule(lambda value: value >= 0, "0 or more")] | None = None


@dataclass(frozen=True)
class SummaryEntry(Settings):
    """The keys of an entry of `distill.summaries` that are not overrides."""

    sizes: Annotated[list[str], FILLED] | None = None
    seeds: Annotated[list[Natural], FILLED] | None = None
    precisions: Annotated[list[Precision], FILLED] | None = None
    teachers: Annotated[list[str], FILLED] | None = None
    teacher_count: Count | None = None


@dataclass(frozen=True)
class Distill(Distillation):
    """The summaries to make.

    Args:
        summaries: a list of entries, to make several. Each may override any setting here, and give
            lists of `sizes`, `seeds`, `precisions` and `teachers`, and a `teacher_count`.
        student: the model that judges each size, and that the summary is refined for.
    """

    summaries: Annotated[list[dict[str, Any]], FILLED] = field(default_factory=lambda: [{}])
    student: ModelEntry | None = None

    def entries(self) -> list[tuple[SummaryEntry, Distillation]]:
        """Return each entry at each of its sizes, with its settings laid over the section's."""
        found = []
        for place, given in enumerate(self.summaries):
            where, own = f"distill.summaries.{place}", given.keys() & annotations(SummaryEntry)
            entry = checked(where, {key: given[key] for key in own}, SummaryEntry)
            changes = {key: value for key, value in given.items() if key not in own}
            for size in entry.sizes or [changes.get("size", self.size)]:
                found.append((entry, self.changed({**changes, "size": size}, where)))
        return found

    def changed(self, changes: Mapping[str, Any], where: str = "distill") -> Distillation:
        """Return the section's own settings with `changes`, and with `auto` resolved."""
        own = {key: as_tree(getattr(self, key)) for key in annotations(Distillation)}
        settings: Distillation = checked(where, merged(own, changes), Distillation)
        if settings.method != "auto":
            return settings
        return replace(settings, method="farzi-labelled" if settings.refined else "soft-label")


@dataclass(frozen=True)
class CollapseSample(Settings):
    """Where neural collapse is measured.

    Args:
        classes: the commonest next tokens to use.
        events: the size of the sample of training data.
        layers: names of modules, or `head`; by default the head and each linear or recurrent layer.
    """

    classes: Annotated[int, Rule(lambda value: value >= 2, "2 or more")] = 100
    events: Count = 10_000
    layers: list[str] | None = None


@dataclass(frozen=True)
class Evaluate(Settings):
    """The students that train on each summary, on its baselines and on the full data.

    Args:
        students: a list of models; the report leads with the first. By default it is `sasrec` for
            logs, `transformer` for text, or the `hf:NAME` that the summary was made for.
        seeds: one student of each model is trained for each.
        lr_scales: multiples of the learning rate to try. By default your own model tries three.
        metric: the headline, by which students are also tuned: such as `ndcg_at_10`, `hr_at_20`,
            `mrr` or `accuracy`. By default it is `ndcg_at_100`, or `perplexity` for text.
        checks: validation checks, for choosing where to stop.
        mask_seen: rank without the items already seen; `auto` does unless many events repeat.
        full_recipe: one recipe for the full data, in place of a search among several.
        equal_cost: also train on the full data for each summary's steps and batch size.
        baseline_lr: the learning rate for samples, which also try three times as much.
        baseline_passes: the passes over a sample.
        collapse: measures of each model's layers, or null for none.
    """

    students: Annotated[list[Student], FILLED] | None = None
    seeds: Annotated[list[Natural], FILLED] = field(default_factory=lambda: [0])
    lr_scales: Annotated[list[Positive], FILLED] | None = None
    metric: Annotated[str, Rule(METRIC_NAMES.get, f"one of {', '.join(METRIC_NAMES)}")] | None = (
        None
    )
    checks: Count = 8
    mask_seen: bool | Literal["auto"] = "auto"
    full_recipe: StudentRecipe | None = None
    equal_cost: bool = True
    baseline_lr: Positive = 0.005
    baseline_passes: Positive = 32
    collapse: CollapseSample | None = field(default_factory=CollapseSample)


@dataclass(frozen=True)
class Scaling(Settings):
    """The fit of scaling laws.

    Args:
        share: find the size that closes this share of the gap from popularity to the full data.
        resamples: the number of resamples for the intervals.
    """

    share: Share = 0.95
    resamples: Count = 200


@dataclass(frozen=True)
class Report(Settings):
    """The HTML report.

    Args:
        share: lead with the smallest summary that has this share of the full data's quality.
        titles: a file of ids and titles, for the look inside the summary.
    """

    share: Share = 0.95
    titles: str | None = None


@dataclass(frozen=True)
class Runtime(Settings):
    """How jobs run. Changing these reruns nothing.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        workers: jobs at once; by default one a core, or one a GPU.
        threads: the threads of each job; by default the cores are shared out.
        cache: keep trained models, and reuse them.
        ray: `local`, or a cluster's `HOST:PORT`, to run the jobs on Ray.
        gpus: on Ray, the share of a GPU that each job asks for.
        stages: for `farzi run` and the deployments: only these stages, and what they need.
        experiment: the name in MLflow; by default `MLFLOW_EXPERIMENT_NAME`, or else `farzi`.
        snapshot_seconds: the time between saves of work in progress.
    """

    device: Annotated[
        str, Rule(re.compile(r"auto|cpu|cuda(:\d+)?").fullmatch, "auto, cpu, cuda or cuda:N")
    ] = "auto"
    workers: Count | None = None
    threads: Count | None = None
    cache: bool = True
    ray: (
        Annotated[
            str, Rule(re.compile(r"local|(ray://)?[\w.-]+:\d+").fullmatch, "local or HOST:PORT")
        ]
        | None
    ) = None
    gpus: Fraction = 0
    stages: Annotated[list[str], FILLED] | None = None
    experiment: Annotated[str, FILLED] | None = None
    snapshot_seconds: NotNegative = 20
