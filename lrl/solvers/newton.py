"""Damped Newton steps on the primal, solved by conjugate gradients.

The weights are kept as w = Zᵀα, so a step needs only products with the Gram matrix K. With
H = diag(pℓ″/λ), it solves (I + HK)δ = −α − pℓ′/λ in the inner product of K. No matrix is
factored, so tasks may be tall, wide or sparse.
"""

from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import Batch
from lrl.core.kernels import Sparse, curvature, derivative, gram, kernel, measure, multiply, value
from lrl.core.protocols import Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals


@attrs.frozen
class Newton:
    """Newton's method, for smooth losses. Poor scaling and a small λ barely slow it.

    Attributes:
        max_steps: The most Newton steps spent on a task.
    """

    max_steps: int = attrs.field(default=200, validator=attrs.validators.ge(1))
    needs: ClassVar = ("derivative", "curvature")

    def solve(self, batch: Batch, representation: Representation, loss: Loss, tol: float) -> Duals:
        return batch.run(_solve, representation, loss, tol, int(self.max_steps))


@kernel
def _solve(
    loss: int, Z: Array, S: Sparse, tasks: tuple[Any, ...], slopes: Array, tol: float, limit: int
) -> tuple[Array, Array, Any]:
    starts, targets, shares, all_offsets, lams, smoothing = tasks
    T = len(lams)
    primal, dual, converged = np.empty(T), np.empty(T), np.empty(T, np.bool_)
    for t in range(T):
        lo, hi, lam = starts[t], starts[t + 1], lams[t]
        y, p, offsets, b = targets[lo:hi], shares[lo:hi], all_offsets[lo:hi], slopes[lo:hi]
        m = hi - lo
        K = gram(Z, S, lo, hi)
        work = np.zeros((10, m))
        ridge, alpha, fit, H, r = work[0], work[1], work[2], work[3], work[4]
        Kr, delta, Kdelta = work[5], work[6], work[7]
        rows = (y, p, offsets, lam)
        # Start from the multiple of the warm duals that is best along their line.
        for i in range(m):
            ridge[i] = smoothing * lam / p[i]
            delta[i] = -p[i] * b[i] / lam
        multiply(K, Z, S, lo, ridge, delta, Kdelta)
        start = _objective(loss, rows, alpha, fit, delta, Kdelta, 0.0)
        objective = _descend(loss, rows, alpha, fit, delta, Kdelta, start, 2)
        stalls = 0
        for steps in range(limit + 1):
            for i in range(m):
                b[i] = derivative(loss, (offsets[i] + fit[i], y[i]))
                r[i] = -p[i] * b[i] / lam - alpha[i]
            multiply(K, Z, S, lo, ridge, r, Kr)
            # λ/2·rᵀKr is the gap between α's primal value and b's dual value. It must be small
            # before the gap of b itself, which is dearer to take, can be.
            residual = _dot(r, Kr)
            enough = tol * abs(objective) / lam
            last = steps == limit or stalls == 3 or not np.isfinite(residual)
            if residual <= 2 * enough or stalls or last:
                for i in range(m):
                    delta[i] = -p[i] * b[i] / lam
                multiply(K, Z, S, lo, ridge, delta, Kdelta)
                primal[t], dual[t], converged[t] = measure(loss, y, p, offsets, b, Kdelta, tol)
                if converged[t] or last:
                    break
            # b's gap is up to `stiffness` times that of α.
            stiffness = 1.0
            for i in range(m):
                H[i] = p[i] * curvature(loss, (offsets[i] + fit[i], y[i])) / lam
                stiffness += H[i] * K[i, i] if len(K) else 0.0
            goal = min(max(1e-8 * residual, enough / stiffness), 1e-2 * residual)
            _conjugate_gradients(K, Z, S, lo, work, goal)
            before = objective
            objective = _descend(loss, rows, alpha, fit, delta, Kdelta, before, 40)
            stalls = stalls + 1 if objective >= before else 0
    return primal, dual, converged


@kernel
def _dot(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@kernel
def _conjugate_gradients(K: Array, Z: Array, S: Sparse, lo: int, work: Array, goal: float) -> None:
    """Solve (I + HK)δ = r until rᵀKr is below `goal`. The vectors are rows of `work`."""
    ridge, H, r, Kr, delta, Kdelta = work[0], work[3], work[4], work[5], work[6], work[7]
    v, Kv = work[8], work[9]
    m = len(r)
    for i in range(m):
        delta[i], Kdelta[i], v[i], Kv[i] = 0.0, 0.0, r[i], Kr[i]
    residual = _dot(r, Kr)
    for _ in range(min(3 * m, 500)):
        bend = 0.0
        for i in range(m):
            bend += Kv[i] * (v[i] + H[i] * Kv[i])
        if not (residual > goal and bend > 0):
            break
        length = residual / bend
        for i in range(m):
            delta[i] += length * v[i]
            Kdelta[i] += length * Kv[i]
            r[i] -= length * (v[i] + H[i] * Kv[i])
        multiply(K, Z, S, lo, ridge, r, Kr)
        previous, residual = residual, _dot(r, Kr)
        for i in range(m):
            v[i] = r[i] + residual / previous * v[i]
            Kv[i] = Kr[i] + residual / previous * Kv[i]


@kernel
def _objective(
    loss: int, rows: tuple[Any, ...], alpha: Array, fit: Array, d: Array, Kd: Array, length: float
) -> float:
    """Return the primal value at α + length·d."""
    y, p, offsets, lam = rows
    total = 0.0
    for i in range(len(y)):
        moved = fit[i] + length * Kd[i]
        total += p[i] * value(loss, (offsets[i] + moved, y[i]))
        total += 0.5 * lam * (alpha[i] + length * d[i]) * moved
    return total


@kernel
def _descend(
    loss: int,
    rows: tuple[Any, ...],
    alpha: Array,
    fit: Array,
    d: Array,
    Kd: Array,
    objective: float,
    tries: int,
) -> float:
    """Move α along d, halving until the primal value does not rise, and return that value."""
    length = 1.0
    for _ in range(tries):
        moved = _objective(loss, rows, alpha, fit, d, Kd, length)
        # Near the optimum a good step's gain is lost in rounding.
        if moved <= objective + 1e-12 * abs(objective):
            for i in range(len(d)):
                alpha[i] += length * d[i]
                fit[i] += length * Kd[i]
            return moved
        length /= 2
    return objective
