"""Tables with a planted nonlinear truth."""

import attrs
import numpy as np
import pandas as pd


def bump(x):
    return np.sin(2 * x)


@attrs.frozen
class Table:
    X: pd.DataFrame
    score: np.ndarray
    y: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows):
        return Table(self.X.iloc[rows], self.score[rows], self.y[rows], self.labels[rows])

    def split(self, groups, shots):
        """The first so many groups, and the labelled and the scored rows of the others."""
        new, first = self.X["g"] >= groups, self.X.groupby("g").cumcount() < shots
        return (
            self[~new.to_numpy()],
            self[(new & first).to_numpy()],
            self[(new & ~first).to_numpy()],
        )


def curved(groups=200, rows=16, *, curve=1.0, differ=0.0, noise=0.3, others=1, seed=0):
    """A level and a slope for each group, a shared `curve`, and a shape in which groups `differ`.

    The shape is |b| less its mean, which no line and no multiple of the shared curve can follow.
    """
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), rows)
    a, b, c, *rest = rng.normal(size=(3 + others, len(g)))
    level, slope, trait = rng.normal(size=(3, groups))[:, g]
    score = 0.7 * level + (0.5 + 0.2 * slope) * c + differ * trait * (np.abs(b) - 0.8)
    score += curve * (bump(a) + 0.5 * np.sign(a * c))
    columns = {"g": g, "a": a, "b": b, "c": c} | {f"x{k}": x for k, x in enumerate(rest)}
    y, labels = score + noise * rng.normal(size=len(g)), 2 * score > rng.logistic(size=len(g))
    return Table(pd.DataFrame(columns), score, y, labels)


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))
