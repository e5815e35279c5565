"""A shard, which is a batch of tasks with their latest duals, and the objective over shards."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Matrix
from lrl.core.batch import Batch
from lrl.core.conjugacy import check_conjugate
from lrl.core.errors import ComponentError, InputError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals

# At this size a shard's X fits the processor's cache, and Python's overhead is a few percent.
_SHARD_ENTRIES = 2**19


@attrs.frozen
class Objective:
    """Σ ωₜ Gₜ(B) + mean_ridge/2·‖μ‖², and the solver that evaluates it."""

    loss: Loss
    solver: DualSolver
    lam: float
    mean_ridge: float = 1e-6


@attrs.define(eq=False)
class Shard:
    """Tasks, and the latest slopes b = −λα/p found for them, from which the next solve starts.

    Attributes:
        batch: The tasks. Its `lam` holds each task's multiple of the objective's.
        omega: Each task's weight, before the weights are scaled to sum to 1.
        head: The row of the mean that these tasks use, if the mean has a row for each class.
        anchor: The centre b̄ of the smoothing term s/2·(b − b̄)². None stands for 0.
    """

    batch: Batch
    omega: Array
    head: int = 0
    slopes: Array = attrs.field()
    anchor: Array | None = None

    @slopes.default
    def _cold(self) -> Array:
        return np.zeros(len(self.batch.y))

    @property
    def nbytes(self) -> int:
        return 8 * (int(self.batch.X.size) + 5 * len(self.slopes))

    def pose(self, lam: float, representation: Representation, smoothing: float = 0.0) -> Batch:
        """Return the tasks as a solver sees them: with λ, the mean's offsets and warm duals."""
        batch, mean = self.batch, representation.mean
        offsets = batch.offsets
        if mean is not None:
            offsets = offsets + batch.X @ np.atleast_2d(mean)[self.head]
        if smoothing and self.anchor is not None:
            # −s/2·(b − b̄)² is −s/2·b² + s·b̄·b and a constant, so any solver can take it.
            offsets = offsets + smoothing * self.anchor
        warm = batch.alpha(self.slopes) / lam
        return attrs.evolve(
            batch, lam=lam * batch.lam, offsets=offsets, smoothing=smoothing, warm=warm
        )

    def solve(
        self,
        objective: Objective,
        representation: Representation,
        tol: float,
        smoothing: float = 0.0,
    ) -> Duals:
        """Solve every task, and keep the slopes."""
        batch = self.pose(objective.lam, representation, smoothing)
        duals = objective.solver.solve(batch, representation, objective.loss, tol)
        if duals.alpha.shape != batch.y.shape or duals.primal.shape != batch.lam.shape:
            raise ComponentError(
                f"{objective.solver!r} must return one α a row and one value a task. "
                "`batch.duals` builds such a result."
            )
        if not np.isfinite(duals.alpha.sum() + duals.primal.sum()):
            raise InputError(
                f"{objective.loss!r} with lam={objective.lam:g} overflowed or gave NaN. "
                "Scale the features and targets to about 1; test a new loss with lrl.testing."
            )
        self.slopes = batch.slopes(duals.alpha, objective.loss)
        excess = duals.dual - duals.primal - 1e-6 * (np.abs(duals.primal) + np.abs(duals.dual))
        if excess.max() > 0:
            size = batch.shares * np.abs(self.slopes) * (np.abs(batch.y) + np.abs(batch.offsets))
            if (excess > 1e-9 * batch.per_task(size)).any():
                raise ComponentError(
                    f"A dual value exceeds its primal value, so either the conjugate of "
                    f"{objective.loss!r} "
                    f"or the answer of {objective.solver!r} is wrong. Test them with lrl.testing."
                )
        if not duals.converged.all():
            # A conjugate that is too high leaves a gap that no solver can close.
            check_conjugate(objective.loss, batch.y)
        if smoothing and self.anchor is not None:
            constant = smoothing / 2 * batch.per_task(batch.shares * self.anchor**2)
            return attrs.evolve(duals, primal=duals.primal - constant, dual=duals.dual - constant)
        return duals

    def move_anchor(self) -> tuple[()]:
        """Centre the smoothing on the present slopes. The empty result suits `Passes.sum`."""
        self.anchor = self.slopes
        return ()

    def reset(self) -> tuple[()]:
        """Discard the slopes and the anchor. The empty result suits `Passes.sum`."""
        self.slopes, self.anchor = self._cold(), None
        return ()

    def directions(self, lam: float) -> Matrix:
        """Return each task's u = Xᵀα as the rows of T×d, which is sparse if X is."""
        return self.batch.combine(self.batch.alpha(self.slopes) / lam)

    def coefficients(self, lam: float, representation: Representation) -> Array:
        """Return each task's μ + Bu as the rows of T×d."""
        own, mean = representation.times(self.directions(lam)), representation.mean
        return own if mean is None else own + np.atleast_2d(mean)[self.head]

    def gradient_rows(self, lam: float) -> Matrix:
        """Return the W, T×d, for which WᵀW = Σ ωₜ(λₜ/2)uₜuₜᵀ is minus the gradient in B."""
        scale = np.sqrt(self.omega * self.batch.lam / (2 * lam))
        return self.batch.combine(self.batch.alpha(self.slopes) * self.batch.per_row(scale))

    def mean_pull(self, mean: Array | None) -> Array:
        """Return Σ ωₜλₜuₜ, shaped like `mean`: minus the tasks' gradient in it."""
        if mean is None:
            return np.zeros(0)
        batch, pull = self.batch, np.zeros_like(mean)
        weights = batch.per_row(self.omega) * batch.shares
        np.atleast_2d(pull)[self.head] = -(weights * self.slopes) @ batch.X
        return pull


def entries(X: Matrix) -> int:
    """Return the size of a task: how many numbers X stores, plus one for each row."""
    return int(X.size + X.shape[0])


def shard_entries(d: int) -> int:
    """Return the `entries` in a shard. They grow with d, as each shard returns a d×r sum."""
    return max(_SHARD_ENTRIES, 8 * d)
