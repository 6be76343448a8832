"""A model's name and shape."""

from dataclasses import dataclass

from farzi.errors import require

BUILT_IN = {
    "sasrec": "farzi.models.attention:SASRec",
    "gru4rec": "farzi.models.recurrent:GRU4Rec",
    "fmlp": "farzi.models.filtering:FMLP",
    "transformer": "farzi.models.attention:Transformer",
    "rnn": "farzi.models.recurrent:RNN",
}


@dataclass(frozen=True)
class Architecture:
    """`name` is a built-in model, or `module:Class` for a subclass of `SequenceModel`."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    name: str = "sasrec"
    width: int = 32
    layers: int = 1
    heads: int = 1
    dropout: float = 0.2

    def __post_init__(self) -> None:
        require(
            self.name in BUILT_IN or ":" in self.name,
            f"Unknown model {self.name!r}: choose one of {', '.join(BUILT_IN)}, or module:Class.",
        )
        require(min(self.width, self.layers, self.heads) > 0, "width, layers, heads must be > 0.")
        require(self.width % self.heads == 0, "width must be a multiple of heads.")
        require(0 <= self.dropout < 1, "dropout must lie in [0, 1).")

    @property
    def import_path(self) -> str:
        return BUILT_IN.get(self.name, self.name)
