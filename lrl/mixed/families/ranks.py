"""Classes that have an order. They share one score, and thresholds on it part them."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.losses.ordinal import Ordinal
from lrl.mixed.families.labels import Labels, by_class

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_LEAST_GAP, _SETTLED = 1e-3, 0.01


@attrs.frozen
class Ranks(Labels):
    """The family of the `Ordinal` loss. Its decisions are each class's log odds.

    Attributes:
        covariance: That of the thresholds, row by row, about their mean.
    """

    thresholds: tuple[float, ...] = (0.0,)
    covariance: tuple[float, ...] = attrs.field(default=(0.0,), eq=False)
    learned: ClassVar = ("thresholds", "covariance")

    @property
    def needs_loop(self) -> bool:
        return True

    @property
    def working_loss(self) -> Ordinal:
        return Ordinal(self.thresholds)

    @property
    def doubt(self) -> float:
        """The variance of the log of the thresholds' spread, to which effects are in ratio."""
        apart = np.subtract(self.thresholds, np.mean(self.thresholds))
        covariance = np.reshape(self.covariance, (len(apart), -1))
        return float(apart @ covariance @ apart / max(apart @ apart, 1e-12) ** 2)

    def variances(self, intercept: float, variance: float) -> Array:
        """Return those of the thresholds less an intercept, whose variance has the `doubt`."""
        middle, own = np.mean(self.thresholds), self.covariance[:: len(self.thresholds) + 1]
        together = self.doubt * np.subtract(self.thresholds, middle) * (intercept - middle)
        return np.maximum(own + (variance - 2 * together), 0.0)  # type: ignore[no-any-return]

    def started(self, counts: Array) -> "Ranks":
        """Return the family under which a score of 0 gives the classes about these shares."""
        below = np.cumsum(counts + 0.5)
        thresholds = tuple(np.log(below[:-1] / (below[-1] - below[:-1])).tolist())
        return attrs.evolve(self, thresholds=thresholds, covariance=(0.0,) * len(thresholds) ** 2)

    def typical(self, scores: Array) -> Array:
        return 2.0 * np.searchsorted(self.thresholds, scores) - 1

    def refitted(self, left_out: Callable[[], Array]) -> "Ranks":
        """Take half of a scoring step, which allows for the scores to shift and stretch too."""
        y, weights, means, variances, _ = left_out()
        old, classes, rows = np.array(self.thresholds), _classes(y), np.arange(len(y))
        scores = means[:, None] + np.sqrt(variances)[:, None] * _NODES
        ends = np.concatenate([[-np.inf], old, [np.inf]])[[classes, classes + 1], None] - scores
        below, density = (1 + np.tanh(ends / 2)) / 2, (1 - np.tanh(ends / 2) ** 2) / 4
        # The slopes of each row's log likelihood in every threshold, and last in the stretch.
        slopes, chances = np.zeros((len(y), len(old) + 2)), (below[1] - below[0]) @ _WEIGHTS + 1e-12
        slopes[rows, classes], slopes[rows, classes + 1] = (
            [[-1], [1]] * (density @ _WEIGHTS) / chances
        )
        stretch = (density[0] - density[1]) * (scores - means.mean()) @ _WEIGHTS / chances
        slopes = np.column_stack([slopes[:, 1:-1], stretch])
        information = slopes.T * weights @ slopes + 0.05 * np.eye(len(old) + 1)
        # The intercept takes any move of all thresholds, so they are measured from their mean.
        centring = np.eye(len(old)) - 1 / len(old)
        covariance = centring @ np.linalg.inv(information)[:-1, :-1] @ centring
        step, gaps = 0.5 * covariance @ (weights @ slopes[:, :-1]), np.diff(old)
        gaps = (gaps + np.diff(step)).clip(gaps / 2, 2 * gaps).clip(_LEAST_GAP, 50)
        new = np.append(0, gaps.cumsum())
        new += old.mean() - new.mean()
        new = old if np.abs(new - old).max() < _SETTLED else new
        return attrs.evolve(
            self, thresholds=tuple(new.tolist()), covariance=tuple(covariance.ravel().tolist())
        )

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        labels = np.array(self.working_loss.labels)
        each = scores.repeat(len(labels), axis=1)
        logs = -self.tilted(each, noise * variances, labels, 1 / noise, each)[3]
        logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
        odds = logs - np.log(np.maximum(-np.expm1(logs), 1e-16))
        return odds[:, 1:] if len(labels) == 2 else odds  # type: ignore[no-any-return]

    def losses(self, decisions: Array, Y: Array, sets: Indices) -> Array:
        return np.logaddexp(0.0, -by_class(decisions)[np.arange(len(Y)), _classes(Y[:, 0])])


def _classes(labels: Array) -> Indices:
    return (labels.astype(np.int64) + 1) // 2
