"""The sizes that series are divided by, so that small and large ones share effects and seasons."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.rows import Design

_RIDGES = np.geomspace(1e-2, 1e8, 31)


@attrs.frozen(eq=False)
class Sizes:
    """A series' size is the mean of its absolute targets. With no rows, its description tells it.

    Attributes:
        least: The least of the fit's sizes above 0. A series that has been 0 throughout gets it.
        features: Those that describe a series.
        coef: Their effects on the logarithm of its size, and then the intercept.
        doubt: The standard deviation of that logarithm, given them.
    """

    least: float
    largest: float
    features: Indices
    coef: Array
    doubt: float

    @classmethod
    def of(cls, design: Design, features: Indices) -> Self:
        """Fit the ridge regression that best predicts each series from the others."""
        sizes = design.mean_sizes
        if len(live := np.flatnonzero(sizes)) < 2:
            size = float(sizes.max()) or 1.0
            return cls(size, size, features[:0], np.log([size]), 0.0)
        X, y = dense(design.X[design.starts[live]][:, features]), np.log(sizes[live])
        U, roots, V = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        kept, along = roots**2 / (roots**2 + _RIDGES[:, None]), (y - y.mean()) @ U
        errors = (y - y.mean() - (kept * along) @ U.T) / (1 - 1 / len(y) - kept @ U.T**2)
        best = np.argmin(squares := np.mean(errors**2, axis=1))
        slopes = (roots / (roots**2 + _RIDGES[best]) * along) @ V
        coef = np.append(slopes, y.mean() - X.mean(axis=0) @ slopes)
        return cls(sizes[live].min(), sizes.max(), features, coef, np.sqrt(squares[best]))

    def seen(self, sums: Array, weights: Array) -> Array:
        """Return those of series with these weighted sums of |y|."""
        return np.where(sums > 0, sums / np.maximum(weights, 1e-300), self.least)

    def expected(self, X: Matrix) -> Array:
        """Return the median for each of these rows, if its series has none."""
        logs = X[:, self.features] @ self.coef[:-1] + self.coef[-1]
        return np.exp(logs.clip(np.log(self.least), np.log(self.largest)))  # type: ignore[no-any-return]
