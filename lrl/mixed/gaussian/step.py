"""One Newton step for the shared coefficients, and MacKay's update of the variances.

MacKay's rule sets a variance to the sum of its squared coefficients, divided by their effective
degrees of freedom. For the levels those are estimated with random probe vectors, so no large matrix
is inverted. The probes also estimate how many of the groups' degrees of freedom the shared part
uses, which makes the estimates close to REML's.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.design.layout import CONSTANT, LEVELS
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import square_root
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.system import System


@attrs.frozen(eq=False)
class Step:
    """The step for A's coefficients, with estimates of traces of their posterior covariance V.

    V is never formed. Hutchinson's estimator takes its traces from random vectors, the probes.

    Attributes:
        change: responses × columns.
        dof: The effective degrees of freedom of each block.
        probes: responses × columns × (left ones, then as many right ones). The mean of left·rightᵀ
            estimates V, on the columns that are not Z's.
    """

    change: Array
    dof: Array
    probes: Array

    @classmethod
    def of(
        cls,
        equations: NormalEquations,
        gradient: Array,
        shared: Shared,
        varying: Indices,
        tol: float,
    ) -> "Step":
        penalty, exact = equations.penalty, equations.exact
        probed = np.ones(penalty.shape[1], bool)
        probed[varying] = False
        # A trace over more columns needs fewer probes.
        count = (0, 4, 2, 1)[np.searchsorted([0, 128, 20_000], probed.sum())]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probed), count)) * probed[:, None]
        roots = np.sqrt(penalty)[:, :, None]
        solved = equations.solve(np.dstack([gradient, roots * signs]), tol, by_response=True)
        if equations.coupled:
            solved[:, :, :1] = equations.solve(gradient[:, :, None], tol)
        left = solved[:, :, 1:]
        used = 1 - (signs * roots * left).sum(axis=2) / max(count, 1)
        used[:, exact] = 1 - penalty[:, exact] * np.einsum("hjj->hj", equations.inverse)
        by_block = np.bincount(shared.blocks, used.sum(axis=0), len(shared.variances))
        dof = equations.free_share * np.maximum(by_block, 0.0)
        return cls(solved[:, :, 0], dof, np.dstack([left, signs / roots]))

    def variances(
        self,
        coef: Array,
        shared: Shared,
        equations: NormalEquations,
        noise: float,
        most: float,
        of_constant: float,
    ) -> tuple[Array, float]:
        """Return each block's next variance, up to `most`, and about how much they still move.

        `of_constant` is about the largest square that the intercept is expected to have.
        """
        blocks, old = shared.blocks, shared.variances
        squares = np.bincount(blocks, (coef**2).sum(axis=0), len(old))
        sizes = np.bincount(blocks, equations.diagonal.any(axis=0), len(old))
        # A weak prior keeps each variance above 0. It is one pseudo-coefficient from a block that
        # explains all of y. For levels it is weaker still, since their variance is reported.
        explained = np.where(np.arange(len(old)) < LEVELS, 1.0, 0.02)
        explained[CONSTANT] = of_constant
        variances = (squares + explained / np.maximum(sizes, 1)) / (self.dof + 1) / noise
        variances = np.minimum(variances, most)
        # Weight each variance's change by how much it shrinks its block, since a very large
        # variance can change without moving any coefficient.
        shrunk = self.dof * np.maximum(1 - self.dof / np.maximum(len(coef) * sizes, 1), 0)
        return variances, float(np.sqrt(shrunk * self.dof) @ np.log(variances / old) ** 2)

    def expected(
        self, equations: NormalEquations, L: Array, varying: Indices, probed: Array
    ) -> Array:
        """Return the P of `Covariance.step`, given what `task_sums` found for the probes."""
        z = np.searchsorted(equations.exact, varying)
        P = L.T @ equations.block.sum(axis=0)[np.ix_(z, z)] @ L
        if count := self.probes.shape[2]:
            # Take off what the shared part uses. It is an estimate, so keep it within 0 to 95%.
            R = square_root(P, 1e-12, np.inf)
            taken = np.linalg.solve(R, np.linalg.solve(R, (probed + probed.T) / count).T)
            kept = R @ square_root(np.eye(len(P)) - taken, 0.05, 1.0)
            P = kept @ kept.T
        return P  # type: ignore[no-any-return]


def task_sums(system: System, probes: Array) -> tuple[Array, Array, float]:
    """Return the sums of the tasks' wwᵀ where C = I, of the same for the probes, and of e²."""
    e = system.S @ system.residuals
    coefficients = system.by_task(system.W.transposed_times(e)[:, 0])
    W, count = coefficients.T @ coefficients, probes.shape[2] // 2
    pulls, probed = system.pulls(system.A.times(probes)).T if count else W[:0], np.zeros_like(W)
    for left, right in zip(pulls[:count], pulls[count:], strict=True):
        probed += system.by_task(left).T @ system.by_task(right)
    return W, probed, float(np.vdot(e, e))


def damped(change: Array, exact: Indices) -> Array:
    """Limit the length of a Newton step, which overshoots where a loss is nearly flat."""
    longest = np.linalg.norm(change[:, exact], axis=1).max()
    return np.clip(change / max(float(longest) / 2, 1.0), -2, 2)
