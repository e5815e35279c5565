"""What row weights mean: counts of observations, or the precision of single ones."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.design.ordering import feature_hashes, target_hashes
from lrl.mixed.design.rows import Design


@attrs.frozen
class Weighting:
    """What the training rows' weights meant.

    Attributes:
        unit: What weights are divided by. A row that is given no weight has this one.
        mean: Their mean.
        are_counts: Whether a weight of 30 is 30 observations, which a hold-out may split.
    """

    unit: float = 1.0
    mean: float = 1.0
    are_counts: bool = False

    @classmethod
    def of(cls, design: Design, dispersed: bool, grouped: bool) -> Self:
        mean, has_sets = float(design.weights.mean()), not design.copies.all()
        if not grouped:
            return cls(min(mean, 1.0), mean, not has_sets)
        if not has_sets and is_frequency_table(design):
            return cls(_one_count(design.weights) or min(mean, 1.0), mean, True)
        # Where the noise is estimated, any unit would do. Classes and counts have none to estimate,
        # so their weights are made to sum to the effective number of rows (Kish, 1965).
        spread = float(np.mean((design.weights / mean) ** 2))
        return cls(mean if dispersed else mean * spread, mean, False)

    def apply(self, design: Design) -> Design:
        """Return the design with its weights in the unit, and with the copies that they count."""
        if self.unit == 1 and not self.are_counts:
            return design
        weights = design.weights / self.unit
        copies = np.clip(np.rint(weights), 1, 2**32) if self.are_counts else design.copies
        return attrs.evolve(design, weights=weights, copies=copies.astype(np.int64))


def is_frequency_table(design: Design) -> bool:
    """Whether the weights are the counts of a frequency table.

    A cell is a group with one set of features. Two single observations of a cell have the same
    outcome at least as often as any two rows do. Two rows of a frequency table seldom or never do,
    even where several tables are stacked. Class weights, survey weights and the precisions of means
    fail this test, so their rows are held out whole.
    """
    n = len(design.Y)
    if np.ptp(design.weights) == 0:
        return False
    outcomes, features = _codes(target_hashes(design)), _codes(feature_hashes(design).round(11))
    cells = _codes(design.owners * n + features)
    chance = _pairs(outcomes) / (n * (n - 1) / 2)
    expected, agreeing = chance * _pairs(cells), _pairs(_codes(cells * n + outcomes))
    errors = 3.0 if agreeing else 1.5
    return bool(expected - agreeing > errors * np.sqrt(expected * (1 - chance)) > 0)


def _one_count(weights: Array) -> float | None:
    """Return the weight of one observation, if the weights are counts or counts scaled down."""
    steps = np.diff(np.unique(weights), prepend=0.0)
    for unit in (1.0, float(steps[steps > 1e-9 * weights.max()].min())):
        if np.allclose(weights / unit, np.maximum(np.rint(weights / unit), 1), rtol=0, atol=1e-4):
            return unit
    return None


def _codes(values: np.ndarray) -> Indices:
    return np.unique(values, return_inverse=True)[1]


def _pairs(codes: Indices) -> float:
    """Return the number of pairs of rows that have the same code."""
    sizes = np.bincount(codes)
    return float(sizes @ (sizes - 1) / 2)
