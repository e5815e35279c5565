"""What comes beside X with a value a row: numeric targets, class labels and weights."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.errors import InputError
from lrl.tables import lookalikes
from lrl.tables.cells import FURTHEST, TOO_FAR, Cells, Codes, Floats
from lrl.tables.containers import as_array
from lrl.tables.frames import as_table, cells, column_names, listing
from lrl.tables.records import plain_number
from lrl.tables.spelling import spell


def target_name(y: Any) -> str | None:
    """The name of a series, or of a frame's only column."""
    names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return str(names[0]) if len(names) == 1 and names[0] not in (None, "") else None


def title(values: Any, role: str = "y") -> str:
    """What a message calls the values."""
    return role if (name := target_name(values)) is None else f"{role} (column {name!r})"


def as_cells(y: Any, n_rows: int) -> Cells | None:
    """The column of targets that are text. Typed numbers need no more reading."""
    if (
        y is None
        or plain_number(y) is not None
        or getattr(getattr(y, "dtype", None), "kind", "O") in "biuf"
    ):
        return None
    return (
        None
        if (column := _target(y, n_rows)).quantity
        else attrs.evolve(column, name=target_name(y))
    )


def written(y: Any, n_rows: int, decimal: str | None) -> Any:
    """Targets that stand in for y in any call, and whose text has this decimal mark."""
    column = as_cells(y, n_rows) if decimal else None
    return y if column is None else attrs.evolve(column, decimal=decimal)


def present(y: Any, n_rows: int) -> NDArray[np.bool_]:
    """Whether each row has a target."""
    return _target(y, n_rows).present()


def numbers(y: Any, n_rows: int) -> Floats:
    """Regression targets, NaN where a row has none."""
    remedy = "If the targets are classes, use a classifier."
    return _target(y, n_rows).read("number", remedy).astype(np.float64)


def standardised(y: Any, n_rows: int, center: float, scale: float) -> Floats:
    """Regression targets as (y − center) / scale."""
    if (
        n_rows == 1
        and (one := plain_number(y)) is not None
        and abs(one - center) <= FURTHEST * scale
    ):
        return np.array([(one - center) / scale])
    with np.errstate(over="ignore"):
        values = (numbers(y, n_rows) - center) / scale
    for row in np.flatnonzero(np.abs(values) > FURTHEST)[:1]:
        _target(y, n_rows).refuse(int(row), TOO_FAR)
    return values


def accepted(y: Any, n_rows: int, accepts: Callable[[Floats], Any], problem: str) -> Floats:
    """Regression targets as they are, once it is known that a loss `accepts` them."""
    values = numbers(y, n_rows)
    given = ~np.isnan(values)
    wrong = given.copy()
    wrong[given] = ~np.asarray(accepts(values[given]), bool)
    if wrong.any():
        _target(y, n_rows).refuse_any(wrong, problem)
    return values


def labels(y: Any, n_rows: int, classes: Any = None) -> tuple[NDArray[Any], Codes]:
    """The sorted classes (those given, or else those of y), and each row's (-1: no target)."""
    column = _target(y, n_rows)
    texts, codes = column.levels()
    given = column if classes is None else _vector(classes, "classes")
    if classes is None:
        _refuse_continuous(column, codes)
    known, values = _sorted_classes(given, *given.levels())
    if classes is None or classes is y:
        lookalikes.notice(alike := lookalikes.of_cells(column), column.title, is_target=True)
        kept = [k for k, text in enumerate(known) if text not in alike]
        known, values = [known[k] for k in kept], values[kept]
    else:
        alike = lookalikes.of_cells(column, [lookalikes.Spellings(lambda: known)])
    place, classes = {text: i for i, text in enumerate(known)}, values
    places = [place.get(alike.get(text, text), -1) for text in texts]
    found = np.array([*places, -1], dtype=np.int64)[codes]
    column.refuse_any(
        (found < 0) & (codes >= 0),
        f"is not one of the known classes, {listing(known)}. "
        "Correct it, or fit again with every class.",
    )
    return classes, found


