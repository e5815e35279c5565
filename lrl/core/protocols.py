"""The protocols of the four kinds of component: loss, solver, eigen-oracle and online learner.

A component is a frozen attrs class whose fields are JSON values. The protocols of a loss are
defined in lrl/core/loss.py, because a `Batch` uses a loss, and a solver uses a `Batch`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

import attrs
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lrl.core.arrays import Array, positive, whole
from lrl.core.errors import ComponentError
from lrl.core.loss import CvxpyLoss, LikelihoodLoss, LinkedLoss, Loss, SmoothLoss
from lrl.core.representation import Representation
from lrl.core.results import Duals, Eigenpairs
from lrl.core.symmetric import Symmetric

if TYPE_CHECKING:
    # Importing it at run time would load numba.
    from lrl.core.batch import Batch

__all__ = [
    "ADDED_FIELD",
    "CvxpyLoss",
    "DualSolver",
    "EigenOracle",
    "LikelihoodLoss",
    "LinkedLoss",
    "Loss",
    "OnlineLearner",
    "Setup",
    "SmoothLoss",
]

State = TypeVar("State")
# The metadata of a field that files leave out while it is at its default. Give it to any field that
# is added to a released component, so that stored checkpoints still match their runs.
ADDED_FIELD = {"lrl.added": True}


@runtime_checkable
class DualSolver(Protocol):
    """Finds each task's α, the maximiser in G(B)."""

    @property
    def needs(self) -> tuple[str, ...]:
        """The optional methods that a loss must have, such as ("derivative", "curvature")."""

    def solve(self, batch: Batch, representation: Representation, loss: Loss, tol: float) -> Duals:
        """Solve every task of `batch` to a duality gap of `tol`, relative to its primal value.

        The shared mean is already in `batch.offsets`. `batch.duals` turns any α into the result.
        """


@runtime_checkable
class EigenOracle(Protocol):
    """Finds a matrix's top eigenpairs. It is the paper's Approx-EV, whose ε is a field here."""

    def top(self, operator: LinearOperator[Any], k: int, seed: int) -> Eigenpairs:
        """Return the k algebraically largest eigenpairs of a symmetric n×n operator, 1 ≤ k ≤ n."""


def _oracle(given: str | EigenOracle | None) -> EigenOracle:
    # The registry is a higher layer, so a name is looked up through the public `lrl.component`.
    import lrl

    given = "dense" if given is None else given
    oracle = lrl.component("oracle", given) if isinstance(given, str) else given
    if isinstance(oracle, type) or not hasattr(oracle, "top"):
        raise ComponentError(f"oracle is {given!r}. Pass a name, such as 'dense', or an instance.")
    return oracle


@attrs.frozen
class Setup:
    """What a learner is told about its run. `learn` makes one; a loop of your own needs one.

    >>> Setup(d=20, lam=0.01, horizon=500, oracle="dense")
    Setup(d=20, lam=0.01, rank=None, horizon=500, oracle=Dense(), seed=0)

    Attributes:
        d: The number of features.
        lam: The λ of the objective.
        rank: The most columns that an iterate's F may have, or None.
        horizon: The number of tasks, if it is known.
        oracle: The eigen-oracle that `top` and `eigenpairs` ask. It may be given by name, and
            None means the default.
        seed: The source of any randomness.
    """

    d: int
    lam: float
    rank: int | None = None
    horizon: int | None = None
    oracle: EigenOracle = attrs.field(default="dense", converter=_oracle)  # type: ignore[assignment]
    seed: int = 0

    def __attrs_post_init__(self) -> None:
        whole(self.d, "d")
        positive(self.lam, "lam")
        if self.rank is not None:
            whole(self.rank, "rank")
        if self.horizon is not None:
            whole(self.horizon, "horizon", 0)

    def top(self, matrix: Array, k: int) -> Eigenpairs:
        """Return the oracle's top k eigenpairs of a symmetric array."""
        found = self.oracle.top(aslinearoperator(matrix), k, self.seed)
        if not isinstance(found, Eigenpairs) or found.vectors.shape != (len(matrix), k):
            raise ComponentError(f"{self.oracle!r} must return lrl.Eigenpairs of {k} columns.")
        return found

    def eigenpairs(self, matrix: Symmetric, k: int | None = None) -> Eigenpairs:
        """Return the top k eigenpairs, or all, in the span of `matrix.V`.

        The oracle sees only the small projected operator.
        """
        basis = matrix.basis()
        n = basis.shape[1]
        small = self.top(matrix.within(basis), n if k is None else min(k, n))
        return Eigenpairs(small.values, basis @ small.vectors)


@runtime_checkable
class OnlineLearner(Protocol[State]):
    """A rule for online convex optimisation over {B ⪰ 0, tr B = 1}, as pure functions.

    A state is a frozen attrs instance whose fields are numbers, arrays or further such instances
    (`Symmetric`, `Representation`), so that it can be stored without pickle.

    A learner whose steps are made for rows of norm at most 1 may set the class attribute
    `assumes_unit_ball = True`. `learn` then gives a notice if a row is longer.
    """

    @property
    def batched(self) -> bool:
        """Whether `step` may be given the gradients of several tasks at once."""

    def start(self, setup: Setup) -> State:
        """Return the state before any task."""

    def step(self, state: State, G: Array, setup: Setup) -> State:
        """Return the state after k tasks whose gradients sum to −GGᵀ, where G is d×k."""

    def iterate(self, state: State) -> Representation:
        """Return the B under which the next tasks are solved."""

    def weight(self, t: int) -> float:
        """Return the weight of the t-th iterate, from 1, in the average that `learn` returns."""
