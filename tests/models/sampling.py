"""Exact posterior means by importance sampling, for comparison with expectation propagation."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax


def posterior(losses, size, draws=40_000):
    """Return draws of u ~ N(0, I) given `losses`, which maps rows of u to their total loss.

    Also return the draws' weights, and the mode.
    """

    def cost(U):
        return (U**2).sum(axis=1) / 2 + losses(U)

    mode = minimize(lambda u: cost(u[None])[0], np.zeros(size), tol=1e-7).x
    steps = 1e-3 * np.eye(size)
    pairs = cost(mode + (steps[:, None] + steps).reshape(-1, size)).reshape(size, size)
    single = cost(mode + steps)
    hessian = (pairs - single[:, None] - single + cost(mode[None])) / 1e-6
    noise = np.random.default_rng(0).normal(size=(draws // 2, size))
    noise = np.vstack([noise, -noise])
    U = mode + 1.05 * noise @ np.linalg.inv(np.linalg.cholesky(hessian))
    return U, softmax((noise**2).sum(axis=1) / 2 - cost(U)), mode
