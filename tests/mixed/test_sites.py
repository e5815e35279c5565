"""Expectation propagation against exact quadrature, and the softmax against simulation."""

import attrs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp, softmax

import lrl
from lrl.core.compiled import vectorized
from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of, race
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.solving import solve
from lrl.registry.lookup import resolve_pair

GRID = np.linspace(-9, 9, 18001)


def family(loss):
    return family_of(*resolve_pair(loss, None))


def exact(loss, offsets, y, deviation):
    """Return the mean and the variance of a normal intercept given rows, and their log evidence."""
    own = deviation * GRID
    logs = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
    for offset, target in zip(offsets, y, strict=True):
        logs -= vectorized(loss, "value", offset + own, np.full(len(own), float(target)))
    mean = softmax(logs) @ own
    return mean, softmax(logs) @ (own - mean) ** 2, logsumexp(logs)


@pytest.mark.parametrize("deviation", [0.1, 0.4, 0.9, 3.0, 10.0])
@pytest.mark.parametrize(
    ("loss", "y"),
    [("logistic", 1), ("logistic", -1), ("poisson", 0), ("poisson", 3), ("poisson", 500)],
)
def test_one_rows_site_gives_the_exact_moments(loss, y, deviation):
    own, m, v = family(loss), 6.0 if y > 9 else 1.0, deviation**2
    centre, slope, bend, cost = own.tilted(*np.array([[m], [v], [y]]), 1.0, np.zeros(1))[:, 0]
    mean, variance, evidence = exact(own.loss, [m], [y], deviation)
    assert (centre - m, -v * slope) == pytest.approx((mean, mean), abs=0.012 * variance**0.5)
    assert 1 / (1 / v + bend) == pytest.approx(variance, rel=0.03)
    assert -cost == pytest.approx(evidence, abs=3e-3)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_random_intercept_is_near_its_exact_posterior_and_far_nearer_than_the_mode(loss):
    rng, sizes, own = np.random.default_rng(0), np.tile([1, 2, 4, 12], 5), family(loss)
    starts, offsets = np.append(0, sizes.cumsum()), rng.normal(size=sizes.sum()) - 1
    scores = offsets + 2 * rng.normal(size=20).repeat(sizes)
    y = np.sign(scores - rng.logistic(size=len(scores)))
    y = y if loss == "logistic" else 1.0 * rng.poisson(np.exp(scores))
    ones, prior = np.ones(len(y)), Prior.from_root(np.array([[2.0]]), np.zeros(1))
    rows = Design(
        X=ones[:, None], Y=y[:, None], weights=ones, starts=starts, offsets=offsets[:, None]
    )
    groups = zip(np.split(offsets, starts[1:-1]), np.split(y, starts[1:-1]), strict=True)
    means, variances, _ = np.transpose([exact(own.loss, *group, 2.0) for group in groups])

    block, modes = (solve(rows, attrs.evolve(own, at_mode=at), prior) for at in (False, True))
    asked = np.ones((20, 1)), None, np.arange(21)
    found = next(uncertainty.of_task_term(own, prior, block, *asked))[0].random
    assert_allclose(block.coef.ravel(), means, atol=0.03)
    assert_allclose(found, variances, rtol=0.17)
    assert np.abs(modes.coef.ravel() - means).max() > 0.2


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_fit_is_near_the_maximum_of_the_exact_likelihood(loss):
    rng, (nodes, weights) = np.random.default_rng(1), np.polynomial.hermite_e.hermegauss(80)
    x = rng.normal(size=(400, 4))
    scores = -0.5 + 0.8 * x + (1.5 if loss == "logistic" else 0.7) * rng.normal(size=(400, 1))
    y = (
        1 * (rng.logistic(size=x.shape) < scores)
        if loss == "logistic"
        else rng.poisson(np.exp(scores))
    )

    def cost(theta):
        s = (theta[0] + theta[1] * x)[..., None] + theta[2] * nodes
        each = y[..., None]
        logs = (
            log_expit((2 * each - 1) * s)
            if loss == "logistic"
            else stats.poisson.logpmf(each, np.exp(s))
        )
        return -logsumexp(logs.sum(axis=1), b=weights / weights.sum(), axis=1).sum()

    best = minimize(cost, [-0.5, 0.8, 1.0], tol=1e-4)
    estimator = lrl.MetaClassifier if loss == "logistic" else lrl.MetaRegressor
    X = pd.DataFrame({"g": np.arange(1600) // 4, "x": x.ravel()})
    summary = estimator("g", varying=[], loss=loss).fit(X, y.ravel()).summary()
    errors = np.sqrt(np.diag(best.hess_inv))[:2]
    assert (np.abs(summary.effects["estimate"] - best.x[:2]) < 0.3 * errors).all()
    assert_allclose(summary.effects["standard_error"], errors, rtol=0.15)
    assert summary.deviations["deviation"][0] == pytest.approx(best.x[2], rel=0.05)
    assert summary.log_likelihood == pytest.approx(-best.fun, rel=3e-3)


@pytest.mark.parametrize("scale", [0.0, 0.5, 3.0])
def test_a_softmax_of_normal_scores_has_the_simulated_chances_and_slopes(scale):
    rng, starts = np.random.default_rng(0), np.array([0, 4])
    means, variances = np.array([1.0, -2.0, 0.0, 0.5]), scale**2 * np.array([1, 2, 0.5, 1])
    noise = np.sqrt(variances) * rng.normal(size=(200_000, 4))
    chances = softmax(means + np.vstack([noise, -noise]), axis=1)
    assert_allclose(
        race.chances(race.table(), means, variances, starts), chances.mean(0), atol=3e-3
    )
    won = np.array([-1.0, 1.0, -1.0, -1.0])
    slopes, _, costs = race.matched(race.table(), means, variances, won, starts)
    assert costs.sum() == pytest.approx(-np.log(chances[:, 1].mean()), abs=0.02)
    assert_allclose(slopes, np.average(chances, 0, chances[:, 1]) - (won > 0), atol=0.01)
