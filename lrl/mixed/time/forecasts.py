"""What a model does with rows that are later than all that it was fitted on."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.design import Design

# The share of the rows, the latest, on which forecasts are scored.
HELD_OUT = 0.15


@attrs.frozen
class Forecasting:
    """The variance that forecasts were found to have beyond the model's, such as common shocks'.

    Attributes:
        end: How far the fit's rows reach.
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


def cut(times: Array, copies: Indices) -> float | None:
    """Return the time from which rows are held out, or None if all rows have one time."""
    later = times[times > times.min()]
    if not len(later):
        return None
    wanted = np.quantile(times, 1 - HELD_OUT, weights=copies, method="inverted_cdf")
    return float(max(wanted, later.min()))


def reach(design: Design) -> float:
    """Return the latest time, but for those of a few groups that lie far beyond all the others."""
    latest = np.maximum.reduceat(design.times, design.starts[:-1])
    usual = np.quantile(latest, 0.98, method="lower")
    return float(latest[latest <= usual + 0.05 * (usual - design.times.min())].max())
