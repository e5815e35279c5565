"""The filter, the smoother and the mixture of regimes against dense Gaussian processes."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import dblquad
from scipy.optimize import minimize
from scipy.special import expit, softmax

from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.solving import solve
from lrl.mixed.time import series
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.common import Common
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.time.filtering import Filtering
from lrl.registry.lookup import resolve_pair

STARTS = np.cumsum([0, 1, 2, 7, 30])
CALENDAR = Calendar(cycles=(("year", 3.0),))
# The noise, the step, the slope and its timescale, the swing and its, the wander, and the spread.
REGIMES = np.array(
    [
        [1.0, 0.3, 0.05, 6.0, 0.7, 3.0, 0.02, 1.0],
        [0.2, 1e-9, 0.5, 40.0, 1e-9, 1.0, 1e-12, 2.0],
        [0.01, 2.0, 1e-9, 1.0, 5.0, 0.4, 0.1, 0.3],
    ]
)


@pytest.fixture(autouse=True)
def _unrounded(monkeypatch):
    monkeypatch.setattr(series, "GRAIN", 1e-11)


def moving(regime, s, t):
    """Return the covariance of the level and the swing, at times since a series' first row."""
    _, step, slope, tau, swing, timescale, *_ = regime
    s, least = s[:, None], np.minimum.outer(s, t)
    bends = np.exp(-s / tau) + np.exp(-t / tau) - np.exp(-abs(s - t) / tau) - 1
    return (
        step * least
        + slope * tau * (2 * least + tau * bends)
        + swing * np.exp(-abs(s - t) / timescale)
    )


def covariance(regime, C, first, second):
    """Return that of the scores of two sets of rows, each given as its Z and its times."""
    (A, s), (B, t), sizes = first, second, np.sqrt([regime[7]] * 3 + [1.0])
    wander = regime[6] * np.minimum.outer(s, t) * (A[:, 1:3] @ B[:, 1:3].T)
    return (A * sizes) @ C @ (B * sizes).T + wander + moving(regime, s, t)


def features(times, rng):
    return np.c_[rng.normal(size=len(times)), CALENDAR.columns(times), np.ones(len(times))]


def problem(regimes, loss="squared", freedom=np.inf):
    """Return rows whose times are uneven and tied, with a family and a prior."""
    rng, n = np.random.default_rng(0), STARTS[-1]
    y = rng.normal(size=(n, 1)) if loss == "squared" else rng.choice([-1.0, 1.0], (n, 1))
    times = rng.choice(rng.uniform(0, 20, 25), n)
    more = {"weights": rng.uniform(0.3, 3, n), "offsets": rng.normal(size=(n, 1)), "times": times}
    design = Design(X=features(times, rng), Y=y, starts=STARTS, **more).in_time_order()
    shares = softmax(np.arange(len(regimes)) / 2)
    time = Dynamics(CALENDAR, regimes, shares, Common.none(), freedom=freedom)
    family = attrs.evolve(family_of(*resolve_pair(loss, None)), time=time)
    return design, family, Prior.from_root(rng.normal(size=(4, 4)), rng.normal(size=4))


def dense(regime, prior, own, Z, times):
    """Return the rows' covariance and residuals, and the posterior means and variances at Z."""
    rows, asked = (own.Z, own.times - own.times[0]), (Z, times - own.times[0])
    V = covariance(regime, prior.covariance, rows, rows) + np.diag(regime[0] / own.weights)
    K, r = (
        covariance(regime, prior.covariance, asked, rows),
        (own.Y - own.offsets)[:, 0] - own.Z @ prior.mean,
    )
    variances = np.diag(
        covariance(regime, prior.covariance, asked, asked) - K @ np.linalg.solve(V, K.T)
    )
    return V, r, Z @ prior.mean + K @ np.linalg.solve(V, r), variances


def test_the_dense_covariance_is_that_of_a_slope_that_reverts():
    expected = dblquad(lambda u, v: 0.5 * np.exp(-abs(u - v) / 4), 0, 3, 0, 7, epsabs=1e-5)[0]
    found = moving([0, 0, 0.5, 4, 0, 1], np.array([3.0]), np.array([7.0]))
    assert found.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("regime", REGIMES)
