"""Counts: Poisson, or negative binomial where they vary more than that allows."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.protocols import Loss
from lrl.losses.negative_binomial import NegativeBinomial
from lrl.losses.positive_count import PositiveCount
from lrl.mixed.design.rows import Design
from lrl.mixed.families.base import applied
from lrl.mixed.families.linked import NODES, WEIGHTS, Linked

# An overdispersion is kept if it saves this much log likelihood, as chance does one time in 40.
_SIGNIFICANT = 2.0
# Each is a power of this, since every value gets a compiled loss of its own, which is never freed.
_GRAIN, _MOST = 1.02, 50.0
_MOST_ROWS = 2**12
# The overdispersion that stands for none, where a loss needs some.
_NONE = 1e-15


@attrs.frozen
class Counts(Linked):
    """The family of any loss with a log link whose variance is its mean.

    Overdispersed counts are fitted as negative binomial. As Poisson, their noise would be mistaken
    for differences between groups.

    Attributes:
        overdispersion: Rows are fitted as if their variance were μ + overdispersion·μ².
        terms: The a and b of the variance aμ + bμ² that suits left-out rows, which intervals use.
        positive: Whether it has only counts above 0. A score is still that of the mean with zeros.
    """

    overdispersion: float = 0.0
    terms: tuple[float, float] = attrs.field(default=(1.0, 0.0), eq=False)
    positive: bool = False
    learned: ClassVar = ("overdispersion", "terms", "positive")
    is_whole: ClassVar = True

    @property
    def needs_loop(self) -> bool:
        return True

    @property
    def working_loss(self) -> Loss:
        if self.positive:
            return PositiveCount(1 / (self.overdispersion or _NONE))
        return NegativeBinomial(1 / self.overdispersion) if self.overdispersion else self.loss

    def refitted(self, left_out: Callable[[], Array]) -> "Counts":
        from scipy.optimize import minimize_scalar

        rows = left_out()
        drawn = np.random.default_rng(0).permutation(rows.shape[1])[:_MOST_ROWS]
        y, weights, means, variances, units = rows[:, drawn]

        def family(power: float) -> "Counts":
            return attrs.evolve(self, overdispersion=_GRAIN ** round(power))

        def cost(power: float) -> float:
            costs = (own := family(power)).tilted(means, variances, y, units, means)[3]
            return float(weights @ (costs / units + own._least_losses(y)))

        # Below the first no count's variance changes by a thousandth.
        most = 1.0 if self.positive else _MOST
        ends = np.log([np.clip(1e-3 / (y.max() + 1), 1e-9, 1.0), most]) / np.log(_GRAIN)
        best = minimize_scalar(cost, bounds=ends, options={"xatol": 3.0})
        if best.fun > cost(ends[0]) - _SIGNIFICANT:
            return attrs.evolve(self, overdispersion=0.0, terms=(1.0, 0.0))
        found = family(best.x)
        if abs(self.overdispersion / found.overdispersion - 1) > 0.05:
            return attrs.evolve(found, terms=(1.0, found.overdispersion))
        if self.positive:
            return self
        return self._with_terms(y, weights, np.exp(self.averaged(means, variances)), variances)

    def _with_terms(self, y: Array, weights: Array, means: Array, variances: Array) -> "Counts":
        """Maximise the likelihood of counts that were predicted so. A weak prior keeps a near 1."""
        from scipy.optimize import minimize

        # The second unknown is in units of the variance that it adds to a typical count.
        unit = self.overdispersion + 1 / max(float(np.quantile(means, 0.9)), 1.0)
        start = np.array([1.0, self.overdispersion / unit])

        def family(x: Array) -> "Counts":
            return attrs.evolve(self, terms=(float(x[0]), float(unit * x[1])))

        def cost(x: Array) -> float:
            losses = _losses(y, means, family(x)._variances(means, variances))
            return float(weights @ losses + 2 * np.sum(np.log((x + 1) / (start + 1)) ** 2))

        return family(minimize(cost, start, bounds=[(1, None), (0, None)], tol=1e-5).x)

    def saturated(self, rows: Design) -> float:
        return -float(rows.weights @ self._least_losses(rows.Y[:, 0]))

    def _least_losses(self, y: Array) -> Array:
        """Return minus the log probability of each count, less its working loss."""
        means, size = np.maximum(y, 1e-12), 1 / (self.overdispersion or _NONE)
        return _losses(y, means, self._variance(means)) - self.positive * (size + 1) * np.log1p(  # type: ignore[no-any-return]
            1 / size
        )

    def _variance(self, means: Array) -> Array:
        return means + self.overdispersion * means**2

    def _variances(self, means: Array, score_variances: Array | float) -> Array:
        relative = np.expm1(np.minimum(score_variances, 30.0))
        return self.terms[0] * means + means**2 * (self.terms[1] * (1 + relative) + relative)  # type: ignore[no-any-return]

    def _sizes(self, means: Array) -> Array:
        return _sizes(means, self._variances(means, 0.0))

    def _present(self, means: Array) -> Array:
        """Return the chance of a count above 0."""
        return -np.expm1(-(sizes := self._sizes(means)) * np.log1p(means / sizes))

    def typical(self, scores: Array) -> Array:
        means = np.exp(scores)
        return means / self._present(means) if self.positive else means

    def losses(self, decisions: Array, Y: Array, sets: Indices) -> Array:
        loss = PositiveCount(1 / _NONE) if self.positive else self.loss
        return applied(loss, "value", decisions, Y)[:, 0]

    def moments(
        self, decisions: Array, variances: Array, noise: float, trials: Array
    ) -> tuple[Array, Array]:
        means = np.exp(decisions)
        total = self._variances(means, variances)
        if not self.positive:
            return means, total
        variances = np.minimum(variances, 30.0)[:, None]
        at = means[:, None] * np.exp(np.sqrt(variances) * NODES - variances / 2) + 1e-100
        odds = 1 / self._present(at) - 1
        first, second = (odds * at) @ WEIGHTS, (odds * (self._variances(at, 0.0) + at**2)) @ WEIGHTS
        return means + first, np.maximum(total + second - first * (first + 2 * means), 0.0)

    def spread(self, scores: Array, noise: float, trials: Array) -> Array:
        return self._variances(np.exp(scores), 0.0)

    def cdf(self, y: Array, scores: Array, noise: float, trials: Array) -> Array:
        from scipy.special import betainc, pdtrc

        sizes = self._sizes(means := np.exp(scores))
        is_poisson = self.terms == (1.0, 0.0)
        above = pdtrc(y, means) if is_poisson else betainc(y + 1, sizes, means / (sizes + means))
        return 1 - (above / self._present(means) if self.positive else above)  # type: ignore[return-value]

    def draw(self, rng: np.random.Generator, scores: Array, noise: float, trials: Array) -> Array:
        """Count the events of one unit of time, whose rate has a gamma distribution."""
        sizes = self._sizes(means := np.exp(scores))
        if not self.positive:
            return rng.poisson(rng.gamma(sizes, means / sizes).clip(max=1e18)).astype(np.float64)
        # The first event is known to come in time, and when it does tells of the rate.
        first = (
            sizes
            / means
            * np.expm1(-np.log1p(-rng.random(means.shape) * self._present(means)) / sizes)
        )
        rates = rng.gamma(sizes + 1, 1 / (sizes / means + first))
        return 1 + rng.poisson((rates * (1 - first)).clip(0, 1e18)).astype(np.float64)


def _losses(y: Array, means: Array, variances: Array) -> Array:
    """Return minus each count's log probability, under the negative binomial of these moments."""
    from scipy.special import betaln

    sizes = _sizes(means, variances)
    odds = means / sizes
    ways = -betaln(sizes, y + 1) - np.log(sizes + y)
    return sizes * np.log1p(odds) + y * np.log1p(1 / odds) - ways  # type: ignore[no-any-return]


def _sizes(means: Array, variances: Array) -> Array:
    """Return the negative binomial's size parameters, capped where it is nearly Poisson."""
    return means / np.maximum(variances / means - 1, 1e-6 * np.minimum(means, 1.0))
