"""The mixed model's linear algebra, against dense matrices."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import CONSTANT, FEATURES, Layout
from lrl.mixed.design.ordering import sorted_design
from lrl.mixed.design.rows import Design, indicators
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.precision import MarginalPrecision
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Local

# Tasks both shorter and far taller than Φ is wide.
SIZES = np.array([1, 2, 3, 5, 9, 10, 11, 40])
STARTS = np.append(0, np.cumsum(SIZES))


@pytest.mark.parametrize("scale", [1e-3, 1, 300])
def test_the_marginal_precision_is_the_inverse_of_the_covariance(scale):
    rng = np.random.default_rng(0)
    Phi, A = scale * rng.normal(size=(STARTS[-1], 5)), rng.normal(size=(STARTS[-1], 3))
    V = linalg.block_diag(*(np.eye(len(P)) + P @ P.T for P in np.split(Phi, STARTS[1:-1])))
    S, expected = MarginalPrecision.of(Phi, STARTS), np.linalg.solve(V, A)
    assert S.log_determinant == pytest.approx(np.linalg.slogdet(V)[1])
    assert_allclose(S @ A, expected, atol=1e-8)
    assert_allclose(S @ A[:, :1], expected[:, :1], atol=1e-8)
    assert_allclose(S.grams(A.copy(), 1)[0], A.T @ expected, atol=1e-7)
    assert_allclose(S.diagonal(), np.diag(np.linalg.inv(V)), atol=1e-8)
    assert_allclose(S.sampled(sparse.csr_array(A), np.ones(len(A)))[0], expected.ravel(), atol=1e-8)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_posterior_variances_are_those_of_bayesian_regression(kind):
    rng = np.random.default_rng(0)
    (Z, asked), L = rng.normal(size=(2, STARTS[-1], 4)), rng.normal(size=(4, 4))
    information, prior = rng.uniform(0.1, 3, len(Z)), Prior.from_root(L, np.zeros(4))
    statistics = SufficientStatistics.of(
        kind(np.sqrt(information)[:, None] * Z), 0 * information, STARTS
    ).without_rows()
    found = statistics.leverage(prior, kind(asked), STARTS, explain=False)
    for rows, traces in zip(np.split(np.arange(len(Z)), STARTS[1:-1]), found.traces, strict=True):
        gram, A = Z[rows].T * information[rows] @ Z[rows], asked[rows]
        V = np.linalg.inv(np.linalg.inv(L @ L.T) + gram)
        H = V @ gram
        assert_allclose(found.variances[rows], np.diag(A @ V @ A.T), rtol=1e-7)
        assert_allclose(found.from_noise[rows], np.diag(A @ H @ V @ A.T), rtol=1e-7)
        assert_allclose(traces, [np.trace(H), np.trace(H - H @ H)], rtol=1e-7)


def test_what_is_kept_of_a_short_task_depends_only_on_its_gram_matrix():
    rng, starts = np.random.default_rng(0), np.array([0, 3])
    rows, rotation = rng.normal(size=(3, 7)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    first, second = (
        SufficientStatistics.of(R[:, :-1], R[:, -1], starts).without_rows().rows
        for R in (rows, rotation @ rows)
    )
    assert_allclose(first.T @ first, rows.T @ rows, atol=1e-12)
    assert_allclose(np.abs(first), np.abs(second), atol=1e-12)


def test_with_known_variances_the_effects_solve_hendersons_equations():
    rng, n = np.random.default_rng(0), STARTS[-1]
    X, y, weights = np.c_[rng.normal(size=(n, 2)), np.ones(n)], *rng.uniform(0.5, 2, (2, n))
    codes = np.c_[rng.integers(-1, 12, n), rng.integers(12, 16, n)]
    factors = np.repeat([0, 1], [12, 4])
    layout = Layout(np.array([1, 2]), np.array([FEATURES, FEATURES, CONSTANT]), True)
    design = layout.apply(
        Design(X=X, Y=y[:, None], weights=weights, starts=STARTS, codes=codes, factors=factors)
    )
    at = loop.Estimate.blank(family_of(*resolve_pair("squared", None)), layout, design)
    L, variances = np.array([[0.5, 0.0], [0.3, 1.2]]), np.array([50.0, 9.0, 1.0, 0.7, 2.5])
    shared = attrs.evolve(at.shared, variances=variances)
    at = attrs.evolve(at, shared=shared, prior=Prior.from_root(L, np.zeros(2)))

    A, Z = np.c_[X, indicators(codes, 16).toarray()], X[:, 1:]
    V = (design.owners[:, None] == design.owners) * (Z @ L @ L.T @ Z.T) + np.diag(1 / weights)
    D = np.diag(np.repeat(variances[[1, 0, 3, 4]], [2, 1, 12, 4]))
    expected = D @ A.T @ np.linalg.solve(V + A @ D @ A.T, y)
    assert_allclose(loop.Round.of(Local(chunks(design)), at, 1e-4).at.coef[0], expected, atol=1e-4)


def test_sorting_in_place_keeps_each_row_whole_and_drops_those_of_no_weight():
    rng = np.random.default_rng(0)
    X, owners = rng.normal(size=(200, 3)), rng.integers(0, 9, 200)
    weights = 1.0 * (owners != 4) * (rng.random(200) < 0.8)
    rows = Design(X=X.copy(), Y=np.arange(200.0)[:, None], weights=weights, starts=[0, 200])
    design, positions = sorted_design(rows, owners)
    order = design.Y[:, 0].astype(int)
    assert sorted(order) == list(np.flatnonzero(weights))
    assert np.array_equal(design.X, X[order])
    assert np.array_equal(positions, order)
    assert np.array_equal(design.owners, np.unique(owners[order], return_inverse=True)[1])
