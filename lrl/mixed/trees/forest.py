"""Trees as arrays, and their predictions.

A split stores no pointer to its children. For each of its two outcomes it stores a bit mask of the
leaves that remain possible. Every split is evaluated for every row, and the AND of the masks leaves
one leaf. So the loop vectorises and has no unpredictable branch, and no damaged file can make it
run for ever.
"""

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array
from lrl.core.kernels import kernel

LEAVES = 24
# A category's codes fit in a byte. The last is that of a missing, rare or unseen level.
NO_LEVEL = 255
# Powers of two up to 2³⁵ have distinct remainders by 37, so a leaf's bit gives the leaf's slot.
SLOTS = 37
_BLOCK_ROWS = 256

Inputs = NDArray[np.float32]


@attrs.frozen(eq=False)
class Forest:
    """Each array has a row for each tree. An unused split leaves every leaf possible.

    Attributes:
        outputs: The output that each tree adds to.
        inputs: trees × splits. The input that each split reads.
        thresholds: A number goes left if it is at most this.
        missing_left: Whether a missing number goes left.
        if_left: The leaves that remain possible for a row that goes left. Leaf j is bit j.
        if_right: Likewise.
        subsets: For a split of a category, its row of `members` counting from 1. Otherwise 0.
        values: trees × SLOTS. Leaf j's value is at 2ʲ mod SLOTS.
        members: 32 bytes for each split of a category, whose bits are the levels that go left.
    """

    outputs: NDArray[np.int32]
    inputs: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    missing_left: NDArray[np.bool_]
    if_left: NDArray[np.uint32]
    if_right: NDArray[np.uint32]
    subsets: NDArray[np.int32]
    values: Array
    members: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.outputs)

    @classmethod
    def join(cls, forests: Sequence["Forest"], firsts: Sequence[int]) -> Self:
        """Return the trees of all `forests`, whose outputs are renumbered from `firsts`."""
        parts, before = [], 0
        for forest, first in zip(forests, firsts, strict=True):
            subsets = forest.subsets + before * (forest.subsets > 0).astype(np.int32)
            moved = attrs.evolve(forest, outputs=forest.outputs + first, subsets=subsets)
            parts.append(attrs.astuple(moved, recurse=False))
            before += len(forest.members)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def predict(self, inputs: Inputs, outputs: int) -> Array:
        """Return the rows × outputs sums of the trees' leaves."""
        sums = np.zeros((outputs, len(inputs)))
        _add_leaves(attrs.astuple(self, recurse=False), np.ascontiguousarray(inputs), sums)
        return sums.T


@kernel
def _add_leaves(forest: Any, rows: Inputs, sums: Array) -> None:
    outputs, inputs, thresholds, missing_left, if_left, if_right, subsets, values, members = forest
    for first in range(0, len(rows), _BLOCK_ROWS):
        X = rows[first : first + _BLOCK_ROWS].T.copy()
        n = X.shape[1]
        possible = np.empty(n, np.uint32)
        for t in range(len(outputs)):
            for i in range(n):
                possible[i] = 0xFFFFFFFF
            for s in range(inputs.shape[1]):
                j, threshold = inputs[t, s], thresholds[t, s]
                left, right = if_left[t, s], if_right[t, s]
                if subsets[t, s]:
                    subset = subsets[t, s] - 1
                    for i in range(n):
                        code = int(X[j, i]) & NO_LEVEL if X[j, i] >= 0 else NO_LEVEL
                        is_member = members[subset, code >> 3] >> (code & 7) & 1
                        possible[i] &= left if is_member else right
                elif missing_left[t, s]:
                    for i in range(n):
                        possible[i] &= right if X[j, i] > threshold else left
                else:
                    for i in range(n):
                        possible[i] &= left if X[j, i] <= threshold else right
            total = sums[outputs[t], first : first + n]
            for i in range(n):
                total[i] += values[t, possible[i] % np.uint32(SLOTS)]
