import copy

import polars as pl
import pytest
from typer.testing import CliRunner

import lrl
from lrl.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in a temporary folder, and check its exit code. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0, stdin=None):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def shuffled():
    return pl.DataFrame(lrl.datasets.stores(40, 8)).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="session")
def fitted(shuffled):
    return lrl.MetaRegressor("store", strength=0.01).fit(shuffled.drop("sales"), shuffled["sales"])


@pytest.fixture
def stores(shuffled, tmp_path):
    """A shuffled table, which is also in stores.csv."""
    shuffled.write_csv(tmp_path / "stores.csv")
    return shuffled


@pytest.fixture
def model(stores, fitted, tmp_path):
    """A model fitted from Python, which is also in model.lrl."""
    lrl.save(fitted, tmp_path / "model.lrl")
    return copy.deepcopy(fitted)
