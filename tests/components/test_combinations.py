"""Every loss, solver, learner and oracle works with every other."""

import functools

import numpy as np
import pytest

import lrl
from tests import reference
from tests.reference import LEARNERS, ORACLES, PAIRS, planted

pytestmark = pytest.mark.slow

LAM = 0.02


@functools.cache
def learned(loss, solver, learner, oracle):
    components = {"loss": loss, "solver": solver, "learner": learner, "oracle": oracle}
    # Few rows make hinge's duals unique at a singular B too, so all solvers give one gradient.
    return lrl.learn(planted(loss, 5, rows=3), lam=LAM, tol=1e-9, **components)


@functools.cache
def first_loss(loss, learner):
    M = np.eye(6, 1) if learner.startswith("ofw") else np.eye(6) / np.sqrt(6)
    return reference.primal(planted(loss, 5, rows=3)[0], M, loss, LAM)[0]


@pytest.mark.parametrize("oracle", ORACLES)
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("loss", "solver"), PAIRS)
def test_a_combination_agrees_with_those_of_other_solvers_and_oracles(
    loss, solver, learner, oracle
):
    result = learned(loss, solver, learner, oracle)
    assert result.status is lrl.Status.CONVERGED
    assert result.history[0] == pytest.approx((1, first_loss(loss, learner)), abs=1e-6)
    reference.assert_feasible(result.representation)
    other = learned(
        loss, "cvxpy" if solver == "sdca" else "sdca", learner, ORACLES[oracle == ORACLES[0]]
    )
    reference.assert_close(result.representation, other.representation, atol=1e-3)
    np.testing.assert_allclose(result.history, other.history, atol=1e-3)


@pytest.mark.parametrize("verb", [lrl.learn, lrl.optimize])
def test_newton_with_hinge_is_refused_before_a_task_is_read(verb):
    stream = iter(planted("hinge", 2))
    with pytest.raises(lrl.ComponentError, match=r"'newton'.*'hinge'.*Use the solver 'sdca'"):
        verb(stream, loss="hinge", solver="newton", lam=LAM)
    assert len(list(stream)) == 2
