"""Many tasks packed into a few arrays, so that compiled code is entered once for all of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, is_sparse
from lrl.core.compiled import address, vectorized
from lrl.core.errors import InputError
from lrl.core.kernels import Sparse, kernel, measure_batch, row_dots
from lrl.core.loss import Loss
from lrl.core.representation import Representation
from lrl.core.results import Duals
from lrl.core.stacked import stacked
from lrl.core.task import Task

# The m×m Gram matrix is never formed for a task with more rows than this.
_GRAM_ROWS = 256


def _vector(values: Any) -> Array:
    # One memory layout means one compiled version of each kernel.
    return np.require(values, np.float64, ["C", "W"])


def _read_only(X: Array) -> Array:
    """Like `_vector`, for rows that a kernel only reads. Stacked tasks then need no copy."""
    view = np.ascontiguousarray(X, np.float64).view()
    view.flags.writeable = False
    return view


def _sizes(starts: Indices) -> Indices:
    # np.diff takes several times as long, and holds the GIL while it runs.
    return starts[1:] - starts[:-1]


@attrs.frozen(eq=False, kw_only=True)
class Batch:
    """T tasks with n rows in all. With p = `shares` and b = −λα/p, each task maximises

        Σ pᵢ (bᵢ·offsetᵢ − ℓ*(bᵢ, yᵢ) − smoothing·bᵢ²/2) − λ/2 αᵀXBXᵀα.

    Attributes:
        X: All rows, n×d, dense or CSR.
        y: Their targets.
        starts: Task t has rows starts[t] to starts[t + 1].
        shares: Each row's weight over its task's total, above 0. It is 1/m without weights.
        lam: λ for each task.
        offsets: A constant added to each row's prediction.
        smoothing: A weight s that adds sλ/pᵢ to the diagonal of XBXᵀ, which makes α unique.
        warm: An α to start from, which need not be feasible.
    """

    X: Matrix
    y: Array = attrs.field(converter=_vector)
    starts: Indices
    shares: Array = attrs.field(converter=_vector)
    lam: Array = attrs.field(converter=_vector)
    offsets: Array = attrs.field(converter=_vector)
    smoothing: float = attrs.field(default=0.0, converter=float)
    warm: Array = attrs.field(converter=_vector)

    @offsets.default
    @warm.default
    def _zeros(self) -> Array:
        return np.zeros(len(self.y))

    @classmethod
    def of(cls, tasks: Sequence[Task], lam: float) -> Self:
        """Pack `tasks`, without their rows of weight 0."""
        rows = stacked(tasks)
        X, y, starts = rows.X, rows.y, np.array(rows.starts)
        weights = np.ones(len(y)) if rows.row_weights is None else rows.row_weights
        if not weights.all():
            kept = np.flatnonzero(weights)
            X, y, weights, starts = X[kept], y[kept], weights[kept], np.searchsorted(kept, starts)
        shares = weights / np.add.reduceat(weights, starts[:-1]).repeat(_sizes(starts))
        return cls(X=X, y=y, starts=starts, shares=shares, lam=np.full(len(tasks), lam))

    def __len__(self) -> int:
        return len(self.lam)

    def __iter__(self) -> Iterator["Batch"]:
        """Yield each task as a batch of one."""
        return (self.take(np.array([t])) for t in range(len(self)))

    def take(self, tasks: Indices) -> "Batch":
        """Return the batch of the tasks at these positions."""
        rows, starts = ranges(self.starts[tasks], self.starts[tasks + 1] - self.starts[tasks])
        per_row = ("X", "y", "shares", "offsets", "warm")
        taken = {name: getattr(self, name)[rows] for name in per_row}
        return Batch(starts=starts, lam=self.lam[tasks], smoothing=self.smoothing, **taken)

    def per_row(self, values: Any) -> Any:
        """Repeat each task's value for each of its rows."""
        return np.asarray(values).repeat(_sizes(self.starts), axis=0)

    def per_task(self, values: Array) -> Array:
        """Sum the rows' values over each task."""
        return np.add.reduceat(values, self.starts[:-1])

    def combine(self, alpha: Array) -> Matrix:
        """Return u = Xᵀα for each task as the rows of T×d, sparse if X is."""
        n = len(self.y)
        if np.shape(alpha) != (n,):
            raise InputError(f"alpha has shape {np.shape(alpha)}. Give one for each of {n} rows.")
        if not is_sparse(self.X):
            return _combine(_read_only(self.X), self.starts, _vector(alpha))
        return sparse.csr_array((alpha, np.arange(n), self.starts), shape=(len(self), n)) @ self.X

    def slopes(self, alpha: Array, loss: Loss) -> Array:
        """Return b = −λα/p, clipped to the conjugate's domain. At the optimum it is ℓ′."""
        return vectorized(loss, "domain", -self.per_row(self.lam) * alpha / self.shares, self.y)

    def alpha(self, slopes: Array) -> Array:
        """Return α = −pb/λ."""
        return -self.shares * slopes / self.per_row(self.lam)  # type: ignore[no-any-return]

    def features(self, representation: Representation) -> Matrix:
        """Return a Z with ZZᵀ = XBXᵀ. It is sparse if X is and c > 0."""
        return representation.features(self.X)

    def duals(self, alpha: Array, representation: Representation, loss: Loss, tol: float) -> Duals:
        """Make `alpha` feasible, and return it with its values and whether it is within `tol`."""
        return attrs.evolve(self, warm=alpha)._run(measure_batch, representation, loss, tol)

    def _run(
        self,
        compiled: Callable[..., Any],
        representation: Representation,
        loss: Loss,
        tol: float,
        *limits: int,
    ) -> Duals:
        """Call one of the built-in kernels, which all take these arguments."""
        lam = self.lam
        if representation.c and is_sparse(self.X):
            Z, S = self.X @ representation.F, self.X * np.sqrt(representation.c)
        elif not representation.F.size:
            # The slopes depend on B and λ only through B/λ, so B = cI needs no scaled copy of X.
            Z, S, lam = self.X, None, lam / representation.c
        else:
            Z, S = self.features(representation), None
        b, T, m = self.slopes(self.warm, loss), len(self), int(_sizes(self.starts).max())
        tasks = (self.starts, self.y, self.shares, self.offsets, b, lam, self.smoothing)
        side = min(m, _GRAM_ROWS)
        workspace = (
            np.empty((side, side)),
            np.empty((10, m)),
            np.empty(Z.shape[1]),
            np.empty(m, np.int64),
        )
        results = np.empty(T), np.empty(T), np.empty(T, np.bool_)
        Z = _read_only(Z)
        compiled(
            address(loss), Z, _unpack(S, len(b)), tasks, workspace, results, float(tol), *limits
        )
        return Duals(self.alpha(b), *results)


