"""Choice sets: the rows of a task that share an id, of which exactly one is chosen."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, dense, is_sparse
from lrl.core.errors import InputError
from lrl.mixed.design.schema import Mask
from lrl.tables import frames, ids
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Name, Table, listing

# A difference between options that is under this share of a number's size may be rounding error.
_ROUNDING = 1e-11


@attrs.frozen(eq=False)
class Sets:
    """Row i is in the set keys[owners[i]]. A key holds the task's ids, and then the set's own."""

    keys: Sequence[str]
    owners: Indices
    n_task_columns: int
    n_columns: int

    @classmethod
    def read(cls, table: Table, task: Sequence[Name], choice_set: Sequence[Name]) -> Self:
        for name in frames.locate(table, choice_set):
            column = frames.cells(table, name)
            problem = "is a missing id of a choice set. Fill it in, or drop the row."
            column.refuse_any(column.levels()[1] < 0, problem)
        columns = [*task, *choice_set]
        return cls(*ids.task_ids(table, columns), len(task), len(columns))

    def check(self, labels: Array, weights: Array, chosen: object) -> None:
        """Refuse a set that counts, unless it has one weight and one label of +1: `chosen`."""
        counts = np.bincount(self.owners, weights > 0) > 0
        blank = np.bincount(self.owners, np.isnan(labels)) > 0
        remedy = f"Give each set exactly one row whose y is {chosen!r}"
        for k in np.flatnonzero(counts & blank)[:1]:
            raise InputError(
                f"{self._title(k)} has a row with no y. {remedy}, and fill the others."
            )
        some = np.empty(len(self.keys))
        some[self.owners] = weights
        for k in self.owners[~np.isclose(weights, some[self.owners], atol=0)][:1]:
            raise InputError(
                f"{self._title(k)} has rows of different weights, or some with no y. "
                "Give all of a set's rows a y, and one weight."
            )
        taken = np.bincount(self.owners, labels > 0).astype(np.int64)
        if len(wrong := np.flatnonzero(counts & (taken != 1))):
            found = f"{taken[wrong[0]]} chosen options" if taken[wrong[0]] else "no chosen option"
            others = f" In all, {len(wrong):,} sets are like this." * (len(wrong) > 1)
            raise InputError(
                f"{self._title(wrong[0])} has {found}.{others} {remedy}. If choosing nothing is "
                "possible, add a row for that to every set."
            )

    def _title(self, k: int) -> str:
        parts = ids.split_key(self.keys[k], self.n_columns)
        task, own = parts[: self.n_task_columns], parts[self.n_task_columns :]
        return f"The choice set {listing(own)}" + f" of the task {listing(task)}" * bool(task)


def likeness(
    encoder: Encoder, X: Matrix, holes: Mask, sets: Indices, weights: Array
) -> tuple[float, ...]:
    """Return each number's correlation between the options of a set, by which holes are filled.

    It is 0 where the holes mark a kind of option, as the price of buying nothing does. Those must
    all get one value, or that option would be as dear as its rivals.
    """
    found, sizes = [], np.bincount(sets)
    for j, own in zip(numbers(encoder), holes.T, strict=True):
        known, values = ~own & (weights > 0), dense(X[:, [j]])[:, 0]
        counts, sums, squares = (np.bincount(sets, known * values**power) for power in range(3))
        spread = squares @ (counts - 1)
        alike = np.clip(np.sum(sums**2 - squares) / spread, 0.0, 1.0) if spread > 0 else 0.0
        by_set = np.bincount(sets, own)[sizes > 1]
        share = np.mean(by_set == 1) if own.any() and by_set.max(initial=0) == 1 else 0.0
        is_kind = share > 0.9 or (share > 0.2 and _foretold(X, own))
        found.append(0.0 if is_kind else float(alike))
    return tuple(found)


def _foretold(X: Matrix, holes: Mask) -> bool:
    """Whether some feature, such as a level "none", accounts for most of the holes' variance."""
    means = dense(X.mean(axis=0))
    variances = dense((X * X).mean(axis=0)) - means**2
    covariances = (holes - holes.mean()) @ X / len(holes)
    return bool(np.any(covariances**2 > 0.5 * holes.var() * variances + 1e-20))


def filled_within(
    encoder: Encoder, X: Matrix, holes: Mask, sets: Indices, alike: Sequence[float]
) -> Matrix:
    """Return encoded rows with each missing number at its expectation, given its set's others."""
    values, known = dense(X[:, numbers(encoder)]), _means(np.where(holes, 0.0, 1.0), sets)
    sizes, rho = np.bincount(sets)[sets, None], np.array(alike)
    shares = sizes * rho / np.maximum(1 + (sizes * known - 1) * rho, 1e-12)
    return _added(encoder, X, holes * shares * _means(values, sets))


def scaled_within(encoder: Encoder, X: Matrix, sets: Indices, weights: Array) -> Encoder:
    """Return the encoder that gives each number a variance of 1 within choice sets.

    Only differences within a set affect a choice, so the priors must be on their scale. X is what
    `encoder` made of the rows. A number that differs within no set keeps its scale.
    """
    columns, sizes = numbers(encoder), np.bincount(sets)[sets]
    if not (freedom := weights @ (1 - 1 / sizes)):
        return encoder
    values, scale = dense(X[:, columns]), encoder.scale.copy()
    within = np.sqrt(weights @ (values - _means(values, sets)) ** 2 / freedom)
    differs = within > _ROUNDING * (1 + np.abs(encoder.center[columns]) / scale[columns])
    scale[columns[differs]] *= within[differs]
    return attrs.evolve(encoder, scale=scale)


def centred_within(encoder: Encoder, X: Matrix, sets: Indices) -> Matrix:
    """Return encoded rows with each set's mean taken off its numbers. A dense X is overwritten.

    This changes no probability. It keeps scores small, and two numbers that move together between
    sets from looking collinear.
    """
    return _added(encoder, X, -_means(dense(X[:, numbers(encoder)]), sets))


def _added(encoder: Encoder, X: Matrix, more: Array) -> Matrix:
    columns = numbers(encoder)
    if is_sparse(X):
        return X + sparse.csr_array(more) @ sparse.eye_array(X.shape[1], format="csr")[columns]
    X[:, columns] += more
    return X


def numbers(encoder: Encoder) -> Indices:
    """Return the positions of the standardised features. Wide sparse input has none."""
    is_number = [c.kind != "category" for c in encoder.columns for _ in range(c.width)]
    return np.flatnonzero(is_number if encoder.fill is None else [])


def _means(values: Array, sets: Indices) -> Array:
    """Return, for each row, the mean of the rows in its set."""
    sums = np.zeros((sets.max() + 1, values.shape[1]))
    np.add.at(sums, sets, values)
    return (sums / np.bincount(sets)[:, None])[sets]
