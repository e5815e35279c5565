"""What the mixed model needs to know of a loss. No other file here probes its attributes."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.core.protocols import DualSolver, Loss
from lrl.mixed.time.drift import Drift
from lrl.training.shard import Objective

# Without a solver, a kink is rounded off over this distance on either side.
_KINK = 0.1


@attrs.frozen
class Family:
    """A loss, the solver that fits tasks under it, and what the loss allows.

    Attributes:
        smooth: It has a curvature, so a task has a Gaussian posterior.
        likelihood: It is a negative log-likelihood, so priors can maximise the marginal one.
        dispersed: It has a noise variance to estimate.
        quadratic: It is a multiple of (a − y)², so a task is its sufficient statistics.
        bend: Its curvature, if so.
        drift: How a group's targets move together in time, beyond what its coefficients explain.
    """

    loss: Loss
    solver: DualSolver
    classifies: bool
    smooth: bool
    likelihood: bool
    dispersed: bool
    quadratic: bool
    bend: float
    drift: Drift | None = None

    @classmethod
    def of(cls, loss: Loss, solver: DualSolver) -> Self:
        classifies, smooth = loss.labels is not None, hasattr(loss, "curvature")
        likelihood = smooth and hasattr(loss, "dispersed")
        dispersed = bool(getattr(loss, "dispersed", True))
        bend = _bend(loss) if smooth and not classifies else 0.0
        return cls(loss, solver, classifies, smooth, likelihood, dispersed, bend > 0, bend)

    @property
    def gives_probabilities(self) -> bool:
        return self.classifies and self.smooth

    def objective(self, strength: float, mean_ridge: float = 1e-6) -> Objective:
        return Objective(self.loss, self.solver, strength, mean_ridge)

    def curvature(self, scores: Array, y: Array, smoothing: float) -> Array:
        """Return the curvature of each row's quadratic model of the loss.

        For a likelihood it is the true one. Other losses have straight stretches, on which Newton's
        step would be endless, so they get a larger one. A kinked loss is solved with a `smoothing`,
        which bounds its curvature.
        """
        if not self.smooth:
            return np.full(len(y), 1 / smoothing)
        curvature = vectorized(self.loss, "curvature", scores, y)
        return np.maximum(curvature, 1e-10 if self.likelihood else max(curvature.mean(), 0.1))

    def expansion(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return slopes, and curvatures with which Newton's method settles without a solver.

        Where the loss is no likelihood they are those of reweighted least squares: the secant of
        the slope, from the score to its mirror image in the target.
        """
        if self.quadratic:
            return self.bend * (scores - y), np.full(len(y), self.bend)
        slopes = self._slopes(scores, y)
        if self.likelihood:
            return slopes, self.curvature(scores, y, 0.0)
        reach = np.maximum(np.abs(scores - y), 1e-3)
        secants = (self._slopes(y + reach, y) - self._slopes(y - reach, y)) / (2 * reach)
        return slopes, np.maximum(secants, 1e-2)

    def _slopes(self, scores: Array, y: Array) -> Array:
        if self.smooth:
            return vectorized(self.loss, "derivative", scores, y)
        above, below = (vectorized(self.loss, "value", scores + h, y) for h in (_KINK, -_KINK))
        return (above - below) / (2 * _KINK)


def _bend(loss: Loss) -> float:
    """Return the curvature of a loss that is a multiple of (a − y)², and 0 for any other.

    The loss runs as plain Python here, so that opening a model compiles nothing.
    """
    pairs = (1.0, 0.0), (0.0, 2.0), (-3.0, 0.5), (1e-3, -7.0), (1e9, 1.0), (-1e9, 1.0)
    try:
        with np.errstate(all="ignore"):
            ratios = [loss.value(a, y) / (a - y) ** 2 for a, y in pairs]
    except (ArithmeticError, ValueError):
        # Unlike compiled code, Python raises where a value overflows or leaves its domain.
        return 0.0
    return 2 * float(ratios[0]) if np.allclose(ratios, ratios[0], rtol=1e-12, atol=0) else 0.0
