"""What the mixed model is told of the encoded features."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array, Indices
from lrl.mixed.design.layout import Layout

Mask = NDArray[np.bool_]


@attrs.frozen(eq=False)
class Schema:
    """What the encoder knows of the d features, of which the last is the constant.

    Attributes:
        sources: The column of the table that each came from, counting up from 0.
        standardised: Whether each is a number with mean 0 and variance 1.
        missing_is_zero: Whether a missing cell is encoded as 0 in all its features.
        near_constant: Whether each varies so little, relative to its size, that rounding could be
            the cause.
        null_space: Orthonormal columns to which every row is orthogonal, such as the sum of a
            category's centred indicators.
        asked: Whether `varying=` names each, or None if that was not given.
        grouping: Whether each is a level of a column that a factor combines with others.
        is_category: For each column of the table, whether it is one.
        changing: Whether each is known to change within a group, from rows outside the sample.
    """

    sources: Indices
    standardised: Mask
    missing_is_zero: bool
    near_constant: Mask
    null_space: Array
    asked: Mask | None
    is_category: Mask
    grouping: Mask | bool = False
    changing: Mask | bool = False

    def widened(self, curves: int, directions: int = 0) -> "Schema":
        """Return the schema with the trees' or the season's columns before the constant.

        A curve reads every column, so it stays shared where the user has said which may vary.
        """
        count = curves + directions

        def widened(values: Any, new: Any = 0) -> Any:
            return np.insert(values, [-1] * count, new, axis=0) if np.ndim(values) else values

        return attrs.evolve(
            self,
            sources=np.append(self.sources, self.sources[-1] + 1 + np.arange(count)),
            standardised=widened(self.standardised),
            near_constant=widened(self.near_constant),
            null_space=widened(self.null_space),
            asked=widened(self.asked, np.arange(count) >= curves),
            grouping=widened(self.grouping),
            changing=widened(self.changing),
        )

    def null_space_within(self, layout: Layout) -> Array:
        """Return the part of the null space that lies among the layout's varying features."""
        null_space = self.null_space[layout.varying]
        null_space = null_space[:, null_space.any(axis=0)]
        # Leave the prior one direction, even if Z is only the constant, which choice sets ignore.
        return null_space[:, : len(null_space) - 1]
