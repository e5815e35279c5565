"""The online loop: its state, its history, its mean and its progress."""

import itertools
import weakref

import attrs
import numpy as np
import pytest

import lrl
from tests.reference import LEARNERS, assert_close, assert_identical, planted

MODEL = {"loss": "logistic", "lam": 0.02}
TASKS = planted("logistic", 70)


@attrs.frozen
class Still:
    """A learner that plays one representation for ever."""

    d: int = 6
    batched = True

    def start(self, setup):
        return 0

    def step(self, state, G, setup):
        return state

    def iterate(self, state):
        return lrl.Representation.identity(self.d)

    def weight(self, t):
        return 1.0


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("options", [{}, {"mean": True, "by_size": True, "rank": 2}])
@pytest.mark.thorough
def test_a_stream_cut_into_calls_gives_the_same(learner, options):
    options = MODEL | options | {"learner": learner, "oracle": "lanczos", "horizon": 70}

    def in_parts(*cuts):
        state = None
        for lo, hi in itertools.pairwise([0, *cuts, 70]):
            part = lrl.learn(iter(TASKS[lo:hi]), state=state, **options)
            state = part.state
        return part

    whole, between, inside = in_parts(), in_parts(1, 34, 51), in_parts(33, 52, 53)
    assert_identical(between.representation, whole.representation)
    assert between.history == whole.history
    # A cut inside a mini-batch changes the order of its sums, and nothing else.
    assert_close(inside.representation, whole.representation, atol=1e-11)
    np.testing.assert_allclose(inside.history, whole.history, rtol=1e-11)


def test_a_state_can_be_used_twice():
    state = lrl.learn(TASKS[:33], mean=True, **MODEL).state
    first, second = (lrl.learn(TASKS[33:], mean=True, state=state, **MODEL) for _ in range(2))
    assert_identical(first.representation, second.representation)
    assert (state.tasks, first.state.tasks) == (33, 70)


@pytest.mark.parametrize(
    "change",
    [
        {"lam": 0.5},
        {"loss": "hinge"},
        {"learner": "mmw"},
        {"learner": lrl.component("learner", "ogd", rate=0.1)},
        {"rank": 2},
        {"mean": True},
        {"by_size": True},
        {"batch_size": 4},
    ],
    ids=str,
)
def test_a_state_refuses_other_arguments(change):
    options = MODEL | {"learner": "ogd"}
    state = lrl.learn(TASKS[:2], **options).state
    with pytest.raises(lrl.InputError, match="state was made with"):
        lrl.learn(TASKS[2:], state=state, **options | change)


def test_a_state_refuses_another_width():
    state = lrl.learn(TASKS[:2], **MODEL).state
    with pytest.raises(lrl.InputError, match="3 features, where 6"):
        lrl.learn(planted("logistic", 1, d=3), state=state, **MODEL)


def test_the_seed_decides_a_run():
    rough = lrl.component("oracle", "lanczos", tol=0.5)
    options = MODEL | {"learner": "ofw", "oracle": rough}
    first, again, other = (
        lrl.learn(planted("logistic", 30, d=30), seed=seed, **options).representation
        for seed in (1, 1, 2)
    )
    assert_identical(first, again)
    assert not np.allclose(first.matrix(), other.matrix(), atol=1e-12)


def test_the_history_is_bounded_and_holds_the_mean_loss_of_each_span():
    y = np.random.default_rng(0).standard_normal(700)
    tasks = (lrl.Task([[1.0]], [target]) for target in y)
    history = lrl.learn(tasks, loss="squared", lam=1, learner=Still(1), batch_size=1).history
    assert 128 < len(history) <= 512
    assert history[-1][0] == 700
    # The least of (w − y)²/2 + w²/2 is y²/4.
    for (lo, _), (hi, loss) in itertools.pairwise([(0, None), *history]):
        assert loss == pytest.approx(np.mean(y[lo:hi] ** 2 / 4), rel=1e-4)


