"""`learn` shows a callback each iterate that it plays."""

import numpy as np
import pytest

import lrl
from lrl.training import stream
from tests.reference import LEARNERS, assert_close, assert_identical, planted

MODEL = {"loss": "squared", "lam": 0.02, "tol": 1e-12}
TASKS = planted("squared", 50)


def iterates(tasks, **options):
    seen = []
    learned = lrl.learn(tasks, callback=lambda *call: seen.append(call), **MODEL | options)
    return learned, seen


def ridge_objective(task, representation):
    m, residual = len(task.y), task.y - task.X @ representation.mean
    gram = task.X @ representation.matrix() @ task.X.T + MODEL["lam"] * m * np.eye(m)
    return MODEL["lam"] / 2 * residual @ np.linalg.solve(gram, residual)


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_iterates_are_those_that_suffered_the_history(learner):
    learned, seen = iterates(TASKS, learner=learner, mean=True)
    assert seen[0][0] == 0
    for (t, played), (end, loss) in zip(seen, learned.history, strict=True):
        assert np.mean([ridge_objective(x, played) for x in TASKS[t:end]]) == pytest.approx(loss)
    unwatched = lrl.learn(TASKS, learner=learner, mean=True, **MODEL)
    assert_identical(learned.representation, unwatched.representation)


def test_a_mini_batch_that_is_read_in_parts_has_one_call(monkeypatch):
    monkeypatch.setattr(stream, "_READ_AHEAD", 100)
    assert [t for t, _ in iterates(TASKS, batch_size=20)[1]] == [0, 20, 40]


@pytest.mark.parametrize("cut", [20, 25])
@pytest.mark.parametrize("way", ["state", "checkpoint"])
def test_a_run_that_goes_on_makes_the_calls_of_one_long_run(tmp_path, way, cut):
    options = {"batch_size": 10, "checkpoint": tmp_path / "run" if way == "checkpoint" else None}
    first, early = iterates(TASKS[:cut], **options)
    rest = {"tasks": TASKS[cut:], "state": first.state} if way == "state" else {"tasks": TASKS}
    parts, whole = early + iterates(**rest, **options)[1], iterates(TASKS, batch_size=10)[1]
    assert [t for t, _ in parts] == [0, 10, 20, 30, 40]
    for (_, one), (_, other) in zip(parts, whole, strict=True):
        assert_close(one, other)


def test_the_callback_comes_before_a_mini_batch_and_progress_after_it():
    calls = []
    lrl.learn(
        TASKS,
        batch_size=30,
        callback=lambda t, _: calls.append(("callback", t)),
        progress=lambda report: calls.append(("progress", report.done)),
        **MODEL,
    )
    assert calls == [("callback", 0), ("progress", 30), ("callback", 30), ("progress", 50)]
