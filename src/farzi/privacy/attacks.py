"""How well an attacker's scores tell members from users who were held out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from farzi.scoring.metrics import Floats

FALSE_POSITIVE_RATE = 0.01

_RESAMPLES, _USERS_FOR_LOW_RATE = 1000, 3000


def attack_strength(members: Floats, others: Floats) -> dict[str, Any]:
    """Return the AUC and the true-positive rate at 1% false positives, with 95% intervals.

    A higher score must mean "member". The intervals come from resampling both groups of users. The
    attack `leaks` if either interval lies wholly above what guessing gives.
    """
    random = np.random.default_rng(0)
    resampled = [
        measures(random.choice(members, len(members)), random.choice(others, len(others)))
        for _ in range(_RESAMPLES)
    ]
    auc, rate = measures(members, others)
    auc_ends, rate_ends = np.quantile(resampled, [0.025, 0.975], axis=0).T.tolist()
    # With few users, even the highest of the others' scores is passed by more than 1% by chance.
    chance = max(FALSE_POSITIVE_RATE, 3 / len(others))
    return {
        "auc": auc,
        "auc_interval": auc_ends,
        "true_positive_rate": rate,
        "true_positive_rate_interval": rate_ends,
        "rate_at_one_in_1000": measures(members, others, 0.001)[1]
        if len(others) >= _USERS_FOR_LOW_RATE
        else None,
        "leaks": auc_ends[0] > 0.5 or rate_ends[0] > chance,
    }


def verdict_of(attacks: Mapping[str, Mapping[str, Any]]) -> str:
    """Say in a sentence which parts of a summary give its members away, and how far."""
    clauses = [
        f"its {name} (AUC {each['auc']:.2f}; {each['true_positive_rate']:.1%} of members found at "
        f"{FALSE_POSITIVE_RATE:.0%} false positives)"
        for name, each in attacks.items()
        if each["leaks"]
    ]
    if not clauses:
        return "No attack told members from other users. A stronger one still might."
    return f"A summary like this one gives members away by {' and by '.join(clauses)}."


def table_cells(attack: Mapping[str, Any]) -> tuple[str, str]:
    """Write an attack's AUC and its true-positive rate, each with its interval."""
    auc, rate = ([attack[key], *attack[f"{key}_interval"]] for key in ("auc", "true_positive_rate"))
    return "{:.2f} ({:.2f} to {:.2f})".format(*auc), "{:.1%} ({:.1%} to {:.1%})".format(*rate)


def measures(
    members: Floats, others: Floats, rate: float = FALSE_POSITIVE_RATE
) -> tuple[float, float]:
    """Return the AUC, for which a tie counts half, and the share found at this false rate."""
    others = np.sort(others)
    below = np.searchsorted(others, members, "left") + np.searchsorted(others, members, "right")
    threshold = others[-1 - int(rate * len(others))]
    return float(below.mean() / 2 / len(others)), float((members > threshold).mean())
