"""The errors that Farzi raises on purpose."""


class FarziError(ValueError):
    """A problem that the user can mend. The message names the cause and the mend."""


def require(condition: object, message: str) -> None:
    """Raise a `FarziError` with `message` unless `condition` holds."""
    if not condition:
        raise FarziError(message)
