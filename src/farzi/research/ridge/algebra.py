"""Ridge regression, and the small sets that reproduce a given fit. Samples are rows.

The fit `W` (features, classes) minimises `|FW - Y|² + alpha·|W|²`, with no intercept. It is
`W = R(F)·Y`, where `R(F)` has `F`'s singular vectors, and `t / (t² + alpha)` for each singular
value `t`. So a set reproduces `W` if its `R` is any `D` with `D·Y = W`, and `D`'s SVD gives
that set.

After Chen, Huang and Weng, "Provable and Efficient Dataset Distillation for Kernel Ridge
Regression" (NeurIPS 2024).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Floats = NDArray[np.float64]

_CUT_OFF = 1e-12  # Singular values below this share of the largest are rounding errors.
_WELL_CONDITIONED = 1e-7  # of a Gram matrix, whose inverse then has about nine right digits


class Moments(NamedTuple):
    """All that a fit needs to know of the data."""

    gram: Floats  # FᵀF
    cross: Floats  # FᵀY

    def fits(self, alphas: list[float]) -> list[Floats]:
        """Return the weights for each regulariser, from one eigendecomposition."""
        values, vectors = np.linalg.eigh(self.gram)
        kept = values > np.finfo(np.float64).eps * len(values) * values[-1]
        values, vectors = values[kept, None], vectors[:, kept]
        return [vectors @ (vectors.T @ self.cross / (values + alpha)) for alpha in alphas]


def ridge_operator(features: Floats, alpha: float) -> Floats:
    """Return `R(F)` as (features, samples). With no regulariser it is the pseudoinverse."""
    wide = features.shape[0] <= features.shape[1]
    short = features if wide else features.T
    gram = short @ short.T + alpha * np.eye(len(short))
    factor, failed = linalg.lapack.dpotrf(gram)
    if (
        not failed
        and linalg.lapack.dpocon(factor, np.abs(gram).sum(axis=0).max())[0] > _WELL_CONDITIONED
    ):
        solved: Floats = linalg.cho_solve((factor, False), short, check_finite=False)
        return solved.T if wide else solved
    return plain_ridge_operator(features, alpha)


def plain_ridge_operator(features: Floats, alpha: float) -> Floats:
    """Compute `ridge_operator` by SVD, which is slower, and right for any rank."""
    left, values, right = _thin_svd(features)
    operator: Floats = right.T * (values / (values**2 + alpha)) @ left.T
    return operator


def nearest_operator(weights: Floats, labels: Floats, wanted: Floats) -> Floats:
    """Return the `D` nearest to `wanted` for which `D @ labels = weights`."""
    operator: Floats = wanted + (weights - wanted @ labels) @ np.linalg.pinv(labels, _CUT_OFF)
    return operator


def features_of(operator: Floats, alpha: float, limit: float) -> tuple[Floats, float]:
    """Return features within ±`limit` whose `R` is `operator / scale`, and that scale.

    `s = t / (t² + alpha)` has a root `t` only for `s ≤ 1 / (2·√alpha)`. Scaling the labels up
    scales `s` down, which admits any regulariser.
    """
    if not alpha:
        features = ridge_operator(operator, 0.0)
        scale = min(1.0, limit / np.abs(features).max())
        return scale * features, scale
    left, values, right = _thin_svd(operator)
    scale = max(1.0, 2 * alpha**0.5 * values[0])

    def doubled_root(scale: float) -> Floats:
        root: Floats = 1 + np.sqrt(np.maximum(1 - 4 * alpha * (values / scale) ** 2, 0))
        return root

    features = right.T * (doubled_root(scale) * scale / (2 * values)) @ left.T
    if np.abs(features).max() > limit:
        # The smaller root, written so that nothing cancels. It is at most 2·alpha·s.
        scale = max(scale, 2 * alpha * values[0] / limit)
        features = right.T * (2 * alpha * values / scale / doubled_root(scale)) @ left.T
    return features, scale


def labels_for(features: Floats, weights: Floats, alpha: float) -> Floats:
    """Return the labels that make fixed features give `weights`, or its projection on them."""
    labels: Floats = features @ weights
    return labels + alpha * ridge_operator(features, 0.0).T @ weights if alpha else labels


def relative_error(found: Floats, wanted: Floats) -> float:
    """Return the distance between two arrays, as a share of the size of the second."""
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _thin_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > _CUT_OFF * values[0]
    return left[:, kept], values[kept], right[kept]
