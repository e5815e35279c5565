"""One Newton step for the shared coefficients, and MacKay's update of their variances."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.system import Estimate


@attrs.frozen(eq=False)
class Step:
    """The step for A's coefficients, with estimates of traces of their posterior covariance V.

    V is never formed. Hutchinson's estimator takes its traces from random vectors, the probes.

    Attributes:
        change: responses × columns.
        gain: Twice the predicted fall in the objective.
        dof: The effective degrees of freedom of each block.
        left: responses × columns × probes.
        right: Likewise. The mean of left·rightᵀ estimates V, on the columns that are not Z's.
    """

    change: Array
    gain: float
    dof: Array
    left: Array
    right: Array

    @classmethod
    def of(cls, equations: NormalEquations, gradient: Array, at: Estimate) -> "Step":
        penalty, exact = equations.penalty, equations.exact
        probed = np.ones(penalty.shape[1], bool)
        probed[at.layout.varying] = False
        # A trace over more columns needs fewer probes.
        count = (0, 4, 2, 1)[np.searchsorted([0, 128, 20_000], probed.sum())]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probed), count)) * probed[:, None]
        roots = np.sqrt(penalty)[:, :, None]
        solved = equations.solve(np.dstack([gradient, roots * signs]), 0.05, by_response=True)
        if equations.coupled:
            solved[:, :, :1] = equations.solve(gradient[:, :, None], 0.05)
        change, left = damped(solved[:, :, 0], at), solved[:, :, 1:]
        used = 1 - (signs * roots * left).sum(axis=2) / max(count, 1)
        used[:, exact] = 1 - penalty[:, exact] * np.einsum("hjj->hj", equations.inverse)
        used *= at.family.free_share(len(gradient))
        dof = np.bincount(at.shared.blocks, used.sum(axis=0), len(at.shared.variances))
        gain = float(np.vdot(change, gradient))
        return cls(change, gain, np.maximum(dof, 0.0), left, signs / roots)

    def variances(
        self, at: Estimate, equations: NormalEquations, noise: float
    ) -> tuple[Array, float]:
        """Return each block's next variance, and about how much the shared part is still moving."""
        coef, blocks, old = at.coef + self.change, at.shared.blocks, at.shared.variances
        squares = np.bincount(blocks, (coef**2).sum(axis=0), len(old))
        sizes = np.bincount(blocks, equations.diagonal.any(axis=0), len(old))
        # A weak prior keeps each variance above 0. It is one pseudo-coefficient from a block that
        # explains all of y. For levels it is weaker still, since their variance is reported.
        explained = np.where(np.arange(len(old)) < LEVELS, 1.0, 0.02)
        variances = (squares + explained / np.maximum(sizes, 1)) / (self.dof + 1) / noise
        variances = np.minimum(variances, 1e9 if at.family.dispersed else 1e3)
        # Weight each variance's change by how much it shrinks its block, since a very large
        # variance can change without moving any coefficient.
        shrunk = self.dof * np.maximum(1 - self.dof / np.maximum(len(coef) * sizes, 1), 0)
        moved = float(np.sqrt(shrunk * self.dof) @ np.log(variances / old) ** 2)
        return variances, moved + (0.0 if at.family.quadratic else self.gain / noise)


def damped(change: Array, at: Estimate) -> Array:
    """Limit the length of a Newton step, which overshoots where the loss is nearly flat."""
    if at.family.quadratic:
        return change
    lengths = np.linalg.norm(change[:, at.layout.exact], axis=1)
    if at.family.softmax_over != "classes":
        return np.clip(change / max(float(np.linalg.norm(lengths)) / 2, 1.0), -2, 2)
    change = np.clip(change / max(float(lengths.max()) / 2, 1.0), -2, 2)
    return change - change.mean(axis=0)  # type: ignore[no-any-return]
