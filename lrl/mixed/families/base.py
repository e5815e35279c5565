"""The base family, for a loss on the target itself or on a label of ±1."""

from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.compiled import vectorized
from lrl.core.protocols import DualSolver, Loss
from lrl.mixed.design.rows import Design
from lrl.mixed.time.drift import Drift, Whitening
from lrl.training.shard import Objective

# Without a solver, a kink is rounded off over this distance on either side.
_KINK = 0.1
# The value to pass as `sets` where rows are not options.
NO_SETS: Indices = np.zeros(0, np.int64)


@attrs.frozen
class Family:
    """A loss, the solver that fits tasks under it, and the properties of the loss.

    Scores are rows × responses unless they go with one vector y. `sets` is each row's choice set.

    Attributes:
        smooth: It has a curvature, so a task has a Gaussian posterior.
        likelihood: It is a negative log-likelihood, so priors can maximise the marginal one.
        dispersed: It has a noise variance to estimate.
        quadratic: It is a multiple of (a − y)², so a task is its sufficient statistics.
        constant_curvature: The curvature of a quadratic loss, and otherwise 0.
        drift: The process that each group's level follows in time, if there is one.
        softmax_over: What a softmax normalises over: "classes", "options", or None without one.
    """

    loss: Loss
    solver: DualSolver
    classifies: bool
    smooth: bool
    likelihood: bool
    dispersed: bool
    quadratic: bool
    constant_curvature: float
    drift: Drift | None = None
    softmax_over: ClassVar[str | None] = None

    @property
    def gives_probabilities(self) -> bool:
        return self.classifies and self.smooth

    @property
    def moderates(self) -> bool:
        """Whether `moderated` needs the scores' variances."""
        return self.gives_probabilities

    @property
    def allows_rescaling(self) -> bool:
        """Whether a regression's targets may be standardised."""
        return not callable(getattr(self.loss, "accepts", None))

    @property
    def has_sets(self) -> bool:
        return self.softmax_over == "options"

    @property
    def working_loss(self) -> Loss:
        """The loss that rows are fitted under. Held-out rows are always judged by `loss`."""
        return self.loss

    def objective(self, strength: float, mean_ridge: float = 1e-6) -> Objective:
        return Objective(self.working_loss, self.solver, strength, mean_ridge)

    def free_share(self, n_responses: int) -> float:
        """Return the share of the responses' scores that is identifiable: (K − 1)/K for classes."""
        return 1.0

    def losses(self, scores: Array, Y: Array, sets: Indices, *, working: bool = False) -> Array:
        """Return each row's loss, over all responses."""
        loss = self.working_loss if working else self.loss
        return vectorized(loss, "value", scores.ravel(), Y.ravel()).reshape(Y.shape).sum(axis=1)  # type: ignore[no-any-return]

    def logits(self, scores: Array, sets: Indices) -> Array:
        """Return the scores that the loss is applied to. In a softmax they are log odds."""
        return scores

    def moderated(self, scores: Array, variances: Array) -> Array:
        """Shrink logits so that their sigmoid is about its posterior mean (MacKay, 1992)."""
        if not self.classifies:
            return scores
        return scores / np.sqrt(1 + np.pi / 8 * np.nan_to_num(variances))

    def independent(self, tasks: Design, mean: Array) -> Design:
        """Return the tasks as the paper poses them, with a loss that is a sum over rows.

        In a softmax the other classes or options are held at the scores that `mean` gives them.
        """
        return tasks

    def whitening(self, design: Design, information: Array) -> Whitening:
        """Return the W that makes rows of this `information`, weight × curvature, least squares."""
        return Whitening.of(self.drift, information, design.times, design.starts)

    def curvature(self, scores: Array, y: Array, smoothing: float) -> Array:
        """Return the curvature of each row's quadratic model of the loss.

        For a likelihood it is the true one. Other losses have linear stretches, on which Newton's
        step would be infinite, so their curvature has a floor. A kinked loss is solved with a
        `smoothing`, which bounds its curvature.
        """
        if not self.smooth:
            return np.full(len(y), 1 / smoothing)
        curvature = vectorized(self.working_loss, "curvature", scores, y)
        return np.maximum(curvature, 1e-10 if self.likelihood else max(curvature.mean(), 0.1))

    def expansion(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's slope, and a curvature with which Newton's method converges.

        Where the loss is no likelihood they are those of reweighted least squares: the secant of
        the slope, from the score to its mirror image in the target.
        """
        if self.quadratic:
            return self.constant_curvature * (scores - y), np.full(len(y), self.constant_curvature)
        slopes = self._slopes(scores, y)
        if self.likelihood:
            return slopes, self.curvature(scores, y, 0.0)
        distance = np.maximum(np.abs(scores - y), 1e-3)
        secants = (self._slopes(y + distance, y) - self._slopes(y - distance, y)) / (2 * distance)
        return slopes, np.maximum(secants, 1e-2)

    def _slopes(self, scores: Array, y: Array) -> Array:
        if self.smooth:
            return vectorized(self.working_loss, "derivative", scores, y)
        above, below = (vectorized(self.loss, "value", scores + h, y) for h in (_KINK, -_KINK))
        return (above - below) / (2 * _KINK)
