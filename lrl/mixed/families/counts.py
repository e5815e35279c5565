"""Counts: Poisson, or negative binomial where they vary more than that allows."""

from collections.abc import Callable

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Loss
from lrl.losses.negative_binomial import NegativeBinomial
from lrl.mixed.design.rows import Design
from lrl.mixed.families.base import NO_SETS
from lrl.mixed.families.linked import Linked

# An overdispersion is kept if it saves this much log likelihood, as chance does one time in 40.
_SIGNIFICANT = 2.0
# Each is a power of this, since every value gets a compiled loss of its own, which is never freed.
_GRAIN, _MOST = 1.02, 50.0
_MOST_ROWS = 2**12


@attrs.frozen
class Counts(Linked):
    """The family of any loss with a log link whose variance is its mean.

    Overdispersed counts are fitted as negative binomial. As Poisson, their noise would be mistaken
    for differences between groups.

    Attributes:
        overdispersion: Rows are fitted as if their variance were μ + overdispersion·μ².
        terms: The a and b of the variance aμ + bμ² that suits left-out rows, which intervals use.
    """

    overdispersion: float = 0.0
    terms: tuple[float, float] = attrs.field(default=(1.0, 0.0), eq=False)

    @property
    def needs_loop(self) -> bool:
        return True

    @property
    def working_loss(self) -> Loss:
        return NegativeBinomial(1 / self.overdispersion) if self.overdispersion else self.loss

    def refitted(self, left_out: Callable[[], Array]) -> "Counts":
        from scipy.optimize import minimize_scalar

        rows = left_out()
        # A row's place in its group goes with its count, so every kth row would be no fair sample.
        drawn = np.random.default_rng(0).permutation(rows.shape[1])[:_MOST_ROWS]
        y, weights, means, variances, units = rows[:, drawn]

        def family(power: float) -> "Counts":
            return attrs.evolve(self, overdispersion=_GRAIN ** round(power))

        def cost(power: float) -> float:
            costs = (own := family(power)).tilted(means, variances, y, units, means)[3]
            return float(weights @ (costs / units + own._least_losses(y)))

        # Below the first no count's variance changes by a thousandth.
        ends = np.log([np.clip(1e-3 / (y.max() + 1), 1e-9, 1.0), _MOST]) / np.log(_GRAIN)
        best = minimize_scalar(cost, bounds=ends, options={"xatol": 3.0})
        if best.fun > cost(ends[0]) - _SIGNIFICANT:
            return attrs.evolve(self, overdispersion=0.0, terms=(1.0, 0.0))
        found = family(best.x)
        if abs(self.overdispersion / found.overdispersion - 1) > 0.05:
            return attrs.evolve(found, terms=(1.0, found.overdispersion))
        return self._with_terms(
            y, weights, np.exp(self.decisions(means, variances, NO_SETS, 1.0)), variances
        )

    def _with_terms(self, y: Array, weights: Array, means: Array, variances: Array) -> "Counts":
        """Maximise the likelihood of counts that were predicted so. A weak prior keeps a near 1."""
        from scipy.optimize import minimize

        # The second unknown is in units of the variance that it adds to a typical count.
        unit = self.overdispersion + 1 / max(float(np.quantile(means, 0.9)), 1.0)
        start = np.array([1.0, self.overdispersion / unit])

        def family(x: Array) -> "Counts":
            return attrs.evolve(self, terms=(float(x[0]), float(unit * x[1])))

        def cost(x: Array) -> float:
            losses = self.negative_log_likelihoods(
                y, means, family(x).variances(means, variances, 1.0)
            )
            return float(weights @ losses + 2 * np.sum(np.log((x + 1) / (start + 1)) ** 2))

        return family(minimize(cost, start, bounds=[(1, None), (0, None)], tol=1e-5).x)

    def saturated(self, rows: Design) -> float:
        return -float(rows.weights @ self._least_losses(rows.Y[:, 0]))

    def _least_losses(self, y: Array) -> Array:
        """Return minus the log probability of each count, where it is its own mean."""
        means = np.maximum(y, 1e-12)
        return self.negative_log_likelihoods(y, means, self._variance(means))

    def variances(self, means: Array, score_variances: Array, noise: float) -> Array:
        relative = np.expm1(np.minimum(score_variances, 30.0))
        return self.terms[0] * means + means**2 * (self.terms[1] * (1 + relative) + relative)  # type: ignore[no-any-return]

    def negative_log_likelihoods(self, y: Array, means: Array, variances: Array) -> Array:
        """Return each count's, under the negative binomial with this mean and variance."""
        from scipy.special import betaln

        sizes = _sizes(means, variances)
        odds = means / sizes
        ways = -betaln(sizes, y + 1) - np.log(sizes + y)
        return sizes * np.log1p(odds) + y * np.log1p(1 / odds) - ways  # type: ignore[no-any-return]

    def _quantiles(self, means: Array, variances: Array, share: float, noise: float) -> Array:
        """Return whole numbers. An interval includes a count if it includes half of its mass."""
        from scipy.stats import nbinom

        sizes = _sizes(means, variances)
        counts = nbinom(sizes, sizes / (sizes + means))
        found = counts.ppf(share)
        middles = counts.cdf(found) - counts.pmf(found) / 2
        return np.asarray(found + (middles < share) if share < 0.5 else found - (middles > share))


def _sizes(means: Array, variances: Array) -> Array:
    """Return the negative binomial's size parameters, capped where it is nearly Poisson."""
    return means / np.maximum(variances / means - 1, 1e-6)
