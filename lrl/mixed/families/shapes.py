"""The standard distributions of a continuous target, each given by its mean and its variance."""

from typing import Protocol

import numpy as np

from lrl.core.arrays import Array


class Shape(Protocol):
    def cdf(self, y: Array, means: Array, variances: Array) -> Array: ...

    def draw(self, rng: np.random.Generator, means: Array, variances: Array) -> Array: ...


class Normal:
    def cdf(self, y: Array, means: Array, variances: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - means) / np.sqrt(variances))

    def draw(self, rng: np.random.Generator, means: Array, variances: Array) -> Array:
        return rng.normal(means, np.sqrt(variances))


class Gamma:
    def cdf(self, y: Array, means: Array, variances: Array) -> Array:
        from scipy.special import gammainc

        return gammainc(means**2 / variances, y * means / variances)

    def draw(self, rng: np.random.Generator, means: Array, variances: Array) -> Array:
        return rng.gamma(means**2 / variances, variances / means)


class InverseGaussian:
    def cdf(self, y: Array, means: Array, variances: Array) -> Array:
        from scipy.stats import invgauss

        return np.asarray(invgauss.cdf(y, variances / means**2, scale=means**3 / variances))

    def draw(self, rng: np.random.Generator, means: Array, variances: Array) -> Array:
        return rng.wald(means, means**3 / variances)


class Beta:
    def cdf(self, y: Array, means: Array, variances: Array) -> Array:
        from scipy.special import betainc

        return betainc(*self._counts(means, variances), y)  # type: ignore[return-value]

    def draw(self, rng: np.random.Generator, means: Array, variances: Array) -> Array:
        return rng.beta(*self._counts(means, variances))

    def _counts(self, means: Array, variances: Array) -> tuple[Array, Array]:
        means = means.clip(1e-12, 1 - 1e-12)
        total = np.maximum(means * (1 - means) / variances - 1, 1e-3)
        return total * means, total * (1 - means)
