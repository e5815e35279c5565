"""Targets that follow Student's t on the scale on which they were fitted."""

from functools import cache, cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted.distributions.base import Distribution, Posterior
from lrl.fitted.missing import Moves
from lrl.fitted.numbers import Numbers
from lrl.mixed.draws import Sampler
from lrl.mixed.families.linked import log_mean, reach
from lrl.mixed.gaussian.scales import student
from lrl.mixed.prediction import UNTAMED

# On a curved scale Student's t would have no mean, so an error counts as at most this.
_FURTHEST = 10.0
# The standard normal, as a trapezoid rule, which a floor's kink disturbs less than Gauss's.
_NODES = np.linspace(-4.5, 4.5, 25)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_INVERSE_FREEDOMS = np.linspace(1e-5, 1, 101)


@cache
def _student_nodes() -> Array:
    from scipy.special import ndtr

    nodes = [student(share, 1 / _INVERSE_FREEDOMS) for share in ndtr(_NODES)]
    return np.clip(nodes, -_FURTHEST, _FURTHEST)


@attrs.frozen(eq=False)
class Scaled(Distribution):
    """A mean leaves out what is not `Prediction.tamed`, and a floor at 0. So that it is the mean of
    the draws too, each row's distribution is multiplied by a factor, which is usually near 1.

    Attributes:
        missing: The variance that each row's missing cells add.
    """

    target: Numbers
    posterior: Posterior
    missing: Array

    @classmethod
    def of(cls, target: Numbers, posterior: Posterior, moves: Moves | None) -> Self:
        missing = np.zeros(len(posterior.found.scores))
        if moves:
            missing[moves.rows] = np.mean(moves.changes**2, axis=0)
        return cls(target, posterior, missing)

    @cached_property
    def _centres(self) -> Array:
        return self.target.center + self.target.scale * self.posterior.found.scores[:, 0]

    @cached_property
    def _spreads(self) -> tuple[Array, Array]:
        """The errors' standard deviations on the scale, and the part that counts in the means."""
        found, noise = self.posterior.found, self.posterior.model.noise
        whole, tamed = (
            self.target.scale * np.sqrt(np.where(np.isnan(v), noise, v)[:, 0] + self.missing)
            for v in (found.variances, found.tamed)
        )
        is_log = self.target.kind == "log"
        return np.minimum(whole, np.sqrt(tamed**2 + UNTAMED)) if is_log else whole, tamed

    @property
    def _power(self) -> int:
        return 1 + (self.target.kind == "root")

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The means and the standard deviations, for a series' size of 1."""
        target, means, (deviations, tamed) = self.target, self._centres, self._spreads
        if target.kind == "log":
            top = np.log(target.largest)
            excess = log_mean(means, deviations, top, 2) - 2 * log_mean(means, deviations, top)
            means = np.exp(log_mean(means, tamed, top))
            return means, means * np.sqrt(np.expm1(excess).clip(0))
        means = np.maximum(means, 0.0) if target.never_negative else means
        if target.kind == "root":
            sign = 1.0 if target.never_negative else np.tanh(means / (tamed + 1e-300))
            deviations = deviations * np.sqrt(4 * means**2 + 2 * deviations**2)
            means = means * np.abs(means) + sign * tamed**2
        return means, deviations

    @cached_property
    def _is_doubted(self) -> bool:
        """Whether any series has no rows to show its size."""
        return bool(np.count_nonzero(self.posterior.found.doubts))

    def _size_moment(self, power: int) -> Array | float:
        """Return that of a series' size, over its median."""
        if not self._is_doubted:
            return 1.0
        return np.exp(
            log_mean(0 * self._centres, self._power * self.posterior.found.doubts, 0.0, power)
        )

    @cached_property
    def means(self) -> Array:
        sizes = self.posterior.found.sizes**self._power
        return self._moments[0] * self._size_moment(1) * sizes

    @property
    def deviations(self) -> Array:
        (means, deviations), first, second = self._moments, *map(self._size_moment, (1, 2))
        doubt = np.sqrt(np.maximum(second - first**2, 0.0)) * means
        return (
            np.hypot(np.sqrt(second) * deviations, doubt) * self.posterior.found.sizes**self._power
        )

    def _values(self, errors: Array) -> Array:
        """Return the targets that have these standardised errors, whose last axis is the rows."""
        kind = self.target.kind
        moves = self._spreads[0] * (
            errors.clip(-_FURTHEST, _FURTHEST) if self.target.is_curved else errors
        )
        if kind == "log":
            return np.exp(
                self._centres + np.minimum(moves, reach(self._centres, np.log(self.target.largest)))
            )
        u = np.maximum(self._centres + moves, 0.0 if self.target.never_negative else -np.inf)
        return u * np.abs(u) if kind == "root" else u

    @cached_property
    def _factors(self) -> Array | float:
        sizes = self.posterior.found.sizes**self._power
        if not (self.target.never_negative or self.target.kind == "log"):
            return sizes
        inverses = 1 / self.posterior.found.freedom[:, 0]
        places = np.rint(
            np.interp(inverses, _INVERSE_FREEDOMS, range(len(_INVERSE_FREEDOMS)))
        ).astype(np.int64)
        pieces = np.array_split(np.arange(len(_NODES)), min(len(places) // 2**12 + 1, len(_NODES)))
        means = sum(
            _WEIGHTS[own] @ self._values(_student_nodes()[own][:, places]) for own in pieces
        )
        return sizes * self._moments[0] / np.maximum(means, 1e-300)  # type: ignore[no-any-return]

    def quantiles(self, shares: Array | float) -> Array:
        found = self.posterior.found
        values = self._values(student(shares, found.freedom[:, 0]))
        if self._is_doubted:
            # The logarithms of two independent factors are taken as normal.
            middles = self._values(0 * values)
            sized = self._power * found.doubts * student(shares, np.full(len(values), np.inf))
            own = np.log(np.where(values * middles > 0, values / (middles + 1e-300), 1.0))
            sized *= np.sign(values)
            values = values * np.exp(np.sign(sized) * np.hypot(own, sized) - own)
        return self._factors * values

    def sampler(self) -> Sampler:
        errors, doubts = self.posterior.errors(self.missing), self.posterior.found.doubts
        owners = self.posterior.query.owners

        def draw(rng: np.random.Generator, count: int) -> Array:
            values = self._factors * self._values(errors(rng, count).T)
            if self._is_doubted:
                logs = (
                    self._power * doubts * rng.standard_normal((count, owners.max() + 1))[:, owners]
                )
                values *= np.exp(np.minimum(logs, reach(np.zeros(1), 0.0)))
            return values.T

        return draw
