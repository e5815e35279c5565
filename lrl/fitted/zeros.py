"""Zeros that are not fitted as they stand: those before a launch, and those of a two-part model.

In two parts, a logistic model says whether a target is above 0, and the usual one how large it is
then (Cragg, 1971; Mullahy, 1986).
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted.targets import Numbers, Unscaled
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask

# A series' first zeros came before its launch if chance would bunch them less often than this.
_CHANCE = 0.01
# Fewer zeros than this, or a smaller share, could teach a model of their own too little.
_LEAST, _SHARE = 10, 0.01


def launched(target: Numbers | Unscaled, design: Design, is_whole: Mask | bool = True) -> Mask:
    """Return which rows, in time order, are not zeros that only fill a table up to a launch.

    Those say nothing of what follows, and the leap from them would pass for a slope or a season.
    """
    if not (is_zero := target.are_zero(design.Y[:, 0])).any():
        return ~is_zero  # type: ignore[no-any-return]
    from scipy.special import gammaln

    firsts, n = design.starts[:-1], design.sizes
    places = np.arange(len(is_zero)) - firsts[design.owners]
    run = np.minimum.reduceat(np.where(is_zero, n[design.owners], places), firsts)
    zeros = np.add.reduceat(1 * is_zero, firsts)
    chances = gammaln(zeros + 1) - gammaln(zeros - run + 1) + gammaln(n - run + 1) - gammaln(n + 1)
    return places >= (run * (is_whole & (chances < np.log(_CHANCE))))[design.owners]  # type: ignore[no-any-return]


def are_common(target: Numbers | Unscaled, design: Design) -> bool:
    """Whether many targets are 0."""
    zeros = design.copies @ target.are_zero(design.Y[:, 0])
    return bool(zeros >= max(_LEAST, _SHARE * design.copies.sum()))


def are_too_many(y: Array, design: Design) -> bool:
    """Whether targets are 0 or of several sizes, and 0 more often than Poisson's counts are."""
    if y.min() < 0 or len(np.unique(y)) < 4 or np.count_nonzero(y) < 2 * _LEAST:
        return False
    if np.any(np.abs(y - np.rint(y)) > 1e-6):
        return True
    firsts, exposures = design.starts[:-1], np.exp(design.offsets[:, 0] - design.offsets.max())
    # A group's rows are taken to be drawn from its total, so that few rows show no excess.
    totals, shares = (
        np.add.reduceat(design.copies * own, firsts)[design.owners] for own in (y, exposures)
    )
    chances = (1 - exposures / shares).clip(0) ** np.rint(totals)
    excess, variance = (
        design.copies @ ((y == 0) - chances),
        design.copies @ (chances * (1 - chances)),
    )
    return bool(excess > 3 * np.sqrt(variance) + _LEAST / 2 or np.mean(design.sizes) < 2)


@attrs.frozen
class Presence:
    """How the chance of a target above 0 grows with its exposure, before the features count.

    It is that of a Poisson count, whose score is the row's offset plus `shift`, times `ceiling`.
    """

    ceiling: float = 0.5
    shift: float = 50.0

    @classmethod
    def of(cls, target: Numbers | Unscaled, design: Design) -> Self:
        from scipy.optimize import minimize

        is_present = ~target.are_zero(design.Y[:, 0])
        share = (design.weights @ is_present + 0.5) / (design.weights.sum() + 1)
        if not np.ptp(design.offsets):
            return cls(float(share))
        few = np.random.default_rng(0).permutation(len(is_present))[:20_000]
        offsets, signs = design.offsets[few, 0], np.where(is_present[few], 1.0, -1.0)

        def cost(x: Array) -> float:
            return float(design.weights[few] @ np.logaddexp(0.0, -signs * cls(*x).offsets(offsets)))

        bounds = [(share / 2, 1 - 1e-3), (-10 - offsets.mean(), 10 - offsets.mean())]
        return cls(*minimize(cost, np.array([min(share, 0.99), 0.0]), bounds=bounds).x.tolist())

    def offsets(self, offsets: Array | float) -> Array:
        """Return the log odds of rows that have these offsets in the other part."""
        chances = self.ceiling * -np.expm1(-np.exp(np.clip(offsets + self.shift, -50, 50)))
        return np.log(chances / (1 - chances))  # type: ignore[no-any-return]

    def labelled(self, target: Numbers | Unscaled, design: Design) -> Design:
        """Return the rows with the label 1 where their target is above 0, and else −1."""
        Y = np.where(target.are_zero(design.Y), -1.0, 1.0)
        return attrs.evolve(design, Y=Y, offsets=self.offsets(design.offsets))
