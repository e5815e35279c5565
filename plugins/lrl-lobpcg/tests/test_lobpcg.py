import numpy as np
import pytest
from lrl_lobpcg import LOBPCG
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lrl
from lrl.testing import checks


@pytest.mark.parametrize("check", checks("oracle", "lobpcg"), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_large_operator_takes_few_products(scale):
    diagonal = scale * np.concatenate([[3, 2, 1.5], np.linspace(-5, 1, 1997)])
    products = []

    def multiply(v):
        products.append(1)
        return diagonal * v.ravel()

    top = LOBPCG().top(LinearOperator((2000, 2000), multiply, dtype=float), 3, seed=0)
    np.testing.assert_allclose(top.values, diagonal[:3], rtol=1e-9)
    assert len(products) < 500


def test_stays_exact_when_the_steps_run_out():
    top = LOBPCG(max_steps=1).top(aslinearoperator(np.diag(np.arange(100.0))), 2, seed=0)
    np.testing.assert_allclose(top.values, [99, 98])


@pytest.mark.parametrize("learner", ["ofw", "mmw"])
def test_learns_what_the_dense_oracle_does(learner):
    tasks = list(lrl.datasets.Planted(d=15).tasks(30))
    ours, theirs = (
        lrl.learn(tasks, loss="squared", lam=1e-2, learner=learner, oracle=oracle).representation
        for oracle in ("lobpcg", "dense")
    )
    np.testing.assert_allclose(ours.matrix(), theirs.matrix(), atol=1e-4)
