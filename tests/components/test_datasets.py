"""The bundled tasks are what their descriptions say."""

import numpy as np
import pytest
from scipy import sparse

import lrl
from lrl.datasets import Planted, digits, pair_tasks, stores

# Each row spells out its class and its number, which the centring of a task keeps apart.
LABELS = np.repeat(["a", "b", "c"], [5, 5, 2])
ROWS = np.column_stack([LABELS == "a", LABELS == "b", LABELS == "c", np.arange(12)])


def test_planted_coefficients_lie_in_the_subspace():
    source = Planted(d=7, rank=2, noise=0)
    for task in source.tasks(3, 10):
        w = np.linalg.lstsq(task.X, task.y)[0]
        np.testing.assert_allclose(np.linalg.norm(task.X, axis=1), 1)
        np.testing.assert_allclose(source.subspace @ source.subspace.T @ w, w, atol=1e-10)
        assert w @ w == pytest.approx(7)


def test_planted_tasks_follow_their_seed():
    first, again, other = (next(Planted().tasks(1, seed=seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.y, again.y)
    assert not np.allclose(first.y, other.y)
    np.testing.assert_array_equal(next(Planted().tasks(1, classify=True)).y, np.sign(first.y))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("pairs", [[("c", "a")], np.array([["c", "a"]])])
def test_a_pair_task_holds_distinct_rows_of_its_two_classes_and_is_centred(form, pairs):
    (task,) = pair_tasks(form(ROWS), LABELS, 1, shots=3, pairs=pairs)
    assert task.y.tolist() == [1, 1, -1, -1, -1]
    np.testing.assert_array_equal(task.X[:, :3], np.outer(task.y, [-0.5, 0, 0.5]))
    assert len(set(task.X[:, 3])) == 5
    assert task.X[:2, 3].mean() == pytest.approx(-task.X[2:, 3].mean())


def test_without_pairs_any_two_classes_are_drawn():
    assert len({tuple(task.X[0, :3]) for task in pair_tasks(ROWS, LABELS, 60)}) == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pair_tasks(ROWS, LABELS[1:], 1), "12 rows"),
        (lambda: pair_tasks(ROWS, ["a"] * 12, 1), "one class"),
        (lambda: pair_tasks(ROWS, [0, 1, np.nan] * 4, 1), r"labels\[2\] is missing"),
        (lambda: pair_tasks(ROWS, ["a", None, "b"] * 4, 1), r"labels\[1\] is missing"),
        (lambda: pair_tasks(ROWS, LABELS, 1, pairs=[("a", "z")]), "'z'"),
        (lambda: pair_tasks(ROWS, LABELS, 1, pairs=[("a", "a")]), "two different"),
        (lambda: pair_tasks(ROWS, LABELS, 1, pairs=[("a", "b", "c")]), "two different"),
        (lambda: pair_tasks(ROWS, LABELS, 1, pairs=[]), "two different"),
        (lambda: pair_tasks(ROWS, LABELS, 1.5), "count is 1.5"),
        (lambda: Planted(rank=0).tasks(1), "rank is 0"),
        (lambda: Planted(d=0).tasks(1), "d is 0"),
        (lambda: Planted().tasks(-1), "count is -1"),
        (lambda: Planted().tasks(1, 0), "rows is 0"),
        (lambda: stores(0), "count is 0"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(lrl.InputError, match=message):
        list(make())


def test_digits_are_rows_of_unit_length():
    X, labels = digits()
    assert X.shape == (1797, 64)
    assert set(labels) == set(range(10))
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1)


def test_a_store_keeps_its_traits_in_other_weeks():
    tables = stores(30, 100), stores(30, 100, seed=1)
    assert not np.array_equal(tables[0]["price"], tables[1]["price"])
    assert (
        np.corrcoef([table["sales"].reshape(30, 100).mean(axis=1) for table in tables]).min() > 0.9
    )
