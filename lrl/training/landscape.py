"""The objective as a function of a factor A, with B = AAᵀ/‖A‖², and of the mean."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.core.representation import Representation
from lrl.training.census import Census
from lrl.training.certificate import solve_all, times_S
from lrl.training.passes import Passes
from lrl.training.shard import Objective, Shard, squares


@attrs.frozen(eq=False)
class Point:
    """The smoothed objective at (A, mean), and what its gradient says of the distance left.

    Attributes:
        error: How far `value` may be above the truth, from the tasks' duality gaps.
        gradient: In A and then in the mean, as one vector.
        estimate: An under-estimate of the certificate's gap, from the factor's own directions.
        gain: tr(SB). At the optimum it is λ_max(S).
        kinks: The share of `value` that smoothing adds to the certificate's gap, per unit of it.
        mean_scale: The inverse of each feature's mean square.
        lam: The ω-weighted mean of λₜ.
    """

    A: Array
    mean: Array | None
    representation: Representation
    value: float
    error: float
    gradient: Array
    estimate: float
    gain: float
    kinks: float
    short: int
    mean_scale: Array
    lam: float

    def precondition(self, v: Array) -> Array:
        """Multiply by a rough inverse of the Hessian, which puts A and the mean on one scale."""
        factor = v[: self.A.size] * np.vdot(self.A, self.A) / (4 * self.gain)
        if self.mean is None:
            return factor  # type: ignore[no-any-return]
        # The mean is held by the data and, in series with it, by each task's pull towards it.
        V = v[self.A.size :].reshape(-1, len(self.A))
        mean = V * self.mean_scale + self.representation.times(V) / self.lam
        return np.append(factor, mean)

    @property
    def decrement(self) -> float:
        """Roughly the share of `value` that moving to a stationary point would save."""
        return float(self.gradient @ self.precondition(self.gradient)) / max(self.value, 1e-300)


class Landscape:
    """Evaluates points, each in one pass, and keeps the solver as accurate as that needs."""

    def __init__(
        self, passes: Passes, count: Census, objective: Objective, start: Representation, tol: float
    ) -> None:
        self.passes, self.count, self.objective, self.tol = passes, count, objective, tol
        self.smoothing, self.accuracy, self.evaluations = 0.0, 1e-4, 0
        self.rng = np.random.default_rng(0)
        self.mean_scale = np.zeros(0)
        if start.mean is not None:
            (moments,) = passes.sum(_moments)
            self.mean_scale = 1 / (moments / count.weight + objective.mean_ridge)

    def first_factor(self, start: Representation, columns: int) -> tuple[Array, float]:
        """Return a factor to start from, with no dead column, and the objective at `start`."""
        total, _ = self.passes.sum(solve_all, self.objective, start, self.accuracy, 0.0)
        self.evaluations += 1
        values, vectors = self._leading(columns, start.F)
        if start.F.shape[1]:
            weights = np.linalg.norm(start.F.T @ vectors, axis=0)
            A = start.F @ (start.F.T @ vectors) / np.maximum(weights, 1e-8)
            A += 0.03 / np.sqrt(columns) * vectors
        else:
            A = vectors * (np.sqrt(np.maximum(values, 0) / max(values[0], 1e-300)) + 1e-2)
        return A / np.linalg.norm(A), total / self.count.weight

    def at(self, A: Array, mean: Array | None) -> Point:
        """Solve all tasks at (A, mean)."""
        norm, ridge = np.linalg.norm(A), self.objective.mean_ridge
        representation = Representation(0.0, A / norm, mean)
        sums = self.passes.sum(_sums, self.objective, representation, self.accuracy, self.smoothing)
        self.evaluations += 1
        primal, dual, SM, pull, kinks = (term / self.count.weight for term in sums[:5])
        M, error = representation.F, max(primal - dual, 0.0) + 1e-15 * abs(primal)
        gains = np.einsum("jk,jk->k", M, SM)
        gain = max(gains.sum(), 1e-300)
        # Each of these Rayleigh quotients is at most λ_max(S).
        quotients = gains / np.maximum(np.einsum("jk,jk->k", M, M), 1e-300)
        gap = max(quotients.max(), np.vdot(SM, SM) / gain) - gain
        gradient = (2 / norm * (gain * M - SM)).ravel()
        if mean is not None:
            primal += ridge / 2 * np.vdot(mean, mean)
            gradient = np.append(gradient, ridge * mean - pull)
            gap += np.sum(gradient[A.size :] ** 2) / (2 * ridge)
        scale = max(primal, 1e-300)
        point = Point(
            *(A, mean, representation, primal, error, gradient, gap / scale, gain),
            *(kinks / scale, sums[5], self.mean_scale, self.objective.lam * self.count.lam),
        )
        self.accuracy = min(self.accuracy, max(point.decrement / 100, 1e-15))
        return point

    def along(self, point: Point, step: Array) -> Point:
        """Return the point one `step` away."""
        A, mean = point.A, point.mean
        if mean is not None:
            mean = mean + step[A.size :].reshape(mean.shape)
        return self.at(A + step[: A.size].reshape(A.shape), mean)

    def blur(self, point: Point) -> float:
        """Return roughly how much of the certificate's relative gap is due to smoothing."""
        return self.smoothing * point.kinks

    def sharpen(self, point: Point) -> Point | None:
        """Return `point` with its tasks solved more finely, or None if they cannot be."""
        if self.accuracy <= 1e-15 or point.short:
            return None
        self.accuracy = max(self.accuracy / 100, 1e-15)
        return self.at(point.A, point.mean)

    def renew(self, point: Point) -> Point | None:
        """Give the weakest column to S's leading direction. Return None if that does not help.

        The gradient cannot revive a column that has died, so this is the way off a saddle.
        """
        vectors, roots, _ = np.linalg.svd(point.representation.F, full_matrices=False)
        leading = self._leading(min(4, self.count.d), vectors[:, :0], rounds=6)[1][:, 0]
        for share in (0.1, 0.01) if roots[-1] ** 2 < 0.01 / len(roots) else ():
            A = np.column_stack([vectors[:, :-1] * roots[:-1], share * leading])
            after = self.at(A, point.mean)
            if after.value < point.value - point.error:
                return after
        self.at(point.A, point.mean)
        return None

    def _leading(self, k: int, guess: Array, rounds: int = 2) -> tuple[Array, Array]:
        """Return roughly S's top k eigenpairs, by subspace iteration from `guess`."""
        d, lam = self.count.d, self.objective.lam
        V = self.rng.standard_normal((d, k))
        V[:, : guess.shape[1]] = 1e-6 * V[:, : guess.shape[1]] + guess[:, :k]
        for _ in range(1 if k == d else rounds + 1):
            Q = np.linalg.qr(V)[0]
            V, _ = self.passes.sum(times_S, lam, Q)
        values, small = np.linalg.eigh(Q.T @ V)
        return values[::-1], Q @ small[:, ::-1]


def _moments(shard: Shard) -> tuple[Array]:
    batch = shard.batch
    return (squares(batch.X).T @ (batch.per_row(shard.omega) * batch.shares),)


def _sums(
    shard: Shard, objective: Objective, at: Representation, tol: float, smoothing: float
) -> tuple[float, float, Array, Array, float, int]:
    duals, omega, kinks = shard.solve(objective, at, tol, smoothing), shard.omega, 0.0
    if smoothing:
        kinks = omega @ shard.batch.per_task(shard.batch.shares * _looseness(shard, objective))
    W = shard.gradient_rows(objective.lam)
    pull, short = shard.mean_pull(at.mean), int(np.count_nonzero(~duals.converged))
    return omega @ duals.primal, omega @ duals.dual, W.T @ (W @ at.F), pull, kinks, short


def _looseness(shard: Shard, objective: Objective) -> Array:
    """Return each row's duality gap under the true loss, per unit of smoothing.

    Smoothing leaves a row at a kink s·|b| away from it, where the loss's slope is the end of the
    domain rather than b.
    """
    b = shard.slopes
    end = vectorized(objective.loss, "domain", 1e6 * b, shard.batch.y)
    return np.where(end == 1e6 * b, b * b, b * (end - b))
