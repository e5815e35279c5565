"""Counts: Poisson, or negative binomial where they vary more than that allows."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Loss
from lrl.losses.negative_binomial import NegativeBinomial
from lrl.mixed.families.linked import Linked, Spread


@attrs.frozen
class Counts(Linked):
    """The family of any loss with a log link whose variance is its mean.

    Fitted as Poisson, the noise of large counts would pass for differences between groups.

    Attributes:
        overdispersion: Rows are fitted as if their variance were μ + overdispersion·μ².
    """

    overdispersion: float = 0.0

    @property
    def working_loss(self) -> Loss:
        return NegativeBinomial(1 / self.overdispersion) if self.overdispersion else self.loss

    def surprises(self, y: Array, means: Array, variances: Array) -> Array:
        """Return those of the negative binomial distribution."""
        from scipy.special import betaln

        sizes = _sizes(means, variances)
        odds = means / sizes
        ways = -betaln(sizes, y + 1) - np.log(sizes + y)
        return sizes * np.log1p(odds) + y * np.log1p(1 / odds) - ways  # type: ignore[no-any-return]

    def _quantiles(self, means: Array, variances: Array, share: float, spread: Spread) -> Array:
        """Return whole numbers. A count is inside an interval if half of its probability is."""
        from scipy.stats import nbinom

        sizes = _sizes(means, variances)
        counts = nbinom(sizes, sizes / (sizes + means))
        found = counts.ppf(share)
        middles = counts.cdf(found) - counts.pmf(found) / 2
        return np.asarray(found + (middles < share) if share < 0.5 else found - (middles > share))


def _sizes(means: Array, variances: Array) -> Array:
    """Return the negative binomial's sizes. The largest makes it as good as Poisson's."""
    return means / np.maximum(variances / means - 1, 1e-6)
