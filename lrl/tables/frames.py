"""Frames, records, arrays and sparse matrices behind one small set of operations."""

import os
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypeGuard, cast

import attrs
import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import stack
from lrl.core.errors import InputError
from lrl.tables import containers
from lrl.tables.cells import Cells
from lrl.tables.containers import as_array, check_alignment
from lrl.tables.records import Records, as_name
from lrl.tables.spelling import spell

Table: TypeAlias = (
    "nw.DataFrame[Any] | Records | NDArray[Any] | sparse.csr_array[Any, tuple[int, int]]"
)
Backend = Literal["pandas", "polars"]
Name = str | int

# Sparse input, and one-hot output, of up to this many columns is held dense.
MAX_DENSE_COLUMNS = 128
# The attribute in which our view of a frame, which lasts for one call, keeps its columns of text.
_READ = "lrl_cells"
_CATEGORIES = (nw.Categorical, nw.Enum)
# Polars' threads do not survive a fork, and a child that needs them waits for ever. So one whose
# parent had Polars reads its frames as records.
_FORKED: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _FORKED.update({"polars"} & sys.modules.keys()))


def as_table(X: Any, title: str = "X", time: object = None) -> Table:
    """A checked view of X, which may share its memory and so must never be written to.

    A fit names its `time`, which keeps its zone even where it is held as a category.
    """
    named = containers.as_records(X, title) or _as_frame(containers.unpacked(X), title, time)
    if named is not None:
        _check_shape(named.shape, title)
        return named
    array: Any = X if sparse.issparse(X) else as_array(X, title)
    _check_shape(array.shape, title)
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported. Give {title} as real columns.")
    if isinstance(array, np.ndarray):
        return array
    matrix = sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _as_frame(X: Any, title: str, time: object) -> "nw.DataFrame[Any] | Records | None":
    if containers.is_dict(X):
        columns = containers.typed_columns(X, title, time)
        is_polars = any(map(nw.dependencies.is_polars_series, columns.values()))
        X = make_frame(columns, "polars" if is_polars else None)
    if isinstance(X, nw.DataFrame):
        if hasattr(X, _READ):
            return X
        X = X.to_native()
    if nw.dependencies.is_pandas_dataframe(X):
        given = X.columns.tolist()
        containers.refuse_repeated(names := list(map(as_name, given)))
        return _wrap(X if names == given else X.set_axis(names, axis=1))
    frame: object = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        if _FORKED and frame.implementation.is_polars():
            raise InputError(
                f"{title} is a lazy frame, which Polars cannot collect in a forked process. "
                "Collect it before the fork, or start the process with 'spawn'."
            )
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    if frame.implementation.is_pyarrow():
        return _as_frame(containers.unpacked(frame.to_native()), title, time)
    if _FORKED:
        # As Python's floats, those of 32 bits would be spelled with other digits.
        listed: Any = {
            own.name: own.to_numpy() if own.dtype.is_float() else own.to_list()
            for own in frame.iter_columns()
        }
        labelled = (name for name, dtype in frame.schema.items() if dtype in _CATEGORIES)
        levels: Any = {name: declared_levels(frame, name) for name in labelled}
        return Records(listed, frame.shape, levels, is_polars=True)
    return _wrap(frame.to_polars())


def _wrap(native: Any) -> "nw.DataFrame[Any]":
    frame = cast("nw.DataFrame[Any]", nw.from_native(native, eager_only=True))
    setattr(frame, _READ, {})
    return frame


def _check_shape(shape: tuple[int, ...], title: str) -> None:
    shape = (0, 0) if shape == (0,) else shape
    if len(shape) != 2:
        raise InputError(
            f"{title} must be a data frame or a 2-D array, but its shape is {shape}. Reshape your "
            "data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row. "
            "One row may also be a dict."
        )
    if 0 in shape:
        lacking = "feature(s)" if shape[0] else "sample(s)"
        raise InputError(
            f"{title} is empty: it has 0 {lacking} (shape={shape}) "
            "while a minimum of 1 is required."
        )


def backend(table: Table) -> Backend | None:
    """The library that a frame came from; None for an array."""
    if not isinstance(table, nw.DataFrame):
        return "polars" if isinstance(table, Records) and table.is_polars else None
    if table.implementation.is_pandas():
        return "pandas"
    return "polars" if table.implementation.is_polars() else None


