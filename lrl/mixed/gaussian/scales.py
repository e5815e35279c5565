"""A noise variance for each group, under an inverse-gamma prior whose two parameters are learned.

A group's residuals give its posterior, under which its errors follow Student's t. Its coefficients
are solved with the noise of all groups, so they do not depend on its own, and `update` stays exact.
"""

from statistics import NormalDist
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.schema import Mask

# The half-width of a normal 90% interval, in standard deviations.
Z_90 = NormalDist().inv_cdf(0.95)


@attrs.frozen(eq=False)
class Residuals:
    """What each of some groups shows of its noise.

    Attributes:
        squares: The sum of its squared residuals.
        freedom: Their degrees of freedom.
        shrinkage: The share of those squares that is due to shrinkage, and not to noise.
    """

    squares: Array
    freedom: Array
    shrinkage: Array

    def __getitem__(self, groups: Mask) -> "Residuals":
        return Residuals(self.squares[groups], self.freedom[groups], self.shrinkage[groups])

    def estimates(self, pooled: float) -> tuple[Array, Array]:
        """Return each group's noise as a multiple of the pooled one, and its degrees of freedom."""
        seen = self.squares / np.maximum(self.freedom * pooled, 1e-300)
        own = (seen - self.shrinkage) / np.maximum(1 - self.shrinkage, 1e-9)
        return np.maximum(own, seen / 4 + 1e-4), self.freedom * (1 - self.shrinkage) ** 2


@attrs.frozen
class GroupScales:
    """The prior on a group's noise variance.

    Attributes:
        pooled: The variance of all groups' residuals together.
        typical: The prior's scale, as a multiple of that.
        freedom: The rows that the prior counts for.
    """

    pooled: float
    typical: float
    freedom: float

    @classmethod
    def fit(cls, groups: Residuals) -> Self:
        """Maximise the likelihood of the groups' estimates, which follow Fisher's F."""
        from scipy.optimize import minimize
        from scipy.special import betaln

        pooled = float(groups.squares.sum() / groups.freedom.sum())
        estimates, own = groups.estimates(pooled)
        estimates, own = estimates[own > 1e-6], own[own > 1e-6]

        def cost(x: Array) -> float:
            typical, freedom = np.exp(x)
            odds = own * estimates / (freedom * typical)
            logs = own * np.log(odds) - (own + freedom) * np.log1p(odds)
            return float(np.sum(betaln(own / 2, freedom / 2) - logs / 2))

        bounds, start = np.log([(1e-4, 10), (1, 1000)]).tolist(), np.array([0.0, 2.0])
        typical, freedom = np.exp(minimize(cost, start, bounds=bounds, tol=1e-6).x).tolist()
        return cls(pooled, typical, freedom)

    def posterior(self, groups: Residuals) -> tuple[Array, Array]:
        """Return the scale of each group's posterior, over `pooled`, and its degrees of freedom."""
        estimates, own = groups.estimates(self.pooled)
        freedom = self.freedom + own
        return (self.freedom * self.typical + own * estimates) / freedom, freedom


def t_inflation(freedom: Array | float) -> Array:
    """Return the factor on a variance that turns a normal 90% interval into Student's."""
    from scipy.special import stdtrit

    return np.square(stdtrit(freedom, 0.95) / Z_90)


def student(shares: Array | float, freedom: Array) -> Array:
    """Return Student's quantiles, for the variance that `t_inflation` made 1."""
    if isinstance(shares, float) and abs(abs(shares - 0.5) - 0.45) < 1e-12:
        return np.full(len(freedom), np.sign(shares - 0.5) * Z_90)
    from scipy.special import ndtri, stdtrit

    shares = np.broadcast_to(shares, freedom.shape)
    found, is_t = ndtri(shares), freedom < 1e4
    found[is_t] = stdtrit(freedom[is_t], shares[is_t]) / np.sqrt(t_inflation(freedom[is_t]))
    return found
