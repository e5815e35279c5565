"""What is kept of each series: its present state under each regime, and the path of its level.

The states are exact, so further rows end where all rows at once would. The path answers for past
times. It is rounded, so that the rows cannot be worked out from it.
"""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.gaussian.scales import t_inflation
from lrl.mixed.time import kalman
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.time.kalman import (
    COUNT,
    NOISE,
    PATH_LEVEL,
    PATH_SLOPE,
    PATH_SWING,
    PATH_TIME,
    PATH_VARIANCE,
    PRODUCTS,
    RAW_SQUARES,
    SQUARES,
    SUMS,
)
from lrl.mixed.time.timeline import Timeline

# The path is rounded to about this share of its standard deviation.
GRAIN = 0.25


@attrs.frozen(eq=False)
class Series:
    """Some tasks' posteriors. Means are departures from the tasks' coefficients, kept elsewhere.

    Attributes:
        records: tasks × regimes × `kalman.record_width`.
    """

    records: Array
    path: Timeline

    @classmethod
    def empty(cls, tasks: int, regimes: int, q: int) -> Self:
        path = Timeline(np.zeros((0, PATH_TIME + 1)), np.zeros(tasks + 1, np.int64))
        return cls(np.zeros((tasks, regimes, kalman.record_width(q))), path)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        records = np.concatenate([part.records for part in parts])
        return cls(records, Timeline.join([part.path for part in parts]))

    def split(self, count: int) -> tuple[Self, ...]:
        return tuple(map(type(self), np.split(self.records, count), self.path.split(count)))

    def recent(self, tasks: Indices, since: float, before: int) -> Self:
        """Return these tasks, with as much of their paths as `Timeline.recent` keeps."""
        return type(self)(self.records[tasks], self.path.recent(tasks, since, before))

    @property
    def size(self) -> int:
        return self.records.size + self.path.size

    def scores(
        self, time: Dynamics, C: Array | None, Z: Array, positions: Array, starts: Indices
    ) -> tuple[Array, Array]:
        """Return the rows' means and, given a new series' covariance C, their variances.

        A variance is that of the normal distribution with the same 90% interval as Student's t.
        """
        found, q = time.posterior(self.records), Z.shape[1]
        scales = found.scales
        if C is not None and time.freedom < np.inf:
            # A series with no rows differs from the mean by C, whatever its own scale is.
            seen = self.records[:, :1, COUNT] > 0
            scales = scales * np.where(seen, t_inflation(found.freedom)[:, None], 1.0)
        return kalman.predicted(
            self.records,
            time.regimes,
            found.weights,
            scales,
            self.path.rows,
            self.path.starts,
            np.ascontiguousarray(Z),
            positions,
            starts,
            time.setting(np.zeros((q, q)) if C is None else C, has_rows=False),
            C is not None,
        )

    def variances(
        self, time: Dynamics, C: Array, Z: Array, times: Array | None, starts: Indices
    ) -> Array:
        """Return those of the scores at these times, with what the common level adds to forecasts.

        Without times they are those of the present.
        """
        latest, common = self.path.latest.repeat(np.diff(starts)), time.common
        if times is None:
            return self.scores(time, C, Z, latest, starts)[1]
        positions = time.calendar.positions(times)
        more = common.forecast_variances(positions - np.maximum(latest, common.end))
        return self.scores(time, C, Z, positions, starts)[1] + more

    def noises(self, time: Dynamics) -> tuple[Array, Array]:
        """Return each task's noise variance, as `scores` counts it, and its degrees of freedom."""
        found = time.posterior(self.records)
        noises = (found.weights * found.scales) @ time.regimes[:, NOISE]
        return noises * t_inflation(found.freedom), found.freedom

    def filtered(self, time: Dynamics, C: Array, Z: Array, rows: Array, starts: Indices) -> Array:
        """Return the records after these rows, which are as `kalman` reads them."""
        records, (tasks, count, width) = self.records.copy(), self.records.shape
        pairs = np.tile(time.regimes, (tasks, 1)), np.arange(tasks).repeat(count)
        flat, setting = records.reshape(-1, width), time.setting(C)
        kalman.filtered(flat, *pairs, self.path.latest, Z, rows, starts, setting)
        return records

    def smoothed(
        self, time: Dynamics, C: Array, Z: Array, rows: Array, starts: Indices, records: Array
    ) -> Array:
        """Return the posteriors of the rows, which `filtered` has turned into these records."""
        found = time.posterior(records)
        rest = self.path.latest, Z, rows, starts, time.setting(C)
        return kalman.smoothed(self.records, time.regimes, found.weights, found.scales, *rest)

    def after(
        self, time: Dynamics, records: Array, new: Timeline, coef: Array
    ) -> tuple[Self, Array]:
        """Return the series with these records and this further path, and their coefficients."""
        means = records[:, :, SUMS : SUMS + coef.shape[1]]
        change = np.einsum("tk,tkj->tj", time.posterior(records).weights, means)
        means -= change[:, None]
        path = self.path.followed_by(_rounded(new.distinct(), coef[:, -1]))[0].distinct()
        path.rows[:, PATH_LEVEL] -= change[path.owners, -1]
        return type(self)(records, path), coef + change

    def resized(self, coef: Array, old: Array, new: Array) -> Self:
        """Return the series as if its rows had been divided by the `new` sizes, not the `old`."""
        rows, owners = self.path.rows.copy(), self.path.owners
        ratios = (old / new)[owners]
        rows[:, :PATH_TIME] *= ratios[:, None] ** [1, 1, 1, 2]
        rows[:, PATH_LEVEL] += (ratios - 1) * coef[owners, -1]
        return self._with_raw(1 / new - 1 / old, coef.shape[1], rows)

    def shifted(self, shift: Array, q: int) -> Self:
        """Return the series as if the prior's intercept had always been higher by `shift`."""
        if not shift.any():
            return self
        rows = self.path.rows.copy()
        rows[:, PATH_LEVEL] -= shift[self.path.owners]
        return self._with_raw(-shift, q, rows)

    def _with_raw(self, multiples: Array, q: int, path: Array) -> Self:
        """Return the series as if so many times the RAW targets had been added to its targets."""
        records, change, d = self.records.copy(), multiples[:, None], q + 2
        products = records[:, :, PRODUCTS] + change * records[:, :, RAW_SQUARES]
        records[:, :, SQUARES] += change * (records[:, :, PRODUCTS] + products)
        records[:, :, PRODUCTS] = products
        means, raw = (records[:, :, SUMS + k * d : SUMS + (k + 1) * d] for k in range(2))
        means += change[:, :, None] * raw
        return type(self)(records, Timeline(path, self.path.starts))

    def rewound(self, time: Dynamics, until: Array, q: int) -> Self:
        """Return the series without their rows after these positions.

        Each goes on from its path at the time before those.
        """
        path, records, d = self.path, self.records.copy(), q + 2
        scales, (rows, columns) = time.posterior(records).scales, np.tril_indices(d)
        tasks = np.flatnonzero(path.latest > until)
        for task, place in zip(tasks, path.first_later(tasks, until[tasks]), strict=True):
            means, covariances = np.hsplit(records[task, :, SUMS:], [2 * d])
            means[:, q - 1 : d] = path.rows[place - 1, [PATH_LEVEL, PATH_SLOPE, PATH_SWING]]
            covariances[:, (rows >= q - 1) & ((rows != q) | (columns != q))] = 0.0
            covariances[:, q * (q + 1) // 2 - 1] = (
                path.rows[place - 1, PATH_VARIANCE] / scales[task]
            )
            records[task] *= place > path.starts[task]
        return type(self)(records, path.only(path.rows[:, PATH_TIME] <= until[path.owners]))


def _rounded(path: Timeline, intercepts: Array) -> Timeline:
    rows, levels = path.rows.copy(), intercepts[path.owners]
    grain = 2.0 ** np.floor(np.log2(GRAIN * np.sqrt(rows[:, [PATH_VARIANCE]]) + 1e-100))
    rows[:, PATH_LEVEL] += levels
    # A slope is rounded more finely, since it adds up over the gap to the next time.
    grain = grain * [1.0, 0.25, 1.0]
    rows[:, :PATH_VARIANCE] = np.rint(rows[:, :PATH_VARIANCE] / grain) * grain
    rows[:, PATH_LEVEL] -= levels
    rows[:, PATH_VARIANCE] = (
        np.rint(np.sqrt(rows[:, PATH_VARIANCE]) / grain[:, 1]) * grain[:, 1]
    ) ** 2
    return Timeline(rows, path.starts)
