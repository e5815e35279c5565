"""What all series share in time: a calendar, a common level, and the regimes that they move by.

    score = common(t) + z(x, t)ᵀw(t) + swing(t)

The last of w is the level, which takes random steps and follows a slope that dies away. Those of
the season's sines and cosines take random steps too. The swing is a departure that reverts to 0.

A regime says how fast each of these moves. A series is under one of a few, which is not known, so
it is filtered under all. Its variances are those of its regime times a scale of its own, which has
an inverse-gamma prior and is integrated out.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.rows import Design, with_columns
from lrl.mixed.time import kalman
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.common import Common
from lrl.mixed.time.kalman import COUNT, LOG_DETERMINANT, NOISE, SLOPE, SQUARES, STEP, SWING, WANDER
from lrl.mixed.time.sizes import Sizes

VARIANCES = [NOISE, STEP, SLOPE, SWING, WANDER]
# A regime that is less probable than this for a series has no part in its predictions.
_NEGLIGIBLE = 1e-3


@attrs.frozen(eq=False)
class Posterior:
    """For each task and regime, its probability and the task's scale under it.

    `freedom` has each task's degrees of freedom for that scale.
    """

    weights: Array
    scales: Array
    freedom: Array


@attrs.frozen(eq=False)
class Dynamics:
    """The prior on how a series moves.

    Attributes:
        regimes: A row for each, as `kalman` reads it. Variances are in the score's units.
        shares: Their prior probabilities.
        memory: A row tells less of its series' regime and scale with each later time, and after
            this many it counts 1/e. So a series may change its ways.
        freedom: The rows that the prior on a series' scale counts for. At ∞ the scale is 1.
        sizes: If there are any, each series' targets are divided by its own.
        stretch: What a backtest showed that the variance of a far forecast must be multiplied by.
        together: The correlation that it showed between series' errors, beyond the common level's.
    """

    calendar: Calendar
    regimes: Array
    shares: Array
    common: Common
    memory: float = np.inf
    freedom: float = np.inf
    sizes: Sizes | None = None
    stretch: float = 1.0
    together: float = 0.0

    def setting(self, C: Array, has_rows: bool = True) -> kalman.Setting:
        """Return what the filter needs, given the covariance of a new series' coefficients."""
        if self.sizes and has_rows:
            # Rows over their own mean lie about 1, which is no sign that they will come back to it.
            C = C + np.diag(np.arange(len(C)) == len(C) - 1)
        season, common = len(C) - 1 - int(self.calendar.varies.sum()), self.common
        return (
            np.ascontiguousarray(C),
            season,
            common.end,
            common.step,
            common.noise,
            1 - 1 / self.memory,
        )

    def extended(self, design: Design) -> Design:
        """Return rows in time order with the season among X, and the common level as offsets."""
        X = with_columns(design.X, self.calendar.columns(design.times))
        offsets = design.offsets + self.common.levels(self.calendar.positions(design.times))
        return attrs.evolve(design, X=X, Z=X, offsets=offsets).in_time_order()

    def sized(
        self, design: Design, sums: Array | float = 0.0, weights: Array | float = 0.0
    ) -> Design:
        """Return the rows divided by their series' sizes, to which earlier rows add these."""
        if not self.sizes:
            return design
        weights = weights + np.add.reduceat(design.weights, design.starts[:-1])
        sizes = self.sizes.seen(sums + design.sums_of_sizes, weights)
        return attrs.evolve(design, Y=design.Y / sizes[design.owners, None])

    def log_likelihoods(self, records: Array) -> Array:
        """Return that of each record's rows, up to a constant."""
        from scipy.special import gammaln

        n, squares, nu = records[..., COUNT], records[..., SQUARES], self.freedom
        if nu == np.inf:
            return -(records[..., LOG_DETERMINANT] + squares) / 2
        misfit = (nu + n) * np.log1p(np.maximum(squares, 0.0) / nu) + n * np.log(nu / 2)
        constant = gammaln((nu + n) / 2) - gammaln(nu / 2)
        return constant - (records[..., LOG_DETERMINANT] + misfit) / 2  # type: ignore[no-any-return]

    def posterior(self, records: Array) -> Posterior:
        """Return that of tasks, given their records under each regime."""
        logs = np.log(self.shares) + self.log_likelihoods(records)
        weights = np.maximum(np.exp(logs - logs.max(axis=1, keepdims=True)) - _NEGLIGIBLE, 0.0)
        freedom = self.freedom + records[:, :1, COUNT]
        scales = 1 + (np.maximum(records[:, :, SQUARES], 0.0) - records[:, :, COUNT]) / freedom
        return Posterior(weights / weights.sum(axis=1, keepdims=True), scales, freedom[:, 0])

    def typical(self, found: Posterior | None = None) -> Array:
        """Return one regime for each task of a posterior, or for the prior: a geometric mean."""
        if found is None:
            return np.exp(self.shares @ np.log(self.regimes))[None]
        regimes: Array = np.exp(found.weights @ np.log(self.regimes))
        regimes[:, VARIANCES] *= np.exp((found.weights * np.log(found.scales)).sum(axis=1))[:, None]
        return regimes

    def changes(self, gaps: Array) -> Array:
        """Return the variance of a typical series' change over each of these numbers of steps."""
        _, step, slope, tau, swing, timescale = self.regimes.T[:WANDER, :, None]
        carried = 2 * slope * tau * (gaps + tau * np.expm1(-gaps / tau))
        own = step * gaps + carried - 2 * swing * np.expm1(-gaps / timescale)
        return np.exp(self.shares @ np.log(own))  # type: ignore[no-any-return]

    def horizons(self, times: Array, latest: Array) -> Array:
        """Return the steps from each series' latest time, which are at least 1."""
        positions = self.calendar.positions
        return np.maximum(
            positions(times) - positions(np.where(latest > -np.inf, latest, times)), 1
        )

    def usual_variances(self, horizons: Array) -> Array:
        """Return those of a typical series' forecasts, apart from its noise."""
        distinct, places = np.unique(horizons, return_inverse=True)
        return (self.changes(distinct) + self.common.forecast_variances(distinct))[places]

    def followed(self, design: Design, regimes: Array, noise: float) -> Design:
        """Return rows in time order as the Gaussian core fits them, in units of `noise`.

        Each task has one of `regimes`, or all have the same.
        """
        count = len(design) if len(regimes) > 1 else 1
        regimes = np.exp(np.log(regimes).reshape(-1, count, regimes.shape[1]).mean(axis=0))
        # A series that never changes has no noise, and would outweigh all others.
        regimes[:, NOISE] = regimes[:, NOISE].clip(1e-4 * self.typical()[0, NOISE])
        regimes[:, VARIANCES] /= noise
        dynamics = regimes[design.owners % count, :WANDER]
        weights = design.weights / dynamics[:, NOISE] if self.freedom < np.inf else design.weights
        dynamics[:, 0] = self.calendar.positions(design.times)
        return attrs.evolve(design, weights=weights, dynamics=dynamics)
