"""A change of basis for numbers that are nearly collinear or nearly constant."""

import numpy as np
import scipy.linalg
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix, dense
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask, Schema

# A number is nearly collinear if those before it leave less than this share of its variance.
_COLLINEAR = 1e-3
# The standard errors by which a score test must show that a column matters.
_SIGNIFICANT = 3.5


def choose_basis(schema: Schema, sample: Design, varies: Mask) -> Matrix | None:
    """Return the d×d matrix that encoded rows are multiplied by, or None for the identity.

    A nearly collinear number is replaced by its part orthogonal to the others if the target depends
    on that part, since the prior would otherwise shrink it away. A nearly constant number is
    dropped unless the target depends on it, since standardising has magnified what may be rounding
    error.
    """
    # Varying features come first, so that none of them comes to depend on a shared one.
    numbers = np.flatnonzero(schema.standardised)
    numbers, n, d = numbers[np.argsort(~varies[numbers], kind="stable")], len(sample.Y), len(varies)
    if not 0 < len(numbers) <= DENSE_LIMIT:
        return None
    columns, roots = np.append(d - 1, numbers), np.sqrt(sample.weights / sample.weights.sum())
    A, basis = roots[:, None] * dense(sample.X[:, columns]), sparse.eye_array(d, format="lil")
    near_constant = schema.near_constant[columns]
    dropped = np.flatnonzero(near_constant)[
        ~_bears_on_target(A[:, near_constant], A[:, ~near_constant], sample)
    ]
    basis[columns[dropped], columns[dropped]] = 0.0
    A, columns, changed = np.delete(A, dropped, axis=1), np.delete(columns, dropped), len(dropped)
    # A missing cell is encoded as 0, and one of them is enough to hide that columns are collinear.
    if 4 * len(columns) < (complete := A.all(axis=1)).sum() < n:
        A = A * complete[:, None] / np.linalg.norm(roots[complete])
    if n > 2 * len(columns) and np.linalg.eigvalsh(A.T @ A)[0] < _COLLINEAR:
        independent = np.abs(np.diag(np.linalg.qr(A, mode="r"))) > 1e-9
        (Q, R), columns = np.linalg.qr(A[:, independent]), columns[independent]
        near = np.diag(R) ** 2 < _COLLINEAR * (R * R).sum(axis=0)
        inverse = scipy.linalg.solve_triangular(R, np.diag(np.sign(np.diag(R))))
        for j in np.flatnonzero(near)[_bears_on_target(Q[:, near], Q[:, ~near], sample)]:
            basis[columns, columns[j]], changed = inverse[:, j], True
    return basis.tocsr() if changed else None


def _bears_on_target(tested: Array, others: Array, sample: Design) -> Mask:
    """Return whether each column clearly explains some of what the others leave of the target.

    Three score tests look for a slope between groups, a slope within them, and one that differs
    from group to group.
    The rows of both matrices are scaled by the roots of their weights.
    """
    if not tested.size:
        return np.zeros(tested.shape[1], bool)
    w, copies = sample.weights[:, None], np.maximum(sample.copies, 1)[:, None]
    total, counts = sample.summing(np.ones(len(w))), sample.counts[:, None]
    Y = np.sqrt(w) * sample.Y
    X, R = tested / np.sqrt(w), (Y - others @ np.linalg.lstsq(others, Y)[0]) / np.sqrt(w)
    centred = [A - (total @ (w * A) / (total @ w))[sample.owners] for A in (X, R)]
    scores = []
    for response in range(sample.n_responses):
        between = total @ (w * X * R[:, [response]])
        terms = w * centred[0] * centred[1][:, [response]]
        within = total @ terms
        spread = total @ (terms**2 / copies) * counts / np.maximum(counts - 1, 1)
        scores += [
            np.abs(between.sum(axis=0)) / np.sqrt((between**2).sum(axis=0) + 1e-300),
            np.abs(within.sum(axis=0)) / np.sqrt(spread.sum(axis=0) + 1e-300),
            (within**2 - spread).sum(axis=0) / np.sqrt(2 * (spread**2).sum(axis=0) + 1e-300) / 2,
        ]
    return np.max(scores, axis=0) > _SIGNIFICANT  # type: ignore[no-any-return]
