"""A learner that assumes rows in the unit ball gets one notice from `learn` if they are not."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import lrl
from lrl.learners.mmw import MMW

MODEL = {"loss": "squared", "lam": 0.1}
X = np.array([[[0.6, 0.8], [0, 0.5]], [[0, 2], [1, 0]], [[0, 1], [3, -4]], [[1.5, 0], [0, 0]]])
Y = np.ones((4, 2))


class Bounded(MMW):
    assumes_unit_ball = True


def listed(tasks):
    return [lrl.Task(sparse.csr_array(task.X), task.y) for task in tasks]


@pytest.mark.parametrize("form", [lambda tasks: tasks, list, iter, listed])
def test_one_notice_names_the_largest_norm_and_the_remedy(form):
    with pytest.warns(lrl.LrlWarning, match=r"Bounded.*largest norm is 5\. Divide X") as caught:
        lrl.learn(form(lrl.StackedTasks(X, Y)), learner=Bounded(), **MODEL)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "weights",
    [{"weights": [1, 1, 0, 1]}, {"row_weights": [[1, 1], [1, 1], [1, 0], [1, 1]]}],
    ids=["task", "row"],
)
def test_what_has_weight_zero_is_not_counted(weights):
    with pytest.warns(lrl.LrlWarning, match=r"largest norm is 2\. "):
        lrl.learn(lrl.StackedTasks(X, Y, **weights), learner=Bounded(), **MODEL)


@pytest.mark.filterwarnings("error")
def test_there_is_none_for_rounding_or_for_other_learners():
    rows = np.random.default_rng(0).standard_normal((4, 2, 30), np.float32)
    rounded = lrl.StackedTasks(rows / np.linalg.norm(rows, axis=2, keepdims=True), Y)
    assert np.linalg.norm(rounded.X, axis=1).max() > 1
    assert lrl.learn(rounded, learner=Bounded(), **MODEL).state.tasks == 4
    assert lrl.learn(lrl.StackedTasks(X, Y), **MODEL).state.tasks == 4


@pytest.mark.filterwarnings("error")
def test_an_estimator_scales_rows_in_its_own_way_and_gives_none():
    steps = []

    class Counted(Bounded):
        def step(self, state, G, setup):
            steps.append(G)
            return super().step(state, G, setup)

    rng, groups = np.random.default_rng(0), np.arange(1600) // 8
    x, z = 50 * rng.standard_normal((2, 1600))
    table = pl.DataFrame({"group": groups, "x": x, "z": z})
    y = x * rng.normal(1, 0.3, 200)[groups] + rng.standard_normal(1600)
    model = lrl.MetaRegressor(task="group", learner=Counted())
    model.partial_fit(table[:1200], y[:1200]).partial_fit(table[1200:], y[1200:])
    assert steps
