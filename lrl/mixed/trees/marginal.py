"""The objective that is boosted: the marginal likelihood of some groups, and its derivatives.

    score = offset + curve(x) + Σⱼ bⱼ[levelⱼ] + Φ(x)ᵀu[group] + G(x)ᵀv[group],    u, v ~ N(0, I)

The trees move the curves, one for each head, and the few columns of G. Those are the `values`, an
outputs × rows array. The groups' u and v are integrated out, and the levels' b are solved for.
"""

import attrs
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.mixed.design import Design, indicators
from lrl.mixed.expansion import working_targets
from lrl.mixed.family import Family
from lrl.mixed.posterior import MarginalPrecision
from lrl.mixed.priors import Prior
from lrl.mixed.trees.posterior import join_columns


@attrs.frozen(eq=False)
class Fixed:
    """The parts of the model that the trees do not move.

    Attributes:
        design: Its Z is Φ, in units of the noise's deviation, and its offsets the linear mean.
        penalty: The prior precision of each level.
        levels: Their effects, heads × levels, from which the search for them starts.
        smoothing: That of a kinked loss.
    """

    family: Family
    design: Design
    penalty: Array
    levels: Array
    smoothing: float


class Marginal:
    """All heads. G is in the score's units, so that it keeps its meaning as the noise falls."""

    def __init__(self, fixed: Fixed) -> None:
        self.heads = [_Head(fixed, head) for head in range(fixed.design.heads)]
        self.design, self.dispersed = fixed.design, fixed.family.dispersed
        self.observations = fixed.design.heads * int(fixed.design.copies.sum())

    def settle(self, values: Array, noise: float) -> None:
        """Solve for the levels and the tasks, and expand the loss about their solutions."""
        G = values[len(self.heads) :] / np.sqrt(noise)
        for head, curve in zip(self.heads, values, strict=False):
            head.settle(curve, G)

    def derivatives(self, values: Array, noise: float) -> tuple[Array, Array]:
        """Return the gradient of −log likelihood times the noise variance, and a curvature.

        In a curve, minus the gradient is the row's dual residual.
        """
        heads, deviation = len(self.heads), np.sqrt(noise)
        gradient, curvature = np.zeros_like(values), np.zeros_like(values)
        for k, head in enumerate(self.heads):
            ascent, bend, _ = head.joined(
                head.residuals(values[k]) / deviation, values[heads:] / deviation
            )
            ascent *= deviation * head.roots
            bend *= head.roots**2
            gradient[k], curvature[k] = -ascent[0], bend[0]
            gradient[heads:] -= ascent[1:]
            curvature[heads:] += bend[1:]
        return gradient, curvature

    def group_curvatures(self) -> Array:
        """Return the heads × groups curvature in a shift of all of a group's rows, with no G."""
        shifts = [head.roots * (head.S @ head.roots[:, None])[:, 0] for head in self.heads]
        return np.maximum(np.add.reduceat(shifts, self.design.starts[:-1], axis=1), 1e-12)

    def deviance(self, values: Array, noise: float) -> tuple[float, float]:
        """Return −2 log likelihood up to a constant, and the noise variance that fits best."""
        self.settle(values, noise)
        G = values[len(self.heads) :] / np.sqrt(noise)
        terms = [head.terms(curve, G) for head, curve in zip(self.heads, values, strict=False)]
        misfit, volume = map(float, np.sum(terms, axis=0))
        if not self.dispersed:
            return misfit + volume, 1.0
        best = max(misfit / self.observations, 1e-12)
        return self.observations * float(np.log(best)) + volume, best


class _Head:
    """One head as least squares in which row i is multiplied by roots[i]. G is in Φ's units."""

    def __init__(self, fixed: Fixed, head: int) -> None:
        self.fixed, self.head, y = fixed, head, fixed.design.Y[:, head]
        self.A, self.b = indicators(fixed.design.codes, len(fixed.penalty)), fixed.levels[head]
        self.offsets = fixed.design.offsets[:, head] + self.A @ self.b
        self.slopes, self.primal, self.is_expanded = np.zeros(len(y)), 0.0, False
        if fixed.family.quadratic:
            self._expand(fixed.family.curvature(y, y, 0.0), y)

    def settle(self, curve: Array, G: Array) -> None:
        if self.A.nnz:
            if not self.is_expanded:
                self._solve_tasks(curve, G)
            self._solve_levels(curve, G)
        if not self.fixed.family.quadratic:
            self._solve_tasks(curve, G)

    def residuals(self, curve: Array) -> Array:
        return self.roots * (self.working - self.offsets - curve)  # type: ignore[no-any-return]

    def joined(self, r: Array, G: Array) -> tuple[Array, Array, float]:
        S = self.S.flat, self.S.starts, self.S.places
        return join_columns(S, self.diagonal, np.vstack([r, self.roots * G]))

    def terms(self, curve: Array, G: Array) -> tuple[float, float]:
        """Return twice the tasks' objectives with the levels' penalty, and the log determinant."""
        ascent, _, volume = self.joined(r := self.residuals(curve), G)
        misfit = r @ ascent[0] if self.fixed.family.quadratic else 2 * self.primal
        return float(misfit + self.fixed.penalty @ self.b**2), self.S.log_determinant + volume

    def _solve_levels(self, curve: Array, G: Array) -> None:
        A, roots, penalty = self.A, self.roots, self.fixed.penalty

        def pull(r: Array) -> Array:
            return A.T @ (roots * self.joined(r, G)[0][0])  # type: ignore[no-any-return]

        scales, shape = A.T @ (roots**2 * self.diagonal) + penalty, (len(penalty),) * 2
        H = LinearOperator(shape, lambda b: pull(roots * (A @ b)) + penalty * b, dtype=float)
        jacobi = LinearOperator(shape, lambda b: b / scales, dtype=float)
        rest = pull(self.residuals(curve)) - penalty * self.b
        step = cg(H, rest, rtol=0.1, maxiter=10, M=jacobi)[0]
        self.b, self.offsets = self.b + step, self.offsets + A @ step

    def _solve_tasks(self, curve: Array, G: Array) -> None:
        fixed, offsets = self.fixed, self.offsets + curve
        Z = np.hstack([fixed.design.Z, G.T])
        shard = attrs.evolve(fixed.design, Z=np.ascontiguousarray(Z)).shard(self.head)
        shard.slopes, prior = (
            self.slopes,
            Prior(Representation.identity(Z.shape[1]), 1 / Z.shape[1]),
        )
        curvature, working, (self.primal, _) = working_targets(
            shard, offsets, offsets, fixed.family, prior, fixed.smoothing
        )
        self.slopes = shard.slopes
        self._expand(curvature, working)

    def _expand(self, curvature: Array, working: Array) -> None:
        design = self.fixed.design
        self.roots, self.working = np.sqrt(design.weights * curvature), working
        self.S = MarginalPrecision.of(self.roots[:, None] * design.Z, design.starts)
        self.diagonal, self.is_expanded = self.S.own_diagonal(), True
