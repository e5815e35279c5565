"""What `optimize` returns, and the data that must not change an answer."""

from functools import partial

import numpy as np
import pytest

import lrl
from tests import reference
from tests.reference import LEARNERS, LOSSES, as_sparse, assert_close, planted

every_loss = pytest.mark.parametrize("loss", LOSSES)


def test_the_optimum_of_one_task_lies_along_its_ridge_solution():
    (task,) = planted("squared", 1, rows=20)
    X, y, m = task.X, task.y, len(task.y)
    w = np.linalg.solve(X.T @ X + 0.05 * m * np.eye(6), X.T @ y)
    found = lrl.optimize([task], loss="squared", lam=0.05, tol=1e-9)
    assert_close(found.representation, lrl.Representation.from_factor(w[:, None]), atol=1e-4)
    assert found.certificate.upper == pytest.approx(np.mean((X @ w - y) ** 2) / 2 + 0.025 * w @ w)


def test_running_out_of_passes_warns_once_and_keeps_the_best():
    tasks, model = planted("hinge", 20), {"loss": "hinge", "lam": 1e-3}
    with pytest.warns(lrl.ConvergenceWarning, match="gap is .*Raise max_passes") as caught:
        found = lrl.optimize(tasks, max_passes=12, tol=1e-8, **model)
    assert [warning.filename for warning in caught] == [__file__]
    assert found.status is lrl.Status.PASS_LIMIT
    assert found.certificate.upper == min(bounds.upper for _, bounds in found.history)
    alone = reference.objective(tasks, lrl.Representation.identity(6), **model)
    assert reference.objective(tasks, found.representation, **model) <= found.certificate.upper
    assert found.certificate.upper < alone


def test_progress_reports_a_gap_that_falls_to_the_tolerance():
    reports = []
    found = lrl.optimize(planted("hinge", 20), loss="hinge", lam=1e-3, progress=reports.append)
    gaps = [report.gap for report in reports]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[0] > 1e-3 >= gaps[-1] == found.certificate.gap
    assert [report.done for report in reports] == [passes for passes, _ in found.history]


def assert_equivalent(first, second, **model):
    """Every verb gives the same answer for the two lists of tasks."""
    one, other = (lrl.learn(t, mean=True, tol=1e-12, **model) for t in (first, second))
    assert_close(one.representation, other.representation, atol=1e-4)
    B = one.representation
    one, other = (lrl.solve_many(t, B, tol=1e-12, **model) for t in (first, second))
    np.testing.assert_allclose([s.coef for s in one], [s.coef for s in other], atol=1e-4)
    assert_same_optimum(first, second, **model)
    one, other = (lrl.certify(t, B, **model) for t in (first, second))
    assert one.upper == pytest.approx(other.upper, rel=1e-5)


def assert_same_optimum(first, second, **model):
    tol = 1e-4
    model |= {"mean": True, "mean_ridge": 1e-2, "tol": tol}
    one, other = (lrl.optimize(t, **model) for t in (first, second))
    assert one.certificate.upper == pytest.approx(other.certificate.upper, rel=tol)
    assert one.certificate.lower == pytest.approx(other.certificate.lower, rel=tol)


@every_loss
def test_sparse_equals_dense(loss):
    tasks = [lrl.Task(t.X * (abs(t.X) > 0.3), t.y) for t in planted(loss, 12)]
    mixed = [as_sparse(task) if t % 4 else task for t, task in enumerate(tasks)]
    assert_equivalent(tasks, mixed, loss=loss, lam=0.02)


@pytest.mark.parametrize("learner", LEARNERS)
def test_sparse_equals_dense_under_a_rank_cap(learner):
    tasks = planted("squared", 12, d=15)
    learn = partial(lrl.learn, loss="squared", lam=0.02, learner=learner, rank=3, tol=1e-13)
    sparse = learn(list(map(as_sparse, tasks)))
    assert_close(learn(tasks).representation, sparse.representation, atol=1e-5)


