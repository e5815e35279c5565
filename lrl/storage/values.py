"""Single values of a model file. Compiled code checks no bounds, so they are checked here."""

import datetime
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lrl.core.archive import Arrays
from lrl.core.arrays import Indices, Matrix, is_sparse
from lrl.core.errors import InputError

_DATES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_SPARSE = ("data", "indices", "indptr")

Header = dict[str, Any]


def fields(value: object, names: tuple[str, ...]) -> Header:
    return {name: getattr(value, name) for name in names}


def named(stored: Header, names: tuple[str, ...]) -> Header:
    return {name: stored[name] for name in names}


def measured(stored: Header, names: tuple[str, ...], above: float = -np.inf) -> Header:
    for name in names:
        require(above < stored[name] < np.inf, name)
    return {name: float(stored[name]) for name in names}


def require(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} has the wrong shape, or is out of range")


def numbers(arrays: Arrays, name: str, shape: tuple[int, ...], above: float = -np.inf) -> Any:
    """Return finite floats of this shape."""
    found = arrays[name]
    require(found.shape == shape and found.dtype.kind == "f", name)
    require(np.isfinite(found).all() and (found > above).all(), name)
    return found


def indices(arrays: Arrays, name: str, below: float, least: int = 0) -> Indices:
    found: Indices = arrays[name]
    require(found.dtype.kind == "i" and ((least <= found) & (found < below)).all(), name)
    return found.astype(np.int64)


def of_cells(found: Any) -> Any:
    """Return a design's cells with infinity for a missing one, since a file holds no NaN."""
    return np.nan_to_num(found, nan=np.inf)


def cells(arrays: Arrays, name: str, shape: tuple[int, ...]) -> Any:
    """Undo `of_cells`."""
    found = arrays[name]
    require(found.shape == shape and found.dtype == np.float32, name)
    return np.where(np.isinf(found), np.float32("nan"), found)


def of_texts(texts: Sequence[str]) -> Any:
    return np.frombuffer(json.dumps(list(texts)).encode(), np.uint8)


def texts(arrays: Arrays, name: str) -> list[str]:
    return list(json.loads(arrays[name].tobytes()))


def of_matrix(name: str, matrix: Matrix | None) -> dict[str, Any]:
    if matrix is None:
        return {}
    if is_sparse(matrix):
        return {f"{name}.{part}": getattr(matrix.tocsr(), part) for part in _SPARSE}
    return {name: matrix}


def matrix(arrays: Arrays, name: str, shape: tuple[int, int]) -> Matrix:
    """Undo `of_matrix`."""
    if name in arrays:
        return numbers(arrays, name, shape)
    parts: Any = tuple(arrays[f"{name}.{part}"] for part in _SPARSE)
    # SciPy's own check passes any offsets whose last is 0.
    ends = indices(arrays, f"{name}.indptr", len(parts[0]) + 1)
    require((np.diff(ends) >= 0).all(), name)
    found = sparse.csr_array(parts, shape=shape)
    found.check_format()
    require(np.isfinite(found.data).all(), name)
    return found


def of_rows(name: str, rows: Matrix, starts: Indices) -> dict[str, Any]:
    return of_matrix(name, rows) | {f"{name}.starts": starts}


def rows(arrays: Arrays, name: str, tasks: int, d: int) -> tuple[Matrix, Indices]:
    """Undo `of_rows`."""
    starts = indices(arrays, f"{name}.starts", np.inf)
    require(starts.shape == (tasks + 1,) and not starts[0] and (np.diff(starts) >= 0).all(), name)
    return matrix(arrays, name, (int(starts[-1]), d)), starts


def of_label(value: Any) -> Any:
    """Return a class's label as JSON, in a form that gives it back exactly."""
    for name, kind in _DATES.items():
        if isinstance(value, kind):
            return {name: value.isoformat()}
    if isinstance(value, tuple):
        return [of_label(part) for part in value]
    if isinstance(value, np.number | np.bool_ | str | int | float):
        return value
    raise InputError(
        f"The label {value!r} cannot be stored without pickle. Fit on text, numbers or dates."
    )


def label(stored: Any) -> Any:
    """Undo `of_label`."""
    if isinstance(stored, dict):
        ((name, text),) = stored.items()
        return _DATES[name].fromisoformat(text)
    return tuple(map(label, stored)) if isinstance(stored, list) else stored
