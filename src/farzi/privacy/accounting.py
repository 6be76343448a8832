"""From a guarantee to Gaussian noise and back, by Opacus's accountant."""

import warnings
from collections.abc import Sequence

from scipy.optimize import bisect

from farzi.summary.manifest import Privacy, Spending

USUAL_DELTA = 1e-6
_ERROR = 0.002  # The accountant overstates epsilon by up to this share of it.


def spending(epsilon: float, delta: float, selects_ids: bool) -> Spending:
    """Return the least noise that keeps a release to this guarantee."""
    selection = delta / 2 * selects_ids

    def excess(noise: float) -> float:
        return _epsilon([noise], delta - selection, epsilon) - epsilon

    least, most = 0.5 / epsilon**0.5, 10 / epsilon + 1 / epsilon**0.5
    noise = bisect(excess, least, most, rtol=_ERROR) * (1 + _ERROR)
    return Spending(epsilon, delta, noise, selection)


def guarantee(releases: Sequence[Spending], catalogue: bool) -> Privacy:
    """Return what holds for a user who is in all of these releases, as anyone may be."""
    plain, delta = sum(each.epsilon for each in releases), sum(each.delta for each in releases)
    gaussian = delta - sum(each.selection_delta for each in releases)
    epsilon = _epsilon([x.noise for x in releases], gaussian, plain) if releases[1:] else plain
    return Privacy("differential", None, min(epsilon, plain), delta, [*releases], catalogue)


def _epsilon(noises: Sequence[float], delta: float, about: float) -> float:
    from opacus.accountants import PRVAccountant  # It is slow to load, and only epsilon needs it.

    accountant = PRVAccountant()
    # Gaussian answers about everybody add up to one, whose precision is the sum of theirs.
    accountant.step(noise_multiplier=sum(x**-2 for x in noises) ** -0.5, sample_rate=1.0)
    with warnings.catch_warnings(action="ignore"):  # It takes the log of the share not sampled.
        return float(accountant.get_epsilon(delta, eps_error=_ERROR * about))
