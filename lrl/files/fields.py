"""A file's columns: which cells are missing, and what the others hold."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

import attrs
import numpy as np
import polars as pl

from lrl.files.cells import as_written, canonical, parsed, plain_numbers, text
from lrl.files.header import quote
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables import lookalikes
from lrl.tables.forms import RIVALS, TYPED, Form, forms
from lrl.tables.inference import Survey, Tally
from lrl.tables.lookalikes import Spellings
from lrl.tables.spelling import MAX_LEVELS

Chunks = Callable[[], Iterable[pl.DataFrame]]

_FIRST_ROWS = 500
_CODE = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?")


@attrs.frozen
class Field:
    """A column to read: what is asked of it, and after `survey` what was found.

    `name` is the name that the model knows. `kind` is "number", "date", "duration", "category"
    or "empty", and None asks for it to be inferred. `known` are the levels of a fitted model,
    which stay levels even if they are spelled like a missing value. `written` is the form that the
    model's rows had, and after `survey` the one that these showed, if they did. `alike` has the
    ids or levels that stand for another.
    """

    name: str
    position: int
    kind: str | None = None
    known: tuple[str, ...] | None = None
    form: Form | None = None
    declared: str | None = None  # the type that the user gave it
    written: str | None = None
    alike: Mapping[str, str] = attrs.field(factory=dict, eq=False)
    clock: Callable[[pl.Series], pl.Series] | None = None  # reads times with their zone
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
        if cells.dtype == pl.String and self.kind == "category":
            cells = _cleaned(cells, spellings)
        elif cells.dtype == pl.String:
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
        if self.clock:
            return self.clock(self.cells(chunk, missing, point=False))
        if self.form:
            return parsed(self.cells(chunk, missing, point=self.form.name == "point"), self.form)
        return self._respelled(canonical(self.cells(chunk, missing, point=False)))

    def ids(self, chunk: pl.DataFrame) -> pl.Series:
        """The column's ids in a chunk. Only an empty one is missing."""
        return self._respelled(canonical(chunk[str(self.position)]))

    def with_spellings(self, tally: Tally) -> "Field":
        """The column in which each of these texts has one spelling."""
        if self.declared == "exact":
            return self
        known = () if self.known is None else [Spellings(lambda: set(self.known or ()))]
        alike = lookalikes.respellings(tally.counts, known)
        if self.known is None:
            lookalikes.notice(alike, f"column {self.name!r}", self.is_target)
        # A model that sees only some of the rows might not see that case matters.
        kept = tally.counts.keys() - alike.keys()
        is_exact = self.known is None and len(set(map(lookalikes.fold, kept))) < len(kept)
        return attrs.evolve(self, alike=alike, declared="exact" if is_exact else self.declared)

    def _respelled(self, texts: pl.Series) -> pl.Series:
        return texts.replace(self.alike) if self.alike else texts


def _cleaned(cells: pl.Series, missing: set[str]) -> pl.Series:
    distinct = (cells := text(cells)).unique()
    found = distinct.filter(distinct.str.to_lowercase().is_in([*missing])).to_list()
    return cells.set(cells.is_in(found), None) if found else cells


def tallied(texts: pl.Series, rows: pl.Series) -> Iterable[tuple[str, int, int]]:
    """Each distinct text of a chunk, with its first row and its count."""
    groups = pl.DataFrame({"text": texts, ROW: rows}).drop_nulls().group_by("text")
    return groups.agg(pl.col(ROW).min(), pl.len()).sort(ROW).iter_rows()


@attrs.frozen
class _File:
    """The origin of a column in a file."""

    table: RawTable
    field: Field

    def refuse(self, row: int, cell: object, problem: str) -> NoReturn:
        shown = as_written(pl.Series([str(cell)]))[0]
        self.table.refuse(row, self.field.position, f"{quote(shown)} {problem}")

    def remedy(self, name: str, value: str = "") -> str:
        return {
            "missing": f"pass --missing {_shell(value)}",
            "type": f"pass --type {_shell(f'{self.field.name}={value}')}",
            "drop": f"leave it out with --drop {_shell(self.field.name)}",
            "factor": f"pass --factor {_shell(self.field.name)}",
            "form": f"pass --{'decimal' if value in ('point', 'comma') else 'date-order'} {value}",
        }[name]


def _shell(value: str) -> str:
    """A value as it would be typed in an option."""
    return shlex.quote(value) if len(value) <= 60 else "..."


