"""A file's columns: which cells are missing, and what the others hold."""

import re
import shlex
import warnings
from collections.abc import Iterable, Sequence
from typing import NoReturn

import attrs
import numpy as np
import polars as pl

from lrl.core.errors import LrlWarning
from lrl.files.header import quote
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables.forms import Form, as_written, canonical, forms, text
from lrl.tables.inference import TALLY, Survey
from lrl.tables.spelling import MAX_LEVELS

_CODE = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?")


@attrs.frozen
class Field:
    """A column to read: what is asked of it, and after `survey` what was found.

    `name` is the name that the model knows. `kind` is "number", "date", "duration", "category"
    or "empty", and None asks for it to be inferred. `known` are the levels of a fitted model,
    which stay levels even if they are spelled like a missing value.
    """

    name: str
    position: int
    kind: str | None = None
    known: tuple[str, ...] | None = None
    form: Form | None = None
    n_missing: int = 0
    n_levels: int = 0
    is_target: bool = False
    is_whole: bool = False  # a target whose classes are whole numbers
    n_unseen: int = 0  # the cells that are none of the `known` levels

    def cells(self, chunk: pl.DataFrame, missing: Sequence[str], *, point: bool) -> pl.Series:
        """The column's cells in a chunk, null where they are missing.

        `point` says that they are numbers with a decimal point. If all are plain they then come
        as floats, which saves parsing them again.
        """
        spellings = {spelling.strip().lower() for spelling in missing}
        spellings -= {level.lower() for level in self.known or ()}
        cells = chunk.get_column(str(self.position))
        if cells.dtype == pl.String:
            numbers = cells.cast(pl.Float64, strict=False)
            odd, plain = ~np.isfinite(numbers.to_numpy()), numbers if point else cells
            if not odd.any():
                cells = plain
            elif odd.all() or _cleaned(cells.filter(odd), spellings).count():
                cells = _cleaned(cells, spellings)
            else:
                cells = plain.set(pl.Series(odd), None)
        elif cells.dtype.is_float():
            cells = cells.fill_nan(None)
        # A code such as -999.9 is missing however the number is written, and in any precision.
        if codes := [spelling for spelling in spellings if _CODE.fullmatch(spelling)]:
            precision = cells.dtype if cells.dtype.is_float() else pl.Float64()
            stored = pl.Series([float(code.replace(",", ".")) for code in codes]).cast(precision)
            has_commas = cells.dtype == pl.String and "," in "".join(codes)
            numbers = cells.str.replace(",", ".") if has_commas else cells
            is_code = numbers.cast(pl.Float64, strict=False).is_in(stored.to_list())
            cells = cells.set(is_code, None)
        return cells

    def read(self, chunk: pl.DataFrame, missing: Sequence[str]) -> pl.Series:
        """The column's values in a chunk."""
        if self.kind == "empty":
            return pl.repeat(None, chunk.height, dtype=pl.Float64, eager=True)
        parse = self.form.parse if self.form else canonical
        point = self.form is not None and self.form.name == "point"
        return parse(self.cells(chunk, missing, point=point))


def _cleaned(cells: pl.Series, missing: set[str]) -> pl.Series:
    cells = text(cells)
    return cells.set(cells.str.to_lowercase().is_in([*missing]), None) if missing else cells


@attrs.frozen
class _File:
    """The origin of a column in a file. Options can settle any doubt, so each is refused."""

    table: RawTable
    field: Field

    def refuse(self, row: int, cell: object, problem: str) -> NoReturn:
        shown = as_written(pl.Series([str(cell)]))[0]
        self.table.refuse(row, self.field.position, f"{quote(shown)} {problem}")

    doubt = refuse

    def notice(self, row: int, cell: str, problem: str) -> None:
        place = f"In {self.table.where(row)}, column {quote(self.field.name)}"
        message = f"{place}: {quote(cell)} {problem} Until then it is read as a category."
        warnings.warn(message, LrlWarning, stacklevel=2)

    def remedy(self, name: str, value: str = "") -> str:
        return {
            "missing": f"pass --missing {_shell(value)}",
            "type": f"pass --type {_shell(f'{self.field.name}={value}')}",
            "drop": f"leave it out with --drop {_shell(self.field.name)}",
            "factor": f"pass --factor {_shell(self.field.name)}",
            "decimal": "pass --decimal point or --decimal comma",
            "date-order": "pass --date-order " + value.replace("or ", "or --date-order "),
        }[name]


def _shell(value: str) -> str:
    """A value as it would be typed in an option."""
    return shlex.quote(value) if len(value) <= 60 else "..."


def survey(table: RawTable, fields: Sequence[Field], chunks: Iterable[pl.DataFrame]) -> list[Field]:
    """The fields with their kinds and forms, once every cell of `chunks` is known to fit."""
    missing, options = table.reading.missing, (table.reading.decimal, table.reading.date_order)

    def allowed(field: Field) -> list[Form]:
        # A target such as 2024Q1 is a class.
        return [f for f in forms(field.kind, *options) if not (f.weak and field.is_target)]

    surveys = {f: Survey(_File(table, f), allowed(f), bool(f.kind)) for f in fields}
    for chunk in chunks:
        for field, own in surveys.items():
            if own.forms:
                point = [form.name for form in own.forms] == ["point"] and not own.only_digits
                cells, rows = field.cells(chunk, missing, point=point), chunk[ROW]
                if cells.has_nulls():
                    cells, rows = cells.drop_nulls(), rows.filter(cells.is_not_null())
                own.see(cells, rows)
    habits = {own.forms[0].name for own in surveys.values() if len(own.forms) == 1}
    found = {}
    for field, own in surveys.items():
        form = own.settle(habits, table.commas_free)
        kind = field.kind or ("empty" if not own.filled else form.kind if form else "category")
        n_missing = table.n_rows - own.filled
        found[field] = attrs.evolve(field, kind=kind, form=form, n_missing=n_missing)
    labelled = [field for field in fields if found[field].kind == "category"]
    counted = _counted(table, [found[field] for field in labelled])
    for field, (done, tally) in zip(labelled, counted, strict=True):
        if field.known is None:
            surveys[field].check_category(tally, allowed(field))
        found[field] = done
    return list(found.values())


def _counted(table: RawTable, fields: list[Field]) -> list[tuple[Field, pl.DataFrame]]:
    """Each category with its counts and, unless its levels are known, their tally.

    The tallies stop just past the limit of levels.
    """
    tallies = [pl.DataFrame(schema=TALLY) for _ in fields]
    missing, unseen = [0] * len(fields), [0] * len(fields)
    for chunk in table.chunks() if fields else ():
        for i, field in enumerate(fields):
            texts = field.read(chunk, table.reading.missing).alias("text")
            missing[i] += texts.null_count()
            if field.known is not None:
                unseen[i] += int((~texts.is_in(field.known)).sum())
                continue
            more = pl.DataFrame({"text": texts, "row": chunk[ROW], "count": 1}, schema=TALLY)
            groups = pl.concat([tallies[i], more.drop_nulls()]).group_by("text")
            tallies[i] = groups.agg(pl.col("row").min(), pl.col("count").sum()).sort("row")
        if any(tally.height > MAX_LEVELS for tally in tallies):
            break
    return [
        (attrs.evolve(field, n_missing=gaps, n_unseen=new, n_levels=tally.height), tally)
        for field, gaps, new, tally in zip(fields, missing, unseen, tallies, strict=True)
    ]
