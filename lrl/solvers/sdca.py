"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, JMLR 2013)."""

from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import Batch
from lrl.core.kernels import (
    Results,
    Sparse,
    Tasks,
    Workspace,
    domain,
    gather,
    gram,
    measure,
    multiply,
    spread,
    step,
    task_rows,
    tight,
)
from lrl.core.protocols import Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals


@attrs.frozen
class SDCA:
    """Maximises the dual one row at a time. It takes any loss.

    Attributes:
        max_sweeps: The most work spent on a task, in passes over all its rows.
    """

    max_sweeps: int = attrs.field(default=20_000, validator=attrs.validators.ge(1))
    needs: ClassVar = ()

    def solve(self, batch: Batch, representation: Representation, loss: Loss, tol: float) -> Duals:
        return batch._run(_solve, representation, loss, tol, int(self.max_sweeps))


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
    starts, _, _, _, _, lam, smoothing = tasks
    (square, work, w, order), (primal, dual, converged) = workspace, results
    for t in range(len(lam)):
        lo, hi = starts[t], starts[t + 1]
        y, p, offsets, b = task_rows(tasks, t)
        m, K = hi - lo, square[: gram(Z, S, lo, hi, square)]
        scale, ridge, q, alpha, fit = work[0], work[1], work[2], work[3][:m], work[4][:m]
        low, high = work[5], work[6]
        for i in range(m):
            scale[i] = -p[i] / lam[t]
            ridge[i] = -smoothing / scale[i]
            norm = K[i, i] if len(K) else _squared_norm(Z, S, lo + i)
            # A zero row has q = 0. A larger q only shortens the step, so the floor is safe.
            q[i] = max(smoothing - scale[i] * norm, 1e-100)
            low[i], high[i] = domain(loss, (y[i],))
        # Every task has the same seed, so its answer does not depend on the batch around it.
        seed, visits, sweeps = 1, 0, 3
        while True:
            for i in range(m):
                alpha[i] = scale[i] * b[i]
            multiply((K, Z, S, lo, ridge, w), alpha, fit)
            primal[t], dual[t], converged[t] = measure(loss, y, p, offsets, b, fit, tol)
            if converged[t] or visits >= limit * m or not np.isfinite(primal[t]):
                break
            # Until the next check, skip the rows whose step is blocked by a bound ("shrinking").
            n = 0
            for i in range(m):
                best = step(loss, (b[i], offsets[i] + fit[i], q[i], y[i]))
                if best == b[i] or min(max(best, low[i]), high[i]) != b[i]:
                    order[n] = i
                    n += 1
            rows = (y, offsets, scale, q, low, high, smoothing)
            if len(K):
                seed = _sweep_gram(loss, K, rows, b, fit, order[:n], sweeps, seed)
            else:
                spread(Z, S, lo, alpha, w)
                seed = _sweep_features(loss, Z, S, lo, rows, b, w, order[:n], sweeps, seed)
                gather(Z, S, lo, w, fit)
            visits += sweeps * n + m
            sweeps = max(2, min(sweeps + 1 + sweeps // 4, 8 * m // max(n, 1), limit))


@tight
def _squared_norm(Z: Array, S: Sparse, row: int) -> float:
    starts, _, entries, _ = S
    total = 0.0
    for j in range(Z.shape[1]):
        total += Z[row, j] ** 2
    for at in range(starts[row], starts[row + 1]):
        total += entries[at] ** 2
    return total


@tight
def _shuffle(order: Indices, seed: int) -> int:
    """Shuffle in place, with a linear congruential generator, and return its next seed."""
    for i in range(len(order) - 1, 0, -1):
        seed = (1664525 * seed + 1013904223) & 0xFFFFFFFF
        j = (seed * (i + 1)) >> 32
        order[i], order[j] = order[j], order[i]
    return seed


@tight
def _sweep_gram(
    loss: int,
    K: Array,
    rows: tuple[Any, ...],
    b: Array,
    fit: Array,
    order: Indices,
    sweeps: int,
    seed: int,
) -> int:
    """Step through the rows in `order`, keeping fit = Kα."""
    y, offsets, scale, q, low, high, smoothing = rows
    for _ in range(sweeps):
        seed = _shuffle(order, seed)
        for i in order:
            best = min(max(step(loss, (b[i], offsets[i] + fit[i], q[i], y[i])), low[i]), high[i])
            if best != b[i]:
                change, row = scale[i] * (best - b[i]), K[i]
                for j in range(len(fit)):
                    fit[j] += change * row[j]
                fit[i] -= smoothing * (best - b[i])
                b[i] = best
    return seed


@tight
def _sweep_features(
    loss: int,
    Z: Array,
    S: Sparse,
    lo: int,
    rows: tuple[Any, ...],
    b: Array,
    w: Array,
    order: Indices,
    sweeps: int,
    seed: int,
) -> int:
    """Step through the rows in `order`, keeping w = Zᵀα, and Sᵀα in the scratch vector."""
    y, offsets, scale, q, low, high, smoothing = rows
    starts, columns, entries, scratch = S
    for _ in range(sweeps):
        seed = _shuffle(order, seed)
        for i in order:
            a = offsets[i] - smoothing * b[i]
            for j in range(len(w)):
                a += Z[lo + i, j] * w[j]
            for at in range(starts[lo + i], starts[lo + i + 1]):
                a += entries[at] * scratch[columns[at]]
            best = min(max(step(loss, (b[i], a, q[i], y[i])), low[i]), high[i])
            if best != b[i]:
                change = scale[i] * (best - b[i])
                for j in range(len(w)):
                    w[j] += change * Z[lo + i, j]
                for at in range(starts[lo + i], starts[lo + i + 1]):
                    scratch[columns[at]] += change * entries[at]
                b[i] = best
    return seed