def has_names(table: Table) -> TypeGuard["nw.DataFrame[Any] | Records"]:
    return isinstance(table, Records | nw.DataFrame)


def holds_text(table: Table) -> bool:
    """Whether it is more than a matrix of numbers."""
    return has_names(table) or table.dtype.kind in "OU"  # type: ignore[union-attr]


def column_names(table: Table) -> list[Name]:
    """The names of the columns, or an array's positions."""
    return list(table.columns if has_names(table) else range(table.shape[1]))


def locate(table: Table, wanted: Iterable[Name], *, by_position: bool = True) -> list[Name]:
    """The table's own names for some columns. A number that is no name may be a position."""
    names = column_names(table)
    # Through text, so that pandas' column 0 is found as "0" once it has been in a file.
    known = dict(zip(map(str, names), names, strict=True))
    found = []
    for name in wanted:
        if str(name) in known:
            found.append(known[str(name)])
        elif by_position and isinstance(name, Integral) and -len(names) <= int(name) < len(names):
            found.append(names[int(name)])
        elif has_names(table):
            raise InputError(f"Column {name!r} is missing. The columns are {listing(names)}.")
        else:
            raise InputError(
                f"Column {name!r} is missing: an array's columns are the positions 0 to "
                f"{len(names) - 1}. Give a position, or pass a data frame."
            )
    return found


def cells(table: Table, name: Name) -> Cells:
    """One column, by the table's own name for it."""
    title = f"column {name!r}"
    if isinstance(table, Records):
        own = table.columns[name]
        values = own if isinstance(own, np.ndarray) else np.fromiter(own, object)
        return Cells(title, values, categorical=name in table.categories)
    if isinstance(table, nw.DataFrame):
        read: dict[Name, Cells] = getattr(table, _READ, {})
        if name in read:
            return read[name]
        if backend(table) == "pandas":
            found = Cells.from_pandas(title, table.to_native()[name])
        else:
            found = Cells.from_polars(title, table.to_native().get_column(name))
        return read.setdefault(name, found) if found.values.dtype == object else found
    if isinstance(table, np.ndarray):
        return Cells(title, np.ascontiguousarray(table[:, int(name)]))
    return Cells(title, table[:, [int(name)]].toarray().ravel())


def take(table: Table, rows: NDArray[np.integer[Any]]) -> Table:
    """The given rows, in the given order."""
    if isinstance(table, Records):
        columns = {
            name: own[rows] if isinstance(own, np.ndarray) else [own[k] for k in rows]
            for name, own in table.columns.items()
        }
        return attrs.evolve(table, columns=columns, shape=(len(rows), len(columns)))
    return _wrap(table[rows, :].to_native()) if isinstance(table, nw.DataFrame) else table[rows, :]


def respelled(table: Table, name: Name, spellings: Mapping[str, str]) -> Table:
    """The table in which some texts of a column have become others."""
    column = cells(table, name)
    texts, codes = column.texts
    values = np.array([spellings.get(text, text) or None for text in texts], object)[codes]
    if isinstance(table, Records):
        return attrs.evolve(table, columns=table.columns | {name: values.tolist()})
    if not isinstance(table, nw.DataFrame):
        table = np.array(table, object)
        table[:, int(name)] = values
        return table
    return _wrap(_with_texts(table.to_native(), name, values.tolist(), column.categorical))


def _with_texts(frame: Any, name: Name, texts: list[str | None], is_category: bool) -> Any:
    """A native frame with other texts in a column. A category keeps its type if they fit that."""
    dtype, levels = frame[name].dtype, set(texts) - {None}
    if nw.dependencies.is_pandas_dataframe(frame):
        frame = frame.copy(deep=False)
        frame[name] = np.array(texts, object)
        if is_category:
            fits = hasattr(dtype, "categories") and levels <= set(dtype.categories)
            frame[name] = frame[name].astype(dtype if fits else "category")
        return frame
    import polars as pl

    fits = isinstance(dtype, pl.Enum) and levels <= set(dtype.categories)
    dtype = (dtype if fits else pl.Categorical) if is_category else pl.String
    series = pl.Series(str(name), texts, dtype)
    return frame.clone().replace_column(frame.get_column_index(name), series)


