"""Damped Newton steps on the primal, mostly solved by conjugate gradients.

The weights are kept as w = Zᵀα, so a step needs only products with the Gram matrix K. With
H = diag(pℓ″/λ), it solves (I + HK)δ = −α − pℓ′/λ in the inner product of K. So tasks may be
tall, wide or sparse. A task that has few rows and is ill-conditioned uses a Cholesky factorisation
instead, which is quicker there.
"""

from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import Batch
from lrl.core.kernels import (
    Operator,
    Results,
    Sparse,
    Tasks,
    Workspace,
    clip,
    curvature,
    derivative,
    dot,
    gram,
    measure,
    multiply,
    task_rows,
    tight,
    value,
)
from lrl.core.protocols import Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals


@attrs.frozen
class Newton:
    """Newton's method, for smooth losses. It copes with poor scaling far better than SDCA.

    Attributes:
        max_steps: The most Newton steps spent on a task.
    """

    max_steps: int = attrs.field(default=200, validator=attrs.validators.ge(1))
    needs: ClassVar = ("derivative", "curvature")

    def solve(self, batch: Batch, representation: Representation, loss: Loss, tol: float) -> Duals:
        return batch._run(_solve, representation, loss, tol, int(self.max_steps))


@tight
def _solve(
    loss: int,
    Z: Array,
    S: Sparse,
    tasks: Tasks,
    workspace: Workspace,
    results: Results,
    tol: float,
    limit: int,
) -> None:
    starts, _, _, _, _, lams, smoothing = tasks
    (square, work, w, _), (primal, dual, converged) = workspace, results
    for t in range(len(lams)):
        lo, hi, lam = starts[t], starts[t + 1], lams[t]
        y, p, offsets, b = task_rows(tasks, t)
        m, K = hi - lo, square[: gram(Z, S, lo, hi, square)]
        ridge, alpha, fit, H, r = work[0], work[1], work[2], work[3], work[4][:m]
        Kr, delta, Kdelta = work[5][:m], work[6][:m], work[7][:m]
        task, rows = (K, Z, S, lo, ridge, w), (y, p, offsets, lam)
        # Start from the warm duals, unless a cold start is better.
        for i in range(m):
            ridge[i], alpha[i], fit[i] = smoothing * lam / p[i], 0.0, 0.0
            delta[i] = -p[i] * b[i] / lam
        multiply(task, delta, Kdelta)
        start = _objective(loss, rows, alpha, fit, delta, Kdelta, 0.0)
        objective = _descend(loss, rows, alpha, fit, delta, Kdelta, start, 1)
        stalls = 0
        for steps in range(limit + 1):
            for i in range(m):
                b[i] = derivative(loss, (offsets[i] + fit[i], y[i]))
                r[i] = -p[i] * b[i] / lam - alpha[i]
            multiply(task, r, Kr)
            # λ/2·rᵀKr is the gap between α's primal value and b's dual value. It must be small
            # before the gap of b itself, which costs more to compute, can be.
            residual = dot(r, Kr)
            enough = tol * abs(objective) / lam
            last = steps == limit or stalls == 3 or not np.isfinite(residual)
            if residual <= 2 * enough or stalls or last:
                for i in range(m):
                    delta[i] = -p[i] * b[i] / lam
                multiply(task, delta, Kdelta)
                primal[t], dual[t], converged[t] = measure(loss, y, p, offsets, b, Kdelta, tol)
                if last and not converged[t]:
                    # On an ill-conditioned task b magnifies α's error, so α may be far better.
                    for i in range(m):
                        r[i] = clip(loss, -lam * alpha[i] / p[i], y[i])
                        delta[i] = -p[i] * r[i] / lam
                    multiply(task, delta, Kdelta)
                    of_alpha = measure(loss, y, p, offsets, r, Kdelta, tol)
                    if not of_alpha[0] >= primal[t]:
                        primal[t], dual[t], converged[t] = of_alpha
                        for i in range(m):
                            b[i] = r[i]
                if converged[t] or last:
                    break
            # This bounds the condition number of I + HK, and so the ratio of b's gap to α's.
            condition = 1.0
            for i in range(m):
                H[i] = p[i] * curvature(loss, (offsets[i] + fit[i], y[i])) / lam
                condition += H[i] * K[i, i] if len(K) else 0.0
            # Below this range few iterations are needed. Above it, rounding ruins the factor.
            if 0 < len(K) <= 32 and 1e2 < condition < 1e8:
                _cholesky_step(task, work, m)
            else:
                goal = min(max(1e-8 * residual, enough / condition), 1e-2 * residual)
                _conjugate_gradients(task, work, m, goal)
            before = objective
            objective = _descend(loss, rows, alpha, fit, delta, Kdelta, before, 40)
            stalls = stalls + 1 if objective >= before else 0


@tight
def _cholesky_step(task: Operator, work: Array, m: int) -> None:
    """Set δ = r − hz, where h = √H and (I + hKh)z = hKr. The vectors are rows of `work`.

    The factor borrows K's lower triangle, which the back substitution restores from the upper.
    """
    K, ridge = task[0], task[4]
    H, r, Kr, delta, Kdelta = work[3], work[4], work[5], work[6][:m], work[7][:m]
    h, inverses = work[8], work[9]
    for i in range(m):
        h[i] = np.sqrt(H[i])
    for j in range(m):
        row = K[j]
        pivot, z = 1 + H[j] * (row[j] + ridge[j]), h[j] * Kr[j]
        for k in range(j):
            pivot -= row[k] * row[k]
            z -= row[k] * delta[k]
        inverses[j] = scale = 1 / np.sqrt(pivot)
        delta[j] = z * scale
        for i in range(j + 1, m):
            rest = h[i] * h[j] * row[i]
            for k in range(j):
                rest -= K[i, k] * row[k]
            K[i, j] = rest * scale
    for i in range(m - 1, -1, -1):
        z = delta[i] * inverses[i]
        for j in range(i):
            delta[j] -= K[i, j] * z
            K[i, j] = K[j, i]
        delta[i] = r[i] - h[i] * z
    multiply(task, delta, Kdelta)


@tight
def _conjugate_gradients(task: Operator, work: Array, m: int, goal: float) -> None:
    """Solve (I + HK)δ = r until rᵀKr is below `goal`. The vectors are rows of `work`."""
    H, r, Kr, delta, Kdelta = work[3], work[4][:m], work[5][:m], work[6], work[7]
    v, Kv = work[8], work[9]
    for i in range(m):
        delta[i], Kdelta[i], v[i], Kv[i] = 0.0, 0.0, r[i], Kr[i]
    residual = dot(r, Kr)
    for _ in range(min(3 * m, 500)):
        quadratic = 0.0
        for i in range(m):
            quadratic += Kv[i] * (v[i] + H[i] * Kv[i])
        if not (residual > goal and quadratic > 0):
            break
        length = residual / quadratic
        for i in range(m):
            delta[i] += length * v[i]
            Kdelta[i] += length * Kv[i]
            r[i] -= length * (v[i] + H[i] * Kv[i])
        multiply(task, r, Kr)
        previous, residual = residual, dot(r, Kr)
        beta = residual / previous
        for i in range(m):
            v[i] = r[i] + beta * v[i]
            Kv[i] = Kr[i] + beta * Kv[i]


@tight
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


@tight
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
        # Near the optimum the decrease from a good step is lost in rounding.
        if moved <= objective + 1e-12 * abs(objective):
            for i in range(len(d)):
                alpha[i] += length * d[i]
                fit[i] += length * Kd[i]
            return moved
        length /= 2
    return objective
