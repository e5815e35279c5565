"""From a table to a standardised design matrix, the same way at every later call."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.errors import InputError
from lrl.tables import moments, text
from lrl.tables.cells import FURTHEST, TOO_FAR, Floats
from lrl.tables.codes import NINES, are_nines
from lrl.tables.columns import Column
from lrl.tables.forms import RIVALS
from lrl.tables.frames import (
    MAX_DENSE_COLUMNS,
    Name,
    Table,
    cells,
    column_names,
    has_names,
    listing,
    locate,
)
from lrl.tables.records import Records, plain_number, plain_text

Sparse: TypeAlias = "sparse.csr_array[np.float64]"

MAX_FRAME_COLUMNS = 20_000
MAX_SPARSE_CELLS = 2**28
_TYPES = ("number", "category", "date", "duration", "exact", *RIVALS)
# Rows are encoded in blocks of about this many cells, which stay in the processor's cache.
_BLOCK = 2**16
_BY_VALUE = attrs.cmp_using(eq=np.array_equal)


@attrs.frozen
class Encoder:
    """Encodes each feature as (raw − center) / scale, and appends the constant 1.

    A category has a feature for each level, and any other column has one. A missing value, or a
    level never seen, encodes as 0. A feature that did not vary in training has an infinite scale.

    `inputs` names all the training table's columns, the excluded ones too, and `named` says that
    it was a frame. `fill` is set only for wide sparse input, which is not centred: it holds the
    means that stand in for NaN.
    """

    columns: tuple[Column, ...]
    inputs: tuple[Name, ...]
    named: bool
    center: Floats = attrs.field(eq=_BY_VALUE)
    scale: Floats = attrs.field(eq=_BY_VALUE)
    fill: Floats | None = attrs.field(default=None, eq=_BY_VALUE)

    @classmethod
    def fit(
        cls,
        table: Table,
        *,
        exclude: Sequence[Name] = (),
        weights: Floats | None = None,
        types: Mapping[Name, str] | None = None,
        decimal: str | None = None,
    ) -> "Encoder":
        """Learn from the rows of positive weight.

        `types` overrides the kinds inferred, and `decimal` is the mark that the table shows.
        """
        inputs, named = tuple(column_names(table)), has_names(table)
        if named and len(inputs) > MAX_FRAME_COLUMNS:
            raise InputError(
                f"X has {len(inputs):,} columns, and a frame may have {MAX_FRAME_COLUMNS:,}. "
                "Drop some, or pass an array or a sparse matrix."
            )
        excluded = set(locate(table, exclude))
        names = [name for name in inputs if name not in excluded]
        kinds = declared_kinds(table, types or {})
        weights = _relative(np.ones(table.shape[0]) if weights is None else weights)
        if isinstance(table, sparse.csr_array):
            if len(inputs) > MAX_DENSE_COLUMNS:
                return cls._fit_wide(table, names, weights, kinds)
            table = table.toarray()
        columns, statistics = [], []
        others = [name for name in names if kinds.get(name) != "category"]
        beside = text.Neighbours(lambda: (cells(table, name) for name in others), decimal)
        for name in names:
            source = cells(table, name)
            column = Column.fit(name, source, weights, kinds.get(name), beside)
            columns.append(
                column if kinds.get(name) == "number" else column.with_blanks(source, weights)
            )
            statistics.append(columns[-1].moments(source, weights))
        if _many_levels(columns):
            for column, pairs in zip(columns, statistics, strict=True):
                if column.levels:
                    pairs[0] = 0
        center, scale = np.hstack([np.empty((2, 0)), *statistics])
        return cls(tuple(columns), inputs, named, center, scale)

    @classmethod
    def _fit_wide(
        cls, table: Sparse, names: list[Name], weights: Floats, kinds: Mapping[Name, str]
    ) -> "Encoder":
        if set(kinds.values()) - {"number"}:
            raise InputError(
                f"A sparse X of over {MAX_DENSE_COLUMNS} columns holds only numbers. "
                "Leave out types=, and one-hot encode any category beforehand."
            )
        X = _sparse_features(table, names)
        X.data /= (units := moments.odd_units(X, weights))[X.indices]
        fill, norm = moments.means_and_row_norm(X, weights)
        columns = tuple(Column(name, "number") for name in names)
        center, scale = np.zeros(len(names)), norm * units
        return cls(columns, tuple(column_names(table)), False, center, scale, fill * units)

    @property
    def width(self) -> int:
        """The number of columns that `transform` returns."""
        return len(self.center) + 1

    @property
    def firsts(self) -> list[int]:
        """The position of each column's first feature."""
        return [0, *itertools.accumulate(column.width for column in self.columns)][:-1]

    @property
    def names(self) -> list[str]:
        """The features' names, such as "price" and "colour=red"; the constant has none."""
        names = []
        for column in self.columns:
            name = str(column.name) if self.named else f"x{column.name}"
            name = column.bend.name(name) if column.bend else name
            is_category = column.kind == "category"
            names += [f"{name}={level}" for level in column.levels] if is_category else [name]
        return names

    def null_space(self) -> Floats:
        """The unit vectors that are orthogonal to all encoded rows: one for each category."""
        ends = np.cumsum([column.width for column in self.columns], dtype=np.int64)
        spans = [
            (end - c.width, end) for c, end in zip(self.columns, ends, strict=True) if c.levels
        ]
        if _many_levels(self.columns):
            spans = []
        basis = np.zeros((self.width, len(spans)))
        for k, (first, end) in enumerate(spans):
            basis[first:end, k] = (end - first) ** -0.5
        return basis

    def near_constant(self, table: Table) -> tuple[Name, ...]:
        """The columns of numbers that vary so little that rounding might be the cause."""
        return tuple(
            column.name
            for column, first in zip(self.columns, self.firsts, strict=True)
            if column.kind == "number"
            and moments.may_be_rounding(
                partial(self._numbers, table, column), self.center[first], self.scale[first]
            )
        )

    @staticmethod
    def _numbers(table: Table, column: Column) -> NDArray[Any]:
        return column.numbers(cells(table, column.name))

    def transform(self, table: Table, owner: str = "the model") -> "Floats | Sparse":
        """A new matrix of `width` columns. Whether it is sparse was settled by `fit`."""
        if isinstance(table, Records) and (row := self._transform_record(table)):
            return np.array([row])
        names = self.match(table, owner)
        if self.fill is not None:
            return self._transform_wide(table, names, self.fill)
        if isinstance(table, sparse.csr_array):
            table = table.toarray()
        if _many_levels(self.columns):
            return self._transform_many_levels(table, names)
        return self._transform_dense(table, names)

    def cells(self, table: Table, owner: str) -> NDArray[np.float32]:
        """One value for each column of a table that `transform` accepts, as trees read it.

        A number is standardised, and NaN if missing. A level is its code, and -1 if it has none.
        """
        names = self.match(table, owner)
        if isinstance(table, sparse.csr_array) and table.shape[0] * len(names) > MAX_SPARSE_CELLS:
            raise InputError(
                f"Trees read a sparse X as a dense one, of at most {MAX_SPARSE_CELLS:,} cells. "
                "Pass fewer rows at a time, or a frame with each category as one column."
            )
        out = np.empty((table.shape[0], len(names)), np.float32)
        table, first = table.toarray() if isinstance(table, sparse.csr_array) else table, 0
        for j, (column, name) in enumerate(zip(self.columns, names, strict=True)):
            if column.kind == "category":
                out[:, j] = column.codes(cells(table, name))
            else:
                numbers = column.numbers(cells(table, name))
                out[:, j] = (numbers - self.center[first]) / self.scale[first]
            first += column.width
        return out

    def reaching(self, table: Table, owner: str) -> "Encoder":
        """The encoder whose clipped columns leave this table's values as they are."""
        if not any(column.bend and column.bend.kind == "clip" for column in self.columns):
            return self
        columns = list(self.columns)
        for k, (column, name) in enumerate(zip(columns, self.match(table, owner), strict=True)):
            if column.bend and column.bend.kind == "clip":
                values = attrs.evolve(column, bend=None).numbers(cells(table, name))
                columns[k] = attrs.evolve(column, bend=column.bend.reaching(values))
        return self if columns == list(self.columns) else attrs.evolve(self, columns=tuple(columns))

    def from_cells(self, values: NDArray[np.float32]) -> Floats:
        """The dense encoding of rows that `cells` has read, and that may have more values after."""
        blocks, first = [], 0
        for column, own in zip(self.columns, values.T[:, :, None], strict=False):
            span, first = slice(first, first + column.width), first + column.width
            if column.kind == "category":
                levels = (own == np.arange(column.width)) - self.center[span]
                blocks.append((own >= 0) * levels / self.scale[span])
            else:
                blocks.append(np.nan_to_num(own))
        return np.hstack([*blocks, np.ones((len(values), 1))])

    def match(self, table: Table, owner: str) -> list[Name]:
        """The table's name for each column: by name between frames, and else by position."""
        wanted = [column.name for column in self.columns]
        if self.named and has_names(table):
            return locate(table, wanted, by_position=False)
        if table.shape[1] != len(self.inputs):
            raise InputError(
                f"X has {table.shape[1]} features, but {owner} is expecting {len(self.inputs)} "
                "features as input. Pass the columns that it was fitted on, in the same order."
            )
        given = column_names(table)
        if not self.named and (not has_names(table) or set(given) == set(self.inputs)):
            return wanted
        renamed = dict(zip(self.inputs, given, strict=True))
        return [renamed[name] for name in wanted]

    def _transform_record(self, table: Records) -> list[float] | None:
        if not self.named or _many_levels(self.columns):
            return None
        raw: list[float] = []
        for column in self.columns:
            cell = table.only(column.name)
            if column.kind == "category" and (own := plain_text(cell)) in column.levels:
                raw += [level == own for level in column.levels]
            elif (value := plain_number(cell, column.kind)) is not None and value not in NINES:
                raw.append(float(column.bend(np.array(value))) if column.bend else value)
            else:
                return None
        moments = zip(raw, self.center.tolist(), self.scale.tolist(), strict=True)
        row = [*((value - center) / scale for value, center, scale in moments), 1.0]
        return row if table.shape[0] == 1 and max(map(abs, row)) <= FURTHEST else None

    def _transform_dense(self, table: Table, names: list[Name]) -> Floats:
        out = np.empty((table.shape[0], self.width))
        numeric = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
        whole = numeric and all(c.kind in ("number", "empty") and not c.bend for c in self.columns)
        if whole and isinstance(table, np.ndarray):
            whole = not any(are_nines(end.reduce(table)).any() for end in (np.fmin, np.fmax))
        sources = [] if whole else self._sources(table, names)
        center, scale = np.concatenate([self.center, [0]]), np.concatenate([self.scale, [1]])
        step = max(_BLOCK // self.width, 256)
        for start in range(0, len(out), step):
            rows = slice(start, start + step)
            block = out[rows]
            if whole and isinstance(table, np.ndarray):
                block[:, :-1] = table[rows][:, np.array(names, dtype=np.intp)]
            for first, values, one_hot in sources:
                if one_hot is None:
                    block[:, first] = values[rows]
                else:
                    block[:, first : first + one_hot.shape[1]] = one_hot[values[rows]]
            block[:, -1] = 1
            if (bad := _standardise(block, center, scale)).any():
                row, feature = np.argwhere(bad)[0]
                owners = np.repeat(np.arange(len(names)), [c.width for c in self.columns])
                _refuse_huge(table, names[owners[feature]], start + row)
        return out

    def _sources(
        self, table: Table, names: list[Name]
    ) -> list[tuple[int, NDArray[Any], Floats | None]]:
        """For each column its first feature, its numbers or codes, and each code's raw features."""
        sources: list[tuple[int, NDArray[Any], Floats | None]] = []
        first = 0
        for column, name in zip(self.columns, names, strict=True):
            if column.kind == "category":
                one_hot = np.eye(column.width + 1, column.width)
                one_hot[-1] = np.nan
                sources.append((first, column.codes(cells(table, name)), one_hot))
            else:
                sources.append((first, column.numbers(cells(table, name)), None))
            first += column.width
        return sources

    def _transform_many_levels(self, table: Table, names: list[Name]) -> Sparse:
        """One stored entry for each row and column: a number, or the 1 of the row's level."""
        used = [pair for pair in zip(self.columns, names, strict=True) if pair[0].width]
        data = np.ones((table.shape[0], len(used) + 1))
        indices = np.full(data.shape, self.width - 1, np.int32 if data.size < 2**31 else np.int64)
        first = 0
        for j, (column, name) in enumerate(used):
            if column.kind == "category":
                codes = column.codes(cells(table, name))
                data[:, j], indices[:, j] = codes >= 0, first + np.maximum(codes, 0)
            else:
                data[:, j], indices[:, j] = column.numbers(cells(table, name)), first
            if (bad := _standardise(data[:, j], self.center[first], self.scale[first])).any():
                _refuse_huge(table, name, int(bad.argmax()))
            first += column.width
        starts = np.arange(0, data.size + 1, data.shape[1], dtype=indices.dtype)
        out = sparse.csr_array((data.ravel(), indices.ravel(), starts), (len(data), self.width))
        out.eliminate_zeros()
        return out

    def _transform_wide(self, table: Table, names: list[Name], fill: Floats) -> Sparse:
        X = _sparse_features(table, names)
        holes = np.isnan(X.data)
        X.data[holes] = fill[X.indices[holes]]
        _refuse_entries(table, names, X, _standardise(X.data, 0.0, self.scale[X.indices]))
        constant = sparse.csr_array(np.ones((X.shape[0], 1)))
        return sparse.hstack([X, constant], format="csr")

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, from which `from_json` rebuilds an equal encoder."""
        return {
            "columns": [column.to_json() for column in self.columns],
            "inputs": list(self.inputs),
            "named": self.named,
            "center": self.center.tolist(),
            # JSON has no infinity.
            "scale": [None if scale == np.inf else scale for scale in self.scale.tolist()],
            "fill": None if self.fill is None else self.fill.tolist(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Encoder":
        """The inverse of `to_json`."""
        encoder = cls(
            tuple(map(Column.from_json, data["columns"])),
            tuple(data["inputs"]),
            data["named"],
            np.array(data["center"], dtype=np.float64),
            np.array([np.inf if s is None else s for s in data["scale"]], dtype=np.float64),
            None if data["fill"] is None else np.array(data["fill"], dtype=np.float64),
        )
        shape = (sum(column.width for column in encoder.columns),)
        arrays = [encoder.center, encoder.scale, *([] if encoder.fill is None else [encoder.fill])]
        if any(a.shape != shape or np.isnan(a).any() for a in arrays) or (encoder.scale <= 0).any():
            raise InputError("The stored encoder is damaged. Fit and save the model again.")
        return encoder


def declared_kinds(table: Table, types: Mapping[Name, str]) -> dict[Name, str]:
    for name, kind in types.items():
        if kind not in _TYPES:
            raise InputError(f"The type of column {name!r} is {kind!r}. Use {listing(_TYPES)}.")
    kinds = ("category" if kind == "exact" else kind for kind in types.values())
    return dict(zip(locate(table, types), kinds, strict=True))


def exact_columns(table: Table, types: Mapping[Name, str]) -> tuple[Name, ...]:
    """The columns in which letter case and spaces are declared to matter."""
    return tuple(locate(table, (name for name, kind in types.items() if kind == "exact")))


def _relative(weights: Floats) -> Floats:
    if not np.any(weights):
        raise InputError("Every row has zero weight or no target. Give at least one that counts.")
    return np.asarray(weights / np.max(weights), dtype=np.float64)


def _many_levels(columns: Sequence[Column]) -> bool:
    return sum(len(column.levels) for column in columns) > MAX_DENSE_COLUMNS


def _standardise(raw: Floats, center: Floats | float, scale: Floats | float) -> NDArray[np.bool_]:
    """Encode in place, NaN as 0, and return which cells were infinite or are too far out."""
    with np.errstate(over="ignore", invalid="ignore"):
        raw -= center
        infinite = np.isinf(raw)
        raw /= scale
    infinite |= np.abs(raw) > FURTHEST
    np.copyto(raw, 0, where=np.isnan(raw))
    return infinite


def _sparse_features(table: Table, names: list[Name]) -> Sparse:
    """A copy of some columns, as floats with no infinity."""
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        table = sparse.csr_array(table.astype(np.float64, copy=False))
    if isinstance(table, sparse.csr_array):
        X = table[:, np.array(names, dtype=np.intp)].astype(np.float64, copy=False)
    else:
        read = [Column(name, "number").numbers(cells(table, name)) for name in names]
        X = sparse.csr_array(np.column_stack(read), dtype=np.float64)
    _refuse_entries(table, names, X, np.isinf(X.data))
    return X


def _refuse_entries(table: Table, names: list[Name], X: Sparse, bad: NDArray[np.bool_]) -> None:
    if bad.any():
        entry = bad.argmax()
        row = int(np.searchsorted(X.indptr, entry, side="right")) - 1
        _refuse_huge(table, names[X.indices[entry]], row)


def _refuse_huge(table: Table, name: Name, row: int) -> NoReturn:
    cells(table, name).refuse(row, TOO_FAR)
