"""The eigen-oracles against LAPACK's full decomposition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lrl
from lrl.testing import strategies
from tests.reference import ORACLES


def assert_top(name, A, k):
    found = lrl.component("oracle", name).top(aslinearoperator(A), k, 0)
    atol = 1e-8 * np.abs(A).max()
    np.testing.assert_allclose(found.values, np.linalg.eigvalsh(A)[::-1][:k], atol=atol)
    np.testing.assert_allclose(A @ found.vectors, found.vectors * found.values, atol=atol)
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(k), atol=1e-9)


@pytest.mark.parametrize("name", ORACLES)
@given(A=strategies.symmetric_matrices(), k=st.integers(1, 5))
def test_the_top_eigenpairs_are_found(name, A, k):
    assert_top(name, A, min(k, len(A)))


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("k", [1, 3, 60])
@pytest.mark.parametrize(
    "values",
    [
        pytest.param(np.zeros(60), id="zero"),
        pytest.param(np.ones(60), id="identity"),
        pytest.param(-np.arange(60.0), id="top is 0"),
        pytest.param(np.linspace(-100, 1, 60), id="largest in magnitude is negative"),
        pytest.param(np.repeat([0.0, 1.0, 2.0], 20), id="repeated"),
        pytest.param(np.logspace(-12, 0, 60), id="graded"),
    ],
)
def test_spectra_that_mislead_an_iteration(name, k, values):
    assert_top(name, np.diag(values), k)


def test_lanczos_needs_only_a_few_products_and_fewer_for_a_looser_tolerance():
    n = 20_000
    diagonal = np.append(2.0, np.linspace(-1, 1, n - 1))

    def products(tol):
        calls = []
        operator = LinearOperator((n, n), lambda v: calls.append(1) or diagonal * v.ravel())
        found = lrl.component("oracle", "lanczos", tol=tol).top(operator, 1, 0)
        assert found.values[0] == pytest.approx(2, abs=2 * tol)
        return len(calls)

    assert products(1e-2) < products(1e-10) < 60
