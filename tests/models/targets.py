"""Planted tables of each kind of target, and how well quantiles fit them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import lrl

SHARES = (0.05, 0.5, 0.95)
THRESHOLDS = np.array([-2.0, -0.5, 1.0, 2.2])


def _overdispersed(rng, s, n):
    return rng.poisson(rng.gamma(2, np.exp(1.5 + s) / 2))


def _amounts(rng, s, n):
    return np.exp(3 + s + 0.6 * rng.normal(size=len(s)))


# Each kind's arguments, and how it draws targets from scores and trials.
KINDS = {
    "squared": ({}, lambda rng, s, n: 5 * s + 2 * rng.normal(size=len(s))),
    "lognormal": ({"loss": "lognormal"}, _amounts),
    "poisson": ({"loss": "poisson"}, lambda rng, s, n: rng.poisson(np.exp(1 + s))),
    "large counts": ({"loss": "poisson"}, lambda rng, s, n: rng.poisson(np.exp(9 + s))),
    "overdispersed": ({"loss": "poisson"}, _overdispersed),
    "counts with zeros": (
        {"loss": "poisson"},
        lambda rng, s, n: rng.poisson(np.exp(1.5 + s)) * (rng.random(len(s)) < 0.65),
    ),
    "overdispersed with zeros": (
        {"loss": "poisson"},
        lambda rng, s, n: _overdispersed(rng, s + 0.5, n) * (rng.random(len(s)) < 0.6),
    ),
    "amounts with zeros": (
        {},
        lambda rng, s, n: _amounts(rng, s, n) * (rng.random(len(s)) < expit(s)),
    ),
    "binomial": (
        {"loss": "binomial", "trials": "n"},
        lambda rng, s, n: rng.binomial(n, expit(s - 0.5)),
    ),
    "overdispersed binomial": (
        {"loss": "binomial", "trials": "n"},
        lambda rng, s, n: rng.binomial(n, expit(s - 0.5 + 0.7 * rng.normal(size=len(s)))),
    ),
    "ordinal": (
        {"loss": "ordinal"},
        lambda rng, s, n: 1 + np.searchsorted(THRESHOLDS, 1.5 * s + rng.logistic(size=len(s))),
    ),
}


def planted(kind, groups=200, seed=0):
    """Return a function that draws so many rows of each group, or of as many new groups."""
    rng, (arguments, target) = (
        np.random.default_rng(seed),
        KINDS[kind] if isinstance(kind, str) else kind,
    )
    effects = rng.normal(size=(2, 2 * groups)) * [[0.7], [0.2]]

    def draw(rows, new=False):
        g = np.repeat(np.arange(groups), rows) + new * groups
        X = pd.DataFrame({"g": g, "x": rng.normal(size=len(g))})
        n = rng.integers(1, 60, len(g))
        y = target(rng, effects[0, g] + (0.4 + effects[1, g]) * X["x"].to_numpy(), n)
        return X.assign(n=n) if "trials" in arguments else X, y

    return draw


def estimator(kind, **more):
    arguments = KINDS[kind][0] | more
    return (lrl.MetaClassifier if kind == "ordinal" else lrl.MetaRegressor)("g", **arguments)


def shares_below(model, X, y, shares=SHARES):
    """Return the share of y below each quantile. Ties are split as the quantiles' own steps are."""
    grid = np.union1d((np.arange(40) + 0.5) / 40, [0.002, 0.998, *shares])
    found, y = model.predict_quantiles(X, grid), np.asarray(y)[:, None]
    middles = np.concatenate([[0], (grid[1:] + grid[:-1]) / 2, [1]])
    low, high = middles[np.sum(found < y, axis=1)], middles[np.sum(found <= y, axis=1)]
    tied = low + np.random.default_rng(0).random(len(y)) * (high - low)
    own = found[:, np.searchsorted(grid, shares)]
    return np.mean(np.where(own == y, tied[:, None] < shares, y < own), axis=0)
