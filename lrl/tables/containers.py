"""What users hold their rows in, unpacked so that no name, type or index is lost on the way."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.errors import InputError
from lrl.tables import arrow
from lrl.tables.records import Records


def is_dict(X: Any) -> bool:
    # One of SciPy's sparse formats is a dict.
    return type(X) is dict or (isinstance(X, Mapping) and not sparse.issparse(X))


def as_array(values: Any, title: str) -> NDArray[Any]:
    """`np.asarray`, but keeping the masks, mixed types and large integers that it would lose."""
    if isinstance(values, np.ma.MaskedArray):
        filler: Any = np.nan if values.dtype.kind == "f" else None
        return np.where(np.ma.getmaskarray(values), filler, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {title} differ in length. Make them equal.") from error
    if isinstance(values, list | tuple):
        kind = array.dtype.kind
        if kind == "U" or (kind == "f" and (np.abs(array) >= 2.0**53).any()):
            return np.array(values, dtype=object)
    return array.astype(object) if array.dtype.kind == "T" else array


def as_records(X: Any, title: str) -> Records | None:
    """One record, or a sequence of rows that have names. None for anything else."""
    if isinstance(X, Records):
        return X
    if is_dict(X):
        is_columns = all(
            not isinstance(v, float | str | bytes) and np.iterable(v) for v in X.values()
        )
        return None if X and is_columns else Records.of([X], title)
    if isinstance(X, Sequence) and X and is_dict(_as_dict(X[0])):
        return Records.of(list(map(_as_dict, X)), title)
    return None


def _as_dict(row: Any) -> Any:
    """A row of a frame or a database, or a named tuple, under its names. Others stay."""
    if is_dict(row) or getattr(row, "ndim", 0) > 1:
        return row
    names = getattr(row, "_fields", None) or getattr(getattr(row, "dtype", None), "names", None)
    names = list(row.keys() if hasattr(row, "keys") else names or ())
    # A pandas series that was given no names counts its cells.
    if names == list(range(len(names))):
        return row
    refuse_repeated(names)
    return dict(zip(names, row, strict=True))


def unpacked(X: Any) -> Any:
    """The columns of an Arrow table or batch, or of an array of structs. Anything else as it is."""
    if isinstance(X, np.ndarray):
        return {name: X[name] for name in X.dtype.names} if X.dtype.names and X.ndim == 1 else X
    if nw.dependencies.is_polars_series(X):
        return X.struct.unnest() if hasattr(X.dtype, "fields") else X
    if pa := nw.dependencies.get_pyarrow():
        if isinstance(X, pa.Array | pa.ChunkedArray) and pa.types.is_struct(X.type):
            X = pa.Table.from_struct_array(X)
        if isinstance(X, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
            refuse_repeated((table := pa.table(X)).column_names)
            return dict(zip(table.column_names, table.columns, strict=True))
    return X


def typed_columns(X: Mapping[Any, Any], title: str, time: object) -> dict[str, Any]:
    """The columns of a dict as one library holds them: Polars, if any is its own or Arrow's."""
    for name, column in X.items():
        if is_dict(column) or len(getattr(column, "shape", ())) > 1:
            raise InputError(
                f"{title}[{name!r}] is a {type(column).__name__}, and not one column. "
                "Give each column as a list or a series."
            )
    if len({len(column) for column in X.values()}) > 1:
        raise InputError(f"The columns of {title} differ in length. Make them equal.")
    check_alignment(X, **{f"{title}[{name!r}]": column for name, column in X.items()})
    libraries = [type(column).__module__.partition(".")[0] for column in X.values()]
    for_polars, found = "polars" in libraries or "pyarrow" in libraries, {}
    for k, ((name, column), library) in enumerate(zip(X.items(), libraries, strict=True)):
        is_extension = library == "pandas" and not isinstance(column.dtype, np.dtype)
        if library == "pyarrow" or (is_extension and for_polars):
            column = arrow.for_polars(name, column, is_time=time in (name, k, k - len(X)))
        elif library != "polars":
            column = getattr(column, "array", column) if is_extension else as_array(column, title)
        found[str(name)] = column
    return found


def refuse_repeated(names: Iterable[object]) -> None:
    if repeated := [name for name, n in Counter(map(str, names)).items() if n > 1]:
        raise InputError(f"More than one column is named {repeated[0]!r}. Rename them.")


def check_alignment(X: Any, **beside: Any) -> None:
    """Refuse values beside X that pandas' indexes show to be out of step with it."""
    # In a dict of columns, the first pandas series speaks for all.
    parts = ((f"X[{name!r}]", own) for name, own in X.items()) if is_dict(X) else [("X", X)]
    indexed = ((name, index) for name, own in parts if (index := _index(own)) is not None)
    title, index = next(indexed, ("X", None))
    if index is None:
        return
    for name, values in beside.items():
        other = _index(values)
        if other is None or len(index) != len(other) or index.equals(other):
            continue
        # Labels that are all different say nothing, and nor does a reset index beside a subset's.
        common, counting = index.isin(other), np.arange(len(index))
        is_reset = any(np.array_equal(labels, counting) for labels in (index, other))
        if (common.all() and other.isin(index).all()) or (common.any() and not is_reset):
            raise InputError(
                f"The pandas indexes of {title} and {name} are in different orders, so their rows "
                f"may not belong together. If the indexes are right, pass "
                f"{name}.loc[{title}.index], and if the positions are, {name}.to_numpy()."
            )


def _index(values: Any) -> Any:
    values = values.to_native() if isinstance(values, nw.DataFrame) else values
    libraries = nw.dependencies
    is_pandas = libraries.is_pandas_dataframe(values) or libraries.is_pandas_series(values)
    return values.index if is_pandas else None
