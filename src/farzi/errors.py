"""The errors that Farzi raises on purpose."""


class FarziError(ValueError):
    """A problem that the user can mend. The message names the cause and the mend."""


class PassingFault(FarziError):
    """A fault that may be gone at the next try, such as a lost worker or a failed download."""


def require(condition: object, message: str) -> None:
    """Raise a `FarziError` with `message` unless `condition` holds."""
    if not condition:
        raise FarziError(message)


class TakenInAlready(FarziError):
    """New events that a summary holds already."""
