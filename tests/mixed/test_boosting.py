"""The trees' algebra against finite differences, dense matrices and LightGBM's own predictions."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lrl.mixed.design.rows import Design, indicators
from lrl.mixed.families import family_of
from lrl.mixed.trees import folds
from lrl.mixed.trees.booster import Booster, binned
from lrl.mixed.trees.forest import Forest
from lrl.mixed.trees.marginal import Fixed, Marginal
from lrl.registry.lookup import resolve_pair

# Short and tall groups keep different factors of S.
STARTS = np.array([0, 1, 4, 13, 30])
N, NOISE = 30, 0.6


def marginal(loss, n_responses=1, levels=0, at_mode=False):
    rng, family = np.random.default_rng(0), family_of(*resolve_pair(loss, None))
    family = attrs.evolve(family, at_mode=at_mode)
    Y = rng.normal(size=(N, n_responses))
    design = Design(
        X=rng.normal(size=(N, 2)),
        Y=np.sign(Y) if family.classifies else Y,
        weights=rng.uniform(0.5, 2, N),
        starts=STARTS,
        codes=rng.integers(-1, levels, (N, min(levels, 1))),
        offsets=0.3 * rng.normal(size=(N, n_responses)),
    )
    return Marginal(
        Fixed(family, design, np.full(levels, 2.0), np.zeros((n_responses, levels)), 0.5)
    )


def settled(objective, values, noise):
    for _ in range(8):
        objective.settle(values, noise)
    return objective


def differences(function, values, step):
    found = np.zeros_like(values)
    for place in np.ndindex(values.shape):
        shift = np.zeros_like(values)
        shift[place] = step
        found[place] = (function(values + shift) - function(values - shift)) / (2 * step)
    return found


def dense_terms(fixed, values, noise):
    """rᵀK⁻¹r over all n_responses, and log det K without the levels, for the squared loss."""
    design, n_responses = fixed.design, fixed.design.n_responses
    Z, roots = (
        np.hstack([design.Z, values[n_responses:].T / np.sqrt(noise)]),
        np.sqrt(design.weights),
    )
    K = np.eye(N) + np.outer(roots, roots) * (Z @ Z.T) * (design.owners[:, None] == design.owners)
    A = roots[:, None] * indicators(design.codes, len(fixed.penalty)).toarray()
    R = roots[:, None] * (design.Y - design.offsets - values[:n_responses].T)
    misfit = np.vdot(R, np.linalg.solve(K + A / fixed.penalty @ A.T, R))
    return misfit, n_responses * np.linalg.slogdet(K)[1]


@pytest.mark.parametrize(("n_responses", "directions", "levels"), [(1, 0, 0), (1, 3, 0), (2, 2, 5)])
def test_the_gradient_is_that_of_the_dense_gaussian_likelihood(n_responses, directions, levels):
    objective = marginal("squared", n_responses, levels)
    fixed = objective.fixed
    values = np.random.default_rng(1).normal(size=(n_responses + directions, N))

    def scaled_cost(values):
        misfit, volume = dense_terms(fixed, values, NOISE)
        return (misfit + NOISE * volume) / 2

    gradient, _ = settled(objective, values, NOISE).derivatives(values, NOISE)
    assert_allclose(gradient, differences(scaled_cost, values, 1e-5), atol=1e-6)
    misfit, volume = dense_terms(fixed, values, NOISE)
    noise = misfit / (n_responses * N)
    assert_allclose(
        objective.deviance(values, NOISE), (n_responses * N * (np.log(noise) + 1) + volume, noise)
    )


def test_the_curves_curvature_is_the_second_derivative():
    objective, values = marginal("squared"), np.random.default_rng(1).normal(size=(3, N))
    gradient, curvature = settled(objective, values, NOISE).derivatives(values, NOISE)
    for row in range(N):
        moved = values + np.outer([1, 0, 0], np.arange(N) == row)
        change = objective.derivatives(moved, NOISE)[0] - gradient
        assert change[0, row] == pytest.approx(curvature[0, row])


def test_a_groups_curvature_is_the_second_derivative_in_a_shift_of_all_its_rows():
    objective, values = marginal("squared", n_responses=2), np.zeros((2, N))
    objective.settle(values, NOISE)
    change = objective.derivatives(values + 1, NOISE)[0] - objective.derivatives(values, NOISE)[0]
    assert_allclose(objective.group_curvatures(), np.add.reduceat(change, STARTS[:-1], axis=1))


@pytest.mark.parametrize(
    ("loss", "at_mode"), [("logistic", False), ("logistic", True), ("hinge", True)]
)
def test_the_dual_residual_is_the_gradient_of_the_tasks_own_objective(loss, at_mode):
    objective = marginal(loss, at_mode=at_mode)
    values = np.random.default_rng(1).normal(size=(2, N))

    def cost(curve):
        moved = np.vstack([curve, values[1:]])
        misfit, log_determinant = settled(objective, moved, 1.0)._settled(moved, 1.0)
        return (misfit + log_determinant * (not at_mode)) / 2

    expected = differences(cost, values[:1], 0.02)
    gradient, curvature = settled(objective, values, 1.0).derivatives(values, 1.0)
    assert_allclose(gradient[:1], expected, atol=0.03 * np.abs(expected).max())
    assert (curvature > 0).all()


def awkward_inputs(n, seed):
    """Numbers with and without holes, ties, zeros, and categories of few and of many levels."""
    rng = np.random.default_rng(seed)
    columns = [
        *rng.normal(size=(2, n)),
        rng.integers(-2, 3, n),
        *rng.integers(0, [[5], [255]], (2, n)),
    ]
    inputs = np.column_stack(columns).astype(np.float32)
    inputs[:, [1, 3]] = np.where(rng.random((n, 2)) < 0.2, np.nan, inputs[:, [1, 3]])
    return inputs


@pytest.mark.parametrize("extra_trees", [False, True])
def test_the_arrays_predict_what_lightgbm_predicts(extra_trees):
    inputs = awkward_inputs(9000, 0)
    a, b, c, few, many = np.nan_to_num(inputs, nan=7.0).T
    targets = np.array([np.sin(2 * a) + b * (few % 2) + np.sin(many), c**2 + (few == 7) - b])
    (data,) = binned(inputs, np.array([3, 4]), [np.arange(len(inputs))])
    booster, parts = Booster(data, 2, 0, extra_trees=extra_trees), []
    for _ in range(3):
        for _ in range(10):
            booster.grow(booster.sums - targets, np.ones_like(targets))
        parts.append(booster.take())
    forest = Forest.join([*parts, booster.take()], [0] * 4)
    assert len(forest) == 60
    assert len(forest.members) > 60
    assert_allclose(forest.predict(inputs, 2), booster.sums.T, atol=1e-12)

    # Holes in every column, a level that was never seen, and values at and beside each threshold.
    later, rng = awkward_inputs(6000, 1), np.random.default_rng(2)
    later[:50, 3] = 200
    edges = forest.thresholds[(forest.inputs == 0) & (forest.if_left != forest.if_right)]
    later[-2 * len(edges) :, 0] = np.append(edges, np.nextafter(edges, np.float32(9)))
    later[rng.random(later.shape) < 0.05] = np.nan
    assert_allclose(forest.predict(later, 2), booster.model.predict(later), atol=1e-12)


@pytest.mark.parametrize("growth", [1, 100])
def test_random_thresholds_go_on_changing_when_a_parameter_is_set_again(growth):
    """A new rate sets one, and so does a curvature that has grown a hundredfold."""
    inputs = np.random.default_rng(0).normal(size=(2000, 1)).astype(np.float32)

    def thresholds(seed):
        (data,) = binned(inputs, np.zeros(0, np.int64), [np.arange(len(inputs))])
        booster = Booster(data, 1, seed, extra_trees=True, num_leaves=2)
        for stride in range(8):
            if growth == 1:
                booster.set_rate(0.1)
            curvature = np.full((1, 2000), 1e4 * growth**stride)
            booster.grow(curvature * inputs.T, curvature)
        return booster.take().thresholds[:, 0].tolist()

    # Of 8 draws from 255 bins, hardly any agree.
    assert len(set(thresholds(0))) >= 6
    assert thresholds(0) == thresholds(0) != thresholds(1)


def test_rounds_with_nothing_to_split_add_nothing():
    inputs = awkward_inputs(100, 0)
    booster = Booster(binned(inputs, np.array([3, 4]), [np.arange(100)])[0], 1, 0)
    for _ in range(2):
        booster.grow(np.zeros((1, 100)), np.ones((1, 100)))
        assert not booster.take().predict(inputs, 1).any()


def grouped(sizes):
    n = sum(sizes)
    starts = np.append(0, np.cumsum(sizes))
    return Design(X=np.ones((n, 1)), Y=np.zeros((n, 1)), weights=np.ones(n), starts=starts)


def test_groups_are_held_out_whole_and_a_lone_groups_equal_rows_stay_together():
    rng, design = np.random.default_rng(0), grouped(range(1, 41))
    dealt = folds.assign_folds(design, rng)
    assert_array_equal(dealt, dealt[design.starts[:-1]][design.owners])
    assert_array_equal(np.bincount(dealt), [205] * 4)
    assert_array_equal(
        folds.assign_folds(grouped([2, 30, 4]), rng), np.repeat([2, 0, 1], [2, 30, 4])
    )
    lone = Design(
        X=np.ones((40, 1)),
        Y=np.arange(40.0)[:, None] % 8,
        weights=np.ones(40),
        starts=np.array([0, 40]),
    )
    dealt = folds.assign_folds(lone, rng)
    assert_array_equal(dealt, np.tile(dealt[:8], 5))
    assert_array_equal(np.bincount(dealt), [10] * 4)


@pytest.mark.parametrize("sizes", [[10] * 100, [300] * 4, [200] * 20])
def test_the_trees_see_no_more_rows_than_the_limit(monkeypatch, sizes):
    monkeypatch.setattr(folds, "MOST_ROWS", 400)
    dealt = folds.assign_folds(grouped(sizes), np.random.default_rng(0))
    assert np.sum(dealt != folds.UNSEEN) == 400
    assert set(dealt) == {folds.UNSEEN, 0, 1, 2, 3}


def test_a_worker_finds_the_folds_of_the_sampled_groups():
    sample = folds.Assignment(["a", "b", "c"], np.array([0, 2, 5, 6]), np.array([0, 1, 2, 2, 2, 3]))
    assert sample.of(["c", "new", "a", "b"], grouped([1, 1, 2, 2])).tolist() == [
        3,
        -1,
        0,
        1,
        -1,
        -1,
    ]
