import pytest

from lrl.files.dataset import Dataset
from lrl.files.options import Reading
from lrl.files.table import read_table


@pytest.fixture
def load(tmp_path):
    """Read text, bytes or a path as `lrl fit` does, and return all its columns as lists."""

    def load(content, *, roles=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with read_table([str(path)], ["store", "sales"], Reading(**options)) as table:
            data = Dataset.choose(table, ["store"], "sales", **roles or {}).surveyed()
            with data.loaded() as (X, y, weights):
                columns = [*X, y] + ([] if weights is None else [weights])
        return {column.name.lower(): column.to_list() for column in columns}

    return load