def survey(table: RawTable, fields: Sequence[Field], chunks: Chunks) -> list[Field]:
    """The fields with their kinds and forms, once every cell of `chunks` is known to fit."""
    missing, options = table.reading.missing, (table.reading.decimal, table.reading.date_order)

    def allowed(field: Field) -> list[Form]:
        # A target such as 2024Q1 is a class.
        return [f for f in forms(field.kind, *options) if not (f.weak and field.is_target)]

    def remembered(field: Field) -> str | None:
        is_open = sum(form.name in RIVALS for form in allowed(field)) > 1
        return field.written if is_open and field.written in RIVALS else None

    surveys = {f: Survey(_File(table, f), allowed(f), bool(f.kind), remembered(f)) for f in fields}
    filled, typed = dict.fromkeys(fields, 0), set()
    for chunk in chunks():
        for field, own in surveys.items():
            if own.forms:
                is_point = _settled(own) == "point"
                cells = field.cells(chunk, missing, point=is_point)
                filled[field] += cells.count()
                typed |= {field} if chunk[str(field.position)].dtype.is_numeric() else set()
                for part in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)):
                    _show(own, cells[part], chunk[ROW][part])
    habits, found = {own.habit for own in surveys.values()}, {}
    has_numbers = table.is_typed and any(not field.is_target for field in typed)
    for field, own in surveys.items():
        is_label = has_numbers and own.holds_few_wholes and not (field in typed or field.is_target)
        choice = [] if is_label else own.settle(habits, table.commas_free)
        form, is_shown = choice[0] if choice else None, len(choice) == 1 and field not in typed
        kind = field.kind or ("empty" if not filled[field] else form.kind if form else "category")
        written = form.name if form and is_shown and form.name in RIVALS else None
        found[field] = attrs.evolve(field, kind=kind, form=form, written=written)
    labelled = [field for field in fields if found[field].kind == "category"]
    tallies, n_rows = _tallies([found[field] for field in labelled], chunks, missing)
    for field, tally in zip(labelled, tallies, strict=True):
        if field.known is None:
            surveys[field].check_category(tally, allowed(field))
        done, filled[field] = found[field].with_spellings(tally), sum(tally.counts.values())
        old = tally.counts.keys() if field.known is None else set(field.known)
        unseen = sum(n for own, n in tally.counts.items() if done.alike.get(own, own) not in old)
        n_levels = len(tally.counts) - len(done.alike) if field.known is None else 0
        found[field] = attrs.evolve(done, n_levels=n_levels, n_unseen=unseen)
    return [attrs.evolve(found[f], n_missing=n_rows - filled[f]) for f in fields]


def _settled(survey: Survey) -> str | None:
    """The decimal mark of a column about which further plain numbers can tell nothing."""
    is_open = survey.only_digits or survey.remembered not in (None, survey.habit)
    return None if is_open or survey.habit not in ("point", "comma") else survey.habit


def _show(survey: Survey, cells: pl.Series, rows: pl.Series) -> None:
    """Show a survey the cells that may tell it something new."""
    if not survey.forms or not cells.count():
        return
    if (mark := _settled(survey)) and plain_numbers(cells, mark) is not None:
        return
    if cells.dtype.is_numeric() and survey.forms[0].kind == "date":
        cells = canonical(cells)
    if cells.dtype.is_numeric():
        # A typed number has no form, and only infinity is at fault.
        at = int(cells.cast(pl.Float64).abs().arg_max() or 0)
        survey.see([f"{cells[at]:f}{TYPED * bool(np.isfinite(cells[at]))}"], [rows[at]])
    else:
        firsts = cells.is_first_distinct() & cells.is_not_null()
        survey.see(cells.filter(firsts).to_list(), rows.filter(firsts).to_list())


def _tallies(
    fields: list[Field], chunks: Chunks, missing: Sequence[str]
) -> tuple[list[Tally], int]:
    """Each category's tally, and the number of rows. A new one stops past the limit of levels."""
    tallies, n_rows = {field: Tally() for field in fields}, 0
    for chunk in chunks():
        n_rows += chunk.height
        for field, tally in tallies.items():
            if field.known is not None or len(tally.counts) <= MAX_LEVELS:
                tally.add(tallied(field.read(chunk, missing), chunk[ROW]))
    return list(tallies.values()), n_rows
