"""Successes out of so many trials. A row's target is their share, and its weight the trials."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.rows import Design
from lrl.mixed.families.linked import LARGEST_SCORE, Linked

# Rows get a scatter if it saves this much log likelihood, as chance does one time in 1,000.
_SIGNIFICANT = 5.0


@attrs.frozen
class Shares(Linked):
    """The family of any loss with the logit link and the binomial's variance.

    Where shares clearly vary more than the binomial's, it becomes `dispersed`. Otherwise their
    noise would be mistaken for differences between groups.
    """

    scatter: float = attrs.field(default=0.0, eq=False)
    learned: ClassVar = ("dispersed", "scatter")
    is_whole: ClassVar = True

    @property
    def needs_loop(self) -> bool:
        return True

    def link(self, means: Array | float) -> Array:
        with np.errstate(divide="ignore"):
            odds = np.divide(shares := np.clip(means, 0.0, 1.0), 1 - shares)
            return np.log(odds).clip(-LARGEST_SCORE, LARGEST_SCORE)  # type: ignore[no-any-return]

    def refitted(self, left_out: Callable[[], Array]) -> "Shares":
        from scipy.optimize import minimize_scalar

        y, weights, means, variances, trials = left_out()

        def cost(deviation: float) -> float:
            # A row's own scatter leaves its mean as it is.
            wider = variances + deviation**2
            centres = self.centres(expected, wider)
            return float(weights / trials @ self.tilted(centres, wider, y, trials, means)[3])

        expected = self.averaged(means, variances)
        best = minimize_scalar(cost, bounds=(0, 4), options={"xatol": 5e-3})
        is_clear = self.dispersed or best.fun < cost(0.0) - _SIGNIFICANT
        return attrs.evolve(self, dispersed=bool(is_clear), scatter=float(is_clear * best.x**2))

    def saturated(self, rows: Design) -> float:
        from scipy.stats import binom

        y, trials = rows.Y[:, 0], np.rint(rows.weights / rows.copies).clip(1)
        return float(rows.copies @ binom.logpmf(np.rint(y * trials), trials, y))

    def spread(self, scores: Array, noise: float, trials: Array) -> Array:
        return trials * self._variance(self.means(scores))

    def cdf(self, y: Array, scores: Array, noise: float, trials: Array) -> Array:
        from scipy.special import betainc

        return betainc(np.maximum(trials - y, 1e-300), y + 1, self.means(-scores))  # type: ignore[return-value]

    def draw(self, rng: np.random.Generator, scores: Array, noise: float, trials: Array) -> Array:
        return rng.binomial(trials.astype(np.int64), self.means(scores)).astype(np.float64)
