"""Turns scores into probabilities, and calibrates probabilities and intervals."""

from statistics import NormalDist

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.compiled import vectorized
from lrl.mixed.families import Family

Calibration = tuple[float, float]  # a slope and a shift
AS_IS = (1.0, 0.0)
# The half-width of a normal 90% interval, in standard deviations.
Z_90 = NormalDist().inv_cdf(0.95)
# The most scores that a calibration is fitted on.
_SCORES = 2**16


def probabilities(scores: Array, family: Family, sets: Indices) -> Array:
    """Return rows × classes probabilities, reading exp(−ℓ) as each label's likelihood.

    Without a softmax, those of three classes or more are each against the rest, scaled to sum to 1.
    """
    flat, ones, loss = family.logits(scores, sets).ravel(), np.ones(scores.size), family.loss
    logits = vectorized(loss, "value", flat, -ones) - vectorized(loss, "value", flat, ones)
    logs = -np.logaddexp(0.0, -by_class(logits.reshape(len(scores), -1)))
    odds: Array = np.exp(logs - logs.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def by_class(columns: Array) -> Array:
    """Return scores or ±1 labels with a column for each class. Two classes come with only one."""
    return np.hstack([-columns, columns]) if columns.shape[1] == 1 else columns


def log_losses(scores: Array, Y: Array, family: Family, sets: Indices) -> Array:
    """Return minus the log of the probability that each row's own class, or set's option, gets."""
    if family.softmax_over:
        return family.losses(scores, Y, sets)
    given = probabilities(scores, family, sets)[np.arange(len(Y)), by_class(Y).argmax(axis=1)]
    return -np.log(np.maximum(given, 1e-15))  # type: ignore[no-any-return]


def calibrated(scores: Array, calibration: Calibration) -> Array:
    return calibration[0] * scores + calibration[1]


def fit_calibration(
    scores: Array, Y: Array, weights: Array, family: Family, sets: Indices
) -> Calibration:
    """Return the slope and the shift of the scores that minimise the log loss (Platt, 1999).

    It is needed because one-against-the-rest sigmoids are too flat, and moderation inflates a rare
    class. A weak prior keeps the result near (1, 0) where rows are few, so the weights should count
    distinct rows.
    """
    from scipy.optimize import minimize

    stride = -(-scores.size // _SCORES)
    kept = sets % stride == 0
    scores, Y, weights, sets = scores[kept], Y[kept], stride * weights[kept], sets[kept] // stride

    def cost(x: Array) -> float:
        losses = log_losses(np.exp(x[0]) * scores + x[1], Y, family, sets)
        return float(weights @ losses + 8 * x[0] ** 2 + 2 * x[1] ** 2) / float(weights.sum())

    x = minimize(cost, np.zeros(2), method="L-BFGS-B", bounds=[(-2, 2), (-10, 10)], tol=1e-6).x
    return float(np.exp(x[0])), 0.0 if family.softmax_over else float(x[1])


def covering_noise(errors: Array, variances: Array, weights: Array) -> float:
    """Return the noise variance under which 90% intervals cover 90% of these rows.

    `variances` are the targets', in units of that noise. Real errors have heavier tails than the
    normal, so intervals from their sample variance would cover too much.
    """
    quantile = np.quantile(errors**2 / variances, 0.9, weights=weights, method="inverted_cdf")
    return float(quantile / Z_90**2)
