"""What the mixed model is told of the encoded features."""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array, Indices
from lrl.mixed.layout import Layout

Mask = NDArray[np.bool_]


@attrs.frozen(eq=False)
class Schema:
    """What the encoder knows of the d features, of which the last is the constant.

    Attributes:
        sources: The column of the table that each came from, counting up from 0.
        standardised: Whether each is a number with mean 0 and variance 1.
        missing_is_zero: Whether a missing cell is encoded as 0 in all its features.
        faint: Whether each varies so little, beside its size, that rounding could be the cause.
        idle: Orthonormal columns to which every row is orthogonal.
        asked: Whether the user lets each vary by group, or None to have that chosen.
        changing: Whether each is known, from other rows, to change within a group.
        settled: A layout that must be kept, because groups were solved in it.
    """

    sources: Indices
    standardised: Mask
    missing_is_zero: bool
    faint: Mask
    idle: Array
    asked: Mask | None
    changing: Mask | bool = False
    settled: Layout | None = None

    def idle_within(self, layout: Layout) -> Array:
        idle = self.idle[layout.varying]
        return idle[:, idle.any(axis=0)]
