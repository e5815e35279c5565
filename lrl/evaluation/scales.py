"""How far a series moves in a step, as far as its past tells. The lagged baselines divide by it."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.evaluation.history import History, Pasts

# What a series' size suggests counts as much as this many of its own steps.
_PRIOR_STEPS = 2


@attrs.frozen
class Scales:
    """Across series, the mean absolute step is about `factor` · size ** `power`.

    A history's first column has each period's mean, and its second how far its rows scatter about
    that. The scatter adds to sizes and steps, or rows that cancel out would seem not to move.

    Attributes:
        window: The number of latest periods that count.
        least: It stands in for the size of a series that has had only zeros.
        level: The median of the series' means, which is the guess for a series with no past.
        spread: The scale of such a series.
    """

    window: int
    factor: float
    power: float
    least: float
    level: float
    spread: float

    @classmethod
    def of(cls, history: History, window: int) -> Self:
        pasts = Pasts.whole(history, np.unique(history.keys.real).astype(np.int64))
        sizes, steps = _sizes_and_steps(pasts, window)
        levels, moves = history.means(pasts.first, pasts.end)[:, 0], steps > 1e-9 * sizes
        least = float(np.quantile(sizes[sizes > 0], 0.1)) if sizes.any() else 1.0
        factor, power = 1.0, 1.0
        if moves.any():
            x, y = np.log(sizes[moves]), np.log(steps[moves])
            if x.var() > 1e-6:
                power = float(np.clip(np.mean((x - x.mean()) * y) / x.var(), 0, 1))
            factor = float(np.exp(np.median(y - power * x)))
        level = float(np.median(levels))
        spread = float(np.median(np.abs(levels - level))) + factor * least**power
        return cls(window, factor, power, least, level, spread)

    def __call__(self, pasts: Pasts) -> Array:
        sizes, steps = _sizes_and_steps(pasts, self.window)
        expected = self.factor * np.where(sizes > 0, sizes, self.least) ** self.power
        counts = np.clip(pasts.lengths - 1, 0, self.window - 1)
        found = (counts * steps + _PRIOR_STEPS * expected) / (counts + _PRIOR_STEPS)
        return np.where(pasts.lengths > 0, found, self.spread)


def _sizes_and_steps(pasts: Pasts, window: int) -> tuple[Array, Array]:
    """Return the mean absolute value and step of the latest periods, or 0 where there are none."""
    keys, values = pasts.history.keys, pasts.history.values[:, :1]
    scatter = pasts.history.values[:, 1:2]
    # A series' first step is from another series, so it is never read.
    steps = np.abs(np.diff(values, axis=0, prepend=0)) + scatter
    first = np.maximum(pasts.first, pasts.end - window)
    sizes = History(keys, np.abs(values) + scatter).means(first, pasts.end)
    moves = History(keys, steps).means(np.minimum(first + 1, pasts.end), pasts.end)
    return np.nan_to_num(sizes[:, 0]), np.nan_to_num(moves[:, 0])
