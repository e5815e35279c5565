"""Tables with known effects and a few observations a group, for each likelihood."""

import numpy as np
import pandas as pd

import lrl

KINDS = ("logistic", "poisson", "softmax", "choices")


def planted(kind, groups, each, seed=0):
    """Return an estimator, X, y, and the true effects of x in the order of `summary().effects`.

    Groups differ in their levels, or for choices in their taste for x.
    """
    rng, options = np.random.default_rng(seed), 3 if kind == "choices" else 1
    g = np.repeat(np.arange(groups), each * options)
    X = pd.DataFrame({"g": g, "x": (x := rng.normal(size=len(g)))})
    own = rng.normal(size=(groups, 3))[g]
    if kind == "logistic":
        return lrl.MetaClassifier("g"), X, rng.logistic(size=len(g)) < x + 2 * own[:, 0], [1.0]
    if kind == "poisson":
        y = rng.poisson(np.exp(-0.5 + 0.5 * x + own[:, 0]))
        return lrl.MetaRegressor("g", loss="poisson"), X, y, [0.5]
    if kind == "softmax":
        felt = np.outer(x, [-1.0, 0.0, 1.0]) + 1.5 * own + rng.gumbel(size=own.shape)
        return lrl.MetaClassifier("g"), X, felt.argmax(axis=1), [-1.0, 0.0, 1.0]
    felt = ((1 + own[:, 0]) * x + rng.gumbel(size=len(g))).reshape(-1, options)
    y = 1 * (felt == felt.max(axis=1, keepdims=True)).ravel()
    return lrl.MetaChoice("g", "set"), X.assign(set=np.arange(len(g)) // options), y, [1.0]


def recovered(kind, groups, each, seed=0):
    """Return the estimate of x's effects over the truth, and the share of intervals that cover."""
    estimator, X, y, truth = planted(kind, groups, each, seed)
    effects = estimator.fit(X, y).summary().effects
    found = effects[effects["term"] == "x"]
    covered = (found["lower"] <= truth) & (truth <= found["upper"])
    return found["estimate"] @ truth / np.dot(truth, truth), covered.mean()
