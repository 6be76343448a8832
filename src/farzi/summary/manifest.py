"""What a summary says of its making. Nothing in it names the source or tells of one user."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from farzi.data.filters import Filters
from farzi.data.reading import Reading
from farzi.errors import FarziError
from farzi.models.architecture import Architecture, is_pretrained
from farzi.runtime.settings import checked
from farzi.summary.recipe import Recipe


@dataclass(frozen=True)
class SourceSize:
    """The size of the training data. Its bytes are those of packed tokens."""

    sequences: int = 0
    events: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class ChanceMatches:
    """How often runs of `length` occur in the training data: the summary's, and other users'."""

    length: int
    summary: float
    held_out: float | None


@dataclass(frozen=True)
class TokenizerIdentity:
    """A pretrained tokenizer: its name, a hash that only a like one shares, and its decoder."""

    name: str
    hash: str
    decoder: dict[str, Any] | None = None


@dataclass(frozen=True)
class Update:
    """One step of a summary's lineage."""

    parent: str | None
    """This is the data hash of the summary that it went on from."""
    events_hash: str
    """This is the same for the same new events, in whatever order their users come."""
    events: int
    items: int
    new_items: int
    left_items: int
    half_life: float | None = None
    """It is None if the past did not fade."""
    metric: str = ""
    before: float = 0.0
    after: float = 0.0
    """These are the validation scores of a student of the old summary, and of the new."""
    worse: bool = False
    bytes: int = 0


@dataclass(frozen=True)
class Memory:
    """What the next update needs to know of the items, beyond the targets."""

    events: float
    """This counts all the events so far, as they have faded."""
    counts: str
    idle: str
    """These have a character a token: its faded count, and the updates since its last use."""
    pending: str
    """This holds short hashes of the ids that too few users have had so far."""


@dataclass(frozen=True)
class Spending:
    """One private release: what it cost, and the Gaussian noise that all its answers add up to."""

    epsilon: float
    delta: float
    noise: float
    selection_delta: float
    """This much of `delta` went on the chance that one user's own id gets into the file."""


@dataclass(frozen=True)
class Privacy:
    """How a summary protects its users."""

    mode: Literal["none", "bounded", "differential"] = "none"
    slack: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    """These are the totals, for a user who is in every release."""
    releases: list[Spending] = field(default_factory=list)
    catalogue: bool = False
    """It is true if the latest release read only the events of a public list of ids."""

    @property
    def statement(self) -> str:
        """Say what the mode protects, in a sentence or two."""
        if self.mode == "differential":
            count = len(self.releases)
            returning = f", even for one who is in all its {count} releases" * (count > 1)
            return (
                f"It is differentially private for each user, with epsilon {self.epsilon:.3g} and "
                f"delta {self.delta:.2g}{returning}."
            )
        if self.mode == "bounded":
            return (
                "Each user's influence on its labels is bounded. It is not private: they can still "
                "tell who was in the data. For a guarantee, give epsilon (--epsilon)."
            )
        return (
            "One user's influence on it is not bounded. It is not private: it can tell who was in "
            "the data, and what one user did."
        )


@dataclass(frozen=True)
class Manifest:
    """A summary's `provenance`, with types. A summary made by hand may lack any of it."""

    data_hash: str | None = None
    events_hash: str | None = None
    """This is the hash of the events from which the first summary of its lineage was made."""
    reading: Reading = field(default_factory=Reading)
    filters: Filters = field(default_factory=Filters)
    split: dict[str, Any] = field(default_factory=dict)
    source: SourceSize | None = None
    until: int | None = None
    """This is about when its events end, rounded down so that it is no event's own time."""
    privacy: Privacy = field(default_factory=Privacy)
    lineage: list[Update] | None = None
    memory: Memory | None = None
    tokenizer: TokenizerIdentity | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    teachers: list[Architecture] = field(default_factory=list)
    teacher_weights: list[float] = field(default_factory=list)
    teacher_bytes: int | None = None
    teacher_recipe: Recipe | None = None
    teachers_validation: dict[str, Any] = field(default_factory=dict)
    brought_teachers: list[str] = field(default_factory=list)
    """These are hashes of the weights of the teachers that the user trained."""
    student: str | None = None
    """This is the pretrained language model that the summary was written for."""
    work: int | None = None
    """This estimates the arithmetic of all the trainings that its making took."""
    copied: float | None = None
    chance_matches: ChanceMatches | None = None
    search: dict[str, Any] | None = None
    refinement: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, provenance: dict[str, Any]) -> "Manifest":
        """Read the provenance of a summary of any release."""
        try:
            manifest: Manifest = checked("provenance", _upgraded(provenance), cls, stored=True)
        except FarziError as error:
            raise FarziError(f"The summary's provenance cannot be read: {error}") from None
        # A file that names a module must not get it imported.
        return manifest if is_pretrained(manifest.student) else replace(manifest, student=None)

    def as_provenance(self) -> dict[str, Any]:
        """Return it as a summary stores it."""
        return {key: value for key, value in asdict(self).items() if value is not None}


_RELEASED: dict[str, dict[str, Any]] = {
    "reading": {"missing": "", "keep_duplicates": True},
    "filters": {"min_users": 1},
    "settings": {"inputs": "real"},
}
"""This is how summaries were made before each of these settings was stored."""


def _upgraded(provenance: dict[str, Any]) -> dict[str, Any]:
    source = provenance.get("source")
    ended = {"until": source.get("last_time")} if isinstance(source, dict) else {}
    return ended | {
        key: _RELEASED.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in provenance.items()
        if value is not None
    }