def ranges(firsts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Concatenate the ranges firsts[k] to firsts[k] + sizes[k]. Also return where each starts."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes.cumsum()
    return np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes), starts


def dots(X: Matrix, starts: Indices, W: Array) -> Array:
    """Return each row's product with its own task's row of W."""
    if not is_sparse(X):
        # NumPy is fast enough for one task, and then no compiled code has to be loaded.
        if len(W) == 1:
            return np.einsum("ij,j->i", X, W[0])  # type: ignore[no-any-return]
        return row_dots(_read_only(X), starts, _vector(W))
    owners = np.repeat(np.arange(len(W)), _sizes(starts))
    rows = np.repeat(np.arange(len(owners)), np.diff(X.indptr))
    return np.bincount(rows, X.data * W[owners[rows], X.indices], len(owners)).astype(np.float64)


@kernel
def _combine(X: Array, starts: Indices, alpha: Array) -> Array:
    U = np.zeros((len(starts) - 1, X.shape[1]))
    for t in range(len(U)):
        u = U[t]
        for i in range(starts[t], starts[t + 1]):
            scale, row = alpha[i], X[i]
            for j in range(len(u)):
                u[j] += scale * row[j]
    return U


def _unpack(S: Matrix | None, n: int) -> Sparse:
    if S is None:
        return np.zeros(n + 1, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0)
    return S.indptr.astype(np.int64), S.indices.astype(np.int64), S.data, np.zeros(S.shape[1])
