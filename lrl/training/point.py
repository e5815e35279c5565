"""What one pass tells the optimiser about a factor and a mean."""

from functools import cached_property

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.training.curvature import Curvature


@attrs.frozen(eq=False)
class Point:
    """The smoothed objective at (A, mean), and what its gradient says of the distance left.

    Attributes:
        scale: The size of `value`, which a loss may make zero or negative.
        gain: s = tr(SB). At the optimum it is λ_max(S).
        error: How far `value` may be above the truth, from the tasks' duality gaps.
        gradient: In A and then in the mean, as one vector.
        estimate: The certificate's relative gap, but for smoothing. For a large d it is too low.
        inside: The part of that gap that lies within the factor's own directions.
        blur: Roughly what smoothing adds to the gap.
        S: Minus the gradient in B, if d is small enough to form it.
        short: The number of tasks on which the solver stopped short.
    """

    A: Array
    representation: Representation
    value: float
    scale: float
    gain: float
    error: float
    gradient: Array
    curvature: Curvature
    estimate: float
    inside: float
    blur: float
    S: Array | None
    short: int

    @property
    def mean(self) -> Array | None:
        return self.representation.mean

    def precondition(self, v: Array) -> Array:
        """Multiply by a rough inverse of the Hessian, keeping clear of A's idle own direction."""
        A, size = self.A, np.vdot(self.A, self.A)
        V = v[: A.size].reshape(A.shape)
        V = self.curvature.solve_factor(V - np.vdot(A, V) / size * A)
        means = self.curvature.solve_mean(v[A.size :].reshape(-1, len(A)))
        return np.append(size * V - np.vdot(A, V) * A, means)

    @cached_property
    def decrement(self) -> float:
        """Roughly the share of `value` that moving to a stationary point would save."""
        return float(self.gradient @ self.precondition(self.gradient)) / self.scale
