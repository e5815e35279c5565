"""Threads share the work, and change nothing else."""

import multiprocessing
import os
import threading
import time

import attrs
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import lrl
from lrl.core import compiled
from lrl.training import passes, stream
from lrl.training.packing import Run
from tests.reference import assert_identical

# Enough numbers for several shards, and for several pieces of a mini-batch.
TASKS = list(lrl.datasets.Planted(40).tasks(60, 600, classify=True))
MODEL = {"loss": "logistic", "lam": 0.01}


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@attrs.frozen
class Spy:
    """Newton's method, which notes where it runs."""

    seen: list = attrs.Factory(list)
    needs = ()

    def solve(self, *arguments):
        self.seen.append((threading.current_thread(), blas_threads()))
        return lrl.component("solver", "newton").solve(*arguments)


@pytest.mark.parametrize(
    ("verb", "options"),
    [(lrl.learn, {"batch_size": 25}), (lrl.optimize, {})],
    ids=["learn", "optimize"],
)
def test_the_result_does_not_depend_on_the_threads(verb, options):
    one, *others = (verb(TASKS, mean=True, n_jobs=n, **MODEL | options) for n in (1, 3, -1))
    for other in others:
        assert_identical(other.representation, one.representation)
        assert other.history == one.history


@pytest.mark.parametrize("batch_size", [None, 50], ids=["growing", "fixed"])
def test_packing_ahead_changes_no_mini_batch(monkeypatch, batch_size):
    # Mini-batches are then read in several parts, each of several pieces.
    monkeypatch.setattr(stream, "_PIECE", 200)
    monkeypatch.setattr(stream, "_READ_AHEAD", 1000)
    tasks = list(lrl.datasets.Planted(5).tasks(300, classify=True))
    options = MODEL | {"batch_size": batch_size, "mean": True}
    state = lrl.learn(tasks[:33], **options).state
    one, two = (lrl.learn(tasks[33:], state=state, n_jobs=n, **options) for n in (1, 2))
    assert_identical(two.representation, one.representation)
    assert two.history == one.history


def test_the_next_mini_batch_of_a_list_is_packed_before_this_one_is_done(monkeypatch):
    packed, pack, waits = threading.Event(), Run.shard, []

    def noting(run, *arguments):
        if run.first >= 30:
            packed.set()
        return pack(run, *arguments)

    monkeypatch.setattr(Run, "shard", noting)
    options = MODEL | {"batch_size": 30, "n_jobs": 2}
    lrl.learn(TASKS, progress=lambda _: waits.append(packed.wait(20)), **options)
    assert waits == [True, True]


def test_a_generator_is_read_in_the_callers_thread_and_never_ahead():
    reports, reads = [], []

    def tasks():
        for task in TASKS:
            reads.append((threading.current_thread(), len(reports)))
            yield task

    lrl.learn(tasks(), batch_size=20, n_jobs=2, progress=reports.append, **MODEL)
    assert reads == [(threading.current_thread(), t // 20) for t in range(60)]


def test_a_bad_task_that_is_read_ahead_fails_only_in_its_turn():
    tasks, reports = [*TASKS, (np.ones((1, 3)), [1])], []
    with pytest.raises(lrl.InputError, match="Task 60 has 3 features"):
        lrl.learn(tasks, batch_size=30, n_jobs=2, progress=reports.append, **MODEL)
    assert [report.done for report in reports] == [30, 60]


def test_solutions_come_in_the_order_of_the_tasks():
    B = lrl.Representation.identity(40)
    threaded = lrl.solve_many(TASKS, B, n_jobs=3, **MODEL)
    for t in (0, 30, 59):
        np.testing.assert_allclose(threaded[t].coef, lrl.solve(TASKS[t], B, **MODEL).coef)


def test_work_runs_on_the_pool_with_one_blas_thread_and_the_limit_is_lifted_after():
    spy = Spy()
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        lrl.learn(TASKS, solver=spy, batch_size=60, n_jobs=2, **MODEL)
        assert blas_threads() == before
    assert len({thread for thread, _ in spy.seen} - {threading.current_thread()}) == 2
    assert all(counts <= {1} for _, counts in spy.seen)


@pytest.mark.parametrize("verb", [lrl.learn, lrl.optimize])
def test_a_bad_task_in_a_late_shard_keeps_its_position(verb):
    options = {"batch_size": 61} if verb is lrl.learn else {}
    with pytest.raises(lrl.InputError, match=r"Task 60: y\[0\] is 0"):
        verb([*TASKS, (np.ones((1, 40)), [0])], n_jobs=2, **MODEL | options)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("lock", [passes._lock, compiled._LOCK], ids=["BLAS", "compiler"])
def test_a_child_forked_while_another_thread_holds_a_lock_can_solve(lock):
    arguments, held = (TASKS[:1], lrl.Representation.identity(40)), threading.Event()
    lrl.solve_many(*arguments, **MODEL)

    def hold():
        with lock:
            held.set()
            time.sleep(0.2)

    threading.Thread(target=hold).start()
    held.wait()
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lrl.solve_many, args=arguments, kwargs=MODEL, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
