"""What the mixed model is told of the encoded features."""

from typing import Any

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
        is_category: For each column of the table, whether it is one.
        changing: Whether each is known, from other rows, to change within a group.
        settled: A layout that must be kept, because groups were solved in it.
    """

    sources: Indices
    standardised: Mask
    missing_is_zero: bool
    faint: Mask
    idle: Array
    asked: Mask | None
    is_category: Mask
    changing: Mask | bool = False
    settled: Layout | None = None

    def with_trees(self, curves: int, directions: int) -> "Schema":
        """Return the schema with tree columns before the constant.

        A curve reads every column, so it stays shared where the user has said which may vary.
        """
        count = curves + directions

        def widened(values: Any, new: Any = 0) -> Any:
            return np.insert(values, [-1] * count, new, axis=0) if np.ndim(values) else values

        return attrs.evolve(
            self,
            sources=np.append(self.sources, self.sources[-1] + 1 + np.arange(count)),
            standardised=widened(self.standardised),
            faint=widened(self.faint),
            idle=widened(self.idle),
            asked=widened(self.asked, np.arange(count) >= curves),
            changing=widened(self.changing),
        )

    def idle_within(self, layout: Layout) -> Array:
        idle = self.idle[layout.varying]
        idle = idle[:, idle.any(axis=0)]
        # A prior needs some direction, even where choice sets leave it only their idle constant.
        return idle[:, : len(idle) - 1]
