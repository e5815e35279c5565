"""One ridge model of all rows, for tables that have no task to hold out."""

import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.core.representation import Representation
from lrl.models.groups import Groups
from lrl.models.known import Block
from lrl.training.refinement import Prior
from lrl.training.shard import Objective


def ridge(groups: Groups, objective: Objective, by_evidence: bool) -> tuple[Array, float | None]:
    """Return heads × d coefficients, and the noise variance if it was estimated.

    The ridge is 1, or `by_evidence` the one of greatest marginal likelihood, by MacKay's rule.
    """
    X, v, loss, d = groups.X, groups.weights, objective.loss, groups.X.shape[1]
    prior = Prior(Representation.identity(d), 1 / d)
    W = Block.solve(groups.merged(), objective, prior, evidence=False).coef[:, 0]
    if not by_evidence:
        return W, None
    n, penalty, noise = max(v.sum(), len(v)), 1.0, 1.0
    # Where the rows can be interpolated, the evidence may run off to no ridge at all.
    least = 1e-6 if n > 4 * d and loss.labels is None else 0.1
    for _ in range(20):
        used = total = 0.0
        for w, y in zip(W, groups.Y.T, strict=True):
            a = X @ w
            H = (X.T * (v * vectorized(loss, "curvature", a, y))) @ X
            inverse = np.linalg.inv(H + penalty * np.eye(d))
            w -= inverse @ ((v * vectorized(loss, "derivative", a, y)) @ X + penalty * w)
            used += float(np.vdot(inverse, H))
            total += float(v @ vectorized(loss, "value", X @ w, y))
        if getattr(loss, "dispersed", False):
            # One imagined row of pure noise, weighted down as real ones come, keeps this above 0.
            spare = max(n - used, 1e-3)
            noise = (2 * total + np.exp(-spare)) / (spare + np.exp(-spare))
        # One imagined coefficient of variance 1/d keeps the ridge finite.
        wanted = noise * (used + 1) / (float(np.vdot(W, W)) + 1 / d)
        # Newton's steps are whole, so the ridge must not change by much between two.
        penalty = max(wanted, penalty / (2 if loss.labels else 100), least)
    return W, noise * (1 + used / n)