@every_loss
@pytest.mark.parametrize("by_size", [False, True])
@pytest.mark.thorough
def test_a_row_of_weight_two_is_that_row_twice_and_of_weight_zero_its_absence(loss, by_size):
    weighted, repeated = [], []
    for t, task in enumerate(planted(loss, 8)):
        counts = (t + np.arange(len(task.y))) % 3
        # A row that does not count may hold a label that the loss would refuse.
        weighted.append(lrl.Task(task.X, np.where(counts, task.y, 7), row_weights=counts))
        repeated.append(lrl.Task(task.X.repeat(counts, axis=0), task.y.repeat(counts)))
    assert_equivalent(weighted, repeated, loss=loss, lam=0.05, by_size=by_size)


@every_loss
def test_a_task_of_weight_two_is_that_task_twice_and_of_weight_zero_its_absence(loss):
    tasks = planted(loss, 9)
    weighted = [lrl.Task(task.X, task.y, weight=t % 3) for t, task in enumerate(tasks)]
    repeated = [task for t, task in enumerate(tasks) for _ in range(t % 3)]
    assert_same_optimum(weighted, repeated, loss=loss, lam=0.02)


@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize(
    ("X", "y", "best"), [(np.zeros((2, 3)), [1, -1], 0.5), (np.eye(2, 3), [0, 0], 0.0)]
)
def test_tasks_with_nothing_to_learn(X, y, best, mean):
    found = lrl.optimize([(X, y)] * 2, loss="squared", lam=0.1, mean=mean)
    assert found.status is lrl.Status.CONVERGED
    assert (found.certificate.lower, found.certificate.upper) == pytest.approx((best, best))


def test_a_rank_cap_never_leaves_the_result_worse_than_learning_alone():
    tasks, model = list(lrl.datasets.Planted(20).tasks(200)), {"loss": "squared", "lam": 1e-3}
    capped = lrl.optimize(tasks, rank=1, **model)
    online = lrl.learn(tasks, rank=1, **model).representation
    assert capped.status is lrl.Status.RANK_LIMIT
    for rival in (online, lrl.Representation.identity(20)):
        assert capped.certificate.upper < lrl.certify(tasks, rival, **model).upper


@pytest.mark.parametrize("loss", ["squared", "hinge"])
def test_an_online_mean_gets_a_useful_certificate(loss):
    tasks = list(lrl.datasets.Planted(10).tasks(300, classify=loss == "hinge"))
    model = {"loss": loss, "lam": 1e-2}
    bounds = lrl.certify(tasks, lrl.learn(tasks, mean=True, **model).representation, **model)
    best = lrl.optimize(tasks, mean=True, **model).certificate
    assert 0.8 * best.lower < bounds.lower <= best.upper
    assert bounds.upper >= best.lower


@pytest.mark.parametrize("lam", [1e-2, 1e-3, 1e-4])
def test_a_faint_direction_is_found_though_early_passes_drop_it(lam):
    rng, tasks = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.standard_normal((12, 18)) / np.sqrt(18)
        tasks.append(lrl.Task(X, X[:, :3] @ (rng.standard_normal(3) * [5, 5, 0.7])))
    found = lrl.optimize(tasks, loss="squared", lam=lam)
    bounds = lrl.certify(tasks, found.representation, loss="squared", lam=lam)
    assert found.status is lrl.Status.CONVERGED
    assert bounds.gap < 2e-3


@pytest.mark.parametrize(("lam", "columns"), [(1e-2, 2), (1e-4, 18)])
def test_directions_that_stand_out_are_kept_alone_only_if_they_suffice(lam, columns):
    tasks, model = list(lrl.datasets.Planted(18, 2).tasks(150)), {"loss": "squared", "lam": lam}
    first = lrl.optimize(tasks, tol=1e3, max_passes=1, **model)
    assert first.representation.F.shape[1] == columns
    B = lrl.optimize(tasks, tol=1e-6, **model).representation
    assert np.linalg.matrix_rank(B.matrix(), tol=1e-4) == columns


