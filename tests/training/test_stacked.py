"""Stacked tasks are a sequence of tasks, and every verb gives for them what it gives for a list."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import lrl
from lrl.training import packing, shard, stream
from tests.reference import assert_identical

RNG = np.random.default_rng(0)
T, M, D = 60, 5, 6
X, Y = RNG.standard_normal((T, M, D)), RNG.choice([-1.0, 1.0], (T, M))
ROWS, TARGETS = X.reshape(-1, D), Y.reshape(-1)
SIZES = np.tile([2, 8, 1, 9], T // 4)
MODEL = {"loss": "logistic", "lam": 0.05}
B = lrl.Representation.from_factor(RNG.standard_normal((D, 4)))


def both(kind):
    """Return the same tasks stacked, and as a list that is built without lrl's help."""
    if kind == "blocks":
        return lrl.StackedTasks(X, Y), list(map(lrl.Task, X, Y))
    rows = sparse.csr_array(ROWS * (ROWS > 0)) if kind == "sparse" else ROWS
    cuts = [slice(end - size, end) for size, end in zip(SIZES, SIZES.cumsum(), strict=True)]
    row_weights, weights = np.arange(T * M) % 4 / 2, np.arange(T) % 3 + (kind != "idle")
    row_weights[SIZES.cumsum() - 1] = 1
    tasks = [
        lrl.Task(rows[cut], TARGETS[cut], row_weights=row_weights[cut], weight=weight)
        for cut, weight in zip(cuts, weights, strict=True)
    ]
    given = {"sizes": SIZES, "row_weights": row_weights, "weights": weights}
    return lrl.StackedTasks(rows, TARGETS, **given), tasks


@pytest.fixture(params=["blocks", "ragged", "sparse", "idle"])
def forms(request, monkeypatch):
    monkeypatch.setattr(shard, "_SHARD_ENTRIES", 500)
    monkeypatch.setattr(stream, "_PIECE", 100)
    monkeypatch.setattr(stream, "_READ_AHEAD", 400)
    return both(request.param)


def assert_same_tasks(tasks, expected):
    assert len(tasks) == len(expected)
    for task, other in zip(tasks, expected, strict=True):
        assert (abs(task.X - other.X).sum(), task.weight) == (0, other.weight)
        np.testing.assert_array_equal(task.y, other.y)
        np.testing.assert_array_equal(task.row_weights, other.row_weights)


def test_it_is_indexed_and_sliced_as_a_list_is(forms):
    stacked, tasks = forms
    assert_same_tasks([stacked[-1], stacked[np.int64(3)]], [tasks[-1], tasks[3]])
    for cut in np.s_[:, 7:20, -5:, 50:99, 9:9, 20:7, ::-7]:
        assert_same_tasks(stacked[cut], tasks[cut])
    assert_same_tasks(pickle.loads(pickle.dumps(stacked[7:20][2:5])), tasks[9:12])
    with pytest.raises(IndexError, match="no task 60 among 60"):
        stacked[T]


@pytest.mark.parametrize("by_size", [False, True])
def test_solving_meets_the_closed_form(forms, by_size):
    stacked, tasks = forms
    model = {"loss": "squared", "lam": 0.05, "by_size": by_size, "tol": 1e-14}
    for task, found in zip(tasks, lrl.solve_many(stacked, B, n_jobs=2, **model), strict=True):
        rows = sparse.csr_array(task.X).toarray()
        p = np.ones(len(task.y)) if task.row_weights is None else task.row_weights
        ridge = 0.05 * (1 if by_size else p.sum()) * np.eye(len(p))
        alpha = np.linalg.solve(p[:, None] * rows @ B.matrix() @ rows.T + ridge, p * task.y)
        np.testing.assert_allclose(found.alpha, alpha, atol=1e-4)
        np.testing.assert_allclose(found.coef, B.matrix() @ rows.T @ alpha, atol=1e-5)


@pytest.mark.parametrize(
    ("verb", "options"),
    [(lrl.learn, {}), (lrl.learn, {"batch_size": 25}), (lrl.optimize, {})],
    ids=["learn", "learn in large batches", "optimize"],
)
def test_learning_gives_what_a_list_gives(forms, verb, options):
    options = MODEL | options | {"mean": True, "by_size": True}
    ours, theirs = verb(forms[0], n_jobs=2, **options), verb(forms[1], **options)
    assert_identical(ours.representation, theirs.representation)
    assert ours.history == theirs.history


def test_a_certificate_is_that_of_a_list(forms):
    ours, theirs = (lrl.certify(tasks, B, **MODEL) for tasks in forms)
    assert ours == theirs


