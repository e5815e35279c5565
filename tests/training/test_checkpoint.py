"""A run that is stopped and resumed ends where one left alone does."""

import signal
import subprocess
import sys

import pytest

import lrl
from tests.reference import LEARNERS, as_sparse, assert_identical, planted

MODEL = {"loss": "hinge", "lam": 0.02}
TASKS = planted("hinge", 60)
KILLED = """
import os, signal, sys

import lrl

def stream():
    yield from lrl.datasets.Planted(8).tasks(170, classify=True)
    if sys.argv[2] == "while writing":
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
    else:
        os.kill(os.getpid(), signal.SIGKILL)

lrl.learn(stream(), loss="hinge", lam=0.02, mean=True, checkpoint=sys.argv[1], checkpoint_every=50)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.lrl"


def failing(tasks):
    yield from tasks
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["while reading", "while writing"])
def test_a_killed_process_is_resumed(path, moment):
    killed = subprocess.run([sys.executable, "-c", KILLED, path, moment], cwd=path.parent)
    assert killed.returncode == -signal.SIGKILL
    tasks, reports = list(lrl.datasets.Planted(8).tasks(300, classify=True)), []
    resumed = lrl.learn(iter(tasks), mean=True, checkpoint=path, progress=reports.append, **MODEL)
    alone = lrl.learn(tasks, mean=True, **MODEL)
    assert 150 < reports[0].done < 190
    assert_identical(resumed.representation, alone.representation)
    assert resumed.history == alone.history


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("tasks", [TASKS, list(map(as_sparse, TASKS))], ids=["dense", "sparse"])
def test_every_learner_resumes_exactly(path, learner, tasks):
    options = MODEL | {"learner": learner, "rank": 3, "mean": True, "horizon": 60}
    with pytest.raises(KeyboardInterrupt):
        lrl.learn(failing(tasks[:45]), checkpoint=path, checkpoint_every=20, **options)
    reports = []
    resumed = lrl.learn(iter(tasks), checkpoint=path, progress=reports.append, **options)
    assert reports[0].done > 40
    assert_identical(resumed.representation, lrl.learn(tasks, **options).representation)


def test_a_finished_run_is_read_back_without_work(path):
    first, reports = lrl.learn(TASKS, checkpoint=path, **MODEL), []
    again = lrl.learn(TASKS, checkpoint=path, progress=reports.append, **MODEL)
    assert not reports
    assert_identical(again.representation, first.representation)


@pytest.mark.parametrize(
    ("tasks", "change", "message"),
    [
        (TASKS[::-1], {}, "does not begin with the 10 tasks"),
        (TASKS[:9], {}, "does not begin with the 10 tasks"),
        (TASKS, {"lam": 1}, "was made with"),
    ],
)
def test_another_run_is_refused_and_the_file_kept(path, tasks, change, message):
    lrl.learn(TASKS[:10], checkpoint=path, **MODEL)
    before = path.read_bytes()
    with pytest.raises(lrl.InputError, match=f"{message}.*delete the file"):
        lrl.learn(tasks, checkpoint=path, **MODEL | change)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("d", "loss"), [(3, "hinge"), (6, "squared")])
def test_a_run_that_failed_before_its_first_save_binds_no_other(path, d, loss):
    with pytest.raises(lrl.InputError, match="Recode"):
        lrl.learn(planted("squared", 5), checkpoint=path, **MODEL)
    tasks, model = planted(loss, 5, d=d), {"loss": loss, "lam": 0.02}
    second = lrl.learn(tasks, checkpoint=path, **model)
    assert_identical(second.representation, lrl.learn(tasks, **model).representation)


def test_a_damaged_file_is_refused(path):
    lrl.learn(TASKS[:10], checkpoint=path, **MODEL)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(lrl.InputError, match="damaged"):
        lrl.learn(TASKS, checkpoint=path, **MODEL)


def test_a_path_that_cannot_be_written_fails_before_the_work(path):
    stream = iter(TASKS)
    with pytest.raises(lrl.InputError, match="folder does not exist"):
        lrl.learn(stream, checkpoint=path / "run.lrl", **MODEL)
    assert len(list(stream)) >= 59


@pytest.mark.parametrize("other", [{"horizon": 99}, {"tol": 0.5}, {"seed": 1}, {"solver": "sdca"}])
def test_any_argument_that_shapes_the_result_must_be_repeated(tmp_path, other):
    tasks = list(lrl.datasets.Planted(4).tasks(5))
    model = {"loss": "squared", "lam": 0.01, "checkpoint": tmp_path / "run"}
    lrl.learn(tasks, **model)
    with pytest.raises(lrl.InputError, match="Repeat the first run"):
        lrl.learn(tasks, **model, **other)
