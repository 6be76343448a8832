"""A model's name and shape."""

from dataclasses import dataclass
from typing import Annotated

from farzi.errors import require
from farzi.runtime.settings import Count, Rule, Settings

BUILT_IN = {
    "sasrec": "farzi.models.builtin:SASRec",
    "gru4rec": "farzi.models.builtin:GRU4Rec",
    "fmlp": "farzi.models.builtin:FMLP",
    "transformer": "farzi.models.builtin:Transformer",
    "rnn": "farzi.models.builtin:RNN",
    "cosine": "farzi.models.builtin:Cosine",
    "gru": "farzi.models.builtin:GRU",
    "untied-transformer": "farzi.models.builtin:UntiedTransformer",
}


@dataclass(frozen=True)
class Architecture(Settings):
    """The name of a model, and the shape to build it in.

    Args:
        name: a built-in model, `module:name` for your own, or `hf:NAME` for a pretrained language
            model. `gru` and `untied-transformer` have an output layer of their own, and `sasrec`,
            `gru4rec`, `fmlp`, `cosine`, `transformer` and `rnn` tie their embeddings.
        width: the size of the embeddings and of the hidden states.
        layers: the number of blocks.
        heads: the number of attention heads.
        dropout: the dropout rate.

    The shape applies to built-in models and to subclasses of `SequenceModel`.
    """

    name: str = "sasrec"
    width: Count = 32
    layers: Count = 1
    heads: Count = 1
    dropout: Annotated[float, Rule(lambda value: 0 <= value < 1, "from 0 to below 1")] = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.name in BUILT_IN or ":" in self.name,
            f"Unknown model {self.name!r}: choose one of {', '.join(BUILT_IN)}, or module:name.",
        )
        require(self.width % self.heads == 0, "width must be a multiple of heads.")

    @property
    def import_path(self) -> str:
        """Return where the model is defined, as `module:name`."""
        return BUILT_IN.get(self.name, self.name)


def usual_student(kind: str) -> Architecture:
    """Return the student for data of this kind where none is named, which ties its embeddings."""
    return Architecture("transformer" if kind == "text" else "sasrec")


def is_pretrained(name: object) -> bool:
    """Tell whether this names a pretrained language model, as `hf:distilgpt2` or `hf:./folder`."""
    return isinstance(name, str) and name.startswith("hf:")
