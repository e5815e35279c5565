"""Targets under a link: the family's distribution, averaged over a normal score."""

from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.fitted.distributions.base import Distribution, Posterior
from lrl.fitted.missing import Moves
from lrl.mixed.draws import Sampler
from lrl.mixed.families import Linked
from lrl.mixed.families.linked import LARGEST_SCORE, log_mean, reach

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(14)
# Gauss and Hermite's three do where the noise is much wider than the score.
_FEW_NODES, _FEW_WEIGHTS = np.array([[-(3**0.5), 0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]])[:, :, None]
# The scores that matter to a probability lie within so many of their own standard deviations of
# their mean, and within so many of the noise's of the target.
_OF_SCORE, _OF_NOISE = 4.5, 5.5
_MOST_STEPS, _PIECE = 80, 2**14


@attrs.frozen(eq=False)
class Averaged(Distribution):
    """With missing cells, a row's score is an even mixture of normals that `shifts` has moved."""

    family: Linked
    posterior: Posterior
    shifts: Moves | None
    trials: Array

    @classmethod
    def of(
        cls, family: Linked, posterior: Posterior, shifts: Moves | None, trials: Array | None
    ) -> Self:
        return cls(
            family,
            posterior,
            shifts,
            np.ones(len(posterior.found.scores)) if trials is None else trials,
        )

    @cached_property
    def _variances(self) -> Array:
        return np.nan_to_num(self.posterior.found.variances[:, 0]) + self.family.scatter

    def _moments(self, of_scores: Array) -> tuple[Array, Array]:
        noise, decisions = self.posterior.model.noise, self.posterior.found.decisions[:, 0]
        means, variances = self.family.moments(decisions, of_scores, noise, self.trials)
        if self.shifts:
            rows = self.shifts.rows
            given = of_scores[rows], noise, self.trials[rows]
            parts = np.array(
                [self.family.moments(decisions[rows] + own, *given) for own in self.shifts.changes]
            )
            means[rows], variances[rows] = parts.mean(axis=0)
            variances[rows] += parts[:, 0].var(axis=0)
        return means, variances

    @cached_property
    def means(self) -> Array:
        return self._moments(self._variances)[0]

    @property
    def deviations(self) -> Array:
        variances = self._variances
        if self.family.has_log_link:
            # A score that is held under its limit varies as a normal one of less variance does.
            held = self._scores[0], self._scores[1], self._scores[2]
            variances = np.maximum(log_mean(*held, 2) - 2 * log_mean(*held), 0.0)
        return np.sqrt(self._moments(variances)[1])

    @cached_property
    def _scores(self) -> Array:
        """Four rows: the scores' means, deviations and upper limits, and their noise's width."""
        ceilings, decisions = self.posterior.query.ceilings, self.posterior.found.decisions
        centres = self.family.centres(decisions, self._variances[:, None], ceilings)
        tops = centres + (reach(centres, ceilings) if self.family.has_log_link else np.inf)
        widths = self._places(np.arange(len(tops)), self.trials * self.family.means(centres[:, 0]))[
            1
        ]
        return np.array(
            [centres[:, 0], np.sqrt(self._variances) + 1e-9, tops[:, 0], np.minimum(widths, 1.5)]
        )

    def _places(self, rows: Indices, y: Array) -> tuple[Array, Array]:
        """Return the scores at which these rows' targets pass y, and their noise's width there."""
        family, trials = self.family, self.trials[rows]
        scores = family.link((y + family.is_whole / 2) / trials)
        slopes = trials * (family.means(scores + 0.01) - family.means(scores - 0.01)) / 0.02
        spreads = np.sqrt(family.spread(scores, self.posterior.model.noise, trials))
        return scores, np.where(
            np.abs(scores) < LARGEST_SCORE - 1, spreads / np.maximum(slopes, 1e-300), 1e3
        )

    def _cdf(self, rows: Indices, y: Array) -> Array:
        found = self._cdf_at(rows, y, np.zeros(len(rows)))
        if self.shifts:
            _, own, places = np.intersect1d(rows, self.shifts.rows, True, True)
            parts = [
                self._cdf_at(rows[own], y[own], shift[places]) for shift in self.shifts.changes
            ]
            found[own] = np.mean(parts, axis=0)
        return found

    def _cdf_at(self, rows: Indices, y: Array, shifts: Array) -> Array:
        found, (centres, deviations, tops, widths) = np.empty(len(rows)), self._scores[:, rows]
        is_narrow = deviations < widths / 2
        for own in (np.flatnonzero(mask) for mask in (is_narrow, ~is_narrow) if mask.any()):
            nodes, weights = _FEW_NODES, _FEW_WEIGHTS
            if not is_narrow[own[0]]:
                places, spans = self._places(rows[own], y[own])
                window = places + np.outer([-_OF_NOISE, _OF_NOISE], spans) - (centres + shifts)[own]
                nodes, weights = _within(*(window / deviations[own]).clip(-_OF_SCORE, _OF_SCORE))
            scores = np.minimum(centres[own] + deviations[own] * nodes, tops[own]) + shifts[own]
            given = (
                scores.clip(-LARGEST_SCORE, LARGEST_SCORE),
                self.posterior.model.noise,
                self.trials[rows[own]],
            )
            found[own] = np.sum(weights * self.family.cdf(y[own], *given), axis=0)
        return found

    def quantiles(self, shares: Array | float) -> Array:
        rows, shares = np.arange(len(self.trials)), np.broadcast_to(shares, self.trials.shape)
        pieces = np.array_split(rows, len(rows) // _PIECE + 1)
        return np.concatenate([self._solved(own, shares[own]) for own in pieces])

    def _solved(self, rows: Indices, shares: Array) -> Array:
        """Use the secant method within a bracket. Probits are nearly a line in the score."""
        from scipy.special import ndtri

        family, trials, wanted = self.family, self.trials[rows], ndtri(shares)
        is_whole, found, left = family.is_whole, np.zeros(len(rows)), np.arange(len(rows))
        low, high = np.outer(family.ends, trials) - [[is_whole], [0]]
        centres, deviations, _, widths = self._scores[:, rows]
        rates = np.hypot(deviations, widths)
        aims, last = centres + wanted * rates, np.full((2, len(rows)), np.nan)
        if family.may_be_zero and not is_whole:
            left = np.flatnonzero(self._cdf(rows, found) < shares)
        for step in range(_MOST_STEPS):
            below, above, n = low[left], high[left], trials[left]
            y = n * family.means(aims[left].clip(-LARGEST_SCORE, LARGEST_SCORE))
            # Halving the bracket is slower, but always gets there.
            is_lost = ~((below <= y - is_whole) & (y <= above)) if step < 8 else step % 2 == 0
            is_lost &= (step >= 8) | (not is_whole)
            middles = n * family.means(
                (family.link((below + is_whole) / n) + family.link(above / n)) / 2
            )
            y = np.where(is_lost, middles, y)
            y = np.clip(np.rint(y), below + 1, above - 1) if is_whole else y
            probits, places = (
                ndtri(self._cdf(rows[left], y).clip(1e-15, 1 - 1e-15)),
                self._places(rows[left], y)[0],
            )
            errors = wanted[left] - probits
            low[left], high[left] = np.where(errors > 0, [y, above], [below, y])
            with np.errstate(divide="ignore", invalid="ignore"):
                secants = np.abs((places - last[0, left]) / (probits - last[1, left]))
            rates[left] = np.where(
                np.isnan(secants), rates[left], secants.clip(rates[left] / 4, 4 * rates[left])
            )
            aims[left], last[:, left] = places + errors.clip(-4, 4) * rates[left], (places, probits)
            found[left] = high[left] if is_whole else y
            is_open = high[left] - low[left] > is_whole + 1e-12 * np.abs(y)
            if not len(left := left[is_open & (is_whole | (np.abs(errors) > 1e-5))]):
                break
        return found

    def sampler(self) -> Sampler:
        errors, (centres, deviations, tops) = (
            self.posterior.errors(self.family.scatter),
            self._scores[:3, :, None],
        )

        def draw(rng: np.random.Generator, count: int) -> Array:
            scores = np.minimum(centres + deviations * errors(rng, count), tops)
            if self.shifts:
                changes = self.shifts.changes.T
                picked = rng.integers(changes.shape[1], size=(len(changes), count))
                scores[self.shifts.rows] += np.take_along_axis(changes, picked, axis=1)
            scores = scores.clip(-LARGEST_SCORE, LARGEST_SCORE)
            return self.family.draw(rng, scores, self.posterior.model.noise, self.trials[:, None])

        return draw


def _within(low: Array, high: Array) -> tuple[Array, Array]:
    """Return a rule for the standard normal, for a function that changes only in these windows."""
    from scipy.special import ndtr

    nodes, below, above = (
        (low + high) / 2 + np.outer(_NODES, high - low) / 2,
        ndtr(low),
        ndtr(-high),
    )
    weights = _WEIGHTS[:, None] * np.exp(-(nodes**2) / 2)
    weights *= (1 - below - above) / weights.sum(axis=0)
    return np.vstack([nodes, low - 0.5, high + 0.5]), np.vstack([weights, below, above])
