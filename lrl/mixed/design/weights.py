"""What row weights mean: counts of observations, or the precision of single ones."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.mixed.design.ordering import feature_hashes, target_hashes
from lrl.mixed.design.rows import Design

# Fractions pass for scaled counts if they take this many values, and average so few steps.
_LEAST_VALUES, _MOST_STEPS = 5, 10_000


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
    def of(cls, design: Design, meaning: str | None, dispersed: bool, grouped: bool) -> Self:
        """Read the weights by their `meaning`. Without one, refuse any that may be counts."""
        if meaning not in (None, "counts", "relative"):
            raise InputError(f"weights is {meaning!r}. Pass 'counts' or 'relative'.")
        weights, mean = design.weights, float(design.weights.mean())
        unit = _one_count(weights)
        if meaning == "counts" or (meaning is None and not grouped and unit == 1):
            return cls(unit or min(mean, 1.0), mean, True)
        if meaning is None and np.ptp(weights) and (unit or _has_each_outcome_once(design)):
            whole = "whole numbers" if unit == 1 else f"whole multiples of {unit or 0:.3g}"
            raise InputError(
                f"The weights are {whole if unit else 'those of rows that look like a tally'}, "
                "and may mean two things. If a weight says how many observations a row stands "
                "for, as in a tally, pass weights='counts' (--weights counts). If only their "
                "ratios matter, as for class weights, survey weights or means of several "
                "observations, pass weights='relative' (--weights relative)."
            )
        # Where the noise is estimated, any unit would do. Classes and counts have none to estimate,
        # so their weights are made to sum to the effective number of rows (Kish, 1965).
        spread = float(np.mean((weights / mean) ** 2))
        return cls(mean if dispersed else mean * spread, mean, False)

    @property
    def meaning(self) -> str:
        return "counts" if self.are_counts else "relative"

    def apply(self, design: Design) -> Design:
        """Return the design with its weights in the unit, and with the copies that they count.

        A choice set is held out whole, however often it counts.
        """
        if self.unit == 1 and not self.are_counts:
            return design
        weights, copies = design.weights / self.unit, design.copies
        if self.are_counts and copies.all():
            copies = np.clip(np.rint(weights), 1, 2**32).astype(np.int64)
        return attrs.evolve(design, weights=weights, copies=copies)


def _one_count(weights: Array) -> float | None:
    """Return the weight of one observation, if the weights are counts or counts scaled down."""
    if np.allclose(weights, np.maximum(np.rint(weights), 1), rtol=0, atol=1e-4):
        return 1.0
    steps = np.diff(np.unique(weights), prepend=0.0)
    steps = steps[steps > 1e-6 * weights.max()]
    if len(steps) < _LEAST_VALUES or weights.mean() > _MOST_STEPS * steps.min():
        return None
    counts = np.maximum(np.rint(weights / steps[steps < 1.01 * steps.min()].mean()), 1)
    unit = float(weights.sum() / counts.sum())
    return unit if np.allclose(weights / unit, counts, rtol=0, atol=1e-3) else None


def _has_each_outcome_once(design: Design) -> bool:
    """Whether rows of one group and one set of features differ in outcomes that are common."""
    cells, outcomes = design.owners + 1j * feature_hashes(design).round(11), target_hashes(design)
    (distinct, places), n = np.unique(cells, return_inverse=True), len(outcomes)
    is_repetitive = max(len(distinct), len(np.unique(outcomes))) <= 0.75 * n
    return is_repetitive and len(np.unique(places + 1j * outcomes)) == n
