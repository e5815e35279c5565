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
from lrl.mixed.families import Family
from lrl.mixed.posterior import MarginalPrecision
from lrl.mixed.priors import Prior
from lrl.mixed.trees.posterior import join_columns
from lrl.mixed.working import Solves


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
        self.family, self.smoothing = attrs.evolve(fixed.family, drift=None), fixed.smoothing
        self.solves: Solves | None = None
        self.primal = 0.0
        if self.family.quadratic:
            # Its expansion is the same about any point.
            self._solve_tasks(np.zeros(self.design.Y.T.shape), np.zeros((0, len(self.design.Y))))

    def settle(self, values: Array, noise: float) -> None:
        """Solve for the levels and the tasks, and expand the loss about their solutions."""
        G = values[len(self.heads) :] / np.sqrt(noise)
        has_levels = self.heads[0].A.nnz > 0
        if self.solves is None and has_levels:
            self._solve_tasks(values, G)
        for head, curve in zip(self.heads * has_levels, values, strict=False):
            head.solve_levels(curve, G)
        if not self.family.quadratic:
            self._solve_tasks(values, G)

    def _solve_tasks(self, values: Array, G: Array) -> None:
        Z = np.ascontiguousarray(np.hstack([self.design.Z, G.T]))
        offsets = np.column_stack([h.offsets + v for h, v in zip(self.heads, values, strict=False)])
        tasks, q = attrs.evolve(self.design, X=Z, Z=Z, offsets=offsets), Z.shape[1]
        prior = Prior(Representation.identity(q).with_mean(tasks.zero_mean), 1 / q)
        self.solves = Solves.of(tasks, self.family, self.solves)
        working = self.solves.working(tasks, self.family, prior, self.smoothing)
        self.primal = working.primal
        for k, head in enumerate(self.heads):
            head.expand(self.family, working.curvature[:, k], working.targets[:, k])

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
            ascent = deviation * head.W.transposed_times(ascent.T).T
            bend *= head.W.scales**2
            gradient[k], curvature[k] = -ascent[0], bend[0]
            gradient[heads:] -= ascent[1:]
            curvature[heads:] += bend[1:]
        return gradient, curvature

    def group_curvatures(self) -> Array:
        """Return the heads × groups curvature in a shift of all of a group's rows, with no G."""
        shifts = [h.W.scales * (h.S @ h.W.scales[:, None])[:, 0] for h in self.heads]
        return np.maximum(np.add.reduceat(shifts, self.design.starts[:-1], axis=1), 1e-12)

    def deviance(self, values: Array, noise: float) -> tuple[float, float]:
        """Return −2 log likelihood up to a constant, and the noise variance that fits best."""
        self.settle(values, noise)
        G = values[len(self.heads) :] / np.sqrt(noise)
        terms = [head.terms(curve, G) for head, curve in zip(self.heads, values, strict=False)]
        misfit, volume = map(float, np.sum(terms, axis=0))
        misfit, volume = misfit + 2 * self.primal, volume * self.family.free_share(len(terms))
        if not self.dispersed:
            return misfit + volume, 1.0
        best = max(misfit / self.observations, 1e-12)
        return self.observations * float(np.log(best)) + volume, best


class _Head:
    """One head as least squares whose rows are multiplied by W. G is in Φ's units."""

    def __init__(self, fixed: Fixed, head: int) -> None:
        self.fixed = fixed
        self.A, self.b = indicators(fixed.design.codes, len(fixed.penalty)), fixed.levels[head]
        self.offsets = fixed.design.offsets[:, head] + self.A @ self.b

    def expand(self, family: Family, curvature: Array, working: Array) -> None:
        design = self.fixed.design
        self.W, self.working = family.whitening(design, design.weights * curvature), working
        self.S = MarginalPrecision.of(self.W @ design.Z, design.starts)
        self.diagonal = self.S.own_diagonal()

    def residuals(self, curve: Array) -> Array:
        return self._whitened(self.working - self.offsets - curve)

    def joined(self, r: Array, G: Array) -> tuple[Array, Array, float]:
        S = self.S.flat, self.S.starts, self.S.places
        M = np.ascontiguousarray(np.vstack([r, (self.W @ G.T).T]))
        return join_columns(S, self.diagonal, M)

    def terms(self, curve: Array, G: Array) -> tuple[float, float]:
        """Return a quadratic loss's misfit with the levels' penalty, and the log determinant."""
        ascent, _, volume = self.joined(r := self.residuals(curve), G)
        misfit = r @ ascent[0] if self.fixed.family.quadratic else 0.0
        return float(misfit + self.fixed.penalty @ self.b**2), self.S.log_determinant + volume

    def solve_levels(self, curve: Array, G: Array) -> None:
        A, penalty = self.A, self.fixed.penalty

        def pull(r: Array) -> Array:
            return A.T @ self.W.transposed_times(self.joined(r, G)[0][:1].T)[:, 0]  # type: ignore[no-any-return]

        scales, shape = A.T @ (self.W.scales**2 * self.diagonal) + penalty, (len(penalty),) * 2
        H = LinearOperator(shape, lambda b: pull(self._whitened(A @ b)) + penalty * b, dtype=float)
        jacobi = LinearOperator(shape, lambda b: b / scales, dtype=float)
        rest = pull(self.residuals(curve)) - penalty * self.b
        step = cg(H, rest, rtol=0.1, maxiter=10, M=jacobi)[0]
        step = step if self.fixed.family.quadratic else step.clip(-2, 2)
        self.b, self.offsets = self.b + step, self.offsets + A @ step

    def _whitened(self, values: Array) -> Array:
        return (self.W @ values[:, None])[:, 0]