@every_loss
@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.thorough
def test_a_start_from_a_nearby_lam_reaches_the_optimum_in_fewer_passes(loss, mean):
    tasks = [lrl.Task(t.X * np.geomspace(2, 0.3, 6), t.y) for t in planted(loss, 30)]
    start = lrl.optimize(tasks, loss=loss, lam=1.05e-3, mean=mean).representation
    cold = lrl.optimize(tasks, loss=loss, lam=1e-3, mean=mean)
    warm = lrl.optimize(tasks, loss=loss, lam=1e-3, mean=mean, start=start)
    best = reference.optimum(tasks, loss, 1e-3, mean=mean)
    assert warm.certificate.upper == pytest.approx(best, rel=1.1e-3)
    assert warm.history[-1][0] < cold.history[-1][0]


@every_loss
@pytest.mark.parametrize(
    "start",
    [
        lrl.Representation.identity(6),
        lrl.Representation.from_factor(np.eye(6, 1)),
        lrl.Representation.from_factor(np.ones((6, 9))),
        lrl.Representation(0.1, np.sqrt(0.4) * np.eye(6, 1)),
    ],
    ids=["identity", "one axis", "more columns than features", "with a floor"],
)
@pytest.mark.thorough
def test_a_poor_start_reaches_the_optimum_too(loss, start):
    tasks, model = planted(loss, 10), {"loss": loss, "lam": 0.01, "mean": True}
    found = lrl.optimize(tasks, start=start, **model)
    assert found.certificate.upper == pytest.approx(reference.optimum(tasks, **model), rel=1.1e-3)


def separable(seed):
    """Return a mean, and ten tasks that it labels without error."""
    rng = np.random.default_rng(seed)
    mean, X = rng.standard_normal(4), rng.standard_normal((10, 8, 4)) / 2
    return mean, lrl.StackedTasks(X, np.sign(X @ mean))


@pytest.mark.parametrize("seed", [1, 2])
def test_tasks_that_the_mean_separates_take_few_passes(seed):
    found = lrl.optimize(separable(seed)[1], loss="logistic", lam=1, mean=True, max_passes=80)
    assert found.status is lrl.Status.CONVERGED


@pytest.mark.parametrize("fault", ["large loss", "large penalty"])
def test_a_start_that_is_worse_than_none_is_about_as_quick(fault):
    (mean, tasks), model = separable(2), {"loss": "hinge", "lam": 1, "mean": True}
    if fault == "large loss":
        start = lrl.optimize(separable(13)[1], **model).representation
    else:
        start = lrl.Representation.from_factor(np.eye(4, 1)).with_mean(1e4 * mean)
    cold, warm = (lrl.optimize(tasks, start=each, **model) for each in (None, start))
    assert warm.history[-1][0] <= 1.25 * cold.history[-1][0]
    assert warm.certificate.upper == pytest.approx(cold.certificate.upper, rel=1e-3)


def test_the_result_is_no_worse_than_its_start_but_keeps_to_the_rank():
    tasks, model = planted("squared", 20), {"loss": "squared", "lam": 1e-3}
    best = lrl.optimize(tasks, tol=1e-6, **model).representation
    assert lrl.optimize(tasks, start=best, **model).history[-1][0] == 1
    with pytest.warns(lrl.ConvergenceWarning):
        assert (
            lrl.optimize(tasks, start=best, tol=1e-12, max_passes=1, **model).representation is best
        )
    assert lrl.optimize(tasks, start=best, rank=1, **model).representation.F.shape[1] == 1


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (np.eye(6), "start is a ndarray"),
        (lrl.Representation.identity(5), "6 features"),
        (lrl.Representation.identity(6).with_mean(np.ones(6)), "has a mean. Pass mean=True"),
        (lrl.Representation.identity(6).with_mean(np.ones((3, 6))), "a mean for each class"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(start, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.optimize(planted("squared", 3), loss="squared", lam=0.1, start=start)
