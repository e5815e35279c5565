"""Planted counts, classes and choices. Each function returns a sampler of the same groups' rows."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def counts(groups=60, level=1.0, spread=0.8, slopes=0.2, excess=0.0, seed=0):
    """The rows' `mean` is exp(level + 0.5a − 0.3b) a day, with each group's own level and slope."""
    rng = np.random.default_rng(seed)
    own = rng.normal(size=(groups, 2)) * [spread, slopes]

    def draw(m):
        g = np.repeat(np.arange(groups), m)
        a, b = rng.normal(size=(2, len(g)))
        days = rng.integers(1, 8, len(g))
        mean = days / 4 * np.exp(level + own[g, 0] + (0.5 + own[g, 1]) * a - 0.3 * b)
        y = rng.poisson(mean * (rng.gamma(1 / excess, excess, len(g)) if excess else 1))
        return pd.DataFrame({"group": g, "a": a, "b": b, "days": days}), y, mean

    return draw


def classes(k, groups=60, spread=0.7, slopes=0.0, d=4, seed=0):
    rng = np.random.default_rng(seed)
    W = rng.normal(size=(d + 1, k)) + rng.normal(size=(groups, d + 1, k)) * np.append(
        np.full(d, slopes), spread
    ).reshape(-1, 1)

    def draw(m):
        g = np.repeat(np.arange(groups), m)
        x = rng.normal(size=(len(g), d))
        scores = np.einsum("ij,ijk->ik", x, W[g, :d]) + W[g, d]
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        return pd.DataFrame(x).add_prefix("x").assign(group=g), y, softmax(scores, axis=1)

    return draw


def choices(groups=60, spread=0.8, curve=0.0, seed=0):
    """Sets of two to five options, numbered within each group. Mean tastes are 1, −1 and 0.5."""
    rng = np.random.default_rng(seed)
    W = [1.0, -1.0, 0.5] + spread * rng.normal(size=(groups, 3)) * [1, 0.7, 0]

    def draw(m):
        sets = np.repeat(np.arange(groups * m), rng.integers(2, 6, groups * m))
        g, x = sets // m, rng.normal(size=(len(sets), 3))
        utility = pd.Series((x * W[g]).sum(axis=1) + curve * np.cos(2 * x[:, 2]))
        felt, odds = utility + rng.gumbel(size=len(g)), np.exp(utility)
        y = 1 * (felt == felt.groupby(sets).transform("max")).to_numpy()
        X = pd.DataFrame(x, columns=["a", "b", "c"]).assign(group=g, trip=sets % m)
        return X, y, (odds / odds.groupby(sets).transform("sum")).to_numpy()

    return draw
