"""Bounds on the optimum over all representations, from the duals that the shards hold.

    upper = Σ ωₜ primalₜ + γ/2·‖μ‖²
    lower = Σ ωₜ Σᵢ pᵢ(bᵢ·offsetᵢ − ℓ*(bᵢ, yᵢ)) − λ_max(S) − ‖g‖²/(2γ)

with S = Σ ωₜ(λₜ/2)uₜuₜᵀ and g = Σ ωₜλₜuₜ. Nothing here trusts a solver or an oracle: the duals are
clipped to their domain, the values are recomputed, and λ_max is bounded from above.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from lrl.core.arrays import DENSE_LIMIT, Array, dense, stack
from lrl.core.compiled import vectorized
from lrl.core.representation import Representation
from lrl.core.results import Certificate
from lrl.training.census import Census
from lrl.training.passes import Passes
from lrl.training.shard import Objective, Shard

# This is for one Lanczos bound. A certificate is the best of fewer than 10⁵, so its own is 10⁻⁶.
_FAILURE_PROBABILITY = 1e-11


def bounds(
    passes: Passes,
    count: Census,
    objective: Objective,
    at: Representation,
    tol: float,
    rough: bool = False,
) -> Certificate:
    """Return the certificate that the shards' present duals give for the representation `at`.

    If `rough`, Lanczos stops early once it is clear that the gap will be above `tol`.
    """
    is_dense = min(count.d, count.tasks) <= DENSE_LIMIT
    form = None if not is_dense else "d×d" if count.d <= count.tasks else "T×T"
    upper, conjugates, pull, S, trace, checksums = passes.sum(_terms, objective, at, form)
    if form == "T×T":
        W = stack(S)
        S = dense(W @ W.T)
    upper, rest = upper / count.weight, conjugates / count.weight
    if at.mean is not None:
        upper += objective.mean_ridge / 2 * float(np.vdot(at.mean, at.mean))
        rest -= float(np.vdot(pull, pull)) / count.weight**2 / (2 * objective.mean_ridge)
    if is_dense:
        top = float(np.linalg.eigvalsh(S)[-1])
    else:
        top = trace
        for least, most in _lanczos(passes, objective.lam, count.d, checksums):
            top, gap = min(most, top), upper - rest + least / count.weight
            if 4 * (top - least) / count.weight <= max(rough * gap, tol * abs(upper)):
                break
    lower = rest - top / count.weight
    rounding = 1e-13 * (abs(conjugates) + top) / count.weight
    return Certificate(float(upper), float(min(lower - rounding, upper)), not is_dense)


def _terms(
    shard: Shard, objective: Objective, at: Representation, form: str | None
) -> tuple[float, float, Array, Any, float, list[int]]:
    loss, batch = objective.loss, shard.pose(objective.lam, at)
    shard.slopes = vectorized(loss, "domain", shard.slopes, batch.y)
    upper = float(shard.omega @ batch.duals(batch.warm, at, loss, 0.0).primal)
    conjugate = vectorized(loss, "conjugate", shard.slopes, batch.y)
    conjugates = batch.per_task(batch.shares * (shard.slopes * shard.batch.offsets - conjugate))
    W = shard.gradient_rows(objective.lam)
    S = dense(W.T @ W) if form == "d×d" else [W] if form == "T×T" else 0
    trace = float((W * W).sum())
    return (
        upper,
        float(shard.omega @ conjugates),
        shard.mean_pull(at.mean),
        S,
        trace,
        _checksum(shard),
    )


def _checksum(shard: Shard) -> list[int]:
    """Return a checksum of the shard's duals, in a list so that a pass collects them."""
    return [int(shard.slopes.view(np.uint64).sum())]


def times_S(shard: Shard, lam: float, V: Array) -> tuple[Array, list[int]]:
    """Return this shard's term of SV, before the division by Σω, and its duals' checksum."""
    W = shard.gradient_rows(lam)
    return W.T @ (W @ V), _checksum(shard)


def _lanczos(
    passes: Passes, lam: float, d: int, checksums: list[int]
) -> Iterator[tuple[float, float]]:
    """Yield ever closer (lower, upper) bounds on λ_max(S). The upper ones are probabilistic.

    After k steps from a random start, Lanczos falls short by a share ε with probability at most
    1.648·√d·exp(−√ε·(2k − 1)) (Kuczyński and Woźniakowski, 1992), whatever the spectrum.
    """
    v, before = np.random.default_rng(d).standard_normal(d), np.zeros(d)
    v /= np.linalg.norm(v)
    diagonal, off_diagonal = [], [0.0]
    for k in range(1, 3001):
        w, now = passes.sum(times_S, lam, v)
        if now != checksums:
            # A worker died, and its duals with it, so this is no longer the same S.
            return
        diagonal.append(float(v @ w))
        w = w - diagonal[-1] * v - off_diagonal[-1] * before
        off_diagonal.append(float(np.linalg.norm(w)))
        exhausted = off_diagonal[-1] <= 1e-14 * max(diagonal)
        if exhausted or k % 30 == 0:
            top = float(scipy.linalg.eigvalsh_tridiagonal(diagonal, off_diagonal[1:-1])[-1])
            root = (
                0.0
                if exhausted
                else math.log(1.648 * math.sqrt(d) / _FAILURE_PROBABILITY) / (2 * k - 1)
            )
            yield top, top / (1 - root**2)
        if exhausted:
            return
        v, before = w / off_diagonal[-1], v


def first_smoothing(passes: Passes, objective: Objective, upper: float) -> float:
    """Return the smoothing to start from: a power of ten that moves the objective by about 5%.

    A smooth loss needs none. At a kink the duals of a singular B are not unique, and those that
    a solver happens to return can leave the bounds far apart.
    """
    if hasattr(objective.loss, "derivative"):
        return 0.0
    squares, weight = passes.sum(_slope_squares)
    if not (squares and upper):
        return 0.0
    return float(10.0 ** round(math.log10(0.1 * abs(upper) * weight / squares)))


def _slope_squares(shard: Shard) -> tuple[float, float]:
    batch = shard.batch
    return float(shard.omega @ batch.per_task(batch.shares * shard.slopes**2)), shard.omega.sum()


def solve_all(
    shard: Shard, objective: Objective, at: Representation, tol: float, smoothing: float
) -> tuple[float, int]:
    """Return Σ ωₜ primalₜ, and the number of tasks on which the solver stopped short."""
    duals = shard.solve(objective, at, tol, smoothing)
    return float(shard.omega @ duals.primal), int(np.count_nonzero(~duals.converged))


def best_of(first: Certificate, second: Certificate) -> Certificate:
    """Return the tighter of each bound."""
    lower = max(first, second, key=lambda certificate: certificate.lower)
    upper = min(first.upper, second.upper)
    return Certificate(upper, min(lower.lower, upper), lower.probabilistic)
