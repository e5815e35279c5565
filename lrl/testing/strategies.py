"""Hypothesis strategies for small problems, with the degenerate ones well represented.

Entries lie on a grid before they are scaled. So ties and zeros are exact and frequent, and no
example is only a test of rounding.
"""

from collections.abc import Sequence

import attrs
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lrl.core.arrays import Array
from lrl.core.batch import Batch
from lrl.core.representation import Representation
from lrl.core.task import Task

__all__ = ["batches", "factors", "gradients", "representations", "symmetric_matrices", "tasks"]

_WIDTHS = st.integers(1, 5)


def _grid(*shape: int) -> st.SearchStrategy[Array]:
    """Arrays of eighths from −1 to 1, drawn entry by entry or mostly one value."""
    eighths = st.integers(-8, 8)
    varied = arrays(np.int64, shape, elements=eighths, fill=st.nothing())
    return (varied | arrays(np.int64, shape, elements=eighths)).map(lambda whole: whole / 8)


def _copies(n: int) -> st.SearchStrategy[list[int]]:
    """Lists of n indices below n, which hold each index once or repeat some."""
    return st.just(list(range(n))) | st.lists(st.integers(0, n - 1), min_size=n, max_size=n)


@st.composite
def tasks(
    draw: st.DrawFn, labels: Sequence[float] | None = None, d: int | None = None, max_rows: int = 6
) -> Task:
    """Tasks with rows in the unit ball, and with y among `labels` or else from −2 to 2.

    They include zero rows, duplicate rows, one row and one class. Without `d` it is 1 to 5.
    """
    m = draw(st.integers(1, max_rows))
    X = draw(_grid(m, d or draw(_WIDTHS)))[draw(_copies(m))]
    X[draw(st.lists(st.integers(0, m - 1), max_size=m // 4 + draw(st.integers(0, 3)) // 3))] = 0
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)
    if labels is None:
        return Task(X, 2 * draw(_grid(m)))
    return Task(X, draw(st.lists(st.sampled_from(labels), min_size=m, max_size=m)))


@st.composite
def factors(draw: st.DrawFn, d: int) -> Array:
    """Matrices M of d rows, 1 to d + 1 columns and Frobenius norm 1, often rank-deficient."""
    r = draw(st.integers(1, d + 1))
    M = draw(_grid(d, r))[:, draw(_copies(r))]
    if not M.any():
        M[0, 0] = 1
    return M / float(np.linalg.norm(M))


@st.composite
def representations(draw: st.DrawFn, d: int) -> Representation:
    """Representations c·I + FFᵀ of width d: singular ones, full-rank ones and I/d."""
    level = draw(st.sampled_from([0.0, 0.0, 0.01, 0.5, 1.0]))
    if level == 1:
        return Representation.identity(d)
    return Representation(level / d, np.sqrt(1 - level) * draw(factors(d)))


@st.composite
def batches(draw: st.DrawFn, labels: Sequence[float] | None = None, d: int | None = None) -> Batch:
    """Batches of 1 to 3 `tasks` that vary in row weights, λ, offsets, smoothing and warm duals."""
    given = draw(st.lists(tasks(labels, d or draw(_WIDTHS)), min_size=1, max_size=3))
    weighted = [Task(t.X, t.y, row_weights=4 ** draw(_grid(len(t.y)))) for t in given]
    batch = Batch.of(weighted, 1.0)
    return attrs.evolve(
        batch,
        lam=10 ** (draw(_grid(len(batch))) - 1),
        offsets=draw(_grid(len(batch.y))),
        smoothing=draw(st.sampled_from([0.0, 0.01, 1.0])),
        warm=4 * draw(_grid(len(batch.y))),
    )


@st.composite
def gradients(draw: st.DrawFn, d: int, max_columns: int = 1) -> Array:
    """Gradient factors G, d×k, as a learner's `step` takes them. They include zero."""
    G = draw(_grid(d, draw(st.integers(1, max_columns))))
    return G * draw(st.sampled_from([1.0, 1e-3, 30.0]))


@st.composite
def symmetric_matrices(draw: st.DrawFn, max_side: int = 40) -> Array:
    """Symmetric matrices: zero, diagonal, indefinite, negative, and with repeated eigenvalues."""
    n = draw(st.integers(1, max_side))
    values = (draw(_grid(n)) - draw(st.sampled_from([0, 1]))) * 1e4 ** draw(st.integers(-1, 1))
    if draw(st.booleans()):
        return np.diag(values)
    Q = np.linalg.qr(np.random.default_rng(draw(st.integers(0, 99))).standard_normal((n, n)))[0]
    A: Array = (Q * values) @ Q.T
    return (A + A.T) / 2
