"""Tables drawn from a known mixed model, and that model's closed forms."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import stats

NAMES = ["a", "b", "c"]
MEAN = np.array([1.0, 2.0, -1.0, 0.5])
# Intercepts vary, and so do the slopes of a and b, together.
FACTOR = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, -0.7], [0.0, 0.0]])
NOISE = 0.5


def draw(groups, rows, *, mean=MEAN, factor=FACTOR, noise=NOISE, first=0, seed=0):
    """Return X, y, two classes `label`, the noiseless `truth`, and each group's `coef`.

    `rows` is one size or a size for each group. Coefficients start with the intercept, and depend
    on `first` but not on `seed`.
    """
    rng, ids = np.random.default_rng([first, seed, 1]), np.repeat(np.arange(groups), rows)
    traits = np.random.default_rng([first, 0, 2]).normal(size=(groups, factor.shape[1]))
    coef, x = mean + traits @ factor.T, rng.normal(size=(len(ids), len(mean) - 1))
    X = pd.DataFrame(x, columns=[*NAMES, *"defghijklm"][: x.shape[1]]).assign(group=ids + first)
    truth = (design(X) * coef[ids]).sum(axis=1)
    y, label = truth + rng.normal(0, noise, len(ids)), truth + rng.logistic(size=len(ids)) > 0
    return SimpleNamespace(X=X, y=y, label=label, truth=truth, coef=coef)


def design(X):
    return np.c_[np.ones(len(X)), X.drop(columns="group")]


def rmse(predictions, y):
    return np.sqrt(np.mean((predictions - y) ** 2))


def posterior(X, y, asked, mean=MEAN, C=FACTOR @ FACTOR.T, variance=NOISE**2, doubt=0, caution=1):
    """Return the mean and deviation of `asked`'s targets, where coefficients are N(mean, C).

    `doubt` is the mean's covariance. `caution` multiplies all variance that is not the noise's.
    """
    centre, spread = np.empty((2, len(asked)))
    for group, rows in asked.groupby("group").indices.items():
        own = (X["group"] == group).to_numpy()
        A, Z = design(X[own]), design(asked.iloc[rows])
        gain = C @ A.T @ np.linalg.inv(A @ C @ A.T + variance * np.eye(len(A)))
        centre[rows], left = Z @ (mean + gain @ (y[own] - A @ mean)), Z - Z @ gain @ A
        borrowed = caution * np.einsum("ij,jk,ik->i", left, C + doubt, left)
        spread[rows] = np.sqrt(variance * (1 + ((Z @ gain) ** 2).sum(axis=1)) + borrowed)
    return centre, spread


def prior(model):
    """Return `posterior`'s last five arguments for a regressor, from its tables in user units."""
    D, mean = model.directions(99).to_numpy()[:, 2:], model.mean_coefficients().to_numpy()[0]
    n = model.n_tasks_ - 1
    caution, d = (stats.t.ppf(0.95, n) / stats.norm.ppf(0.95)) ** 2 * (1 + 1 / n), len(mean)
    # A new group's variance is a quadratic form in its row, which so many rows settle.
    rows = pd.DataFrame(
        np.random.default_rng(0).normal(size=(d * d, d - 1)), columns=NAMES[: d - 1]
    )
    A, totals = design(rows := rows.assign(group=-1)), model.predict(rows, return_std=True)[1] ** 2
    form = np.linalg.lstsq(np.einsum("ij,ik->ijk", A, A).reshape(len(A), -1), totals)[0]
    doubt = form.reshape(d, d) / caution - D.T @ D
    # The noise adds to the intercept's entry, and the mean's own interval tells the two apart.
    ends = model.mean_coefficients(0.9).to_numpy()[0]
    margins = (ends[2::3] - ends[::3]) / stats.t.ppf(0.95, n)
    own = margins[0] ** 2 * doubt[1, 1] / margins[1] ** 2
    variance, doubt[0, 0] = caution * (doubt[0, 0] - own), own
    return mean, D.T @ D, variance, doubt, caution


def regret(model, shots=3, **kind):
    """Return the RMSE on new groups of `shots` rows, over that of the true model's posterior."""
    new, asked = (draw(150, rows, first=10_000, seed=rows, **kind) for rows in (shots, 20))
    factor, variance = kind.get("factor", FACTOR), kind.get("noise", NOISE) ** 2
    best, _ = posterior(new.X, new.y, asked.X, kind.get("mean", MEAN), factor @ factor.T, variance)
    return rmse(model.adapt(new.X, new.y).predict(asked.X), asked.y) / rmse(best, asked.y)
