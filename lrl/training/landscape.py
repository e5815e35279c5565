"""The objective as a function of a factor A, with B = AAᵀ/‖A‖², and of the mean."""

from typing import Any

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
from lrl.training.point import Point
from lrl.training.shard import Objective, Shard

# Dropping columns pays in a factor of this many or more.
_PRUNABLE = 16
# A direction is dying if S's value there is below this share of the gain.
_DYING = 0.6


class Landscape:
    """Evaluates points, each in one pass, and keeps the solver as accurate as that needs."""

    def __init__(self, passes: Passes, count: Census, objective: Objective, columns: int) -> None:
        self.passes, self.count, self.objective, self.columns = passes, count, objective, columns
        self.smoothing, self.accuracy, self.evaluations = 0.0, 1e-4, 0
        self.may_prune, self.last_blur = True, np.inf
        self.rng = np.random.default_rng(0)
        # S and Σ are formed where they are small, or no larger than a few factors.
        self.square = count.d <= min(max(128, 4 * columns), DENSE_LIMIT)
        moments = passes.sum(_moments, self.square)[0] / count.weight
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

    def first_point(self, start: Representation) -> Point:
        """Return the point to descend from, once the tasks are solved at `start`."""
        if start.F.shape[1]:
            return self.at(self._widened(start), start.mean)
        values, vectors = self._leading(self.columns, start.F)
        weights = np.maximum(values, 0) / max(values[0], 1e-300) + 0.03
        A = vectors * weights / np.linalg.norm(weights)
        # A thin pass is cheap, so where a few directions stand out, see whether they are enough.
        drops = (weights[:-1] / weights[1:])[: self.columns // 3]
        if self.square and self.columns >= _PRUNABLE and drops.max() > 3:
            k = int(drops.argmax()) + 1
            thin, rest = self.at(A[:, :k] / np.linalg.norm(A[:, :k]), start.mean), vectors[:, k:]
            if np.linalg.eigvalsh(rest.T @ np.asarray(thin.S) @ rest)[-1] < _DYING * thin.gain:
                return thin
        return self.at(A, start.mean)

    def _widened(self, B: Representation) -> Array:
        """Return a factor near B, in which S's leading directions keep every column alive."""
        values, leading = self._leading(self.columns, B.F)
        gain = max(values @ (B.c + np.sum((B.F.T @ leading) ** 2, axis=0)), 1e-300)
        # A light column grows slowly, so one on which S exceeds the gain starts with more weight.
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
        *sums, short = self.passes.sum(
            _sums, objective, at, self.accuracy, self.smoothing, self.square
        )
        self.evaluations += 1
        value, dual, product, pull, squares, kinks = (term / self.count.weight for term in sums)
        error = max(value - dual, 0.0) + 1e-15 * abs(value)
        S, SM = (product, product @ M) if self.square else (None, product)
        gain = max(float(np.vdot(M, SM)), 1e-300)
        # ℓ′²/2ℓ is a curvature, for a kinked loss too. The penalty's part of the value is the gain.
        bend = squares / 2 / max(abs(value - gain), abs(value) / 4, gain / 4)
        gradient, drift = (2 / norm * (gain * M - SM)).ravel(), 0.0
        if mean is not None:
            value += ridge / 2 * np.vdot(mean, mean)
            gradient = np.append(gradient, ridge * mean - pull)
            drift = np.sum(gradient[A.size :] ** 2) / (2 * ridge)
        scale = max(abs(value), gain)
        # This Rayleigh quotient is at most λ_max(S).
        inside = np.vdot(SM, SM) / gain - gain + drift
        gap = inside if S is None else np.linalg.eigvalsh(S)[-1] - gain + drift
        held = lam / max(bend, 1e-12) * self.precision
        # Where the mean explains nearly all, the gain is near 0, and B must not take huge steps.
        curvature = Curvature.of(M, held, S, max(gain, scale / 20), lam, ridge)
        shares = gap / scale, inside / scale, self.smoothing * kinks / scale
        point = Point(A, at, value, scale, gain, error, gradient, curvature, *shares, S, short)
        self.refine(point.decrement)
        return point

    def refine(self, share: float) -> None:
        """Keep the solver's error well below a change of this share of the objective."""
        self.accuracy = min(self.accuracy, max(share / 100, 1e-15))

    def along(self, point: Point, step: Array) -> Point:
        """Return the point one `step` away."""
        A, mean = point.A, point.mean
        if mean is not None:
            mean = mean + step[A.size :].reshape(mean.shape)
        return self.at(A + step[: A.size].reshape(A.shape), mean)

    def sharpen(self, point: Point) -> Point | None:
        """Return `point` with its tasks solved more finely, or None if they cannot be."""
        if self.accuracy <= 1e-15 or point.short:
            return None
        self.accuracy = max(self.accuracy / 100, 1e-15)
        return self.at(point.A, point.mean)

    def move_anchor(self, point: Point) -> Point:
        """Return `point` with the smoothing pulling towards its slopes, which shrinks the blur.

        This is the proximal point method on the duals, and converges at any fixed smoothing. Less
        smoothing takes fewer moves, but makes the tasks harder for the solver.
        """
        self.passes.sum(Shard.move_anchor)
        if point.blur > self.last_blur / 2 and not point.short:
            self.smoothing /= 3
        self.last_blur = point.blur
        return self.at(point.A, point.mean)

    def prune(self, point: Point) -> Point | None:
        """Return a lower point without the columns that are dying, if most of them are.

        A pass costs in proportion to the columns, and the optimum often needs few.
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
        alive = shortfall < (1 - _DYING) * point.gain * weights
        alive |= weights * len(weights) > 1
        if not 0 < 3 * alive.sum() <= len(alive):
            return None
        self.may_prune = False
        after = self.at(M[:, alive] / np.linalg.norm(M[:, alive]), point.mean)
        return after if after.value < point.value else self.at(point.A, point.mean)

    def renew(self, point: Point) -> Point | None:
        """Give the weakest column to S's leading direction. Return None if that does not help.

        The gradient cannot revive a column that has died, so this is the way off a saddle.
        """
        if point.A.shape[1] < self.columns:
            # Pruning took too much.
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

    def levelled(self, point: Point) -> Representation:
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
def _moments(shard: Shard, square: bool) -> tuple[Array]:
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


def _sums(
    shard: Shard,
    objective: Objective,
    at: Representation,
    tol: float,
    smoothing: float,
    square: bool,
) -> tuple[Any, ...]:
    duals, omega = shard.solve(objective, at, tol, smoothing), shard.omega
    weights, W = shard.batch.per_row(omega) * shard.batch.shares, shard.gradient_rows(objective.lam)
    return (
        omega @ duals.primal,
        omega @ duals.dual,
        dense(W.T @ W) if square else W.T @ (W @ at.F),
        shard.mean_pull(at.mean),
        weights @ shard.slopes**2,
        weights @ _looseness(shard, objective) if smoothing else 0.0,
        int(np.count_nonzero(~duals.converged)),
    )


def _looseness(shard: Shard, objective: Objective) -> Array:
    """Return each row's duality gap under the true loss, per unit of smoothing.

    Smoothing leaves a row at a kink s·|b − b̄| away from it, where the loss's slope is the end of
    the domain rather than b.
    """
    b = shard.slopes
    pull = b if shard.anchor is None else b - shard.anchor
    end = vectorized(objective.loss, "domain", np.copysign(np.inf, pull), shard.batch.y)
    return pull * np.where(np.isinf(end), pull, end - b)
