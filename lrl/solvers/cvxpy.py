"""Solves each task as a conic program. It is slow, but checks lrl's own solvers independently."""

import warnings
from typing import Any, ClassVar, cast

import attrs
import numpy as np

from lrl.core.arrays import Array, Matrix
from lrl.core.batch import Batch
from lrl.core.protocols import CvxpyLoss, Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals


@attrs.frozen
class CVXPY:
    """States the primal in CVXPY, solves it with Clarabel, and reads the duals off it."""

    needs: ClassVar = ("expression",)

    def solve(self, batch: Batch, representation: Representation, loss: Loss, tol: float) -> Duals:
        # An interior-point method never lands on an optimum of exactly 0, but α = 0 does.
        trivial = batch.duals(0 * batch.warm, representation, loss, tol).converged
        slopes = [
            0 * task.y
            if done
            else _slopes(task, task.features(representation), cast(CvxpyLoss, loss))
            for task, done in zip(batch, trivial, strict=True)
        ]
        # CVXPY's own status and value can mislead, so the gap is computed again.
        return batch.duals(batch.alpha(np.concatenate(slopes)), representation, loss, tol)


def _slopes(task: Batch, Z: Matrix, loss: CvxpyLoss) -> Array:
    """Return ℓ′ at the optimum: the multipliers of the constraint that defines the predictions."""
    import cvxpy

    cp: Any = cvxpy
    m, p = len(task.y), task.shares
    a, w = cp.Variable(m), cp.Variable(Z.shape[1])
    fit = task.offsets + (Z / np.sqrt(task.lam[0])) @ w
    objective = p @ loss.expression(a, task.y) + cp.sum_squares(w) / 2
    if task.smoothing:
        slack = cp.Variable(m)
        fit = fit + cp.multiply(np.sqrt(task.smoothing / p), slack)
        objective = objective + cp.sum_squares(slack) / 2
    link = fit == a
    accuracy = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-13)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        try:
            cp.Problem(cp.Minimize(objective), [link]).solve(
                solver="CLARABEL", accept_unknown=True, **accuracy
            )
        except cp.SolverError:
            return np.zeros(m)
    return np.zeros(m) if link.dual_value is None else np.reshape(link.dual_value, m) / p
