"""Every run draws the same examples. `--hypothesis-profile=thorough` draws many new ones."""

import logging

import pytest
from hypothesis import HealthCheck, settings

# An example's time includes numba's compilation, so no limit on it can hold.
patient = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("seeded", patient, derandomize=True, max_examples=20)
settings.register_profile("thorough", patient, derandomize=False, max_examples=400)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "thorough: takes over a second, and runs no line of lrl that the other quick tests do not, "
        "so the tox environment oldest omits it",
    )


def pytest_collection_modifyitems(items):
    """Run the cluster's tests last, so that its threads and workers do not idle beside the rest."""
    items.sort(key=lambda item: "client" in item.fixturenames)


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A Dask client of two worker processes on the loopback interface."""
    distributed = pytest.importorskip("distributed")
    workers = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("dask")),
        silence_logs=logging.CRITICAL,
    )
    with workers, distributed.Client(workers, set_as_default=False) as client:
        yield client
