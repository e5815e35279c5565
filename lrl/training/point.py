"""What one pass tells the optimiser about a factor and a mean."""

from functools import cached_property

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.training.curvature import Curvature


@attrs.frozen(eq=False)
class Point:
    """The smoothed objective at (A, mean), its gradient, and estimates of the gap to the optimum.

    Attributes:
        scale: The positive size to which gaps are relative. `value` itself may be 0 or negative.
        gain: s = tr(SB). At the optimum it is λ_max(S).
        error: How far `value` may be above the truth, from the tasks' duality gaps.
        gradient: In A and then in the mean, as one vector.
        gap_estimate: The certificate's gap without smoothing's part. Without S it is too low.
        gap_in_span: The part of that gap that lies within the span of the factor.
        smoothing_gap: Roughly what smoothing adds to the gap.
        S: Minus the gradient in B, if d is small enough to form it.
        unconverged: The number of tasks on which the solver stopped short.
    """

    A: Array
    representation: Representation
    value: float
    scale: float
    gain: float
    error: float
    gradient: Array
    curvature: Curvature
    gap_estimate: float
    gap_in_span: float
    smoothing_gap: float
    S: Array | None
    unconverged: int

    @property
    def mean(self) -> Array | None:
        return self.representation.mean

    def precondition(self, v: Array) -> Array:
        """Multiply by a rough inverse of the Hessian.

        Rescaling A does not change B, so the component along A is projected out.
        """
        A, size = self.A, np.vdot(self.A, self.A)
        V = v[: A.size].reshape(A.shape)
        V = self.curvature.solve_factor(V - np.vdot(A, V) / size * A)
        means = self.curvature.solve_mean(v[A.size :].reshape(-1, len(A)))
        return np.append(size * V - np.vdot(A, V) * A, means)

    @cached_property
    def decrement(self) -> float:
        """The Newton decrement: roughly the share of `value` that a stationary point saves."""
        return float(self.gradient @ self.precondition(self.gradient)) / self.scale
