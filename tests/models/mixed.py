"""Tables drawn from a known mixed model, and that model's closed forms."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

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


def posterior(X, y, asked, mean=MEAN, C=FACTOR @ FACTOR.T, variance=NOISE**2):
    """Return the mean and deviation of `asked`'s targets, where coefficients are N(mean, C)."""
    centre, spread = np.empty((2, len(asked)))
    for group, rows in asked.groupby("group").indices.items():
        own = (X["group"] == group).to_numpy()
        A, Z = design(X[own]), design(asked.iloc[rows])
        gain = C @ A.T @ np.linalg.inv(A @ C @ A.T + variance * np.eye(len(A)))
        centre[rows] = Z @ (mean + gain @ (y[own] - A @ mean))
        spread[rows] = np.sqrt(variance + np.einsum("ij,jk,ik->i", Z, C - gain @ A @ C, Z))
    return centre, spread


def prior(model):
    """Return a regressor's mean, covariance and noise variance, from its tables in user units."""
    D = model.directions(99).to_numpy()[:, 2:]
    origin = pd.DataFrame(0.0, [0], model.feature_names_in_).assign(group=-1)
    total = model.predict(origin, return_std=True)[1][0] ** 2
    return model.mean_coefficients().to_numpy()[0], D.T @ D, total - D[:, 0] @ D[:, 0]


def regret(model, shots=3, **kind):
    """Return the RMSE on new groups of `shots` rows, over that of the true model's posterior."""
    new, asked = (draw(150, rows, first=10_000, seed=rows, **kind) for rows in (shots, 20))
    factor, variance = kind.get("factor", FACTOR), kind.get("noise", NOISE) ** 2
    best, _ = posterior(new.X, new.y, asked.X, kind.get("mean", MEAN), factor @ factor.T, variance)
    return rmse(model.adapt(new.X, new.y).predict(asked.X), asked.y) / rmse(best, asked.y)
