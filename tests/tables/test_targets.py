import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from lrl.core.errors import InputError
from lrl.tables.targets import labels, numbers, row_weights, target_name


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 3],
        ["1", "", " 3.0"],
        np.array([1, np.nan, 3], dtype=np.float32),
        np.array([1, pd.NA, 3], dtype=object),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="category"),
        pl.Series([1, None, 3]),
    ],
)
def test_numbers(y):
    assert_array_equal(numbers(y, 3), np.array([1, np.nan, 3]), strict=True)


def test_results_do_not_share_the_callers_memory():
    y = np.ones(3)
    assert not np.shares_memory(numbers(y, 3), y)
    assert not np.shares_memory(row_weights(y, 3), y)


@pytest.mark.parametrize("y", [np.array([[1], [2]]), pd.DataFrame({"y": [1, 2]})])
def test_a_column_vector_warns(y):
    with pytest.warns(DataConversionWarning, match="^A column-vector y was passed"):
        assert numbers(y, 2).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("y", "classes", "kind"),
    [
        (np.array([10, np.nan, 9, 10]), [9, 10], "f"),
        (pl.Series([10, None, 9, 10]), [9, 10], "i"),
        (pd.Series([10, None, 9, 10], dtype="category"), [9, 10], "i"),
        (pd.Series([True, None, False, True], dtype="boolean"), [False, True], "b"),
        (np.array(["b", "", "a", "b"]), ["a", "b"], "U"),
        (["b", np.nan, "a", "b"], ["a", "b"], "O"),
        (pd.Series(["b", None, "a", "b"]), ["a", "b"], "O"),
        (["b", None, 1, "b"], [1, "b"], "O"),
    ],
)
def test_labels_are_sorted_and_keep_their_type(y, classes, kind):
    found, codes = labels(y, 4)
    assert (found.tolist(), found.dtype.kind) == (classes, kind)
    assert codes.tolist() == [1, -1, 0, 1]
    assert labels(y, 4, found)[1].tolist() == [1, -1, 0, 1]


def test_labels_match_known_classes_by_text():
    classes, codes = labels(["10", None, "2.0"], 3, np.array([10, 2, 5]))
    assert (classes.tolist(), codes.tolist()) == ([2, 5, 10], [2, -1, 0])
    with pytest.raises(InputError, match=r"row 1 .*'007' is not .* classes, '7', '8'"):
        labels(["7", "007"], 2, [7, 8])


@pytest.mark.parametrize(
    ("read", "values", "message"),
    [
        (numbers, None, "requires y to be passed, but the target y is None"),
        (numbers, [1, 2, 3], "2 rows but y has 3"),
        (numbers, np.ones((2, 2)), "stack_targets"),
        (numbers, pd.Series([1, np.inf], name="sales"), "'sales'.*row 1 .*infinite"),
        (numbers, pl.Series("sales", ["1", "n/a"]), "'sales'.*row 1 .*'n/a' is not a number"),
        (numbers, pd.Series(pd.to_datetime([0, 1])), "row 0 .*not a number"),
        (numbers, [1j, 2], "Complex data not supported"),
        (labels, [1, 2.5], "row 1 .*Unknown label type: continuous"),
        (labels, [1, np.inf], "row 1 .*infinite"),
        (row_weights, [0, 0], "weight.*zero"),
        (row_weights, [1, -1], "row 1 .*negative"),
        (row_weights, [1, None], "row 1 .*missing"),
        (row_weights, [1, np.inf], "row 1 .*infinite"),
        (row_weights, [1], "2 rows but sample_weight has 1"),
        (row_weights, np.ones((2, 2)), "1d array"),
    ],
)
def test_refusals(read, values, message):
    with pytest.raises(InputError, match=message):
        read(values, 2)


def test_row_weights():
    assert row_weights(None, 2).tolist() == [1, 1]
    assert row_weights(3, 2).tolist() == [3, 3]
    assert row_weights(pd.Series([0, 2]), 2).tolist() == [0, 2]


def test_target_name():
    named = [pd.Series([1], name="y"), pl.Series("y", [1]), pl.DataFrame({"y": [1]})]
    assert [target_name(y) for y in named] == ["y"] * 3
    assert [target_name(y) for y in ([1], pd.Series([1]), pl.Series([1]))] == [None] * 3
