"""Conditions series on further rows. With time, it takes the place of `Conditioning`."""

import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design.rows import Design, repeated
from lrl.mixed.families import Family, Sites
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.system import Marginals
from lrl.mixed.groups.block import SIZE, WEIGHT, Block
from lrl.mixed.time import kalman
from lrl.mixed.time.series import Series
from lrl.mixed.time.timeline import Timeline


class Following:
    """The posteriors of some series under given sites. All responses are stacked as tasks.

    A filter cannot go back. So a row that is earlier than its series' latest counts as a row of
    the present, less what the path has moved by since, and with that move's variance added.
    """

    def __init__(
        self, before: Block, tasks: Design, family: Family, prior: Prior, shift: Array, noise: float
    ) -> None:
        assert family.time
        self.before, self.tasks, self.family, self.noise = before, tasks, family, noise
        self.time, self.C, count = family.time, noise * prior.covariance, tasks.n_responses
        self.Z, self.starts = np.ascontiguousarray(repeated(tasks.Z, count)), tasks.task_starts
        self.coef = before.coef.reshape(shift.size, -1).copy()
        self.coef[:, -1] += shift.ravel()
        self.totals, self.shape = before.totals_after(tasks), tasks.Y.T.shape
        times = np.tile(self.time.calendar.positions(tasks.times), count)
        self.series, self.sizes = Series.join(before.series), np.ones(len(tasks.Y))
        if sizes := self.time.sizes:
            old, new = (sizes.seen(*t[:, [SIZE, WEIGHT]].T) for t in (before.totals, self.totals))
            self.series, self.sizes = self.series.resized(self.coef, old, new), new[tasks.owners]
        else:
            self.series = self.series.shifted(shift.ravel(), len(self.C))
        self.rows = np.zeros((len(times), kalman.LATE + 1))
        self.now = np.maximum(times, self.series.path.latest.repeat(np.diff(self.starts)))
        self.rows[:, kalman.TIME], self.rows[:, kalman.LATE] = self.now, self.now - times
        self.start = tasks.offsets.T.ravel() + dots(self.Z, self.starts, self.coef)
        if (self.now > times).any():
            self.start += self._scores(times)[0] - self._scores(self.now)[0]

    def _scores(self, positions: Array, C: Array | None = None) -> tuple[Array, Array]:
        return self.series.scores(self.time, C, self.Z, positions, self.starts)

    def before_rows(self) -> Marginals:
        """Return the posteriors of the rows' scores before any of them is seen."""
        means, variances = (own.reshape(self.shape) for own in self._scores(self.now, self.C))
        return Marginals(self.start.reshape(self.shape) + means, variances / self.noise, 0 * means)

    def condition(self, sites: Sites, step: float = 1.0) -> Marginals:
        """Solve the series under these sites, and return the posteriors of the rows' scores."""
        information, targets = self.tasks.weights * sites.curvature, sites.targets / self.sizes
        self.rows[:, kalman.TARGET] = targets.ravel() - self.start
        self.rows[:, kalman.RAW] = sites.targets.ravel() if self.time.sizes else 1.0
        self.rows[:, kalman.INFORMATION] = information.ravel()
        given = self.time, self.C, self.Z, self.rows, self.starts
        self.records = self.series.filtered(*given)
        self.smoothed = self.series.smoothed(*given, self.records)
        moves, variances = self.smoothed[:, : kalman.PATH].T.reshape(2, *self.shape)
        means = self.start.reshape(self.shape) + moves
        pulls = information * (targets - means)
        if self.family.is_tied:
            # Moving all classes alike changes no probability, and the prior is least without it.
            means -= (moves - self._scores(self.now)[0].reshape(self.shape)).mean(axis=0)
        return Marginals(means, variances / self.noise, pulls)

    def block(self, scores: Array | None = None) -> Block:
        """Return the series as they were last solved."""
        path = Timeline(np.column_stack([self.smoothed[:, kalman.PATH :], self.now]), self.starts)
        series, coef = self.series.after(self.time, self.records, path, self.coef)
        coef, count = coef.reshape(self.before.coef.shape), self.shape[0]
        return Block(coef, self.totals, (), series=series.split(count))