def declared_levels(table: Table, name: Name) -> list[str]:
    """The levels of a pandas categorical or of an enum, in their type's order, or else none."""
    if not isinstance(table, nw.DataFrame):
        return table.categories.get(name, []) if isinstance(table, Records) else []
    column = table.get_column(name)  # type: ignore[arg-type]
    if isinstance(column.dtype, nw.Enum):
        return list(map(spell, column.dtype.categories))
    dtype = column.to_native().dtype if table.implementation.is_pandas() else None
    return list(map(spell, getattr(dtype, "categories", ())))


def stacked(tables: list[Any]) -> Table:
    """The rows of frames, or of arrays, that have the same columns."""
    if isinstance(first := tables[0], Records):
        columns = {name: [c for own in tables for c in own.columns[name]] for name in first.columns}
        shape = sum(own.shape[0] for own in tables), len(columns)
        return attrs.evolve(first, columns=columns, shape=shape)
    return nw.concat(tables) if isinstance(tables[0], nw.DataFrame) else stack(tables)  # type: ignore[no-any-return]


def native(table: Table) -> Any:
    """The table as other libraries take it. Records become a frame."""
    return _named(table, None).to_native() if has_names(table) else table


def make_frame(columns: Mapping[str, Any], backend: Backend | None) -> Any:
    """A native frame. With no backend it is pandas' if that is installed, and else Polars'."""
    if backend == "pandas" or (backend is None and find_spec("pandas")):
        return nw.from_dict(dict(columns), backend="pandas").to_native().infer_objects()
    import polars as pl

    # Polars infers a dtype from a list, but leaves an array of objects opaque.
    listed = {
        name: values.tolist() if getattr(values, "dtype", None) is np.dtype(object) else values
        for name, values in columns.items()
    }
    return pl.DataFrame(listed, strict=False)


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Some names or values for a message."""
    items = list(items)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + more


def stack_targets(X: Any, Y: Any, *, task: str = "task") -> tuple[Any, NDArray[Any]]:
    """Turn one X and a many-column Y with holes into rows of tasks, one task a column of Y.

    Returns a frame with a row of X for each cell of Y that is not missing, and those cells as an
    array. The frame's new column `task` holds the name of the cell's column, or for an array its
    position. Rows of X and Y are paired by position. An array X gets the columns x0, x1, ...

    >>> X, y = stack_targets([[1.0], [2.0]], [[10.0, 30.0], [20.0, None]])
    >>> X["x0"].to_list(), X["task"].to_list(), y.tolist()
    ([1.0, 2.0, 1.0], [0, 0, 1], [10.0, 20.0, 30.0])
    """
    features, targets = as_table(X), as_table(Y, "Y")
    if features.shape[0] != targets.shape[0]:
        raise InputError(
            f"X has {features.shape[0]} rows but Y has {targets.shape[0]}. Give Y a row for each."
        )
    check_alignment(X, Y=Y)
    if sparse.issparse(targets):
        raise InputError("A sparse Y cannot tell a hole from 0. Pass it dense, with NaN for holes.")
    names = column_names(targets)
    rows, values = [], []
    for name in names:
        column = cells(targets, name)
        rows.append(np.flatnonzero(column.present()))
        values.append(column.at(rows[-1]))
    if not any(map(len, rows)):
        raise InputError("Every cell of Y is missing. Give at least one target.")
    labels = np.repeat(names, [len(part) for part in rows])
    long = nw.maybe_reset_index(_named(take(features, np.concatenate(rows)), backend(targets)))
    if task in long.columns:
        raise InputError(f"X already has a column {task!r}. Choose another name with task=.")
    columns = {own.name: own.to_native() for own in long.iter_columns()} | {task: labels}
    y = np.concatenate([part for part in values if len(part)])
    return make_frame(columns, backend(long)), y


def _named(table: Table, library: Backend | None) -> "nw.DataFrame[Any]":
    if isinstance(table, nw.DataFrame):
        return table
    if sparse.issparse(table) and table.shape[1] > MAX_DENSE_COLUMNS:
        raise InputError(
            f"A sparse X of over {MAX_DENSE_COLUMNS} columns is too wide to become a frame. "
            "Stack its rows with scipy.sparse.vstack, and add the task as a column of numbers."
        )
    prefix = "" if has_names(table) else "x"
    columns = {f"{prefix}{name}": cells(table, name).values for name in column_names(table)}
    frame = make_frame(columns, backend(table) or library)
    for name in table.categories if isinstance(table, Records) else ():
        texts, codes = cells(table, name).texts
        frame = _with_texts(frame, str(name), [texts[k] or None for k in codes], True)
    return _wrap(frame)
