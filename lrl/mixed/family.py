"""What the mixed model needs to know of a loss. No other file here probes its attributes."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.core.protocols import DualSolver, Loss
from lrl.training.shard import Objective


@attrs.frozen
class Family:
    """A loss, the solver that fits tasks under it, and what the loss allows.

    Attributes:
        smooth: It has a curvature, so a task has a Gaussian posterior.
        likelihood: It is a negative log-likelihood, so priors can maximise the marginal one.
        dispersed: It has a noise variance to estimate.
        quadratic: It is a multiple of (a − y)², so a task is its sufficient statistics.
    """

    loss: Loss
    solver: DualSolver
    classifies: bool
    smooth: bool
    likelihood: bool
    dispersed: bool
    quadratic: bool

    @classmethod
    def of(cls, loss: Loss, solver: DualSolver) -> Self:
        classifies, smooth = loss.labels is not None, hasattr(loss, "curvature")
        likelihood = smooth and hasattr(loss, "dispersed")
        dispersed = bool(getattr(loss, "dispersed", True))
        quadratic = smooth and not classifies and _is_quadratic(loss)
        return cls(loss, solver, classifies, smooth, likelihood, dispersed, quadratic)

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


def _is_quadratic(loss: Loss) -> bool:
    a, y = np.array([1.0, 0.0, -3.0, 1e-3, 1e9, -1e9]), np.array([0.0, 2.0, 0.5, -7.0, 1.0, 1.0])
    ratios = vectorized(loss, "value", a, y) / (a - y) ** 2
    return bool(np.allclose(ratios, ratios[0], rtol=1e-12, atol=0))
