"""The array types, and the checks that turn a caller's values into them."""

import math
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.errors import InputError

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
# An Array or a scipy.sparse.csr_array. Their stubs share too little for a union to be of use.
Matrix: TypeAlias = Any

# lrl avoids square matrices above this side. One of this side takes 8 MiB, and 0.2 s to decompose.
DENSE_LIMIT = 1024


def finite_array(values: Any, name: str, ndim: int) -> Array:
    """Return a read-only copy of `values` as floats. Raise unless all are finite."""
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"its type is {given.dtype}")
        array = np.array(given, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers ({error}). Encode it first.") from None
    if array.ndim != ndim:
        raise InputError(f"{name} has shape {array.shape}, but must be {ndim}-D. Reshape it.")
    if np.ma.is_masked(values):
        array[np.ma.getmaskarray(values)] = np.nan
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise _not_finite(name, place, array[tuple(place)])
    array.flags.writeable = False
    return array


def finite_matrix(values: Any, name: str) -> Matrix:
    """Like `finite_array` for a 2-D array, but a sparse one stays sparse."""
    if not is_sparse(values):
        return finite_array(values, name, 2)
    if len(values.shape) != 2 or values.dtype.kind == "c":
        raise InputError(f"{name} must be 2-D and real, not {values!r}. Convert it first.")
    matrix = sparse.csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    for at in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
        row = int(np.searchsorted(matrix.indptr, at, side="right")) - 1
        raise _not_finite(name, [row, int(matrix.indices[at])], matrix.data[at])
    return matrix


def _not_finite(name: str, place: list[int], value: float) -> InputError:
    return InputError(f"{name}{place} is {value}. Drop that row, or put a finite value there.")


def is_sparse(matrix: Matrix) -> bool:
    """Like SciPy's `issparse`, but type checkers do not narrow the matrix's type after it."""
    return type(matrix) is not np.ndarray and sparse.issparse(matrix)


def dense(matrix: Matrix) -> Array:
    """Return `matrix` as a NumPy array."""
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


def stack(blocks: list[Matrix]) -> Matrix:
    """Stack blocks of rows. The result is sparse if any block is."""
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks)
    return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")


def positive(value: object, name: str) -> float:
    """Return `value` if it is a finite number above 0."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}. Pass a finite number above 0.")
    return float(value)


def whole(value: object, name: str, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Pass a whole number of at least {least}.")
    return int(value)
