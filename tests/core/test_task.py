"""A task is checked once, and owns its arrays."""

import numpy as np
import pytest
from scipy import sparse

import lrl

X, Y = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), np.array([1.0, -1.0, 1.0])


def spoiled(value):
    return np.where(X == 6, value, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(np.nan)}, r"X\[2, 1\] is nan\. Drop that row"),
        ({"X": spoiled(-np.inf)}, r"X\[2, 1\] is -inf"),
        ({"X": spoiled(None)}, r"X\[2, 1\] is nan"),
        ({"X": np.ma.masked_equal(X, 6)}, r"X\[2, 1\] is nan"),
        ({"X": sparse.csc_matrix(spoiled(np.nan))}, r"X\[2, 1\] is nan"),
        ({"y": [1, np.inf, 1]}, r"y\[1\] is inf"),
        ({"X": X[:, 0]}, r"X has shape \(3,\).*Reshape"),
        ({"y": Y[:, None]}, r"y has shape \(3, 1\).*Reshape"),
        ({"y": Y[:2]}, "X has 3 rows but y has 2. Give one target a row"),
        ({"X": X[:0], "y": []}, "X is empty.*Leave the task out"),
        ({"X": X[:, :0]}, "X is empty"),
        ({"X": [[1, 2], [3], [4, 5]]}, "X must hold real numbers"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"y": ["1", "-1", "1"]}, "y must hold real numbers"),
        ({"row_weights": [1, -2, 1]}, r"row_weights\[1\] is -2"),
        ({"row_weights": [1, np.nan, 1]}, r"row_weights\[1\] is nan"),
        ({"row_weights": [1, 1]}, "X has 3 rows but row_weights has 2"),
        ({"row_weights": [0, 0, 0]}, "every row has weight 0"),
        ({"weight": -1}, "weight is -1"),
        ({"weight": np.nan}, "weight is nan"),
    ],
)
def test_bad_data_is_refused_by_task_value_and_remedy(change, message):
    with pytest.raises(lrl.InputError, match=f"^Task 'north': {message}"):
        lrl.Task(**{"X": X, "y": Y, "name": "north", **change})


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda X: X.astype(np.int8),
        lambda X: X.astype(">f4"),
        sparse.coo_matrix,
        sparse.lil_array,
        # Unsorted columns, and one entry stored in two halves.
        lambda X: sparse.csr_array(([2, 1, 3, 4, 3, 5, 3], [1, 0, 0, 1, 1, 0, 1], [0, 2, 4, 7])),
    ],
)
def test_any_layout_of_the_rows_gives_the_same_coefficients(form):
    task, alone = lrl.Task(form(X), Y), lrl.Representation.identity(2)
    coef = lrl.solve(task, alone, loss="squared", lam=0.5, tol=1e-12).coef
    np.testing.assert_allclose(coef, np.linalg.solve(X.T @ X + 3 * np.eye(2), X.T @ Y), atol=1e-5)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_task_keeps_its_values_when_the_caller_reuses_the_arrays(form):
    rows, y, weights = form(X), Y.copy(), np.ones(3)
    task = lrl.Task(rows, y, row_weights=weights)
    rows[0, 0] = y[0] = weights[0] = 9
    assert task.X[0, 0] == task.y[0] == task.row_weights[0] == 1