def test_whitening_inverts_the_covariance(regime):
    rows = problem(regime[None])[0]
    since = rows.times - rows.times[STARTS[:-1]][rows.owners]
    V = (rows.owners[:, None] == rows.owners) * moving(regime, since, since) + np.diag(
        1 / rows.weights
    )
    whitening = Filtering.of(
        np.c_[rows.times, np.tile(regime[1:6], (len(V), 1))], rows.weights, STARTS
    )
    W = whitening @ np.eye(len(V))
    assert_allclose(W @ V @ W.T, np.eye(len(V)), atol=1e-8)
    assert_allclose(whitening.transposed_times(np.eye(len(V))), W.T, atol=1e-12)
    assert_allclose(whitening.diagonal, np.diag(np.linalg.inv(V)), atol=1e-8)
    assert whitening.log_determinant == pytest.approx(np.linalg.slogdet(V * rows.weights)[1])


@pytest.mark.parametrize("regime", REGIMES)
def test_forecasts_and_their_variances(regime):
    design, family, prior = problem(regime[None])
    block, rng = solve(design, family, prior), np.random.default_rng(1)
    times = (design.times[STARTS[1:] - 1, None] + [0, 0.5, 1, 7, 300]).ravel()
    Z, starts = features(times, rng), 5 * np.arange(5)
    scores = block.scores(family, Z, times, starts)[:, 0]
    variances = block.series[0].variances(family.time, prior.covariance, Z, times, starts)
    for g in range(4):
        own = slice(5 * g, 5 * g + 5)
        expected = dense(regime, prior, design.take(np.array([g])), Z[own], times[own])[2:]
        assert_allclose([scores[own], variances[own]], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("regime", REGIMES)
def test_levels_at_and_between_the_known_times(regime):
    design, family, prior = problem(regime[None])
    own, block = design.take(np.array([3])), solve(design, family, prior).take(np.array([3]))
    times = np.r_[own.times, np.linspace(own.times[0], own.times[-1], 40)]
    Z, starts = np.tile([0.0, 0, 0, 1], (70, 1)), np.array([0, 70])
    means, variances = dense(regime, prior, own, Z, times)[2:]
    assert_allclose(block.scores(family, Z, times, starts)[:, 0], means, atol=1e-6)
    found = block.series[0].variances(family.time, prior.covariance, Z, times, starts)
    assert_allclose(found[:30], variances[:30], rtol=1e-6)
    # Between known times, the variances of the two ends are interpolated.
    assert_allclose(found[30:], variances[30:], rtol=0.7)


def test_regimes_are_weighed_by_the_densities_of_students_t():
    design, family, prior = problem(REGIMES, freedom=5.0)
    design = design.take(np.array([2]))
    block, times = solve(design, family, prior), design.times[-1] + np.arange(3.0)
    Z = features(times, np.random.default_rng(1))
    V, r, means, _ = zip(
        *(dense(regime, prior, design, Z, times) for regime in REGIMES), strict=True
    )
    logs = [stats.multivariate_t(shape=own, df=5).logpdf(r[0]) for own in V]
    weights, found = (
        softmax(np.log(family.time.shares) + logs),
        family.time.posterior(block.series[0].records),
    )
    assert weights.max() < 0.98
    assert_allclose(found.weights[0], weights, atol=3e-3)
    assert_allclose(found.scales[0], [(5 + r[0] @ np.linalg.solve(own, r[0])) / 12 for own in V])
    assert_allclose(
        block.scores(family, Z, times, np.array([0, 3]))[:, 0], found.weights[0] @ means
    )


def test_the_logistic_scores_are_the_mode_of_the_dense_posterior():
    regime = np.r_[REGIMES[0, :6], 1e-14, 1.0]
    design, family, prior = problem(regime[None], "logistic")
    block = solve(design, attrs.evolve(family, at_mode=True), prior, tol=1e-8)
    found = design.offsets + block.scores(family, design.Z, design.times, STARTS)
    rows = design.Z, design.times - design.times[STARTS[:-1]][design.owners]
    K = covariance(regime, prior.covariance, rows, rows) * (design.owners[:, None] == design.owners)
    assert_allclose(found[:, 0], logistic_mode(design, prior, K), atol=1e-5)


def logistic_mode(design, prior, K):
    """Return the likeliest scores of labels, under a Gaussian process of this covariance."""
    values, vectors = np.linalg.eigh(K)
    L, y = vectors * np.sqrt(values.clip(0)), design.Y[:, 0]
    start = design.offsets[:, 0] + design.Z @ prior.mean

    def objective(u):
        margins = y * (start + L @ u)
        slopes = -design.weights * y * expit(-margins)
        return design.weights @ np.logaddexp(0, -margins) + u @ u / 2, L.T @ slopes + u

    mode = minimize(objective, np.zeros(len(y)), jac=True, tol=1e-9).x
    return start + L @ mode
