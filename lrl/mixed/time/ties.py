"""How far series move together beyond the common level, as their recent paths show.

Each series' past steps, scaled to a length under 1, are its loadings on some common normals. So
two series' surprises have about the correlation that their steps had, and no pairs are formed.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.time.kalman import PATH_LEVEL, PATH_SWING, PATH_TIME
from lrl.mixed.time.timeline import Timeline

# The steps that are looked at, and how many independent ones it takes to be half believed.
WINDOW, _DOUBTED = 96, 1


@attrs.frozen(eq=False)
class Ties:
    """The loadings of some series, and their rows.

    Attributes:
        series: Each row's.
        runs: The rows that share each draw of the common normals. They are of different series.
    """

    loadings: Array
    series: Indices
    runs: list[Indices]

    @classmethod
    def of(cls, path: Timeline, positions: Array, series: Indices, together: float) -> Self:
        """Return those of rows in time order. All series also have the correlation `together`."""
        steps, places = np.rint(positions), np.arange(len(series))
        is_first = np.diff(steps + 1j * series, prepend=-1j) != 0
        times = np.unique(
            steps + 1j * (places - np.maximum.accumulate(places * is_first)), return_inverse=True
        )[1]
        runs = np.split(np.argsort(times, kind="stable"), np.bincount(times).cumsum()[:-1])
        # The common normals may be a few times as many as the rows' own.
        own = np.sqrt(1 - together) * _past_steps(path, 4 * len(series) // len(runs))
        return cls(np.column_stack([own, np.full(len(own), np.sqrt(together))]), series, runs)

    def surprises(self, rng: np.random.Generator, count: int) -> Array:
        """Return rows × count standard normals, of which those of one series are independent."""
        found = rng.standard_normal((len(self.series), count))
        found *= np.sqrt(1 - np.square(self.loadings).sum(axis=1, keepdims=True))[self.series]
        for rows in self.runs:
            found[rows] += self.loadings[self.series[rows]] @ rng.standard_normal(
                (self.loadings.shape[1], count)
            )
        return found


def _past_steps(path: Timeline, most: int) -> Array:
    """Return each series' loadings, in at `most` so many columns."""
    owners, at, count = path.owners, path.rows[:, PATH_TIME], len(path.starts) - 1
    back = np.rint(np.median(path.latest[path.sizes > 0]) - at[1:]) if len(at) else at
    is_step = (np.diff(owners) == 0) & (back >= 0) & (back < WINDOW)
    if count < 2 or not is_step.any():
        return np.zeros((count, 0))
    moves = np.diff(path.rows[:, PATH_LEVEL] + path.rows[:, PATH_SWING])[is_step]
    steps, seen = np.zeros((2, count, WINDOW))
    places = owners[1:][is_step], back[is_step].astype(np.int64)
    np.add.at(steps, places, moves / np.sqrt(np.diff(at)[is_step]))
    seen[places] = 1.0
    counts = seen.sum(axis=1, keepdims=True)
    steps -= seen * steps.sum(axis=1, keepdims=True) / np.maximum(counts, 1)
    # One step is mostly noise, which hides how alike the lasting moves are.
    steps = seen * (steps + np.roll(steps, 1, axis=1) + np.roll(steps, -1, axis=1))
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300
    # Steps that are like their neighbours say the same thing again.
    alike = np.sum(steps[:, 1:] * steps[:, :-1], axis=1, keepdims=True) ** 2
    counts = np.maximum(counts - 1, 0) * (1 - alike) / (1 + alike)
    steps = _netted(steps * np.sqrt(counts / (counts + _DOUBTED)), float(counts.mean()))
    kept = min(count, int(seen.any(axis=0).sum()), most)
    return steps @ np.linalg.eigh(steps.T @ steps)[1][:, -kept:]  # type: ignore[no-any-return]


def _netted(loadings: Array, steps: float) -> Array:
    """Return them with the sum that independent series have, but for what clearly exceeds that.

    The chance in so few steps does not average out over many series, and would decide their total.
    """
    mean, count = loadings.mean(axis=0), len(loadings)
    ratio = count**2 * (mean @ mean) / (np.sum(loadings**2) + 1e-300)
    # This is two standard errors, squared.
    doubt = 8 * (1 - 1 / count) / max(steps, 1.0)
    wanted = 1 + (max(ratio - 1 - doubt / (ratio - 1), 0.0) if ratio > 1 else 0.0)
    loadings = loadings + (np.sqrt(wanted / max(ratio, 1e-9)) - 1) * mean
    return loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True) * 1.001, 1.0)  # type: ignore[no-any-return]
