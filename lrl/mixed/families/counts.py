"""Counts: Poisson, or negative binomial where they vary more than that allows."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Loss
from lrl.losses.negative_binomial import NegativeBinomial
from lrl.mixed.families.linked import LinkCalibration, Linked


@attrs.frozen
class Counts(Linked):
    """The family of any loss with a log link whose variance is its mean.

    Overdispersed counts are fitted as negative binomial. As Poisson, their noise would be mistaken
    for differences between groups.

    Attributes:
        overdispersion: Rows are fitted as if their variance were μ + overdispersion·μ².
    """

    overdispersion: float = 0.0

    @property
    def working_loss(self) -> Loss:
        return NegativeBinomial(1 / self.overdispersion) if self.overdispersion else self.loss

    def negative_log_likelihoods(self, y: Array, means: Array, variances: Array) -> Array:
        """Return each count's, under the negative binomial with this mean and variance."""
        from scipy.special import betaln

        sizes = _sizes(means, variances)
        odds = means / sizes
        ways = -betaln(sizes, y + 1) - np.log(sizes + y)
        return sizes * np.log1p(odds) + y * np.log1p(1 / odds) - ways  # type: ignore[no-any-return]

    def _quantiles(
        self, means: Array, variances: Array, share: float, calibration: LinkCalibration
    ) -> Array:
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
