import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from lrl.core.errors import InputError
from lrl.tables.frames import as_table, backend, cells, make_frame, stack_targets, take

X = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("given", "library", "name"),
    [
        (X, None, 1),
        (X.tolist(), None, 1),
        (sparse.lil_matrix(X), None, 1),
        (pd.DataFrame(X, index=[2, 2, 0]), "pandas", 1),
        (pd.DataFrame(X, columns=[1, 0]), "pandas", 0),
        (pd.DataFrame(X, columns=[("a", 1), ("a", 2)]), "pandas", "('a', 2)"),
        (pl.DataFrame(X, schema=["a", "b"]), "polars", "b"),
        (pl.DataFrame(X, schema=["a", "b"]).lazy(), "polars", "b"),
    ],
)
def test_take_is_by_position(given, library, name):
    table = as_table(as_table(given))
    assert backend(table) == library
    assert cells(take(table, np.array([2, 0, 2])), name).values.tolist() == [5, 1, 5]
    assert take(table, np.array([], dtype=int)).shape == (0, 2)


def test_repeated_sparse_entries_are_summed_in_a_copy():
    given = sparse.csr_matrix(([1.0, 2.0], [0, 0], [0, 2]), shape=(1, 2))
    assert as_table(given).data.tolist() == [3]
    assert given.data.tolist() == [1, 2]


def test_masked_cells_are_missing():
    table = as_table(np.ma.masked_equal([[1], [-99]], -99))
    assert cells(table, 0).present().tolist() == [True, False]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (pd.Series([1, 2]), "Reshape your data"),
        (None, "data frame or a 2-D array"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (pl.DataFrame({"a": []}), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (X * 1j, "Complex data not supported"),
        ([[1, 2], [3]], "differ in length"),
        (pd.DataFrame(X, columns=["a", "a"]), "More than one column is named 'a'"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InputError, match=message):
        as_table(given)


def test_make_frame():
    columns = {"a": np.array(["x", "y"], dtype=object), "b": [1.5, 2]}
    assert make_frame(columns, "polars").schema == {"a": pl.String, "b": pl.Float64}
    assert make_frame(columns, None).to_dict("list") == {"a": ["x", "y"], "b": [1.5, 2]}


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("p", "q"), [(1.5, 2.5), (1, 2), ("yes", "no"), (True, False)])
def test_stack_targets_drops_the_holes(Frame, p, q):
    features = Frame({"x": [10, 20, 30]})
    targets = Frame({"ann": [p, None, q], "none": [None] * 3, "bob": [None, q, None]})
    long, y = stack_targets(features, targets, task="who")
    assert isinstance(long, Frame)
    assert long["x"].to_list() == [10, 30, 20]
    assert long["who"].to_list() == ["ann", "ann", "bob"]
    assert y.tolist() == [p, q, q]
    assert list(features.columns) == ["x"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_stack_targets_with_an_array_of_targets(convert):
    long, y = stack_targets(convert(X), [[1, np.nan], [np.nan, 2], [3, np.nan]])
    assert long.to_numpy().tolist() == [[0, 1, 0], [4, 5, 0], [2, 3, 1]]
    assert list(long.columns) == ([0, 1] if convert is pd.DataFrame else ["x0", "x1"]) + ["task"]
    assert long.index.tolist() == [0, 1, 2]
    assert y.tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    ("features", "targets", "message"),
    [
        (X, X[:2], "3 rows but Y has 2"),
        (X, X * np.nan, "Every cell"),
        (X, sparse.csr_array(X), "hole from 0"),
        (sparse.csr_array((3, 500)), X, "too wide"),
        (pd.DataFrame({"task": [1, 2, 3]}), X, "already has a column 'task'"),
    ],
)
def test_stack_targets_refusals(features, targets, message):
    with pytest.raises(InputError, match=message):
        stack_targets(features, targets)