def test_a_checkpoint_of_a_list_is_resumed(forms, tmp_path):
    (stacked, tasks), options = forms, MODEL | {"batch_size": 10, "checkpoint": tmp_path / "run"}
    lrl.learn(tasks[:30], **options)
    resumed = lrl.learn(stacked, **options).representation
    assert_identical(resumed, lrl.learn(tasks, batch_size=10, **MODEL).representation)


def test_it_keeps_its_own_rows_and_packing_copies_none():
    rows = X.copy()
    stacked = lrl.StackedTasks(rows, Y)
    rows[0, 0, 0] = 9
    assert stacked[0].X[0, 0] == X[0, 0, 0]
    assert not stacked[0].X.flags.writeable
    (packed,) = packing.pack(stacked[3:], lrl.component("loss", "hinge"), False)
    assert np.shares_memory(packed.batch.X, stacked.X)


def changed(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


PACKED = {"X": ROWS, "y": TARGETS}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": changed(X, (7, 2, 1), np.nan)}, r"X\[7, 2, 1\] is nan\. Drop"),
        ({"y": changed(Y, (7, 2), np.inf)}, r"y\[7, 2\] is inf"),
        ({"X": X[:0], "y": Y[:0]}, "X is empty"),
        ({"X": X[..., :0]}, "X is empty"),
        ({"y": Y.T}, r"y has shape \(5, 60\), not \(60, 5\)\. Give one value a row"),
        ({"y": TARGETS}, r"y has shape \(300,\), but must be 2-D"),
        (PACKED, "X is not a dense array of tasks .* sizes="),
        ({"X": sparse.csr_array(ROWS)}, "X is not a dense array of tasks .* sizes="),
        ({"X": [X[0], X[1, :2]]}, "X is not a dense array of tasks .* sizes="),
        ({"sizes": SIZES}, r"X has shape \(60, 5, 6\), but must be 2-D"),
        (PACKED | {"sizes": SIZES[1:]}, "sizes add up to 298, but X has 300 rows"),
        (PACKED | {"sizes": []}, "sizes add up to 0"),
        (PACKED | {"sizes": [300, 0]}, r"sizes\[1\] is 0\. Give"),
        (PACKED | {"sizes": [301, -1]}, r"sizes\[1\] is -1"),
        (PACKED | {"sizes": [149.5, 150.5]}, r"sizes\[0\] is 149\.5"),
        ({"row_weights": changed(Y**2, (7, 2), -1)}, r"row_weights\[7, 2\] is -1"),
        ({"row_weights": changed(Y**2, 7, 0)}, "every row of task 7 has weight 0"),
        ({"weights": np.ones(M)}, r"weights has shape \(5,\), not \(60,\)\. Give one value a task"),
        ({"weights": changed(np.ones(T), 7, -1)}, r"weights\[7\] is -1"),
    ],
)
def test_bad_arrays_are_refused_by_place_and_remedy(change, message):
    with pytest.raises(lrl.InputError, match=f"^StackedTasks: {message}"):
        lrl.StackedTasks(**{"X": X, "y": Y} | change)


@pytest.mark.parametrize(
    "verb",
    [lrl.learn, lrl.optimize, lambda tasks, **model: lrl.solve_many(tasks, B, **model)],
    ids=["learn", "optimize", "solve_many"],
)
def test_a_verb_names_a_bad_label_and_points_bare_arrays_here(monkeypatch, verb):
    monkeypatch.setattr(shard, "_SHARD_ENTRIES", 500)
    with pytest.raises(lrl.InputError, match=r"Task 47: y\[2\] is 0, "):
        verb(lrl.StackedTasks(X, changed(Y, (47, 2), 0)), **MODEL)
    with pytest.raises(lrl.InputError, match=r"lrl\.StackedTasks\(X, y\)"):
        verb((X, Y), **MODEL)


def test_another_width_is_refused():
    with pytest.raises(lrl.InputError, match="6 features, where 3 are expected"):
        lrl.solve_many(lrl.StackedTasks(X, Y), lrl.Representation.identity(3), **MODEL)


def test_a_batch_combines_rows_and_refuses_too_few_duals():
    batch = lrl.Batch.of(lrl.StackedTasks(X, Y), 1.0)
    np.testing.assert_allclose(batch.combine(TARGETS), np.einsum("tm,tmd->td", Y, X))
    with pytest.raises(lrl.InputError, match="one for each of 300 rows"):
        batch.combine(TARGETS[1:])
