"""The whitening of series' rows by their levels, slopes and swings.

The filter runs on each column of the rows as if that were the target. Its innovations are
independent rows, to which all that holds without time applies (de Jong, 1991).
"""

from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.kernels import kernel
from lrl.mixed.gaussian.whitening import Whitening
from lrl.mixed.time import kalman


@attrs.frozen(eq=False)
class Filtering(Whitening):
    """The lower triangular W of rows in time order. `steps` is what `kalman.gains` returned."""

    steps: Array

    @classmethod
    def of(cls, dynamics: Array, information: Array, starts: Indices) -> Self:
        """Return that of rows with these `Design.dynamics`, repeated for each response."""
        return cls(information, kalman.gains(_plain(dynamics), information, starts))

    @cached_property
    def scales(self) -> Array:
        return np.sqrt(self.information / self.steps[:, -1])

    @property
    def diagonal(self) -> Array:
        return _precisions(self.steps, self.scales**2)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.steps[:, -1]).sum())

    def __matmul__(self, M: Matrix) -> Matrix:
        return _whitened(self.steps, self.scales, _plain(M))

    def transposed_times(self, U: Array) -> Array:
        return _transposed(self.steps, self.scales, _plain(U))


def _plain(M: Array) -> Array:
    # One memory layout means one compiled version of each kernel.
    return np.ascontiguousarray(M, np.float64)


@kernel
def _whitened(steps: Array, scales: Array, M: Array) -> Array:
    out, state = np.empty_like(M), np.zeros((3, M.shape[1]))
    level, slope, swing = state[0], state[1], state[2]
    for i in range(len(M)):
        carry, damping, kept, a, b, c, _ = steps[i]
        stays = 1.0 * (carry >= 0)
        for j in range(len(level)):
            ahead = stays * (level[j] + carry * slope[j])
            error = M[i, j] - ahead - kept * swing[j]
            level[j], slope[j] = ahead + a * error, damping * slope[j] + b * error
            swing[j], out[i, j] = kept * swing[j] + c * error, scales[i] * error
    return out


@kernel
def _transposed(steps: Array, scales: Array, U: Array) -> Array:
    out, state = np.empty_like(U), np.zeros((3, U.shape[1]))
    level, slope, swing = state[0], state[1], state[2]
    for i in range(len(U) - 1, -1, -1):
        carry, damping, kept, a, b, c, _ = steps[i]
        stays = 1.0 * (carry >= 0)
        for j in range(len(level)):
            out[i, j] = scales[i] * U[i, j] + a * level[j] + b * slope[j] + c * swing[j]
            level[j] = stays * (level[j] - out[i, j])
            slope[j], swing[j] = (
                carry * level[j] + damping * slope[j],
                kept * (swing[j] - out[i, j]),
            )
    return out


@kernel
def _precisions(steps: Array, weights: Array) -> Array:
    """Return the diagonal of WᵀW. N is the curvature of the later rows' squares in the state."""
    out, N, through = np.empty(len(weights)), np.zeros((3, 3)), np.empty(3)
    for i in range(len(weights) - 1, -1, -1):
        carry, damping, kept, a, b, c, _ = steps[i]
        for k in range(3):
            through[k] = N[k, 0] * a + N[k, 1] * b + N[k, 2] * c
        out[i] = weights[i] + a * through[0] + b * through[1] + c * through[2]
        for j in range(3):
            for k in range(3):
                N[j, k] += (j != 1) * ((k != 1) * out[i] - through[k]) - (k != 1) * through[j]
                N[j, k] *= carry >= 0
        for k in range(3):
            N[k, 1], N[k, 2] = carry * N[k, 0] + damping * N[k, 1], kept * N[k, 2]
        for k in range(3):
            N[1, k], N[2, k] = carry * N[0, k] + damping * N[1, k], kept * N[2, k]
    return out
