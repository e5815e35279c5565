"""The drift of models from files of format 2, against a dense Gaussian process."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.solving import solve
from lrl.mixed.time.drift import Drift
from lrl.registry.lookup import resolve_pair
from tests.mixed.test_kalman import logistic_mode

STARTS = np.cumsum([0, 1, 2, 7, 30])
OWNERS = np.repeat(np.arange(4), np.diff(STARTS))
DRIFTS = [Drift(2.0, 3.0), Drift(0.5, 8.0, 0.6), Drift(1e4, 40.0, 1.0), Drift(1.0, 1e-3, 1.0)]
WALKS = [Drift(0.5, 8.0, 0.6, rate=0.3, start=9.0), Drift(rate=2.0, start=12.0)]


def covariance(drift, first, second):
    u = np.abs(first[:, None] - second) / drift.timescale
    walked = np.maximum(np.minimum.outer(first, second) - drift.start, 0)
    return drift.variance * (1 + drift.smoothness * u) * np.exp(-u) + drift.rate * walked


def problem(loss, drift):
    """Return rows whose times are uneven, tied and unsorted, with a family and a prior."""
    rng, n = np.random.default_rng(0), STARTS[-1]
    y = rng.normal(size=(n, 1)) if loss == "squared" else rng.choice([-1.0, 1.0], (n, 1))
    design = Design(
        X=np.c_[rng.normal(size=(n, 2)), np.ones(n)],
        Y=y,
        weights=rng.uniform(0.3, 3, n),
        starts=STARTS,
        offsets=rng.normal(size=(n, 1)),
        times=rng.choice(rng.uniform(0, 20, 25), n),
    )
    family = attrs.evolve(family_of(*resolve_pair(loss, None)), drift=drift)
    return design, family, Prior.from_root(rng.normal(size=(3, 3)), rng.normal(size=3))


@pytest.mark.parametrize("drift", DRIFTS + WALKS)
def test_scores_and_variances_before_between_at_and_after_the_known_times(drift):
    design, family, prior = problem("squared", drift)
    block, rng = solve(design, family, prior), np.random.default_rng(1)
    Z, times = rng.normal(size=(4, 15, 3)), rng.uniform(-5, 30, (4, 15))
    times[:, 0], starts = design.times[STARTS[:-1]], 15 * np.arange(5)
    asked = Z.reshape(60, 3), times.ravel(), starts
    scores = block.scores(family, *asked).reshape(4, 15)
    variances = next(uncertainty.of_task_term(family, prior, block, *asked))[0].random.reshape(
        4, 15
    )
    for g, C in enumerate([prior.covariance] * 4):
        own = design.take(np.array([g]))
        V = own.Z @ C @ own.Z.T + covariance(drift, own.times, own.times) + np.diag(1 / own.weights)
        K = Z[g] @ C @ own.Z.T + covariance(drift, times[g], own.times)
        r = (own.Y - own.offsets)[:, 0] - own.Z @ prior.mean
        assert_allclose(scores[g], Z[g] @ prior.mean + K @ np.linalg.solve(V, r), atol=1e-6)
        expected = np.diag(
            Z[g] @ C @ Z[g].T + covariance(drift, times[g], times[g]) - K @ np.linalg.solve(V, K.T)
        )
        assert_allclose(variances[g], expected, rtol=1e-6)


@pytest.mark.parametrize("drift", DRIFTS[:2])
def test_the_logistic_scores_are_the_mode_of_the_dense_posterior(drift):
    design, family, prior = problem("logistic", drift)
    block = solve(design, attrs.evolve(family, at_mode=True), prior, tol=1e-7)
    found = design.offsets + block.scores(family, design.Z, design.times, STARTS)
    K = design.Z @ prior.covariance @ design.Z.T + covariance(drift, design.times, design.times)
    expected = logistic_mode(design, prior, K * (OWNERS[:, None] == OWNERS))
    assert_allclose(found[:, 0], expected, atol=1e-5)
