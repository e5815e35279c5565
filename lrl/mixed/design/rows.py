"""The rows of a fit as arrays, sorted by group."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, is_sparse, stack
from lrl.core.batch import Batch, ranges
from lrl.mixed.design.kernels import condense, order_within
from lrl.training.shard import Shard, entries


@attrs.frozen(eq=False, kw_only=True)
class Design:
    """The design matrices and targets. Group g has rows starts[g] to starts[g + 1].

    Attributes:
        X: The features, n×d, dense or CSR. The last is the constant.
        Z: Those whose effects differ by group. Until a `Layout` has chosen them, it is X.
        Y: The responses: one column, or with three classes or more one for each class.
        weights: Each row's weight, above 0.
        copies: How many observations each row stands for: its weight if that is a count, else 1.
            A choice set's rows are adjacent and one observation, so all but its first have 0.
        codes: n×factors. Each is a position in `factors`, or −1 for a row with no level.
        factors: For each level of any factor, which factor it belongs to.
        offsets: n×responses scores from the parts of the model that are held fixed.
        cells: For trees, each of the table's columns as a number or as its level's code.
        times: Each row's time, or 0 where the model has none.
        dynamics: For rows in time order, each one's position and then how its group's level moves,
            as `Dynamics.followed` gives them. It has no columns where rows are independent.
    """

    X: Matrix
    Z: Matrix = attrs.field(default=attrs.Factory(lambda self: self.X, takes_self=True))
    Y: Array
    weights: Array
    starts: Indices
    copies: Indices = attrs.field()
    codes: Indices = attrs.field()
    factors: Indices = attrs.field(factory=lambda: np.zeros(0, np.int64))
    offsets: Array = attrs.field()
    cells: NDArray[np.float32] = attrs.field()
    times: Array = attrs.field()
    dynamics: Array = attrs.field()

    @copies.default
    def _once(self) -> Indices:
        return np.ones(len(self.Y), np.int64)

    @codes.default
    def _no_factors(self) -> Indices:
        return np.zeros((len(self.Y), 0), np.int64)

    @offsets.default
    def _no_offsets(self) -> Array:
        return np.zeros(self.Y.shape)

    @cells.default
    def _no_cells(self) -> NDArray[np.float32]:
        return np.zeros((len(self.Y), 0), np.float32)

    @times.default
    def _no_times(self) -> Array:
        return np.zeros(len(self.Y))

    @dynamics.default
    def _independent(self) -> Array:
        return np.zeros((len(self.Y), 0))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def n_responses(self) -> int:
        return int(self.Y.shape[1])

    @property
    def sizes(self) -> Indices:
        """The number of rows in each group."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def counts(self) -> Indices:
        """The number of observations in each group, counting `copies`."""
        return np.add.reduceat(self.copies, self.starts[:-1])

    @property
    def sums_of_sizes(self) -> Array:
        """Each group's weighted sum of |y|."""
        return np.add.reduceat(self.weights * np.abs(self.Y[:, 0]), self.starts[:-1])

    @property
    def mean_sizes(self) -> Array:
        """Each group's weighted mean of |y|."""
        return self.sums_of_sizes / np.add.reduceat(self.weights, self.starts[:-1])

    @property
    def owners(self) -> Indices:
        """Each row's group."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def sets(self) -> Indices:
        """Each row's choice set. Where there are none, each row is its own."""
        return np.cumsum(self.copies > 0) - 1

    @property
    def zero_mean(self) -> Array:
        """Zeros in the shape of a prior's mean: one row for each response, or a vector for one."""
        return np.zeros(
            self.Z.shape[1] if self.n_responses == 1 else (self.n_responses, self.Z.shape[1])
        )

    @property
    def task_starts(self) -> Indices:
        """Where each task starts, if the rows are repeated for each response in turn."""
        return repeated_starts(self.starts, self.n_responses)

    def summing(self, values: Array) -> Matrix:
        """Return the groups×rows matrix that adds up each group's rows, times their `values`."""
        n = len(values)
        return sparse.csr_array((values, np.arange(n), self.starts), shape=(len(self), n))

    def select(self, rows: Indices | slice, starts: Indices) -> "Design":
        """Return these rows, in the groups that `starts` marks out."""
        X = self.X[rows]
        taken = {name: getattr(self, name)[rows] for name in _PER_ROW}
        Z = X if self.Z is self.X else self.Z[rows]
        return Design(X=X, Z=Z, starts=starts, factors=self.factors, **taken)

    def select_sets(self, firsts: Indices, starts: Indices) -> "Design":
        """Like `select`, for the whole choice sets that begin with these rows."""
        bounds = np.append(np.flatnonzero(self.copies), len(self.Y))
        rows, places = ranges(firsts, bounds[np.searchsorted(bounds, firsts) + 1] - firsts)
        return self.select(rows, places[starts])

    def take(self, groups: Indices) -> "Design":
        """Return these groups, whole."""
        return self.select(*ranges(self.starts[groups], self.sizes[groups]))

    def subset(self, rows: Indices) -> "Design":
        """Return these rows, which are in rising order, in the groups that have any."""
        return self.select(rows, np.unique(np.searchsorted(rows, self.starts)))

    def in_time_order(self) -> "Design":
        rows = np.arange(len(self.Y))
        order = order_within(self.times, rows, self.starts)
        return self if (order == rows).all() else self.select(order, self.starts)

    def followed_by(self, later: "Design") -> "Design":
        """Return the groups of both, with every feature in Z."""
        joined = {n: np.concatenate([getattr(self, n), getattr(later, n)]) for n in _PER_ROW}
        starts = np.append(self.starts[:-1], self.starts[-1] + later.starts)
        return Design(X=stack([self.X, later.X]), starts=starts, factors=later.factors, **joined)

    def merged(self) -> "Design":
        """Return all rows as one group."""
        return attrs.evolve(self, starts=self.starts[[0, -1]])

    def given(self, offsets: Array) -> "Design":
        """Return the problem of the task term alone, with all other parts as these offsets."""
        kept = {
            name: getattr(self, name) for name in ("Y", "weights", "copies", "times", "dynamics")
        }
        return Design(X=self.Z, starts=self.starts, offsets=self.offsets + offsets, **kept)

    def condensed(self) -> "Design":
        """Return a design with the same sufficient statistics for a quadratic loss.

        A tall group becomes the d + 1 rows of a Cholesky factor, which share its total weight.
        """
        d = self.X.shape[1]
        if is_sparse(self.X) or self.codes.size or self.dynamics.size or self.sizes.max() <= d + 1:
            return self
        rows = np.sqrt(self.weights)[:, None] * np.hstack([self.X, self.Y - self.offsets])
        rows, starts = condense(rows, self.starts)
        sizes = np.diff(starts)
        weights = np.repeat(np.add.reduceat(self.weights, self.starts[:-1]) / sizes, sizes)
        rows /= np.sqrt(weights)[:, None]
        return Design(X=rows[:, :d].copy(), Y=rows[:, d:].copy(), weights=weights, starts=starts)

    def pieces(self, count: int) -> list["Design"]:
        """Split the groups, in order, into about `count` views of equal size."""
        cuts = np.searchsorted(self.starts, np.linspace(0, len(self.Y), max(count, 1) + 1))
        if count <= 1:
            return [self]
        return [
            self.select(slice(*self.starts[[lo, hi]]), self.starts[lo : hi + 1] - self.starts[lo])
            for lo, hi in itertools.pairwise(np.unique([0, *cuts[1:-1], len(self)]))
        ]

    @property
    def entries(self) -> int:
        return entries(self.X) + self.codes.size

    def shard(self, response: int) -> Shard:
        """Return the tasks of one response, with λₜ = κ/mₜ and ωₜ = mₜ. Z is not copied."""
        m = np.add.reduceat(self.weights, self.starts[:-1])
        shares = self.weights / np.repeat(m, self.sizes)
        y, offsets = self.Y[:, response], self.offsets[:, response]
        batch = Batch(X=self.Z, y=y, starts=self.starts, shares=shares, lam=1 / m, offsets=offsets)
        return Shard(batch, m, response)

    def shards(self) -> list[Shard]:
        """Return a shard for each response."""
        return [self.shard(response) for response in range(self.n_responses)]


