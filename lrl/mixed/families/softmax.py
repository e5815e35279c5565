"""The softmax, over a row's classes or over the options of a choice set.

Given the other scores, each class or option is a logistic regression against the rest, with minus
the log-sum-exp of those scores as an offset. So the logistic loss and any solver can fit it.
"""

from typing import ClassVar

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.rows import Design
from lrl.mixed.families.base import NO_SETS, Family
from lrl.mixed.gaussian.statistics import scaled_rows
from lrl.mixed.time.drift import Whitening


@attrs.frozen
class Softmax(Family):
    """Exactly one of a row's classes, or of a set's options, has the label +1."""

    def _totals(self, values: Array, sets: Indices) -> Array:
        """Return, for each of rows × responses values, the sum over all that it competes with."""
        raise NotImplementedError

    def _largest(self, values: Array, sets: Indices) -> Array:
        raise NotImplementedError

    def logits(self, scores: Array, sets: Indices) -> Array:
        behind = scores - self._largest(scores, sets)
        # The largest scores are summed separately, or the others' small odds would be rounded away.
        leads = 1.0 * (behind == 0)
        odds = np.exp(behind) * (1 - leads)
        others = (self._totals(odds, sets) - odds) + (self._totals(leads, sets) - leads)
        return behind - np.log(np.maximum(others, 1e-300))  # type: ignore[no-any-return]

    def probabilities(self, scores: Array, sets: Indices) -> Array:
        """Return the probability of each class or option."""
        odds = np.exp(scores - self._largest(scores, sets))
        return odds / self._totals(odds, sets)

    def losses(self, scores: Array, Y: Array, sets: Indices, *, working: bool = False) -> Array:
        behind = scores - self._largest(scores, sets)
        losses = np.log(self._totals(np.exp(behind), sets)) - behind
        return (losses * (Y > 0)).sum(axis=1)  # type: ignore[no-any-return]


@attrs.frozen
class Classes(Softmax):
    """A softmax in which each of the K responses is a class.

    The groups' posteriors are kept for each class separately. Adding one number to all K scores
    changes nothing, so they are treated as K − 1 independent scores with K/(K − 1) times the
    curvature. That is exact for equally likely classes, and for a group with few rows.
    """

    softmax_over: ClassVar = "classes"

    def _totals(self, values: Array, sets: Indices) -> Array:
        return values.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _largest(self, values: Array, sets: Indices) -> Array:
        return values.max(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def free_share(self, n_responses: int) -> float:
        return 1 - 1 / n_responses

    def curvature_scale(self, scores: Array) -> Array:
        """Return K/(K − 1) for each row, where K is its effective number of plausible classes."""
        probabilities = self.probabilities(scores, NO_SETS)
        curvatures = np.maximum(probabilities * (1 - probabilities), 1e-100)
        concentration = (curvatures**2).sum(axis=1) / curvatures.sum(axis=1) ** 2
        return 1 / (1 - np.minimum(concentration, 0.5))  # type: ignore[no-any-return]

    def moderated(self, scores: Array, variances: Array) -> Array:
        """Shrink all of a row's scores alike, by their variance averaged under the softmax."""
        probabilities = self.probabilities(scores, NO_SETS)
        variance = (probabilities * np.nan_to_num(variances)).sum(axis=1, keepdims=True)
        return super().moderated(scores - scores.mean(axis=1, keepdims=True), variance)

    def independent(self, tasks: Design, mean: Array) -> Design:
        scores = tasks.offsets + tasks.Z @ mean.T
        return attrs.evolve(tasks, offsets=tasks.offsets + self.logits(scores, tasks.sets) - scores)


@attrs.frozen
class Options(Softmax):
    """Each row is an option, and there is one response.

    A set's curvature is diag(p) − ppᵀ. So its rows count as least squares with the weights p, once
    their mean under p is taken off.
    """

    softmax_over: ClassVar = "options"

    @property
    def moderates(self) -> bool:
        return False

    def _totals(self, values: Array, sets: Indices) -> Array:
        return np.bincount(sets, values[:, 0])[sets, None]  # type: ignore[return-value]

    def _largest(self, values: Array, sets: Indices) -> Array:
        largest = np.full(sets.max() + 1, -np.inf)
        np.maximum.at(largest, sets, values[:, 0])
        return largest[sets, None]

    def moderated(self, scores: Array, variances: Array) -> Array:
        return scores

    def curvature(self, scores: Array, y: Array, smoothing: float) -> Array:
        """Return p, from the logits."""
        return np.maximum(np.exp(-np.logaddexp(0.0, -scores)), 1e-10)

    def whitening(self, design: Design, information: Array) -> Whitening:
        sets = design.sets
        shares = information / np.bincount(sets, information)[sets]
        scales = np.sqrt(information * np.maximum(1 - shares, 1e-10))
        return Centring(scales=scales, roots=np.sqrt(information), shares=shares, sets=sets)

    def independent(self, tasks: Design, mean: Array) -> Design:
        """Return a row for each set: the chosen option less the weighted mean of the others."""
        sets, chosen = tasks.sets, tasks.Y[:, 0] > 0
        scores = tasks.offsets + tasks.Z @ mean[:, None]
        others = self.probabilities(np.where(chosen[:, None], -np.inf, scores), sets)[:, 0]
        Z = np.add.reduceat((chosen - others)[:, None] * tasks.Z, np.flatnonzero(tasks.copies))
        return Design(
            X=Z,
            Y=tasks.Y[chosen],
            weights=tasks.weights[chosen],
            starts=np.append(0, tasks.counts.cumsum()),
            offsets=self.logits(scores, sets)[chosen] - Z @ mean[:, None],
        )


@attrs.frozen(eq=False, kw_only=True)
class Centring(Whitening):
    """The W that takes each set's mean under `shares` off its rows, and then scales by `roots`."""

    roots: Array
    shares: Array
    sets: Indices

    def _sums(self, weights: Array, M: Matrix) -> Matrix:
        summing: Matrix = sparse.csc_array((weights, self.sets, np.arange(len(weights) + 1)))
        return (summing.tocsr() @ M)[self.sets]

    def __matmul__(self, M: Matrix) -> Matrix:
        return scaled_rows(M - self._sums(self.shares, M), self.roots)

    def transposed_times(self, U: Array) -> Matrix:
        return self.roots[:, None] * U - self.shares[:, None] * self._sums(self.roots, U)
