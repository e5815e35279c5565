"""Every verb refuses bad input by name, and leaves the caller's arrays alone."""

import copy
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import lrl
from tests.reference import planted

ALONE = lrl.Representation.identity(6)
VERBS = {
    "learn": lrl.learn,
    "optimize": lrl.optimize,
    "certify": partial(lrl.certify, representation=ALONE),
    "solve_many": partial(lrl.solve_many, representation=ALONE),
}
every_verb = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
GOOD = planted("hinge", 40)
ROWS = np.eye(2, 6)


@every_verb
@pytest.mark.parametrize(
    ("task", "message"),
    [
        ((ROWS * np.nan, [1, 1]), r"Task 40: X\[0, 0\] is nan\. Drop"),
        ((ROWS, [1, np.inf]), r"Task 40: y\[1\] is inf\. Drop"),
        ((ROWS, [1]), "Task 40: X has 2 rows but y has 1"),
        ((ROWS[:0], []), "Task 40: X is empty"),
        ((ROWS[:, :5], [1, 1]), "Task 40 has 5 features, where 6 are expected. Give"),
        ((ROWS, [1, 0]), r"Task 40: y\[1\] is 0, .* -1 and \+1\. Recode"),
        (lrl.Task(ROWS, [2, 1], name="north"), r"Task 'north': y\[0\] is 2"),
        (ROWS, r"Task 40 is a ndarray\. Pass lrl\.Task"),
    ],
)
def test_a_bad_task_is_named(verb, task, message):
    with pytest.raises(lrl.InputError, match=message):
        verb(iter([*GOOD, task]), loss="hinge", lam=0.1)


@every_verb
@pytest.mark.parametrize("name", ["lam", "tol"])
@pytest.mark.parametrize("value", [0, -1.0, np.nan, np.inf, "0.1"])
def test_lam_and_tol_must_be_finite_and_positive(verb, name, value):
    with pytest.raises(lrl.InputError, match=f"{name} is {value!r}. Pass a finite number above 0"):
        verb(GOOD, **{"loss": "hinge", "lam": 0.1, name: value})


@every_verb
@pytest.mark.parametrize(
    ("tasks", "message"),
    [([], "no tasks"), (iter([]), "no tasks"), (GOOD[0], "Pass a list"), (None, "Pass a list")],
)
def test_there_must_be_tasks(verb, tasks, message):
    with pytest.raises(lrl.InputError, match=message):
        verb(tasks, loss="hinge", lam=0.1)


@pytest.mark.parametrize("verb", ["learn", "optimize", "certify"])
def test_some_task_must_have_weight(verb):
    with pytest.raises(lrl.InputError, match="Every task has weight 0"):
        VERBS[verb]([lrl.Task(ROWS, [1, 1], weight=0)], loss="hinge", lam=0.1)


@pytest.mark.parametrize(
    ("verb", "name", "value"),
    [
        ("learn", "rank", 0),
        ("learn", "horizon", 2.5),
        ("learn", "seed", -1),
        ("learn", "batch_size", 0),
        ("learn", "checkpoint_every", 0),
        ("learn", "checkpoint", True),
        ("learn", "state", ALONE),
        ("learn", "mean_ridge", 0),
        ("learn", "n_jobs", 0),
        ("learn", "progress", True),
        ("learn", "callback", []),
        ("optimize", "rank", 1.5),
        ("optimize", "max_passes", 0),
        ("optimize", "n_jobs", "all"),
        ("optimize", "progress", True),
        ("optimize", "client", "a name"),
        ("certify", "representation", np.eye(6)),
        ("solve_many", "representation", None),
    ],
)
def test_a_bad_option_is_named(verb, name, value):
    with pytest.raises(lrl.InputError, match=rf"{name} is .*\. Pass"):
        VERBS[verb](GOOD, loss="hinge", lam=0.1, **{name: value})


def test_a_representation_of_another_width_is_refused():
    with pytest.raises(lrl.InputError, match="6 features, where 3 are expected"):
        lrl.solve(GOOD[0], lrl.Representation.identity(3), loss="hinge", lam=0.1)


@every_verb
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("x", "y"), [(1e200, 1), (1, 1e200)])
def test_an_overflow_is_an_error_and_never_a_nan(verb, x, y):
    with pytest.raises(lrl.InputError, match="Scale the features"):
        verb([(x * task.X, y * task.y) for task in GOOD[:3]], loss="squared", lam=0.1)


@every_verb
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_callers_arrays_are_unchanged_and_still_writable(verb, form):
    pairs = [(form(task.X), task.y.copy()) for task in GOOD[:5]]
    before = copy.deepcopy(pairs)
    verb(pairs, loss="hinge", lam=0.1, by_size=True)
    for (X, y), (old_X, old_y) in zip(pairs, before, strict=True):
        assert abs(X - old_X).sum() == abs(y - old_y).sum() == 0
        X[0, 0] = y[0] = 1


@every_verb
@pytest.mark.parametrize("stack", [False, True])
def test_a_target_that_the_loss_does_not_accept_is_refused_by_its_place(verb, stack):
    X, y = np.stack([ROWS] * 3), np.array([[0, 1], [2, 3], [4, -1]])
    tasks = lrl.StackedTasks(X, y) if stack else list(map(lrl.Task, X, y))
    with pytest.raises(lrl.InputError, match=r"Task 2: y\[1\] is -1, which is no possible target"):
        verb(tasks, loss="poisson", lam=0.1)
