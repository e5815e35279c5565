"""The strategies reach the degenerate cases that they promise, and keep to their premises."""

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings

from lrl.testing.strategies import factors, gradients, representations, symmetric_matrices, tasks

pytestmark = pytest.mark.slow

QUICK = settings(max_examples=200, derandomize=True, database=None, phases=[Phase.generate])
CASES = {
    "a zero row": (tasks(), lambda t: t.X.any() and not t.X.any(axis=1).all()),
    "duplicate rows": (tasks(d=4), lambda t: t.X.all() and len(np.unique(t.X, axis=0)) < len(t.y)),
    "one row": (tasks(), lambda t: len(t.y) == 1),
    "one class": (tasks((-1, 1)), lambda t: len(t.y) > 2 and len(set(t.y)) == 1),
    "one feature": (tasks(), lambda t: t.X.shape[1] == 1),
    "rows of full rank": (tasks(d=3), lambda t: np.linalg.matrix_rank(t.X) == 3),
    "a rank-deficient M": (factors(3), lambda M: np.linalg.matrix_rank(M) < min(M.shape)),
    "a singular B": (representations(3), lambda B: np.linalg.matrix_rank(B.matrix()) == 2),
    "both c and F": (representations(3), lambda B: B.c > 0 and B.F.any()),
    "a zero gradient": (gradients(3), lambda G: not G.any()),
    "a negative matrix": (symmetric_matrices(), lambda A: np.linalg.eigvalsh(A)[-1] < 0),
}


@pytest.mark.parametrize("case", CASES)
def test_reaches(case):
    strategy, condition = CASES[case]
    assert condition(find(strategy, condition, settings=QUICK))


@settings(QUICK, max_examples=50, deadline=None)
@given(tasks(), tasks((-1, 1), d=2), factors(3))
def test_the_papers_premises_hold(regression, classification, M):
    assert np.linalg.norm(regression.X, axis=1).max() <= 1 + 1e-15
    assert np.abs(regression.y).max() <= 2
    assert set(classification.y) <= {-1, 1}
    assert classification.X.shape[1] == 2
    assert np.linalg.norm(M) == pytest.approx(1)
