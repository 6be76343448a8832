"""`Config`: every setting of a run, whether it came from Python, a command or `params.yaml`."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, get_args

from farzi.config.distillation import check_context
from farzi.config.ridge import Ridge
from farzi.config.sections import (
    Distill,
    Evaluate,
    Ingest,
    ModelEntry,
    Report,
    Runtime,
    Scaling,
    Student,
    Subsample,
    Teachers,
)
from farzi.data.reading import Reading
from farzi.errors import FarziError, require
from farzi.models.architecture import is_pretrained
from farzi.runtime.settings import Settings, UnknownSettingError, annotations, checked, merged
from farzi.summary.recipe import Recipe


@dataclass(frozen=True)
class Config(Settings):
    """The sections of `params.yaml`, checked against each other."""

    ingest: Ingest = field(default_factory=Ingest)
    subsample: Subsample = field(default_factory=Subsample)
    teachers: Teachers = field(default_factory=Teachers)
    distill: Distill = field(default_factory=Distill)
    evaluate: Evaluate = field(default_factory=Evaluate)
    scaling: Scaling = field(default_factory=Scaling)
    report: Report = field(default_factory=Report)
    ridge: Ridge = field(default_factory=Ridge)
    runtime: Runtime = field(default_factory=Runtime)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Config":
        """Check nested or dotted settings, and fill in what one section takes from another."""
        try:
            config: Config = checked("", merged({}, settings), cls)
            config = config._for_language_model()._with_shared_candidates()
            config._check_summaries()
            require(
                not config.ingest.epsilon or config.subsample.share == 1,
                "subsample.share cannot go with ingest.epsilon, which reads the whole log.",
            )
        except UnknownSettingError as key:
            raise FarziError(f"{key} is not a setting.{_suggestion(str(key))}") from None
        return config

    @property
    def language_model(self) -> str | None:
        """Return the `hf:NAME` that teaches, if any. A pretrained student teaches by default."""
        models = [*(self.teachers.models or ())] or [self.distill.student]
        return next((each.name for each in models if each and is_pretrained(each.name)), None)

    def _for_language_model(self) -> "Config":
        name, reading, distill = self.language_model, self.ingest.reading, self.distill
        if name is None:
            require(
                self.teachers.recipe.steps != 0,
                "teachers.recipe.steps must be 1 or more, unless the teacher is hf:NAME.",
            )
            return self
        models = self.teachers.models or [ModelEntry(name)]
        require(len(models) == 1, "A pretrained language model teaches alone: give one teacher.")
        return replace(
            self,
            ingest=replace(self.ingest, reading=reading_for(name, reading)),
            teachers=replace(self.teachers, models=models),
            distill=replace(distill, method="soft-label") if distill.method == "auto" else distill,
            # One job with every thread takes the least memory.
            runtime=replace(self.runtime, workers=self.runtime.workers or 1),
        )

    def _with_shared_candidates(self) -> "Config":
        if self.teachers.recipe.candidates is not None:
            return self
        recipe = replace(self.teachers.recipe, candidates=self.distill.recipe.candidates)
        return replace(self, teachers=replace(self.teachers, recipe=recipe))

    def _check_summaries(self) -> None:
        names, entries = [each.name for each in self.teachers.models or ()], self.distill.entries()
        for entry, settings in entries:
            chosen = entry.teachers or names
            listed = f"has only {names}" if names else "is null, so list the models there"
            require(set(chosen) <= set(names), f"distill.summaries: teachers.models {listed}.")
            available = self.teachers.count * (sum(name in chosen for name in names) or 1)
            require(
                (entry.teacher_count or 0) <= available,
                f"distill.summaries: there are only {available} teachers. Raise teachers.count.",
            )
            check_context(settings, self.teachers.recipe.context or Recipe.context)
        first = (self.evaluate.students or [Student()])[0]
        require(
            any(first.trains_on(each.method, [each.size]) for _, each in entries),
            "evaluate.students.0: its sizes and methods match no summary. The sizes are "
            f"{[*dict.fromkeys(each.size for _, each in entries)]}.",
        )


def reading_for(name: str, reading: Reading) -> Reading:
    """Return the settings that read text for the language model `hf:NAME`."""
    require(
        reading.format in ("auto", "text"),
        f"{name} reads text, so format cannot be {reading.format}. For text in a table, name its "
        "column as item (--item).",
    )
    require(
        reading.tokenizer == "word" or is_pretrained(reading.tokenizer),
        f"{name} brings its own tokenizer: leave tokenizer (--tokenizer) out.",
    )
    return replace(reading, format="text", tokenizer=name)


def setting_keys(kind: Any = Config) -> Iterator[tuple[str, type]]:
    """Yield the dotted key of each setting within `kind`, and the class whose field it is."""
    if is_dataclass(kind) and isinstance(kind, type):
        for name in (each.name for each in fields(kind) if each.repr):
            yield name, kind
            yield from ((f"{name}.{key}", at) for key, at in setting_keys(annotations(kind)[name]))
    for member in get_args(kind):
        yield from setting_keys(member)


def _suggestion(key: str) -> str:
    """Name the nearest whole key: a like name in the same section, or else in any."""
    words = [word for word in key.split(".") if not word.isdecimal()]
    ends = {known: known.split(".")[-1] for known, _ in setting_keys()}
    near = [x for x in ends if difflib.SequenceMatcher(None, words[-1], ends[x]).ratio() > 0.7]
    same = [known for known in near if ends[known] == words[-1]]
    near = [known for known in near if known.startswith(f"{words[0]}.")] or same or near
    best = difflib.get_close_matches(".".join(words), near, n=1, cutoff=0)
    return f" Did you mean {best[0]}?" if best else ""
