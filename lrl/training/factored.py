"""The objective as a function of a factor A, with B = AAᵀ/‖A‖², and of the mean."""

from typing import Any

import attrs
import numpy as np
from scipy.optimize import minimize_scalar

from lrl.core.arrays import DENSE_LIMIT, Array, dense
from lrl.core.compiled import vectorized
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.training.census import Census
from lrl.training.certificate import solve_all, times_S
from lrl.training.curvature import Curvature
from lrl.training.passes import Passes
from lrl.training.point import GAIN_RATIO, Point
from lrl.training.shard import Objective, Shard

# Dropping columns saves time only if the factor has at least this many.
_PRUNABLE = 16
# Descent takes the weight away from a direction v if vᵀSv is below this share of tr(SB).
_DECAYING = 0.6
_FIRST_ACCURACY = 1e-4


class FactoredProblem:
    """Evaluates the objective, one pass a point, and makes the moves that are not L-BFGS steps.

    S is minus the gradient in B, as in certificate.py. Σ is the second moment of the rows.

    Attributes:
        columns: The most columns that the factor may have.
        smoothing: The weight s of the term s/2·(b − b̄)² that smooths a loss with a kink.
        accuracy: The tolerance to which the tasks are solved. It only ever falls.
        evaluations: The number of passes in which the tasks were solved.
        square: Whether S and Σ are formed as d×d arrays.
        precision: Σ⁻¹, or the inverse of Σ's diagonal if Σ is not formed.
    """

    def __init__(self, passes: Passes, count: Census, objective: Objective, columns: int) -> None:
        self.passes, self.count, self.objective, self.columns = passes, count, objective, columns
        self.smoothing, self.accuracy, self.evaluations = 0.0, _FIRST_ACCURACY, 0
        self.may_prune, self.last_smoothing_gap = True, np.inf
        self.rng = np.random.default_rng(0)
        # S and Σ are formed where they are small, or no larger than a few factors.
        self.square = count.d <= min(max(128, 4 * columns), DENSE_LIMIT)
        moments = passes.sum(_second_moments, self.square)[0] / count.weight
        if not np.isfinite(moments).all():
            raise InputError("The squares of X overflowed. Scale the features to about 1.")
        values, vectors = np.linalg.eigh(moments) if self.square else (moments, None)
        inverses = 1 / (np.maximum(values, 0) + 1e-8 * (values.max() or 1.0))
        self.precision = inverses if vectors is None else vectors * inverses @ vectors.T

    def solve(self, start: Representation) -> float:
        """Solve all tasks at `start`, with no smoothing, and return their mean objective."""
        total, _ = self.passes.sum(solve_all, self.objective, start, self.accuracy, 0.0)
        self.evaluations += 1
        return total / self.count.weight

    def trial_value(self, at: Representation) -> float:
        """Return the objective at `at`, with no smoothing, and leave the shards' duals alone."""
        total, _ = self.passes.sum(_solve_copy, self.objective, at)
        self.evaluations += 1
        return total / self.count.weight + self.penalty(at)

    def penalty(self, at: Representation) -> float:
        """Return γ/2·‖μ‖², the mean's term of the objective."""
        squares = 0.0 if at.mean is None else float(np.vdot(at.mean, at.mean))
        return self.objective.mean_ridge / 2 * squares

    def reset_solver(self) -> None:
        """Discard the shards' duals, and return to the solver's first tolerance."""
        self.passes.sum(Shard.reset)
        self.accuracy = _FIRST_ACCURACY

    def first_point(self, start: Representation) -> Point:
        """Return the point to descend from, once the tasks are solved at `start`."""
        if start.F.shape[1]:
            return self.at(self._widened(start), start.mean)
        values, vectors = self._leading(self.columns, start.F)
        weights = np.maximum(values, 0) / max(values[0], 1e-300) + 0.03
        A = vectors * weights / np.linalg.norm(weights)
        # A pass with few columns is cheap, so if a few directions stand out, try those alone.
        drops = (weights[:-1] / weights[1:])[: self.columns // 3]
        if self.square and self.columns >= _PRUNABLE and drops.max() > 3:
            k = int(drops.argmax()) + 1
            thin, rest = self.at(A[:, :k] / np.linalg.norm(A[:, :k]), start.mean), vectors[:, k:]
            if np.linalg.eigvalsh(rest.T @ np.asarray(thin.S) @ rest)[-1] < _DECAYING * thin.gain:
                return thin
        return self.at(A, start.mean)

    def _widened(self, B: Representation) -> Array:
        """Return a factor near B with no zero column, by adding S's leading directions to it."""
        values, leading = self._leading(self.columns, B.F)
        gain = max(values @ (B.c + np.sum((B.F.T @ leading) ** 2, axis=0)), 1e-300)
        # A small column grows slowly, so a direction in which S exceeds tr(SB) starts larger.
        wanted = np.clip(np.sqrt(np.maximum(values, 0) / gain) - 1, 1e-3, 1)
        floor = np.sqrt(B.c + wanted / self.columns) * leading
        vectors, roots, _ = np.linalg.svd(np.hstack([B.F, floor]), full_matrices=False)
        A: Array = (vectors * roots)[:, : self.columns]
        return A / float(np.linalg.norm(A))

    def at(self, A: Array, mean: Array | None) -> Point:
        """Solve all tasks at (A, mean)."""
        objective, norm = self.objective, np.linalg.norm(A)
        M, ridge, lam = A / norm, objective.mean_ridge, objective.lam * self.count.lam
        at = Representation(0.0, M, mean)
        *sums, unconverged = self.passes.sum(
            _point_terms, objective, at, self.accuracy, self.smoothing, self.square
        )
        self.evaluations += 1
        value, dual, product, pull, squares, kink_gaps = (term / self.count.weight for term in sums)
        error = max(value - dual, 0.0) + 1e-15 * abs(value)
        S, SM = (product, product @ M) if self.square else (None, product)
        gain = max(float(np.vdot(M, SM)), 1e-300)
        # h = ℓ′²/2ℓ stands in for the loss's curvature, and exists for a kinked loss too. The mean
        # of ℓ is the value less the tasks' penalties, and those add up to the gain.
        h = squares / 2 / max(abs(value - gain), abs(value) / 4, gain / 4)
        gradient, mean_gap = (2 / norm * (gain * M - SM)).ravel(), 0.0
        if mean is not None:
            value += self.penalty(at)
            gradient = np.append(gradient, ridge * mean - pull)
            mean_gap = np.sum(gradient[A.size :] ** 2) / (2 * ridge)
        scale = max(abs(value), gain)
        # This Rayleigh quotient is at most λ_max(S).
        gap_in_span = np.vdot(SM, SM) / gain - gain + mean_gap
        gap = gap_in_span if S is None else np.linalg.eigvalsh(S)[-1] - gain + mean_gap
        sampling_covariance = lam / max(h, 1e-12) * self.precision
        # Where the mean explains nearly all, the gain is near 0, and B must not take huge steps.
        curvature = Curvature.of(
            M, sampling_covariance, S, max(gain, scale / GAIN_RATIO), lam, ridge
        )
        shares = gap / scale, gap_in_span / scale, self.smoothing * kink_gaps / scale
        point = Point(
            A, at, value, scale, gain, error, gradient, curvature, *shares, S, unconverged
        )
        self.tighten_solver(point.decrement)
        return point

    def tighten_solver(self, share: float) -> None:
        """Lower the solver's tolerance until it resolves this relative change in the objective."""
        self.accuracy = min(self.accuracy, max(share / 100, 1e-15))

    def along(self, point: Point, step: Array) -> Point:
        """Return the point one `step` away."""
        A, mean = point.A, point.mean
        if mean is not None:
            mean = mean + step[A.size :].reshape(mean.shape)
        return self.at(A + step[: A.size].reshape(A.shape), mean)

    def solve_more_accurately(self, point: Point) -> Point | None:
        """Return `point` with its tasks solved more finely, or None if they cannot be."""
        if self.accuracy <= 1e-15 or point.unconverged:
            return None
        self.accuracy = max(self.accuracy / 100, 1e-15)
        return self.at(point.A, point.mean)

    def move_anchor(self, point: Point) -> Point:
        """Centre the smoothing on the slopes at `point`, and return `point` evaluated anew.

        This is the proximal point method on the duals, and converges at any fixed smoothing. Less
        smoothing takes fewer moves, but makes the tasks harder for the solver.
        """
        self.passes.sum(Shard.move_anchor)
        if point.smoothing_gap > self.last_smoothing_gap / 2 and not point.unconverged:
            self.smoothing /= 3
        self.last_smoothing_gap = point.smoothing_gap
        return self.at(point.A, point.mean)

    def prune(self, point: Point) -> Point | None:
        """Drop the columns that are decaying to 0, if most are. Otherwise return None.

        A pass costs in proportion to the columns, and the optimum often needs few. This is tried
        once in a run, and is undone unless it lowers the objective.
        """
        if not self.may_prune or point.A.shape[1] < _PRUNABLE:
            return None
        R = point.curvature.R
        M, pull = (
            point.representation.F @ R,
            point.gradient[: point.A.size].reshape(point.A.shape) @ R,
        )
        weights = np.einsum("jk,jk->k", M, M)
        # A column's gradient along itself is 2(s − sₖ)·weight, where sₖ is S's value there.
        shortfall = np.einsum("jk,jk->k", M, pull) * np.linalg.norm(point.A) / 2
        kept = shortfall < (1 - _DECAYING) * point.gain * weights
        kept |= weights * len(weights) > 1
        if not 0 < 3 * kept.sum() <= len(kept):
            return None
        self.may_prune = False
        after = self.at(M[:, kept] / np.linalg.norm(M[:, kept]), point.mean)
        return after if after.value < point.value else self.at(point.A, point.mean)

    def escape_saddle(self, point: Point) -> Point | None:
        """Replace the weakest column by S's leading direction. Return None if that does not help.

        A column that has shrunk to 0 has no gradient, so descent alone could never bring it back.
        """
        if point.A.shape[1] < self.columns:
            # Pruning dropped a column that is needed, so restore the full width.
            return self.at(self._widened(point.representation), point.mean)
        vectors, roots, _ = np.linalg.svd(point.representation.F, full_matrices=False)
        leading = self._leading(min(4, self.count.d), vectors[:, :0], rounds=6)[1][:, 0]
        for share in (0.1, 0.01) if roots[-1] ** 2 < 0.01 / len(roots) else ():
            A = np.column_stack([vectors[:, :-1] * roots[:-1], share * leading])
            after = self.at(A, point.mean)
            if after.value < point.value - point.error:
                return after
        self.at(point.A, point.mean)
        return None

    def blend_with_identity(self, point: Point) -> Representation:
        """Return the best blend of `point` with I/d, found by a line search.

        Under a rank cap that binds, c·I is the only way to give the other directions any weight.
        """
        F, d = point.representation.F, self.count.d

        def blend(share: float) -> Representation:
            return Representation(share / d, np.sqrt(1 - share) * F, point.mean)

        def value(share: float) -> float:
            self.evaluations += 1
            return self.passes.sum(solve_all, self.objective, blend(share), 1e-6, self.smoothing)[0]

        # The objective is convex in the share, so one small step shows whether any helps.
        share = 0.0
        if value(1e-3) < value(0.0):
            found = minimize_scalar(value, bounds=(0, 1), method="bounded", options={"xatol": 5e-3})
            share = float(found.x)
            value(share)
        return blend(share)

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


@np.errstate(over="ignore", invalid="ignore")
def _second_moments(shard: Shard, square: bool) -> tuple[Array]:
    """Return Σ ωpxxᵀ, or its diagonal."""
    X, weights = shard.batch.X, shard.batch.per_row(shard.omega) * shard.batch.shares
    if not square:
        return ((X * X).T @ weights,)
    # A sample of the rows is enough for a preconditioner, if rare features keep their diagonal.
    stride = max(len(weights) // (40 * X.shape[1]), 1) | 1
    sample = X[::stride] * np.sqrt(stride * weights[::stride])[:, None]
    moments = dense(sample.T @ sample)
    missed = np.flatnonzero(np.diag(moments) == 0)
    moments[missed, missed] = (X[:, missed] ** 2).T @ weights
    return (moments,)


def _solve_copy(shard: Shard, objective: Objective, at: Representation) -> tuple[float, int]:
    copy = attrs.evolve(shard)
    copy.reset()
    return solve_all(copy, objective, at, _FIRST_ACCURACY, 0.0)


def _point_terms(
    shard: Shard,
    objective: Objective,
    at: Representation,
    tol: float,
    smoothing: float,
    square: bool,
) -> tuple[Any, ...]:
    """Solve the shard's tasks, and return its term of each sum that a `Point` is built from."""
    duals, omega = shard.solve(objective, at, tol, smoothing), shard.omega
    weights, W = shard.batch.per_row(omega) * shard.batch.shares, shard.gradient_rows(objective.lam)
    return (
        omega @ duals.primal,
        omega @ duals.dual,
        dense(W.T @ W) if square else W.T @ (W @ at.F),
        shard.mean_pull(at.mean),
        weights @ shard.slopes**2,
        weights @ _smoothing_gaps(shard, objective) if smoothing else 0.0,
        int(np.count_nonzero(~duals.converged)),
    )


def _smoothing_gaps(shard: Shard, objective: Objective) -> Array:
    """Return each row's duality gap under the true loss, per unit of smoothing.

    Smoothing leaves a row at a kink s·|b − b̄| away from it, where the loss's slope is the end of
    the domain rather than b.
    """
    b = shard.slopes
    pull = b if shard.anchor is None else b - shard.anchor
    end = vectorized(objective.loss, "domain", np.copysign(np.inf, pull), shard.batch.y)
    return pull * np.where(np.isinf(end), pull, end - b)