def in_order(y: Any, classes: NDArray[Any], given: Any = None) -> NDArray[Any]:
    """Sorted classes in the order of y's type, or of their values, or as they were `given`."""
    own = nw.from_native(y, allow_series=True, pass_through=True)
    own = own[:, 0] if isinstance(own, nw.DataFrame) else own
    if getattr(y, "ordered", False):
        given = y.categories
    elif isinstance(own, nw.Series) and nw.is_ordered_categorical(own):
        given = own.cat.get_categories().to_list()
    elif len(classes) == 2 or Cells("y", classes).quantity:
        return classes
    if given is None:
        raise InputError(
            f"The classes {listing(classes.tolist())} are text, which has no order. Give y as "
            "numbers, or as an ordered category: pandas' Categorical(ordered=True) or Polars' Enum."
        )
    places = {spell(label): place for place, label in enumerate(given)}
    return classes[
        np.argsort([places.get(spell(label), len(places)) for label in classes], kind="stable")
    ]


def spellings(y: Any, n_rows: int, classes: NDArray[Any]) -> NDArray[np.object_]:
    """The text of each row's label, as the classes have it if they do. It is "" for no label."""
    column = _target(y, n_rows)
    alike = lookalikes.of_cells(column, [lookalikes.Spellings(lambda: set(map(spell, classes)))])
    texts, codes = column.texts
    return np.array([alike.get(text, text) for text in texts], dtype=object)[codes]


def labelled_weights(sample_weight: Any, labelled: NDArray[np.bool_]) -> Floats:
    """Each row's weight, or 0 where it has no target."""
    weights = row_weights(sample_weight, len(labelled)) * labelled
    if not weights.any():
        raise InputError("No row has both a target and a weight above 0. Give at least one.")
    return weights


def row_weights(sample_weight: Any, n_rows: int) -> Floats:
    """A weight for each row: finite, not negative, and not all zero. None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    if (common := plain_number(sample_weight)) and common > 0:
        return np.full(n_rows, common)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    column = _vector(sample_weight, "sample_weight")
    _check_length(column, n_rows)
    remedy = "Give each row a weight of 0 or more."
    weights = column.read("number", remedy).astype(np.float64)
    column.refuse_any(~(weights >= 0), f"is missing or negative. {remedy}")
    if not weights.any():
        raise InputError(f"Every weight in {column.title} is zero. Make at least one positive.")
    return weights


def _target(y: Any, n_rows: int) -> Cells:
    if y is None:
        raise InputError("This call requires y to be passed, but the target y is None.")
    if isinstance(y, Cells):
        return y
    column = _vector([y] if n_rows == 1 and _is_one_value(y) else y, "y")
    _check_length(column, n_rows)
    return column


def _is_one_value(y: Any) -> bool:
    return isinstance(y, str) or not (np.iterable(y) or hasattr(y, "shape")) or np.isscalar(y)


def _vector(values: Any, role: str) -> Cells:
    """A series, a 1-D array-like, or a table of one column."""
    name = title(values, role)
    if nw.dependencies.is_pandas_series(values):
        return Cells.from_pandas(name, values)
    if nw.dependencies.is_polars_series(values):
        return Cells.from_polars(name, values)
    if not hasattr(values, "columns") and not sparse.issparse(values):
        values = as_array(values, role)
        if values.ndim == 1:
            return Cells(name, values)
        if values.ndim != 2:
            raise InputError(f"{role} should be a 1d array, but its shape is {values.shape}.")
    table = as_table(values, role)
    if table.shape[1] != 1:
        remedy = " If each is a task, use lrl.stack_targets." if role == "y" else ""
        raise InputError(f"{role} should be a 1d array, but has {table.shape[1]} columns.{remedy}")
    if role == "y":
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass it as 1-D."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
    column = cells(table, column_names(table)[0])
    return Cells(name, column.values, column.codes, column.categorical)


def _check_length(column: Cells, n_rows: int) -> None:
    if len(column) != n_rows:
        raise InputError(
            f"X has {n_rows} rows but {column.title} has {len(column)}. Give one value a row."
        )


def _refuse_continuous(column: Cells, codes: Codes) -> None:
    if column.quantity == "number" and not column.categorical:
        values = column.read("number", "")
        column.refuse_any(
            (values % 1 != 0) & (codes >= 0),
            "is not a whole number. Unknown label type: continuous. "
            "Use a regressor, or give the labels as text.",
        )


def _sorted_classes(
    column: Cells, texts: list[str], codes: Codes
) -> tuple[list[str], NDArray[Any]]:
    """The classes' texts and their values, in order of value, or of text if types are mixed."""
    example = np.empty(len(texts) + 1, dtype=np.int64)
    example[codes] = np.arange(len(codes))
    classes = column.at(example[:-1])
    order = np.arange(len(texts))
    with suppress(TypeError):
        order = np.argsort(classes, kind="stable")
    return [texts[i] for i in order], classes[order]
