"""`optimize` and `certify` on a Dask cluster of processes on the loopback interface."""

import contextlib
import logging
import os
import signal
from functools import partial

import pytest

import lrl
from lrl.datasets import Planted
from lrl.training.cluster import cluster, deal
from lrl.training.packing import pack

pytestmark = pytest.mark.slow

MODEL = {"loss": "logistic", "lam": 1e-3}
PARTITIONS = [partial(Planted(30).tasks, 20, 300, classify=True, seed=seed) for seed in range(4)]
TASKS = [task for partition in PARTITIONS for task in partition()]


@pytest.fixture(scope="module")
def local():
    return lrl.optimize(TASKS, mean=True, tol=1e-6, **MODEL)


def assert_agrees(found, local, tol):
    assert found.status is lrl.Status.CONVERGED
    assert found.certificate.lower <= local.certificate.upper
    assert found.certificate.upper >= local.certificate.lower
    value = lrl.certify(TASKS, found.representation, **MODEL).upper
    assert value == pytest.approx(local.certificate.upper, rel=tol)


@pytest.mark.parametrize("tasks", [TASKS, [*PARTITIONS, list]], ids=["tasks", "partitions"])
def test_the_cluster_agrees_with_one_machine(client, local, tasks):
    assert_agrees(lrl.optimize(tasks, mean=True, client=client, **MODEL), local, 1e-3)
    B = lrl.Representation.identity(30)
    there, here = lrl.certify(tasks, B, client=client, **MODEL), lrl.certify(TASKS, B, **MODEL)
    assert (there.lower, there.upper) == pytest.approx((here.lower, here.upper))


def test_partitions_are_loaded_once_on_the_workers_and_stay_there(client, tmp_path):
    def logged(partition):
        with (tmp_path / "loads").open("a") as log:
            print(os.getpid(), file=log)
        return partition()

    def received(dask_worker):
        return len(dask_worker.transfer_incoming_log)

    before = client.run(received)
    lrl.optimize([partial(logged, p) for p in PARTITIONS], client=client, tol=1e-5, **MODEL)
    loads = list(map(int, (tmp_path / "loads").read_text().split()))
    assert len(loads) == len(PARTITIONS)
    assert set(loads) == set(client.run(os.getpid).values())
    assert client.run(received) == before


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([PARTITIONS[0], partial(Planted(30).tasks, 1)], r"Partition 1: Task 0: y\[0\] is"),
        ([PARTITIONS[0], partial(Planted(5).tasks, 1, classify=True)], r"\[5, 30\] features"),
        ([PARTITIONS[0], TASKS[0]], "Partition 1 is a Task"),
        ([list, list], "no tasks"),
    ],
)
def test_a_bad_partition_is_named(client, partitions, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.optimize(partitions, client=client, **MODEL)


def test_a_worker_is_killed_in_the_middle_of_a_run(client, local, tmp_path):
    class Mortal:
        """Newton's method, which kills the first process that calls it past the first pass."""

        needs = ()

        def solve(self, batch, *arguments):
            if batch.warm.any():
                with contextlib.suppress(FileExistsError):
                    (tmp_path / "died").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            return lrl.component("solver", "newton").solve(batch, *arguments)

    found = lrl.optimize(TASKS, mean=True, tol=1e-5, solver=Mortal(), client=client, **MODEL)
    assert (tmp_path / "died").exists()
    assert_agrees(found, local, 1e-5)


def test_a_worker_is_killed_between_two_passes(client):
    shards = [next(pack([task], lrl.component("loss", "hinge"), False)) for task in TASKS[:4]]
    with cluster(client, deal(shards, client)) as passes:
        workers, targets = passes.sum(lambda shard: ([os.getpid()], shard.batch.y.tolist()))
        assert workers[0] in client.run(os.getpid).values()
        os.kill(workers[0], signal.SIGKILL)
        assert passes.sum(lambda shard: (shard.batch.y.tolist(),)) == (targets,)


@pytest.fixture(scope="module")
def spilling(tmp_path_factory):
    """A client of one worker, which has room in memory for no partition."""
    import dask
    import distributed

    shares = {"target": 1e-9, "spill": False, "pause": False, "terminate": False}
    with (
        dask.config.set({f"distributed.worker.memory.{k}": v for k, v in shares.items()}),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
            silence_logs=logging.CRITICAL,
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_worker_that_spills_keeps_the_duals(spilling, loss):
    def on_disk(dask_worker):
        return sum(key.startswith("lrl-tasks") for key in dask_worker.data.slow)

    spilled, tasks = [], list(Planted(8).tasks(30, classify=True))
    model = {"loss": loss, "lam": 1e-2, "mean": True, "max_passes": 100}
    there = lrl.optimize(
        tasks,
        client=spilling,
        progress=lambda _: spilled.extend(spilling.run(on_disk).values()),
        **model,
    )
    assert min(spilled) >= 1
    assert there.history == lrl.optimize(tasks, **model).history
