"""What an eigen-oracle promises, to a millionth of the operator's norm."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator

from lrl.core.arrays import Array
from lrl.core.protocols import EigenOracle
from lrl.core.results import Eigenpairs
from lrl.testing._require import require_close
from lrl.testing.strategies import symmetric_matrices

_TOL = 1e-6


def promises(oracle: EigenOracle) -> Iterator[Callable[[Any, st.DrawFn], None]]:
    yield from (values_are_the_largest, vectors_are_orthonormal, vectors_match_values)
    yield repeats_from_its_seed


def values_are_the_largest(oracle: EigenOracle, draw: st.DrawFn) -> None:
    """The values descend, and are the largest algebraically, not in magnitude."""
    A, k = _problem(draw)
    values, expected = _top(oracle, A, k).values, np.linalg.eigvalsh(A)[::-1][:k]
    require_close(values / _norm(A), expected / _norm(A), _TOL, "Over the norm, the top spectrum")


def vectors_are_orthonormal(oracle: EigenOracle, draw: st.DrawFn) -> None:
    A, k = _problem(draw)
    V = _top(oracle, A, k).vectors
    require_close(V.T @ V, np.eye(k), 1e-8, "VᵀV")


def vectors_match_values(oracle: EigenOracle, draw: st.DrawFn) -> None:
    A, k = _problem(draw)
    top = _top(oracle, A, k)
    residuals = np.linalg.norm(A @ top.vectors - top.vectors * top.values, axis=0)
    require_close(residuals / _norm(A), np.zeros(k), _TOL, "‖Av − θv‖ over the norm")


def repeats_from_its_seed(oracle: EigenOracle, draw: st.DrawFn) -> None:
    A, k = _problem(draw)
    require_close(_top(oracle, A, k).vectors, _top(oracle, A, k).vectors, 0, "A second call's V")


def _problem(draw: st.DrawFn) -> tuple[Array, int]:
    A = draw(symmetric_matrices())
    return A, min(draw(st.integers(1, 3) | st.integers(1, 40)), len(A))


def _top(oracle: EigenOracle, A: Array, k: int) -> Eigenpairs:
    return oracle.top(aslinearoperator(A), k, 0)


def _norm(A: Array) -> float:
    return float(np.linalg.norm(A, 2)) or 1.0
