"""Horizons, and the extra variance of predictions for times after the training rows."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.design.rows import Design

# The share of the rows, the latest, on which forecasts are scored.
HELD_OUT = 0.15


@attrs.frozen
class Forecasting:
    """The variance that backtested forecasts had beyond the model's, as from common shocks.

    Attributes:
        end: The last time of the training rows.
        constant: It is added at any horizon.
        rate: It is added for each unit of the horizon.
    """

    end: float
    constant: float = 0.0
    rate: float = 0.0

    def horizons(self, times: Array, latest: Array) -> Array:
        """Return how far each row lies past the fit, and past its own group's `latest` row."""
        return np.maximum(times - np.maximum(latest, self.end), 0.0)

    def variances(self, horizons: Array) -> Array:
        return (horizons > 0) * self.constant + self.rate * horizons


def early_and_late(design: Design, times: Array) -> tuple[Indices, Indices] | None:
    """Return the rows to fit on and the latest rows of their groups, unless all have one time."""
    later = times[times > times.min()]
    if not len(later):
        return None
    wanted = np.quantile(times, 1 - HELD_OUT, weights=design.copies, method="inverted_cdf")
    is_early, owners = times < max(wanted, later.min()), design.owners
    return np.flatnonzero(is_early), np.flatnonzero(~is_early & np.isin(owners, owners[is_early]))


def equal_bands(horizons: Array, count: int) -> tuple[Array, Indices]:
    """Return the ends of at most so many bands of about equally many rows, and each row's band."""
    ends = np.unique(np.quantile(horizons, np.arange(1, count + 1) / count, method="inverted_cdf"))
    return ends, np.searchsorted(ends, horizons)


def last_time(design: Design) -> float:
    """Return the latest time, ignoring a few groups that run far beyond all the others."""
    latest = np.maximum.reduceat(design.times, design.starts[:-1])
    usual = np.quantile(latest, 0.98, method="lower")
    return float(latest[latest <= usual + 0.05 * (usual - design.times.min())].max())
