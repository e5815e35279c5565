"""What every predictive distribution offers, and those of classes and of two parts."""

from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.draws import Errors, Sampler
from lrl.mixed.families import Labels
from lrl.mixed.model import Model, Query
from lrl.mixed.prediction import Prediction, predict

# The standard deviation of the normal distribution that is most like the logistic.
_LOGISTIC = 1.7


@attrs.frozen(eq=False)
class Posterior:
    """Some rows, and what a model has found of their scores."""

    model: Model
    query: Query
    found: Prediction

    @classmethod
    def of(cls, model: Model, query: Query, with_variances: bool = True) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(model, query, predict(model, query, with_variances))

    def errors(self, more: Array | float = 0.0) -> Sampler:
        """Return joint draws of variance 1. Each row has so much `more` variance of its own."""
        variances = (self.found.variances / self.found.stretch)[:, 0] + more
        return Errors.of(self.model, self.query, variances).draw


class Distribution:
    """That of each of some rows' targets, in the target's own units."""

    @property
    def means(self) -> Array:
        raise NotImplementedError

    @property
    def deviations(self) -> Array:
        raise NotImplementedError

    def quantiles(self, shares: Array | float) -> Array:
        """Return the least value that each target stays within, with its share of probability."""
        raise NotImplementedError

    def sampler(self) -> Sampler:
        """Return the function that draws all the targets together."""
        raise NotImplementedError

    def ends(self, level: float) -> tuple[Array, Array]:
        """Return the lower and the upper ends of central intervals."""
        return self.quantiles((1 - level) / 2), self.quantiles((1 + level) / 2)


@attrs.frozen(eq=False)
class Ranked(Distribution):
    """Classes that have an order, as any two do. Class k has the value values[k]."""

    posterior: Posterior
    values: Array

    @cached_property
    def chances(self) -> Array:
        """Each row's probability of each class."""
        family = self.posterior.model.predictor.family
        assert isinstance(family, Labels)
        return family.probabilities(self.posterior.found.decisions, self.posterior.query.sets)

    @property
    def means(self) -> Array:
        return self.chances @ self.values

    def quantiles(self, shares: Array | float) -> Array:
        return self.values[np.sum(shares > self.chances.cumsum(axis=1)[:, :-1].T, axis=0)]  # type: ignore[no-any-return]

    def sampler(self) -> Sampler:
        from scipy.special import ndtri

        variances = self.posterior.found.variances + 1e-12
        errors, thresholds = (
            self.posterior.errors(1e-12),
            ndtri(self.chances.cumsum(axis=1).clip(0, 1)),
        )

        def draw(rng: np.random.Generator, count: int) -> Array:
            # The thresholds are those under which normal noise gives each class its probability.
            felt = np.sqrt(variances) * errors(rng, count)
            felt = (felt + _LOGISTIC * rng.standard_normal(felt.shape)) / np.sqrt(
                variances + _LOGISTIC**2
            )
            return self.values[sum(1 * (felt > own[:, None]) for own in thresholds.T[:-1])]  # type: ignore[no-any-return]

        return draw


@attrs.frozen(eq=False)
class TwoParts(Distribution):
    """A target that is 0 or else has a size. `presence` says which, or is known to be 0 or 1."""

    size: Distribution
    presence: Ranked | Array

    @cached_property
    def _chances(self) -> Array:
        return self.presence.means if isinstance(self.presence, Ranked) else self.presence

    @property
    def means(self) -> Array:
        return self._chances * self.size.means

    @property
    def deviations(self) -> Array:
        apart = np.sqrt(np.maximum(1 - self._chances, 0.0)) * self.size.means
        return np.sqrt(self._chances) * np.hypot(self.size.deviations, apart)

    def quantiles(self, shares: Array | float) -> Array:
        own = 1 - (1 - shares) / np.maximum(self._chances, 1e-300)
        return np.where(own > 0, self.size.quantiles(np.where(own > 0, own, 0.5)), 0.0)

    def sampler(self) -> Sampler:
        size, presence = self.size.sampler(), self.presence
        if not isinstance(presence, Ranked):
            return lambda rng, count: size(rng, count) * presence[:, None]
        is_present = presence.sampler()
        return lambda rng, count: size(rng, count) * is_present(rng, count)
