"""The objective that is boosted: the marginal likelihood of some groups, and its derivatives.

    score = offset + curve(x) + Σⱼ bⱼ[levelⱼ] + Φ(x)ᵀu[group] + G(x)ᵀv[group],    u, v ~ N(0, I)

The trees move the curves, one for each response, and the few columns of G. Those are the `values`,
an outputs × rows array. The groups' u and v are integrated out, and the levels' b are solved for.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.rows import Design, indicators, repeated
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.step import damped
from lrl.mixed.gaussian.system import Columns, System, deviance, normal_equations, over
from lrl.mixed.trees.posterior import join_columns
from lrl.mixed.working import Working

# The passes of expectation propagation after each stride of trees.
_PASSES = 3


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
        design = self.design = fixed.design
        self.fixed, self.family, self.levels = fixed, fixed.family, fixed.levels
        self.observations = design.n_responses * int(design.copies.sum())
        levels = indicators(design.codes, len(fixed.penalty))
        self.rows = Working(design, Columns(design.Z[:, :0], levels))
        self.penalty = np.broadcast_to(fixed.penalty, fixed.levels.shape)
        self.system: System | None = None

    def settle(self, values: Array, noise: float) -> None:
        """Solve for the levels, and match the sites to the posterior under these values."""
        if self.system and self.family.quadratic and not self.levels.size:
            return
        self._settled(values, noise)

    def deviance(self, values: Array, noise: float) -> tuple[float, float]:
        """Return −2 log likelihood up to a constant, and the noise variance that fits best."""
        misfit, log_det = self._settled(values, noise)
        misfit += float(np.vdot(self.penalty, self.levels**2))
        best = max(misfit / self.observations, 1e-12) if self.family.dispersed else 1.0
        return deviance(misfit, log_det, self.observations, best), best

    def _settled(self, values: Array, noise: float) -> tuple[float, float]:
        """Do what `settle` does, and return the misfit and the log determinant."""
        family, rows, design, count = self.family, self.rows, self.design, self.design.n_responses
        Z = np.hstack([design.Z, values[count:].T / np.sqrt(noise)])
        rows.design = attrs.evolve(design, Z=Z, offsets=design.offsets + values[:count].T)
        prior = Prior.from_root(np.eye(Z.shape[1]), rows.design.zero_mean)
        for _ in range(1 if family.quadratic or family.uses_solver else _PASSES):
            system = rows.system(family, self.levels, prior, noise, self.fixed.smoothing)
            levels: tuple[Array, ...] = ()
            if self.levels.size:
                found = normal_equations(over([system]), rows.A.exact, self.penalty, family.is_tied)
                step = found[0].solve((found[1] - self.penalty * self.levels)[:, :, None], 0.1)
                step = step[:, :, 0] if family.quadratic else damped(step[:, :, 0], rows.A.exact)
                self.levels, system = self.levels + step, system.moved(step)
                levels = found[0].precision, self.penalty
            misfit = rows.refresh(family, system, noise, *levels).misfit
        # Boosting moves the curves and G under this system's sites, so it keeps S for Φ alone.
        sites = rows.sites or family.own_sites(design)
        without = {"Z": design.Z, "L": np.eye(design.Z.shape[1]), "targets": sites.targets}
        scores, W = system.scores - values[:count], family.whitening(design, sites)
        self.system = attrs.evolve(system, **without, scores=scores, W=W)
        self.diagonal = self.system.S.diagonal()
        return misfit, system.log_determinant

    def derivatives(self, values: Array, noise: float) -> tuple[Array, Array]:
        """Return the gradient of −log likelihood times the noise variance, and a curvature.

        In a curve, minus the gradient is the row's dual residual.
        """
        assert self.system
        system, count, deviation = self.system, self.design.n_responses, np.sqrt(noise)
        residuals = (system.targets - system.scores - values[:count]).reshape(-1, 1)
        M = system.W @ np.hstack([residuals, repeated(values[count:].T, count)]) / deviation
        ascent, curvature = join_columns(system.S.factors, self.diagonal, np.ascontiguousarray(M.T))
        gradient = -deviation * system.W.transposed_times(ascent.T).T
        parts = (
            own.reshape(len(own), count, -1) for own in (gradient, curvature * system.W.scales**2)
        )
        gradient, curvature = (np.vstack([own[0], own[1:].sum(axis=1)]) for own in parts)
        return gradient, curvature

    def group_curvatures(self) -> Array:
        """Return the responses × groups curvature in a shift of a whole group, with no G."""
        assert self.system
        shifts = self.system.pulls(np.ones((self.system.scores.size, 1)))[:, 0]
        sums = np.add.reduceat(shifts, self.system.starts[:-1])
        return np.maximum(sums, 1e-12).reshape(self.design.n_responses, -1)
