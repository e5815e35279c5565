"""A mean-reverting level for each group, and the Kalman filter that follows it.

The filter knows only the drift, and runs on each column of the rows as if that were the target. Its
innovations are independent rows, to which all that holds without time applies (de Jong, 1991).
Variances are in units of the noise's.
"""

from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.batch import dots, ranges
from lrl.mixed.gaussian.ragged import RaggedRows
from lrl.mixed.gaussian.whitening import Whitening
from lrl.mixed.time import kernels
from lrl.mixed.time.kernels import COVARIANCE, LEVEL, SLOPE, TIME, WALK, Process

# An interpolated target has no noise, which would leave the drift's variance without a unit.
LEAST_NOISE = 1e-6


@attrs.frozen
class Drift:
    """Levels that are u timescales apart have the covariance variance·(1 + smoothness·u)·exp(−u).

    A smoothness of 0 is the Ornstein–Uhlenbeck process, whose steps are independent. At 1 it is the
    Matérn 3/2 process, which has a slope, so that its forecast is a damped trend.

    Attributes:
        rate: The variance, for a unit of time, of a random walk that is added from `start` on.
        unit: The variance, in the score's units, that a `variance` of 1 roughly stands for.
    """

    variance: float = 0.0
    timescale: float = 1.0
    smoothness: float = 0.0
    rate: float = 0.0
    start: float = 0.0
    unit: float = 1.0

    @property
    def process(self) -> Process:
        return self.variance, self.timescale, self.smoothness, self.rate, self.start


@attrs.frozen(eq=False)
class Track(RaggedRows):
    """The filter's state at each of a task's distinct times, in order.

    The filtered columns are Z's and then the residuals', whose state is the drift that goes with
    the task's coefficients.
    """

    @staticmethod
    def width(q: int) -> int:
        return 3 * q - LEVEL

    @classmethod
    def empty(cls, tasks: int, q: int) -> Self:
        return cls(np.zeros((0, cls.width(q))), np.zeros(tasks + 1, np.int64))

    def levels(self, drift: Drift, times: Array, starts: Indices) -> Array:
        """Return the smoothed drift at `times`, of which task t has starts[t] to starts[t + 1]."""
        states = _plain(self.rows[:, LEVEL:])
        states = kernels.smoothed(states, self.starts, _plain(times), starts, drift.process)
        return states[:, LEVEL] + states[:, WALK]

    def level_variances(self, drift: Drift, times: Array, starts: Indices) -> tuple[Array, Array]:
        """Return minus the derivatives of `levels` in the coefficients, and their variances."""
        states = kernels.smoothed(
            _plain(self.rows), self.starts, _plain(times), starts, drift.process
        )
        variances = states[:, COVARIANCE + np.array([0, 2, 6, 8])].sum(axis=1)
        return states[:, :LEVEL:3] + states[:, 2:LEVEL:3], np.maximum(variances, 0.0)

    def through(
        self, drift: Drift, M: Array, information: Array, times: Array, starts: Indices
    ) -> tuple[Array, Self]:
        """Filter further rows [Z | residual]. Return them whitened, and the extended track."""
        last, known = _unobserved(len(starts) - 1, self.rows.shape[1]), self.sizes > 0
        last[known] = self.rows[self.starts[1:][known] - 1]
        found = kernels.filtered(last, M, information, _plain(times), starts, drift.process)
        states, errors, steps = found
        track = self.followed_by(type(self)(states, starts))[0]
        return np.sqrt(information / steps[:, -1])[:, None] * errors, track._distinct()

    def moved(self, change: Array) -> Self:
        """Return the track adjusted for this change of the tasks' coefficients."""
        rows = self.rows.copy()
        for column in (LEVEL, SLOPE, WALK):
            rows[:, column] -= dots(rows[:, column - LEVEL : LEVEL : 3], self.starts, change)
        return type(self)(rows, self.starts)

    def recent(self, tasks: Indices, since: float, before: int) -> Self:
        """Return these tasks' states after the time `since`, and `before` states before those."""
        firsts, ends = self.starts[tasks], self.starts[tasks + 1]
        later = kernels.first_later(self.rows, firsts, ends, since)
        firsts = np.maximum(firsts, later - before)
        rows, starts = ranges(firsts, ends - firsts)
        return type(self)(self.rows[rows], starts)

    def _distinct(self) -> Self:
        """Return the track with only the last state at each time."""
        times, kept = self.rows[:, TIME], np.ones(len(self.rows), bool)
        kept[:-1] = times[1:] != times[:-1]
        kept[self.starts[1:] - 1] = True
        if kept.all():
            return self
        return type(self)(self.rows[kept], np.append(0, kept.cumsum())[self.starts])


@attrs.frozen(eq=False)
class Filtering(Whitening):
    """The lower triangular W of drifting rows in time order, which gives the filter's innovations.

    It is for the rows of a fit, and so leaves out any walk, which starts after them.

    Attributes:
        steps: The transitions and gains that `kernels.filtered` returned.
    """

    steps: Array

    @classmethod
    def of(cls, drift: Drift, information: Array, times: Array, starts: Indices) -> Self:
        before, none = _unobserved(len(starts) - 1, -COVARIANCE), np.zeros((len(times), 0))
        process = attrs.evolve(drift, rate=0.0).process
        steps = kernels.filtered(before, none, information, _plain(times), starts, process)[2]
        return cls(information, steps)

    @cached_property
    def scales(self) -> Array:
        return np.sqrt(self.information / self.steps[:, -1])

    @property
    def diagonal(self) -> Array:
        return kernels.precisions(self.steps, self.scales**2)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.steps[:, -1]).sum())

    def __matmul__(self, M: Matrix) -> Matrix:
        return self.scales[:, None] * kernels.innovations(self.steps, _plain(M))

    def transposed_times(self, U: Array) -> Array:
        return kernels.innovations_transposed(self.steps, _plain(self.scales[:, None] * U))


def _unobserved(tasks: int, width: int) -> Array:
    """Return states at the time −∞, which advance to the stationary distribution."""
    states = np.zeros((tasks, width))
    states[:, TIME] = -np.inf
    return states


def _plain(M: Array) -> Array:
    # One memory layout means one compiled version of each kernel.
    return np.ascontiguousarray(M, np.float64)
