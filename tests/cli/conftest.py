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


@pytest.fixture
def stores(tmp_path):
    """A shuffled table, which is also in stores.csv."""
    frame = pl.DataFrame(lrl.datasets.stores(40, 8)).sample(fraction=1, shuffle=True, seed=0)
    frame.write_csv(tmp_path / "stores.csv")
    return frame


@pytest.fixture
def model(stores, tmp_path):
    """A model fitted from Python, which is also in model.lrl."""
    fitted = lrl.MetaRegressor("store", strength=0.01).fit(stores.drop("sales"), stores["sales"])
    lrl.save(fitted, tmp_path / "model.lrl")
    return fitted
