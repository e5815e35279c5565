"""The softmax, over a row's classes or over the options of a choice set.

Given its rivals' scores, each class or option is a logistic regression against the rest, with the
log of their summed odds as an offset. So the logistic loss and every solver serve it.
"""

from typing import ClassVar

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design import Design
from lrl.mixed.families.base import NO_SETS, Family
from lrl.mixed.posterior import scaled_rows
from lrl.mixed.time.drift import Whitening


@attrs.frozen
class Softmax(Family):
    """Exactly one of each set of rivals has the label +1."""

    def _totals(self, values: Array, sets: Indices) -> Array:
        """Return, for each of rows × heads values, the sum over it and its rivals."""
        raise NotImplementedError

    def _largest(self, values: Array, sets: Indices) -> Array:
        raise NotImplementedError

    def logits(self, scores: Array, sets: Indices) -> Array:
        behind = scores - self._largest(scores, sets)
        # The leaders are counted apart, or their rivals' small odds would be lost in rounding.
        leads = 1.0 * (behind == 0)
        odds = np.exp(behind) * (1 - leads)
        rivals = (self._totals(odds, sets) - odds) + (self._totals(leads, sets) - leads)
        return behind - np.log(np.maximum(rivals, 1e-300))  # type: ignore[no-any-return]

    def chances(self, scores: Array, sets: Indices) -> Array:
        """Return the probability of each class or option."""
        odds = np.exp(scores - self._largest(scores, sets))
        return odds / self._totals(odds, sets)

    def losses(self, scores: Array, Y: Array, sets: Indices, *, working: bool = False) -> Array:
        behind = scores - self._largest(scores, sets)
        surprises = np.log(self._totals(np.exp(behind), sets)) - behind
        return (surprises * (Y > 0)).sum(axis=1)  # type: ignore[no-any-return]


@attrs.frozen
class Classes(Softmax):
    """Each of K heads is a class.

    The groups' posteriors are kept head by head. Adding one number to all K scores changes nothing,
    so they are treated as K − 1 independent ones with K/(K − 1) times the curvature. That is exact
    for equally likely classes, and for a group with few rows.
    """

    rivals: ClassVar = "classes"

    def _totals(self, values: Array, sets: Indices) -> Array:
        return values.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _largest(self, values: Array, sets: Indices) -> Array:
        return values.max(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def free_share(self, heads: int) -> float:
        return 1 - 1 / heads

    def stiffness(self, scores: Array) -> Array:
        """Return K/(K − 1) for each row, where K counts only the classes that compete in it."""
        chances = self.chances(scores, NO_SETS)
        bends = np.maximum(chances * (1 - chances), 1e-100)
        concentration = (bends**2).sum(axis=1) / bends.sum(axis=1) ** 2
        return 1 / (1 - np.minimum(concentration, 0.5))  # type: ignore[no-any-return]

    def moderated(self, scores: Array, variances: Array) -> Array:
        """Shrink all of a row's scores alike, by the doubt about its likely classes."""
        chances = self.chances(scores, NO_SETS)
        doubt = (chances * np.nan_to_num(variances)).sum(axis=1, keepdims=True)
        return super().moderated(scores - scores.mean(axis=1, keepdims=True), doubt)

    def independent(self, tasks: Design, mean: Array) -> Design:
        scores = tasks.offsets + tasks.Z @ mean.T
        return attrs.evolve(tasks, offsets=tasks.offsets + self.logits(scores, tasks.sets) - scores)


@attrs.frozen
class Options(Softmax):
    """Each row is an option, and there is one head.

    A set's curvature is diag(p) − ppᵀ. So its rows count as least squares with the weights p, once
    their mean under p is taken off.
    """

    rivals: ClassVar = "options"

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
        return Centring(scales, roots=np.sqrt(information), shares=shares, sets=sets)

    def independent(self, tasks: Design, mean: Array) -> Design:
        """Return a row for each set: the chosen option less the mean of its rivals."""
        sets, chosen = tasks.sets, tasks.Y[:, 0] > 0
        scores = tasks.offsets + tasks.Z @ mean[:, None]
        others = self.chances(np.where(chosen[:, None], -np.inf, scores), sets)[:, 0]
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
