"""The sums over tasks from which the noise and the groups' covariance are estimated."""

from typing import NamedTuple

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.families import Linked
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import square_root
from lrl.mixed.gaussian.step import Step
from lrl.mixed.gaussian.system import Estimate, expansions, moves
from lrl.mixed.time.drift import LEAST_NOISE
from lrl.training.passes import Passes


@attrs.frozen(eq=False)
class VarianceTerms:
    """The inputs of the variance updates, after a step of the shared coefficients.

    Attributes:
        P: As in `Covariance.step`.
        W: Likewise, but not yet divided by the noise variance.
        noise: That variance. It is 1 unless the family is dispersed.
        deviance: −2 log likelihood, up to a constant.
        smoothing: The next smoothing of a kinked loss, which is about the size of the residuals.
    """

    P: Array
    W: Array
    noise: float
    deviance: float
    smoothing: float

    @classmethod
    def of(
        cls, passes: Passes, at: Estimate, equations: NormalEquations, step: Step
    ) -> "VarianceTerms":
        sums = _Sums(*passes.sum(_sums, at, np.dstack([step.change, step.left, step.right])))
        L, z = at.prior.root, np.searchsorted(equations.exact, at.layout.varying)
        P, W = L.T @ equations.block.sum(axis=0)[np.ix_(z, z)] @ L, L.T @ sums.W @ L
        if probes := step.left.shape[2]:
            P = _restricted(P, L.T @ (sums.probed + sums.probed.T) @ L / (2 * probes))
        free = at.family.free_share(len(step.change))
        P, log_det = free * P, free * sums.log_determinant
        noise, misfit = 1.0, 2 * sums.primal
        if at.family.dispersed:
            penalty = float(np.vdot(equations.penalty, (at.coef + step.change) ** 2))
            # Under a link the squares are Pearson's, whose unit changes with the fit, so use the
            # loss.
            total = misfit if isinstance(at.family, Linked) else sums.squares + np.trace(W)
            misfit = sums.rows * np.log(max(total + penalty, 1e-300))
            dof = max(sums.rows - np.trace(P) - step.dof.sum(), 1e-3 * sums.rows)
            # A weak prior keeps the noise above 0. It is one row of pure noise, whose weight falls
            # quickly as real rows are added.
            least = LEAST_NOISE if at.family.drift else 1e-12
            noise = float(max((sums.squares + np.exp(-dof)) / (dof + np.exp(-dof)), least))
        width = (
            np.clip(np.sqrt(sums.squared_errors / sums.weight), 1e-3, 1.0)
            if sums.squared_errors
            else 1.0
        )
        return cls(P, W, noise, float(log_det + misfit), float(width))


def _restricted(P: Array, taken: Array) -> Array:
    """Return P less the degrees of freedom that the shared part has `taken`, as in REML.

    `taken` is only an estimate, so it is kept between 0 and 95% of P.
    """
    R = square_root(P, 1e-12, np.inf)
    inverse = np.linalg.inv(R)
    kept = R @ square_root(np.eye(len(P)) - inverse @ taken @ inverse, 0.05, 1.0)
    return kept @ kept.T


class _Sums(NamedTuple):
    """A chunk's terms, with e = Sr. `primal` and `squared_errors` are those of an `Expansion`."""

    W: Array  # of ZᵀeeᵀZ
    probed: Array  # the same, with a left and a right probe for the two r
    squares: float  # of eᵀe
    log_determinant: float
    primal: float
    squared_errors: float
    rows: int
    weight: float


def _sums(chunk: Chunk, at: Estimate, V: Array) -> _Sums:
    q, probes, design = len(at.layout.varying), V.shape[2] // 2, chunk.design
    W, probed, squares = np.zeros((q, q)), np.zeros((q, q)), 0.0
    responses = expansions(chunk, at)
    for response, moved, v in zip(
        responses, moves(responses, V[:, :, :1]), V[:, :, 1:], strict=True
    ):
        U = response.residuals[:, None] - moved
        U = np.hstack([U, response.times(v)]) if probes else U
        e, *others = (response.S @ U).T
        modes = response.by_task(e)
        W, squares = W + modes.T @ modes, squares + float(e @ e)
        for left, right in zip(others[:probes], others[probes:], strict=True):
            probed += response.by_task(left).T @ response.by_task(right)
    return _Sums(
        W,
        probed,
        squares,
        log_determinant=sum(
            response.S.log_determinant + response.W.log_determinant for response in responses
        ),
        primal=sum(response.primal for response in responses),
        squared_errors=sum(response.squared_errors for response in responses),
        rows=design.n_responses * int(design.copies.sum()),
        weight=design.n_responses * float(design.weights.sum()),
    )
