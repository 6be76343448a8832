"""Which summary to make, and which students help to make it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from farzi.experiments.runner import Runner
from farzi.models.architecture import Architecture, usual_student
from farzi.models.factory import ModelFactory
from farzi.runtime.files import settings_digest
from farzi.synthesis.settings import Distillation

_JUDGE = Architecture("gru", width=64)


@dataclass(frozen=True)
class Plan:
    """One summary to make: its settings, and the numbers of the teachers to use."""

    settings: Distillation
    teachers: tuple[int, ...]

    @property
    def start(self) -> "Plan":
        """Return the plan of the summary that this one is refined from."""
        return replace(self, settings=self.settings.unrefined())

    @property
    def name(self) -> str:
        """Return the method, the size and a hash of the rest, which name the summary's file."""
        return f"{self.settings.method}-{self.settings.size}-{settings_digest(asdict(self))[:6]}"


class Students(NamedTuple):
    """The models that are trained in order to make a summary, and not to evaluate it."""

    judge: ModelFactory
    """Its validation scores choose a size that is `auto`."""
    inner: Sequence[ModelFactory] = ()
    """Windows of refinement train these, or the teachers' own models if there are none."""
    named: Sequence[ModelFactory] = ()
    """Whole trainings are of the student that the user named, or of a mix if there is none."""

    @classmethod
    def choose(
        cls, runner: Runner, judge: ModelFactory | None, context: int, default_teachers: bool
    ) -> "Students":
        """Take the user's judge or an untied GRU. The default teachers are too large to unroll."""
        corpus, device = runner.dataset.corpus, runner.own_device

        def built_in(architecture: Architecture) -> ModelFactory:
            return ModelFactory.of(architecture, corpus, context, None, device)

        inner = [built_in(usual_student(corpus.kind))] if default_teachers else []
        return cls(judge or built_in(_JUDGE), inner, [judge] if judge else [])
