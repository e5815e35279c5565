"""The frozen values that components and drivers hand back."""

import enum
import math
import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias, overload

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array, Indices, positive
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.task import Task, checked


class Status(enum.Enum):
    """Why a computation ended. The value says what to try, and its wording may change."""

    CONVERGED = "The tolerance was reached."
    STOPPED_SHORT = (
        "The solver stopped short of its tolerance. Scale the features, raise lam or tol, "
        "or give the solver more iterations."
    )
    RANK_LIMIT = "No step within this rank helps. Raise rank to close the gap."
    PASS_LIMIT = "The passes ran out. Raise max_passes or tol, or scale the features."
    STALLED = "No step lowers the objective. Raise tol, lam or mean_ridge, or scale the features."


@attrs.frozen(eq=False)
class Eigenpairs:
    """k eigenvalues, descending, and their orthonormal eigenvectors as the columns of n×k."""

    values: Array
    vectors: Array


@attrs.frozen(eq=False)
class Duals:
    """A solver's answer to a batch: α for each row, and the rest for each task."""

    alpha: Array
    primal: Array
    dual: Array
    converged: NDArray[np.bool_]

    @property
    def status(self) -> Status:
        """CONVERGED if every task converged, and otherwise STOPPED_SHORT."""
        return Status.CONVERGED if self.converged.all() else Status.STOPPED_SHORT


@attrs.frozen(eq=False)
class Solution:
    """One task, solved under a representation.

    Attributes:
        alpha: The duals, one a row.
        coef: The coefficients in feature space, μ + Bu with u = Xᵀα. Predict with `X @ coef`.
        primal: The objective at `coef`, an upper bound on L(M).
        dual: The dual objective at `alpha`, a lower bound on G(B).
        status: Whether the gap between `primal` and `dual` is within the tolerance.
    """

    alpha: Array
    coef: Array
    primal: float
    dual: float
    status: Status

    def gradient_factor(self, task: Task, lam: float) -> Array:
        """Return G = √(λ/2)·Xᵀα, d×1. The gradient in B is −GGᵀ, and a learner's `step` takes G.

        Args:
            task: The task that was solved. Its `weight` is not applied.
            lam: The λ that it was solved with. Under `by_size` that is lam/m for m rows.
        """
        X = next(checked([task], len(self.coef))).X
        if X.shape[0] != len(self.alpha):
            raise InputError(
                f"The task has {X.shape[0]} rows, and this solution {len(self.alpha)}. "
                "Pass the task that was solved."
            )
        u: Array = self.alpha @ X
        return math.sqrt(positive(lam, "lam") / 2) * u[:, None]


@attrs.frozen(eq=False)
class Solutions:
    """Many solved tasks. Index or iterate for each one's `Solution`, or use the stacked arrays.

    Attributes:
        coef: T×d.
        primal: One value a task.
        dual: One value a task.
        converged: Whether each task reached the tolerance.
    """

    coef: Array
    primal: Array
    dual: Array
    converged: NDArray[np.bool_]
    _alpha: Array = attrs.field(repr=False)
    _starts: Indices = attrs.field(repr=False)

    def __len__(self) -> int:
        return len(self.coef)

    @overload
    def __getitem__(self, position: int) -> Solution: ...
    @overload
    def __getitem__(self, position: slice) -> list[Solution]: ...
    def __getitem__(self, position: int | slice) -> Solution | list[Solution]:
        if isinstance(position, slice):
            return [self[t] for t in range(len(self))[position]]
        t = range(len(self))[operator.index(position)]
        alpha = self._alpha[self._starts[t] : self._starts[t + 1]]
        status = Status.CONVERGED if self.converged[t] else Status.STOPPED_SHORT
        return Solution(alpha, self.coef[t], float(self.primal[t]), float(self.dual[t]), status)

    def __iter__(self) -> Iterator[Solution]:
        return (self[t] for t in range(len(self)))


@attrs.frozen
class Certificate:
    """Bounds on the objective, which hold however roughly the tasks were solved.

    Attributes:
        upper: At least the objective of the representation.
        lower: At most the objective of the best representation of any rank.
        probabilistic: Whether `lower` rests on Lanczos, and so fails with probability below 10⁻⁶.
    """

    upper: float
    lower: float
    probabilistic: bool = False

    @property
    def gap(self) -> float:
        """(upper − lower) / upper: the most that any representation could gain."""
        return max(self.upper - self.lower, 0.0) / max(abs(self.upper), 1e-300)


@attrs.frozen(eq=False)
class Optimum:
    """The best representation that `optimize` found, with bounds on the optimum.

    Attributes:
        representation: The best one found.
        certificate: How far from the optimum it can be.
        status: Why the search ended.
        history: (passes so far, certificate) each time the bounds were computed.
    """

    representation: Representation
    certificate: Certificate
    status: Status
    history: tuple[tuple[int, Certificate], ...] = attrs.field(repr=False)


@attrs.frozen
class Progress:
    """A report from long work, for a `progress=` callback.

    Attributes:
        stage: What is being done, such as "learning" or "optimizing".
        done: The tasks, passes or folds finished.
        total: How many there are, if that is known.
        rate: Tasks per second, for a stream.
        gap: The certificate's relative gap, while optimising.
    """

    stage: str
    done: int
    total: int | None = None
    rate: float | None = None
    gap: float | None = None

    @property
    def text(self) -> str:
        """The rate or the gap as a short phrase."""
        if self.rate is not None:
            return f"{self.rate:,.0f} tasks/s"
        return "" if self.gap is None else f"gap {self.gap:.2g}"


Reporter: TypeAlias = Callable[[Progress], object]
