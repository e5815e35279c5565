"""The objective that is boosted: the marginal likelihood of some groups, and its derivatives.

    score = offset + curve(x) + Σⱼ bⱼ[levelⱼ] + Φ(x)ᵀu[group] + G(x)ᵀv[group],    u, v ~ N(0, I)

The trees move the curves, one for each response, and the few columns of G. Those are the `values`,
an outputs × rows array. The groups' u and v are integrated out, and the levels' b are solved for.
"""

import attrs
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.mixed.design.rows import Design, indicators
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import MarginalPrecision
from lrl.mixed.trees.posterior import join_columns
from lrl.mixed.working import WarmSolver


@attrs.frozen(eq=False)
class Fixed:
    """The parts of the model that the trees do not move.

    Attributes:
        design: Its Z is Φ, in units of the noise's deviation, and its offsets the linear mean.
        penalty: The prior precision of each level.
        levels: The levels' effects, responses × levels, as a warm start.
        smoothing: The smoothing of a kinked loss.
    """

    family: Family
    design: Design
    penalty: Array
    levels: Array
    smoothing: float


class Marginal:
    """The marginal likelihood of all responses.

    G is in the score's units, so that it keeps its meaning as the noise falls.
    """

    def __init__(self, fixed: Fixed) -> None:
        self.responses = [
            _Response(fixed, response) for response in range(fixed.design.n_responses)
        ]
        self.design, self.dispersed = fixed.design, fixed.family.dispersed
        self.observations = fixed.design.n_responses * int(fixed.design.copies.sum())
        self.family, self.smoothing = attrs.evolve(fixed.family, drift=None), fixed.smoothing
        self.solver: WarmSolver | None = None
        self.primal = 0.0
        if self.family.quadratic:
            # Its expansion is the same about any point.
            self._solve_tasks(np.zeros(self.design.Y.T.shape), np.zeros((0, len(self.design.Y))))

    def settle(self, values: Array, noise: float) -> None:
        """Solve for the levels and the tasks, and expand the loss about their solutions."""
        G = values[len(self.responses) :] / np.sqrt(noise)
        has_levels = self.responses[0].A.nnz > 0
        if self.solver is None and has_levels:
            self._solve_tasks(values, G)
        for response, curve in zip(self.responses * has_levels, values, strict=False):
            response.solve_levels(curve, G)
        if not self.family.quadratic:
            self._solve_tasks(values, G)

    def _solve_tasks(self, values: Array, G: Array) -> None:
        Z = np.ascontiguousarray(np.hstack([self.design.Z, G.T]))
        offsets = np.column_stack(
            [h.offsets + v for h, v in zip(self.responses, values, strict=False)]
        )
        tasks, q = attrs.evolve(self.design, X=Z, Z=Z, offsets=offsets), Z.shape[1]
        prior = Prior(Representation.identity(q).with_mean(tasks.zero_mean), 1 / q)
        self.solver = WarmSolver.of(tasks, self.family, self.solver)
        working = self.solver.working(tasks, self.family, prior, self.smoothing)
        self.primal = working.primal
        for k, response in enumerate(self.responses):
            response.expand(self.family, working.curvature[:, k], working.targets[:, k])

    def derivatives(self, values: Array, noise: float) -> tuple[Array, Array]:
        """Return the gradient of −log likelihood times the noise variance, and a curvature.

        In a curve, minus the gradient is the row's dual residual.
        """
        first_direction, deviation = len(self.responses), np.sqrt(noise)
        gradient, curvature = np.zeros_like(values), np.zeros_like(values)
        for k, response in enumerate(self.responses):
            ascent, diagonal, _ = response.joined(
                response.residuals(values[k]) / deviation, values[first_direction:] / deviation
            )
            ascent = deviation * response.W.transposed_times(ascent.T).T
            diagonal *= response.W.scales**2
            gradient[k], curvature[k] = -ascent[0], diagonal[0]
            gradient[first_direction:] -= ascent[1:]
            curvature[first_direction:] += diagonal[1:]
        return gradient, curvature

    def group_curvatures(self) -> Array:
        """Return the responses × groups curvature in a shift of a whole group, with no G."""
        shifts = [h.W.scales * (h.S @ h.W.scales[:, None])[:, 0] for h in self.responses]
        return np.maximum(np.add.reduceat(shifts, self.design.starts[:-1], axis=1), 1e-12)

    def deviance(self, values: Array, noise: float) -> tuple[float, float]:
        """Return −2 log likelihood up to a constant, and the noise variance that fits best."""
        self.settle(values, noise)
        G = values[len(self.responses) :] / np.sqrt(noise)
        terms = [
            response.terms(curve, G)
            for response, curve in zip(self.responses, values, strict=False)
        ]
        misfit, log_det = map(float, np.sum(terms, axis=0))
        misfit, log_det = misfit + 2 * self.primal, log_det * self.family.free_share(len(terms))
        if not self.dispersed:
            return misfit + log_det, 1.0
        best = max(misfit / self.observations, 1e-12)
        return self.observations * float(np.log(best)) + log_det, best


class _Response:
    """One response as least squares whose rows are multiplied by W. G is in Φ's units."""

    def __init__(self, fixed: Fixed, response: int) -> None:
        self.fixed = fixed
        self.A, self.b = indicators(fixed.design.codes, len(fixed.penalty)), fixed.levels[response]
        self.offsets = fixed.design.offsets[:, response] + self.A @ self.b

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
        ascent, _, log_det = self.joined(r := self.residuals(curve), G)
        misfit = r @ ascent[0] if self.fixed.family.quadratic else 0.0
        return float(misfit + self.fixed.penalty @ self.b**2), self.S.log_determinant + log_det

    def solve_levels(self, curve: Array, G: Array) -> None:
        A, penalty = self.A, self.fixed.penalty

        def gradient(r: Array) -> Array:
            return A.T @ self.W.transposed_times(self.joined(r, G)[0][:1].T)[:, 0]  # type: ignore[no-any-return]

        scales, shape = A.T @ (self.W.scales**2 * self.diagonal) + penalty, (len(penalty),) * 2
        H = LinearOperator(
            shape, lambda b: gradient(self._whitened(A @ b)) + penalty * b, dtype=float
        )
        jacobi = LinearOperator(shape, lambda b: b / scales, dtype=float)
        rest = gradient(self.residuals(curve)) - penalty * self.b
        step = cg(H, rest, rtol=0.1, maxiter=10, M=jacobi)[0]
        step = step if self.fixed.family.quadratic else step.clip(-2, 2)
        self.b, self.offsets = self.b + step, self.offsets + A @ step

    def _whitened(self, values: Array) -> Array:
        return (self.W @ values[:, None])[:, 0]
