"""The certificate of a given representation: a search for duals that raise the lower bound."""

import math
from typing import Any

import attrs
import numpy as np
import scipy.optimize

from lrl.core.arrays import DENSE_LIMIT, Array
from lrl.core.representation import Representation
from lrl.core.results import Certificate
from lrl.training.census import Census
from lrl.training.certificate import best_of, bounds, first_smoothing, solve_all
from lrl.training.optimizer import optimize
from lrl.training.passes import Passes
from lrl.training.shard import Objective, Shard


def certify(
    passes: Passes, count: Census, objective: Objective, at: Representation, tol: float
) -> tuple[Certificate, int]:
    """Return the certificate of `at`, and the number of tasks on which the solver stopped short."""
    _, short = passes.sum(solve_all, objective, at, 1e-3 * tol, 0.0)
    best = bounds(passes, count, objective, at, tol)
    first = first_smoothing(passes, objective, best.upper)
    # Any duals give a lower bound, so look for better ones. `upper` stays that of `at`.
    levels = [first / 3**k for k in range(7)] if first else [] if at.mean is None else [0.0]
    source = at
    for smoothing in levels:
        if best.gap <= tol:
            break
        if at.mean is None:
            passes.sum(solve_all, objective, at, 1e-3 * tol, smoothing)
        else:
            source = _recentred(passes, count, objective, source, smoothing, tol * abs(best.upper))
        found = bounds(passes, count, objective, source, tol)
        best = best_of(best, attrs.evolve(found, upper=best.upper))
        passes.sum(Shard.move_anchor)
    if first and best.gap > tol and count.d <= DENSE_LIMIT:
        # At a kink even a nearly optimal B can have only poor duals, so let B move as well.
        rank = max(at.F.shape[1], 64)
        moved = optimize(
            passes, count, objective, source, tol=tol, rank=rank, max_passes=200, warm=True
        )
        best = best_of(best, attrs.evolve(moved.certificate, upper=best.upper))
    return best, short


def _recentred(
    passes: Passes,
    count: Census,
    objective: Objective,
    at: Representation,
    smoothing: float,
    slack: float,
) -> Representation:
    """Return `at` with the best mean for its B, and leave the shards with the duals there.

    The lower bound falls by ‖g‖²/(2γ), where g is the gradient in the mean. As γ is small, only the
    duals at the best mean give a useful bound.
    """
    start, ridge = np.asarray(at.mean), objective.mean_ridge

    def objective_at(flat: Array) -> tuple[float, Array]:
        mean = flat.reshape(start.shape)
        value, pull = passes.sum(_mean_terms, objective, at.with_mean(mean), smoothing)
        gradient = ridge * mean - pull / count.weight
        return value / count.weight + ridge / 2 * float(flat @ flat), gradient.ravel()

    options: Any = {"gtol": math.sqrt(ridge * slack / (4 * start.size)), "ftol": 0.0, "maxfun": 100}
    found = scipy.optimize.minimize(
        objective_at, start.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    objective_at(found.x)
    return at.with_mean(found.x.reshape(start.shape))


def _mean_terms(
    shard: Shard, objective: Objective, at: Representation, smoothing: float
) -> tuple[float, Array]:
    return solve_all(shard, objective, at, 1e-12, smoothing)[0], shard.mean_pull(at.mean)