_PER_ROW: Sequence[str] = (
    "Y",
    "weights",
    "copies",
    "codes",
    "offsets",
    "cells",
    "times",
    "dynamics",
)


def repeated_starts(starts: Indices, count: int) -> Indices:
    """Return the `starts` of so many copies of the rows, one after the other."""
    if count == 1:
        return starts
    return np.append(starts[:-1] + starts[-1] * np.arange(count)[:, None], count * starts[-1])


def repeated(M: Matrix, count: int) -> Matrix:
    """Return so many copies of the rows of M, one after the other."""
    return M if count == 1 else stack([M] * count)


def scaled_rows(X: Matrix, scales: Array) -> Matrix:
    return sparse.diags_array(scales) @ X if is_sparse(X) else scales[:, None] * X


def beside(X: Matrix, columns: Array) -> Matrix:
    """Return X with these columns appended."""
    if is_sparse(X):
        return sparse.hstack([X, sparse.csr_array(columns)], format="csr")
    return np.ascontiguousarray(np.concatenate([X, columns], axis=1))


def with_columns(X: Matrix, columns: Array) -> Matrix:
    """Return X with these columns just before its last, the constant."""
    parts: list[Matrix] = [X[:, :-1], columns, X[:, -1:]]
    return sparse.hstack(parts, format="csr") if is_sparse(X) else np.hstack(parts)


def indicators(codes: Indices, levels: int) -> Matrix:
    """Return the rows×levels matrix that has a 1 at each of a row's levels."""
    present = codes >= 0
    starts = np.append(0, np.cumsum(present.sum(axis=1)))
    return sparse.csr_array((np.ones(starts[-1]), codes[present], starts), (len(codes), levels))
