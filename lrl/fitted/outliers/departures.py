"""How far targets lie from their group's median, or from their series' running one."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import kernel

# A gross error is at least so many times a usual one.
FAR = 10.0
# A running median takes in so many rows on either side. At a series' end, three make a change.
SIDE, RUN = 4, 3
# The median size of a standard normal error.
_MEDIAN = 0.6745


@attrs.frozen
class Fence:
    """How far out a further target must lie to be a gross error, on the scale of the fit.

    Attributes:
        unit: A usual error is this times a power of its level's size.
        least: The least size that counts there.
        multiple: So many usual errors are gross.
        low: The least of the fit's targets.
        skips_zeros: Whether zeros are too common to be judged.
    """

    unit: float
    power: float
    least: float
    multiple: float = np.inf
    low: float = 0.0
    high: float = 0.0
    skips_zeros: bool = False

    @classmethod
    def of(cls, errors: Array, levels: Array) -> Self:
        """Return the one that suits groups with these usual errors, of which 0 is unknown."""
        if np.sum(known := errors > 0) < min(RUN, len(errors)):
            # Nearly all targets are at their levels, and the few that are not may be the errors.
            return cls(float(np.median(np.abs(levels))) or 1.0, 0.0, 1.0)
        logs, sizes = np.log(errors[known]), np.abs(levels[known])
        least = float(np.quantile(sizes[sizes > 0], 0.02)) if sizes.any() else 1.0
        found = logs - np.outer([0, 0.5, 1], np.log(sizes.clip(least)))
        units = np.median(found, axis=1, keepdims=True)
        best = int(np.argmin(np.abs(found - units).mean(axis=1) * [1, 1.03, 1.03]))
        return cls(float(np.exp(units[best, 0])), best / 2, least)

    def usual(self, levels: Array) -> Array:
        return self.unit * np.maximum(np.abs(levels), self.least) ** self.power


@attrs.frozen(eq=False)
class Departures:
    """Some groups' targets, about their medians.

    Attributes:
        errors: Each group's usual one, or 0 if it has too few.
    """

    centres: Array
    residuals: Array
    errors: Array
    starts: Indices

    @classmethod
    def of(cls, y: Array, starts: Indices, is_timed: bool) -> Self:
        sizes = np.diff(starts)
        centres = _running(y, starts) if is_timed else ranked(y, starts, 0.5, False).repeat(sizes)
        # Of two rows, the one that is nearer to the other groups is trusted.
        pairs = starts[:-1][sizes == 2]
        if len(pairs):
            middles = np.median([y[pairs], y[pairs + 1], np.full(len(pairs), np.median(y))], axis=0)
            centres[pairs] = centres[pairs + 1] = middles
        residuals = y - centres
        errors = ranked(np.abs(residuals), starts, 0.5, True) / _MEDIAN
        if is_timed:
            # However smooth a series is, an error within its usual range is not gross.
            low, high = (ranked(y, starts, share, False) for share in (0.25, 0.75))
            errors = np.maximum(errors, 2 * (high - low) / FAR)
        return cls(centres, residuals, errors, starts)

    def fence(self) -> Fence:
        sizes, firsts = np.diff(self.starts), self.starts[:-1]
        if np.mean(sizes > 2) < 0.5:
            return Fence.of(np.abs(self.residuals) / _MEDIAN, self.centres)
        return Fence.of(self.errors, self.centres[firsts + sizes // 2])

    def distances(self, fence: Fence) -> Array:
        """Return each residual over its group's usual error, or all groups' if that is more."""
        own = np.where(np.diff(self.starts) > 2, self.errors, 0.0).repeat(np.diff(self.starts))
        return np.abs(self.residuals) / np.maximum(own, fence.usual(self.centres))


def _running(y: Array, starts: Indices) -> Array:
    """Return the running medians. Past its ends, a series is taken to stay at its median there."""
    from scipy.ndimage import median_filter

    firsts, lasts, sizes = starts[:-1], starts[1:] - 1, np.diff(starts)
    places = np.arange(len(y)) + SIDE * (2 * np.arange(len(sizes)) + 1).repeat(sizes)
    padded, steps = np.empty(len(y) + 2 * SIDE * len(sizes)), np.arange(2 * RUN - 1)
    padded[places] = y
    for ends, sign in ((firsts, 1), (lasts, -1)):
        rows = ends[:, None] + sign * (steps % sizes[:, None])
        pads = places[ends, None] - sign * np.arange(1, SIDE + 1)
        padded[pads] = np.median(y[rows], axis=1, keepdims=True)
    return median_filter(padded, 2 * SIDE + 1)[places]  # type: ignore[no-any-return]


@kernel
def ranked(values: Array, starts: Indices, share: float, skips_zeros: bool) -> Array:
    """Return a quantile of each group's values, rounded down.

    If it `skips_zeros`, a group with fewer than two other values gets 0.
    """
    out = np.zeros(len(starts) - 1)
    for g in range(len(out)):
        own = values[starts[g] : starts[g + 1]]
        own = own[own != 0] if skips_zeros else own.copy()
        if len(own) > skips_zeros:
            place = int(share * (len(own) - 1))
            out[g] = np.partition(own, place)[place]
    return out
