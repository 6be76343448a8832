"""How a model is fed when it is served, and so how it must be fed while it trains."""

from typing import Literal, NamedTuple

from farzi.runtime.settings import Count, checked

Padding = Literal["left", "right"]
PAD = -1
"""Among Farzi's tokens, this stands for the model's padding."""


class Layout(NamedTuple):
    """What the user said of a model's rows, completed by a trial."""

    padding: Padding | None = None
    """With None, the model has to work on either side."""
    length: int | None = None
    """This is its longest history. With None it reads only rows like those that it trains on."""
    pad: int | None = None
    """This is the number of its padding token, if it has one that it can read."""
    fixed: bool = False
    """It is true if every row must be padded to `length`, since that changes the scores."""
    unlimited: bool = False
    """It is true if the model takes rows of any length, and so has no table of positions."""

    @classmethod
    def declared(cls, padding: object, length: object) -> "Layout":
        """Check what a caller said."""
        return cls(
            checked("padding", padding, Padding | None), checked("length", length, Count | None)
        )


UNDECLARED = Layout()
AS_TRAINED = Layout("right", pad=PAD)
"""This is for a model that needs no more than a summary's own rows, such as a pretrained one."""