def test_a_stream_is_let_go_as_it_is_read_and_the_state_stays_small():
    class Watched(lrl.Task):
        pass

    alive, most = weakref.WeakSet(), []

    def stream(count):
        for task in itertools.islice(itertools.cycle(TASKS), count):
            alive.add(watched := Watched(task.X, task.y))
            most.append(len(alive))
            yield watched

    state = lrl.learn(stream(600), batch_size=10, **MODEL).state
    assert max(most) <= 25
    assert state.total.V.shape[1] <= 30


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_shared_mean_is_learned(unit):
    mean = np.array([3.0, -2.0, 1.0, 0.0, 0.0, 4.0])
    tasks = [(t.X, unit * (t.y + t.X @ mean)) for t in planted("squared", 600)]
    learned = lrl.learn(tasks, loss="squared", lam=0.02, mean=True)
    np.testing.assert_allclose(learned.representation.mean / unit, mean, atol=0.4)


def test_a_heavier_task_draws_the_representation_and_the_history():
    tasks = [lrl.Task([[1, 0]], [1], weight=9), lrl.Task([[0, 1]], [2])] * 100
    learned = lrl.learn(tasks, loss="squared", lam=0.01, batch_size=2)
    # The optimum weighs each axis by √ω·|y|. Under I/2 a task costs λy²/(1 + 2λ).
    assert learned.representation.matrix()[0, 0] == pytest.approx(3 / 5, abs=0.02)
    assert learned.history[0][1] == pytest.approx(0.01 / 1.02 * (9 + 4) / 10, rel=1e-4)


@pytest.mark.parametrize("learner", ["mmw", "ofw-paper"])
def test_the_rows_of_a_task_of_weight_zero_have_no_say(learner):
    one, other = (
        lrl.learn([idle, *TASKS[:40], idle, *TASKS[40:]], learner=learner, mean=True, **MODEL)
        for idle in (lrl.Task(task.X, task.y, weight=0) for task in TASKS[:2])
    )
    assert_identical(one.representation, other.representation)
    assert one.history == other.history


def test_progress_counts_the_tasks_and_is_silent_by_default(capfd):
    for tasks, total in ((TASKS, 70), (iter(TASKS), None)):
        reports = []
        lrl.learn(tasks, batch_size=30, progress=reports.append, **MODEL)
        assert [(r.done, r.total) for r in reports] == [(30, total), (60, total), (70, total)]
        assert all(report.rate > 0 and "tasks/s" in report.text for report in reports)
    lrl.learn(TASKS, **MODEL)
    lrl.optimize(TASKS, **MODEL)
    assert capfd.readouterr() == ("", "")


def test_a_stream_that_outlasts_its_horizon_gets_one_notice():
    with pytest.warns(lrl.LrlWarning, match="past horizon") as caught:
        assert lrl.learn(iter(TASKS), horizon=10, **MODEL).state.tasks == 70
    assert [warning.filename for warning in caught] == [__file__]


def test_a_learner_that_plays_the_wrong_width_is_named():
    with pytest.raises(lrl.ComponentError, match=r"Still\(d=3\) played.*d=6"):
        lrl.learn(TASKS, learner=Still(3), **MODEL)


@pytest.mark.parametrize("learner", ["mmw", "ofw", "ogd"])
def test_a_task_of_weight_zero_is_its_absence(learner):
    tasks = list(lrl.datasets.Planted(6).tasks(20))
    idle = [lrl.Task(task.X, task.y, weight=0) for task in tasks]
    with_idle, without = (
        lrl.learn(given, loss="squared", lam=0.01, learner=learner).representation.matrix()
        for given in (idle + tasks, tasks)
    )
    np.testing.assert_array_equal(with_idle, without)


def test_a_stream_whose_length_refuses_is_a_stream():
    class Loader(list):
        def __len__(self):
            raise TypeError("unknown")

    tasks = Loader(task for task in lrl.datasets.Planted(4).tasks(5))
    assert lrl.learn(tasks, loss="squared", lam=0.01).state.tasks == 5


def test_a_state_refuses_another_horizon():
    tasks, model = list(lrl.datasets.Planted(4).tasks(5)), {"loss": "squared", "lam": 0.01}
    state = lrl.learn(tasks, learner="ofw-paper", **model).state
    with pytest.raises(lrl.InputError, match="horizon=5"):
        lrl.learn(tasks, learner="ofw-paper", state=state, horizon=200, **model)
