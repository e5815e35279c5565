"""The softmax, over a row's classes or over the options of a choice set.

Its site is a block with the curvature diag(λ) − λλᵀ/Σλ, where λ is the probabilities if the scores
are known. The scores of a cavity are taken as independent, as only their differences count.
"""

from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.rows import Design
from lrl.mixed.families import race
from lrl.mixed.families.base import Cavities, Sites
from lrl.mixed.families.labels import Labels
from lrl.mixed.gaussian.whitening import Centring, Whitening


@attrs.frozen
class Softmax(Labels):
    """Exactly one of a row's classes, or of a set's options, has the label +1."""

    def _starts(self, scores: Array, sets: Indices) -> Indices:
        """Return where each run of rivals starts, in rows × responses scores that are flattened."""
        raise NotImplementedError

    def _over_rivals(self, reduce: np.ufunc, values: Array, sets: Indices) -> Array:
        starts = self._starts(values, sets)
        totals = reduce.reduceat(values.ravel(), starts[:-1])
        return totals.repeat(np.diff(starts)).reshape(values.shape)

    def logits(self, scores: Array, sets: Indices) -> Array:
        behind = scores - self._over_rivals(np.maximum, scores, sets)
        # The largest scores are summed separately, or the others' small odds would be rounded away.
        leads = 1.0 * (behind == 0)
        odds = np.exp(behind) * (1 - leads)
        others = sum(self._over_rivals(np.add, own, sets) - own for own in (odds, leads))
        return behind - np.log(np.maximum(others, 1e-300))  # type: ignore[no-any-return]

    def log_chances(self, scores: Array, sets: Indices) -> Array:
        """Return the logarithm of the softmax."""
        behind = scores - self._over_rivals(np.maximum, scores, sets)
        return behind - np.log(self._over_rivals(np.add, np.exp(behind), sets))

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        if not variances.any():
            return scores / noise
        flat = scores.ravel() / noise, np.ravel(variances) / noise, self._starts(scores, sets)
        return np.log(np.maximum(race.chances(race.table(), *flat), 1e-300)).reshape(scores.shape)

    def losses(self, decisions: Array, Y: Array, sets: Indices) -> Array:
        return -(self.log_chances(decisions, sets) * (Y > 0)).sum(axis=1)  # type: ignore[no-any-return]

    def _matched(
        self, rows: Design, cavities: Cavities, guesses: Array, noise: float
    ) -> tuple[Array, Array, Array, Array, Array | None]:
        means, variances, sets = cavities.means.T, cavities.variances.T, rows.sets
        if self.propagates:
            flat = means.ravel(), variances.ravel(), rows.Y.ravel(), self._starts(means, sets)
            slopes, bends, costs = race.matched(race.table(), *flat).reshape(3, *means.shape)
        else:
            logs, won = self.log_chances(means, sets), rows.Y > 0
            slopes, bends, costs = np.exp(logs) - won, np.exp(logs), -logs * won
        shifts = cavities.units[:, None] * variances
        bends = bends / np.maximum(1 - shifts * bends, 0.05) + 1e-10
        return (means - shifts * slopes).T, slopes.T, bends.T, cavities.units * costs.T, None


@attrs.frozen
class Classes(Softmax):
    """A softmax in which each of the K responses is a class.

    The groups' posteriors are kept for each class separately. Adding one number to all K scores
    changes nothing, so they are treated as K − 1 independent scores with K/(K − 1) times the
    block's diagonal, where K counts the classes that are likely in the group. That is exact if
    those are equally likely, and for a group with few rows.
    """

    softmax_over: ClassVar = "classes"

    def _starts(self, scores: Array, sets: Indices) -> Indices:
        return np.arange(0, scores.size + 1, scores.shape[1])

    def _free_share(self, rows: Design, curvature: Array) -> float:
        return 1 - 1 / rows.n_responses

    def _matched(
        self, rows: Design, cavities: Cavities, guesses: Array, noise: float
    ) -> tuple[Array, Array, Array, Array, Array | None]:
        centres, slopes, ties, costs, _ = super()._matched(rows, cavities, guesses, noise)
        diagonal = ties * (1 - ties / ties.sum(axis=0))
        totals = np.add.reduceat(rows.weights * diagonal, rows.starts[:-1], axis=1) + 1e-150
        inverses = (totals**2).sum(axis=0) / totals.sum(axis=0) ** 2
        curvature = diagonal / (1 - np.minimum(inverses, 0.5))[rows.owners]
        return centres, slopes, curvature, costs, ties

    def bends(self, scores: Array, variances: Array, typical: Array) -> tuple[Array, Array]:
        """Return those of each class against the rest, given its log odds as its score."""
        scale = 1 / (1 - 1 / len(scores))
        slopes, curvature = super().bends(scores, variances, typical)
        return slopes, scale * curvature

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        found = super().decisions(scores, variances, sets, noise)
        return found - found.mean(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def probabilities(self, decisions: Array, sets: Indices) -> Array:
        return np.exp(self.log_chances(decisions, sets))

    def independent(self, tasks: Design, mean: Array) -> Design:
        scores = tasks.offsets + tasks.Z @ mean.T
        return attrs.evolve(tasks, offsets=tasks.offsets + self.logits(scores, tasks.sets) - scores)


@attrs.frozen
class Options(Softmax):
    """Each row is an option, and there is one response. The rows of a set are adjacent."""

    softmax_over: ClassVar = "options"

    def _starts(self, scores: Array, sets: Indices) -> Indices:
        return np.append(np.flatnonzero(np.diff(sets, prepend=-1)), len(sets))

    def _free_share(self, rows: Design, curvature: Array) -> Array:
        return 1 - Centring(curvature[0], rows.sets).shares

    def whitening(self, rows: Design, sites: Sites) -> Whitening:
        return Centring(rows.weights * sites.curvature[0], rows.sets)

    def compared(self, Z: Matrix, scores: Array, sets: Indices) -> Matrix:
        """Return each option's difference from its set's likely ones."""
        return Centring(np.exp(self.log_chances(scores, sets))[:, 0] + 1e-6, sets).compared(Z)

    def independent(self, tasks: Design, mean: Array) -> Design:
        """Return a row for each set: the chosen option less the weighted mean of the others."""
        sets, chosen = tasks.sets, tasks.Y[:, 0] > 0
        scores = tasks.offsets + tasks.Z @ mean[:, None]
        others = np.exp(self.log_chances(np.where(chosen[:, None], -np.inf, scores), sets))[:, 0]
        Z = np.add.reduceat((chosen - others)[:, None] * tasks.Z, np.flatnonzero(tasks.copies))
        return Design(
            X=Z,
            Y=tasks.Y[chosen],
            weights=tasks.weights[chosen],
            starts=np.append(0, tasks.counts.cumsum()),
            offsets=self.logits(scores, sets)[chosen] - Z @ mean[:, None],
        )
