"""What one pass tells the optimiser about a factor and a mean."""

from functools import cached_property

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.training.curvature import Curvature

# B hardly affects the objective where that is more than this many times the gain.
GAIN_RATIO = 20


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

    def precondition(self, v: Array, multiple: float = 1.0) -> Array:
        """Multiply by `multiple` times a rough inverse of the Hessian.

        Rescaling A does not change B, so the component along A is projected out.
        """
        A, size = self.A, np.vdot(self.A, self.A)
        V = v[: A.size].reshape(A.shape)
        V = self.curvature.solve_factor(V - np.vdot(A, V) / size * A)
        means = self.curvature.solve_mean(v[A.size :].reshape(-1, len(A)))
        # Where the mean explains nearly everything, L-BFGS fits `multiple` to the mean alone, and
        # on separable tasks it grows large. The factor's part would then overshoot, so that the
        # line search cut the whole step and the mean hardly moved. Half the model's step is safe.
        mean_dominates = self.mean is not None and self.gain < self.scale / GAIN_RATIO
        for_factor = min(multiple, 0.5) if mean_dominates else multiple
        return np.append(for_factor * (size * V - np.vdot(A, V) * A), multiple * means)

    @cached_property
    def decrement(self) -> float:
        """The Newton decrement: roughly the share of `value` that a stationary point saves."""
        return float(self.gradient @ self.precondition(self.gradient)) / self.scale
