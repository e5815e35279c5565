"""What a dual solver promises, on the squared, hinge and logistic losses that it takes.

The values are worked out again here with dense matrices. A small gap between them proves α
optimal, so no second solver is needed.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from lrl.core.arrays import Array, dense
from lrl.core.batch import Batch
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.registry.lookup import component
from lrl.testing._require import require, require_close
from lrl.testing.strategies import batches, representations

_TOL = 1e-5
_ROUNDING = 1e-10


def promises(solver: DualSolver) -> Iterator[Callable[[Any, st.DrawFn], None]]:
    yield from (duals_are_feasible, values_are_true, status_is_true)
    yield from (closes_the_gap, takes_sparse_rows, leaves_the_batch_unchanged)


def duals_are_feasible(solver: DualSolver, draw: st.DrawFn) -> None:
    batch, B, loss = _problem(solver, draw)
    slopes = -batch.per_row(batch.lam) * solver.solve(batch, B, loss, _TOL).alpha / batch.shares
    nearest = np.clip(slopes, *np.transpose([loss.domain(y) for y in batch.y]))
    require_close(slopes, nearest, _ROUNDING, "−λα/p, which must lie in the conjugate's domain,")


def values_are_true(solver: DualSolver, draw: st.DrawFn) -> None:
    """Certificates rest on these values, however loose the tolerance."""
    batch, B, loss = _problem(solver, draw)
    duals = solver.solve(batch, B, loss, draw(st.sampled_from([0.5, _TOL])))
    primal, dual = _values(batch, B, loss, duals.alpha)
    require_close(duals.primal, primal, _ROUNDING, "The primal value")
    require_close(duals.dual, dual, _ROUNDING, "The dual value")


def status_is_true(solver: DualSolver, draw: st.DrawFn) -> None:
    """A solver may stop short of a tolerance this tight, but must say so."""
    batch, B, loss = _problem(solver, draw)
    duals = solver.solve(batch, B, loss, 1e-12)
    primal, dual = _values(batch, B, loss, duals.alpha)
    gaps = (primal - dual)[duals.converged]
    require(np.all(gaps <= _ROUNDING), f"Tasks are marked as converged with gaps of {gaps}.")


def closes_the_gap(solver: DualSolver, draw: st.DrawFn) -> None:
    _require_optimal(solver, *_problem(solver, draw))


def takes_sparse_rows(solver: DualSolver, draw: st.DrawFn) -> None:
    batch, B, loss = _problem(solver, draw)
    _require_optimal(solver, attrs.evolve(batch, X=sparse.csr_array(batch.X)), B, loss)


def leaves_the_batch_unchanged(solver: DualSolver, draw: st.DrawFn) -> None:
    batch, B, loss = _problem(solver, draw)
    given = copy.deepcopy(batch)
    solver.solve(given, B, loss, _TOL)
    for name, before in attrs.asdict(batch).items():
        require_close(getattr(given, name), before, 0, f"After solve, batch.{name}")


def _problem(solver: DualSolver, draw: st.DrawFn) -> tuple[Batch, Representation, Loss]:
    losses = [component("loss", name) for name in ("squared", "hinge", "logistic")]
    taken = [loss for loss in losses if all(hasattr(loss, name) for name in solver.needs)]
    require(taken, f"No built-in loss has all of {solver.needs}, so there is nothing to solve.")
    loss, d = draw(st.sampled_from(taken)), draw(st.integers(1, 5))
    return draw(batches(loss.labels, d)), draw(representations(d)), loss


def _require_optimal(solver: DualSolver, batch: Batch, B: Representation, loss: Loss) -> None:
    primal, dual = _values(batch, B, loss, solver.solve(batch, B, loss, _TOL).alpha)
    require(
        np.all(primal - dual <= _TOL * primal + _ROUNDING),
        f"With {loss!r} and tol={_TOL}, the primal values are {primal} and the dual ones {dual}.",
    )


def _values(batch: Batch, B: Representation, loss: Loss, alpha: Array) -> tuple[Array, Array]:
    """Return each task's primal and dual values at α."""
    X, p, lam = dense(batch.X), batch.shares, batch.per_row(batch.lam)
    task = batch.per_row(np.arange(len(batch)))
    K = X @ B.matrix() @ X.T * (task[:, None] == task) + np.diag(batch.smoothing * lam / p)
    fit, b = K @ alpha, batch.slopes(alpha, loss)
    values = np.array(list(map(loss.value, batch.offsets + fit, batch.y)))
    conjugates = np.array(list(map(loss.conjugate, b, batch.y)))
    penalty = lam / 2 * alpha * fit
    dual = p * (b * batch.offsets - conjugates) - penalty
    return batch.per_task(p * values + penalty), batch.per_task(dual)
