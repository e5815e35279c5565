"""The certificate brackets the optimum, however it was reached."""

import warnings

import attrs
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

import lrl
from lrl.testing import strategies
from tests import reference
from tests.reference import LABELS, LOSSES, PAIRS, planted

# CVXPY's own accuracy.
SLACK = 2e-6
# Shrinking an example on which the optimiser uses all its passes takes minutes.
unshrunk = settings(phases=[Phase.generate])
fewer = settings(unshrunk, max_examples=unshrunk.max_examples // 2)


@st.composite
def problems(draw, loss):
    """Weighted tasks of unequal sizes, and the options that define an objective."""
    d, tasks = draw(st.integers(1, 4)), []
    for task in draw(st.lists(strategies.tasks(LABELS[loss], d), min_size=1, max_size=4)):
        others = [draw(st.sampled_from([1, 0, 0.5, 3])) for _ in task.y[1:]]
        weight = draw(st.sampled_from([1, 0.2, 5, 0] if tasks else [1, 5]))
        tasks.append(lrl.Task(task.X, task.y, row_weights=[2, *others], weight=weight))
    return tasks, {
        "loss": loss,
        "lam": draw(st.sampled_from([0.03, 1e-3, 1.0])),
        "by_size": draw(st.booleans()),
        "mean_ridge": draw(st.sampled_from([1e-6, 0.1])),
    }


def assert_brackets(certificate, tasks, representation, model):
    best = reference.optimum(tasks, mean=representation.mean is not None, **model)
    assert certificate.lower <= best + SLACK
    assert certificate.upper >= reference.objective(tasks, representation, **model) - SLACK
    assert certificate.upper >= best - SLACK
    assert not certificate.probabilistic


@pytest.mark.parametrize("loss", LOSSES)
@unshrunk
@given(
    data=st.data(),
    mean=st.booleans(),
    rank=st.sampled_from([None, 1, 2]),
    max_passes=st.sampled_from([1, 4, 100]),
    sweeps=st.sampled_from([1, 20_000]),
)
@pytest.mark.thorough
def test_optimize_brackets_the_optimum_however_it_stops(loss, data, mean, rank, max_passes, sweeps):
    tasks, model = data.draw(problems(loss))
    solver = lrl.component("solver", "sdca", max_sweeps=sweeps)
    with warnings.catch_warnings(action="ignore", category=lrl.ConvergenceWarning):
        found = lrl.optimize(
            tasks, solver=solver, mean=mean, rank=rank, max_passes=max_passes, **model
        )
    assert_brackets(found.certificate, tasks, found.representation, model)
    assert (found.status is lrl.Status.CONVERGED) == (found.certificate.gap <= 1e-3)
    assert found.representation.F.shape[1] <= (rank or 4)


@pytest.mark.parametrize("loss", LOSSES)
@fewer
@given(data=st.data(), mean=st.booleans())
@pytest.mark.thorough
def test_optimize_closes_the_gap(loss, data, mean):
    tasks, model = data.draw(problems(loss))
    found = lrl.optimize(tasks, mean=mean, **model)
    assert found.status is lrl.Status.CONVERGED
    best = reference.optimum(tasks, mean=mean, **model)
    assert found.certificate.lower - SLACK <= best <= found.certificate.upper + SLACK
    assert found.certificate.upper <= 1.0011 * best + SLACK


@pytest.mark.parametrize("loss", LOSSES)
@fewer
@given(data=st.data(), mean=st.booleans())
def test_certify_brackets_the_optimum_from_any_representation(loss, data, mean):
    tasks, model = data.draw(problems(loss))
    d = tasks[0].X.shape[1]
    B = data.draw(strategies.representations(d)).with_mean(np.arange(d) - 1 if mean else None)
    certificate = lrl.certify(tasks, B, **model)
    assert_brackets(certificate, tasks, B, model)
    assert certificate.upper <= 1.0001 * reference.objective(tasks, B, **model) + SLACK


@pytest.mark.parametrize(("loss", "solver"), PAIRS)
def test_every_solver_reaches_the_optimum(loss, solver):
    tasks, model = planted(loss, 3, d=4), {"loss": loss, "lam": 0.02}
    found = lrl.optimize(tasks, solver=solver, **model)
    assert_brackets(found.certificate, tasks, found.representation, model)
    assert found.certificate.gap <= 1e-3
    assert lrl.certify(tasks, found.representation, solver=solver, **model).gap < 0.01


def test_an_online_learners_result_is_certified():
    tasks, model = planted("logistic", 12, d=4), {"loss": "logistic", "lam": 0.02}
    B = lrl.learn(tasks * 20, **model).representation
    certificate = lrl.certify(tasks, B, **model)
    assert_brackets(certificate, tasks, B, model)
    assert certificate.gap < 0.02


@attrs.frozen
class Boastful:
    """A solver whose duals are infeasible, and whose values are made up."""

    needs = ()

    def solve(self, batch, representation, loss, tol):
        claim = np.full(len(batch), 1e-3)
        return lrl.Duals(1e3 * batch.y, claim, claim, np.ones(len(batch), bool))


def test_the_bounds_do_not_trust_the_solver():
    tasks, model = planted("hinge", 3, d=4), {"loss": "hinge", "lam": 0.02}
    B = lrl.Representation.identity(4)
    assert_brackets(lrl.certify(tasks, B, solver=Boastful(), **model), tasks, B, model)


def on_axes(targets, d):
    """Tasks of one row each, along the axes in turn."""
    rows = sparse.eye_array(len(targets), d, format="csr")
    return [lrl.Task(rows[[t]], [y]) for t, y in enumerate(targets)]


@pytest.mark.parametrize("d", [2, 50], ids=["d×d", "T×T"])
def test_a_stationary_point_of_low_rank_does_not_pass_for_the_optimum(d):
    """At e₁e₁ᵀ, e₁ is an eigenvector of S, so an iteration started there never sees e₂."""
    tasks, model = on_axes([1, 1], d), {"loss": "squared", "lam": 0.01}
    # A task whose axis has the weight b costs λ/(2b + 2λ).
    stuck, best = (0.01 / 2.02 + 0.5) / 2, 0.01 / 1.02
    certificate = lrl.certify(tasks, lrl.Representation.from_factor(np.eye(d, 1)), **model)
    assert certificate.upper == pytest.approx(stuck)
    assert certificate.lower <= best


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_closes_where_the_duals_of_hinge_are_not_unique(seed):
    tasks = list(lrl.datasets.Planted(8).tasks(3, 40, classify=True, seed=seed))
    model = {"loss": "hinge", "lam": 1e-3}
    found = lrl.optimize(tasks, **model)
    assert np.linalg.matrix_rank(found.representation.matrix()) <= 3
    assert found.certificate.gap <= 1e-3
    assert_brackets(found.certificate, tasks, found.representation, model)
    assert lrl.certify(tasks, found.representation, **model).gap < 0.01


@pytest.mark.parametrize("lam", [1e-2, 1e-4])
@pytest.mark.parametrize(("own", "flipped"), [(0.0, 0.0), (0.3, 0.0), (0.1, 0.02)])
def test_the_gap_closes_on_hinge_tasks_that_their_mean_almost_separates(own, flipped, lam):
    rng, tasks = np.random.default_rng(0), []
    mean, shared = rng.standard_normal(6), rng.standard_normal((6, 2))
    for _ in range(12):
        X = rng.standard_normal((8, 6)) / np.sqrt(6)
        y = np.sign(X @ (mean + own * shared @ rng.standard_normal(2)))
        tasks.append(lrl.Task(X, np.where(rng.random(8) < flipped, -y, y)))
    model = {"loss": "hinge", "lam": lam, "mean": True}
    found = lrl.optimize(tasks, tol=1e-4, max_passes=300, **model)
    assert found.status is lrl.Status.CONVERGED
    # The optimum may be below SLACK itself.
    assert found.certificate.upper == pytest.approx(reference.optimum(tasks, **model), rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_rank_cap_that_binds_ends_the_search_and_is_named(loss):
    tasks, model = planted(loss, 10), {"loss": loss, "lam": 0.01}
    found = lrl.optimize(tasks, rank=1, **model)
    assert found.status is lrl.Status.RANK_LIMIT
    assert found.history[-1][0] < 500
    assert found.certificate.upper > 1.05 * reference.optimum(tasks, **model)
    assert_brackets(found.certificate, tasks, found.representation, model)


@pytest.mark.parametrize(
    "targets",
    [
        pytest.param(np.linspace(0, 1, 1100), id="crowded"),
        pytest.param(np.append(np.ones(1099), 1.01), id="one hidden above the rest"),
        pytest.param(np.ones(1100), id="flat"),
    ],
)
def test_the_lanczos_bound_is_below_the_exact_one_and_close_to_it(targets):
    d, lam = 1200, 1e-3
    tasks = on_axes(targets, d)
    certificate = lrl.certify(tasks, lrl.Representation.identity(d), loss="squared", lam=lam)
    # Here α = y/(1/d + λ), and S is diagonal.
    alpha = targets / (1 / d + lam)
    top = lam / 2 * alpha.max() ** 2 / len(tasks)
    exact = np.mean(lam * alpha * (targets - lam * alpha / 2)) - top
    assert certificate.probabilistic
    assert exact - 0.01 * top < certificate.lower < exact
