"""Settling, from all of its cells, what each column holds and how that is written."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NoReturn

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files.cells import DIGITS, Form, canonical, forms, present
from lrl.files.header import quote
from lrl.files.sources import ROW
from lrl.files.table import Table
from lrl.tables.columns import MAX_LEVELS, nearly_unique

# A number, or one in disguise: $5, 12%, 3.5 kg, (40), 40-, '5, USD 5.00.
_NUMERIC = (
    r"^'?[-+−(]?\s?(?:[A-Z]{0,2}\p{Sc})?\s?[-−]?\d[\d.,\s]*(?:e[-+]?\d+)?"
    r"(?:[-)%‰]|\p{Sc}|\s[\p{L}°/²³]{1,4}|[.,]\d+\p{L}{1,4}|[kmc][gml]|lbs?|°[CF]?)?$"
    r"|^[A-Z]{3} -?[\d.,]+[.,]\d\d$"
)
# What stands where a number would: a dash, or a spreadsheet's error such as #DIV/0!.
_PLACEHOLDER = r"^[-–—?.]+$|^#[A-Z/0]+[!?]$|^#+$"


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
    n_unseen: int = 0  # the cells that are none of the `known` levels

    def cells(self, chunk: pl.DataFrame, missing: Sequence[str], *, point: bool) -> pl.Series:
        """The column's cells in a chunk, null where they are missing."""
        levels = {level.lower() for level in self.known or ()}
        spellings = [spelling for spelling in missing if spelling.lower() not in levels]
        return present(chunk.get_column(str(self.position)), spellings, point=point)

    def read(self, chunk: pl.DataFrame, missing: Sequence[str]) -> pl.Series:
        """The column's values in a chunk."""
        if self.kind == "empty":
            return pl.repeat(None, chunk.height, dtype=pl.Float64, eager=True).alias(self.name)
        parse = self.form.parse if self.form else canonical
        point = self.form is not None and self.form.name == "point"
        return parse(self.cells(chunk, missing, point=point)).alias(self.name)


@attrs.define
class _Evidence:
    """The forms that fit every cell of a column so far."""

    table: Table
    field: Field
    forms: list[Form]
    filled: int = 0
    unseen: int = 0
    only_digits: bool = True
    padded: bool = False
    # For two forms that both fit, the first cell that they read differently.
    disputes: dict[tuple[str, str], tuple[int, str]] = attrs.Factory(dict)

    def see(self, chunk: pl.DataFrame) -> None:
        if self.field.kind == "category" and self.field.known is not None:
            values = self.field.read(chunk, self.table.reading.missing)
            self.filled += values.count()
            self.unseen += int((~values.alias("level").is_in(self.field.known)).sum())
        if not self.forms:
            return
        point = [form.name for form in self.forms] == ["point"] and not self.only_digits
        cells, rows = self.field.cells(chunk, self.table.reading.missing, point=point), chunk[ROW]
        if cells.has_nulls():
            cells, rows = cells.drop_nulls(), rows.filter(cells.is_not_null())
        if cells.is_empty():
            return
        # One cell is enough to rule out most forms.
        first = cells.head(1)
        if first.cast(pl.Float64, strict=False).has_nulls():
            likely = [form for form in self.forms if not form.parse(first).has_nulls()]
        else:
            likely = [form for form in self.forms if form.name in ("point", "comma")]
        parsed = {form: form.parse(cells) for form in likely}
        fitting = {form: values for form, values in parsed.items() if not values.has_nulls()}
        if not fitting:
            self._refuse_strays(cells, rows)
        self.forms, self.filled = list(fitting), self.filled + len(cells)
        self.only_digits = self.only_digits and _all(cells, DIGITS)
        self.padded = self.only_digits and (self.padded or cells.str.contains("^0.").any())
        for form, values in fitting.items():
            if values.dtype.is_float() and (at := values.is_infinite().arg_true()).len():
                self.refuse(rows[at[0]], cells[at[0]], "is infinite. Correct it or empty it.")
            for other, theirs in fitting.items():
                if form.name < other.name and (at := (values != theirs).arg_true()).len():
                    self.disputes.setdefault((form.name, other.name), (rows[at[0]], cells[at[0]]))

    def _refuse_strays(self, cells: pl.Series, rows: pl.Series) -> None:
        """Refuse the first cell that does not fit, unless most do not and the column is text."""
        misfits = {form: form.parse(cells).is_null().arg_true() for form in self.forms}
        form, strays = min(misfits.items(), key=lambda item: len(item[1]))
        if self.field.kind or 2 * len(strays) <= self.filled + len(cells):
            self.refuse_stray(rows[strays[0]], cells[strays[0]], form)

    def refuse_stray(self, row: int, cell: object, form: Form) -> NoReturn:
        what = {
            "comma": "a number with a decimal comma",
            "boolean": "true or false",
            **dict.fromkeys(("dmy", "mdy", "ymd"), "a date, written like the others"),
        }.get(form.name, f"a {form.kind}")
        remedy = f"Correct it, or pass --missing {_shell(cell)} if it means that there is no value."
        if form.kind == "number" and re.search(r"^[^#]*\d", str(cell)):
            remedy = "Write it like the other numbers: in plain digits, with no units or brackets."
        if self.field.kind is None:
            remedy += f" If the column holds labels, {self.keep}."
        self.refuse(row, cell, f"is not {what}. {remedy}")

    @property
    def keep(self) -> str:
        return f"pass --type {_shell(self.field.name + '=category')}"

    def refuse(self, row: int, cell: object, problem: str) -> NoReturn:
        self.table.refuse(row, self.field.position, f"{quote(cell)} {problem}")

    def settle(self, habits: set[str]) -> Field:
        """Choose a form. `habits` are the forms of the columns that left no doubt."""
        n_missing = self.table.n_rows - self.filled
        field = attrs.evolve(self.field, n_missing=n_missing, n_unseen=self.unseen)
        if field.kind in ("category", "empty"):
            return field
        if not self.filled and field.kind is None:
            return attrs.evolve(field, kind="empty")
        # Nobody writes a quantity as 007: padded digits are codes.
        if not self.forms or (self.padded and field.kind is None):
            return attrs.evolve(field, kind="category")
        choice = [form for form in self.forms if form.name in habits] or self.forms
        names = {form.name for form in choice}
        for pair, (row, cell) in self.disputes.items():
            if not names.issuperset(pair):
                continue
            if choice[0].kind == "date":
                options = " or ".join(f"--date-order {form.name}" for form in choice)
                self.refuse(row, cell, f"could be more than one date. Pass {options}.")
            # Only where commas are decimal marks would anybody write 1.234 for a thousand.
            if self.table.commas_free or "," in cell:
                options = "--decimal point or --decimal comma"
                self.refuse(row, cell, f"could have decimals or thousands. Pass {options}.")
        return attrs.evolve(field, kind=choice[0].kind, form=choice[0])


def survey(table: Table, fields: Sequence[Field], chunks: Iterable[pl.DataFrame]) -> list[Field]:
    """The fields with their kinds and forms, once every cell of `chunks` is known to fit."""
    options = table.reading.decimal, table.reading.date_order
    columns = [_Evidence(table, field, forms(field.kind, *options)) for field in fields]
    for chunk in chunks:
        for column in columns:
            column.see(chunk)
    habits = {column.forms[0].name for column in columns if len(column.forms) == 1}
    settled = [column.settle(habits) for column in columns]
    new = [i for i, f in enumerate(settled) if f.kind == "category" and f.known is None]
    for i, levels in zip(new, _levels(table, [settled[i] for i in new]), strict=True):
        _refuse_false_category(columns[i], levels)
        n_missing = table.n_rows - int(levels["count"].sum())
        settled[i] = attrs.evolve(settled[i], n_levels=levels.height, n_missing=n_missing)
    return settled


def _levels(table: Table, fields: Sequence[Field]) -> list[pl.DataFrame]:
    """Each field's values with their first rows and counts, up to just past the limit."""
    schema = {"value": pl.String(), ROW: pl.Int64(), "count": pl.Int64()}
    tallies = [pl.DataFrame(schema=schema) for _ in fields]
    for chunk in table.chunks() if fields else ():
        for i, field in enumerate(fields):
            values = field.read(chunk, table.reading.missing)
            more = pl.DataFrame({"value": values, ROW: chunk[ROW], "count": 1}, schema=schema)
            groups = pl.concat([tallies[i], more.drop_nulls()]).group_by("value")
            tallies[i] = groups.agg(pl.col(ROW).min(), pl.col("count").sum()).sort(ROW)
        if any(tally.height > MAX_LEVELS for tally in tallies):
            break
    return tallies


def _refuse_false_category(column: _Evidence, levels: pl.DataFrame) -> None:
    """Refuse numbers that would pass for labels, and ids or comments that would."""
    name, filled = column.field.name, int(levels["count"].sum())
    drop = f"Leave it out with --drop {_shell(name)}"
    if column.field.kind is None and not column.forms:
        numeric = levels["value"].str.contains(_NUMERIC)
        votes = levels["count"].filter(~levels["value"].str.contains(_PLACEHOLDER)).sum()
        mostly = 2 * levels["count"].filter(numeric).sum() > votes
        if mostly or numeric.sum() > max(levels.height / 2, 10):
            form = forms("number", column.table.reading.decimal, None)[0]
            if (strays := levels.filter(form.parse(levels["value"]).is_null())).height:
                value, row, _ = strays.row(0)
                column.refuse_stray(row, value, form)
        if nearly_unique(levels.height, filled):
            raise InputError(
                f"The text in column {quote(name)} differs in nearly every row, like an id or a "
                f"comment: it starts with {quote(levels['value'][0])}. {drop}, or to keep it "
                f"{column.keep} or --factor {_shell(name)}."
            )
    if levels.height > MAX_LEVELS:
        raise InputError(
            f"Column {quote(name)} has more than {MAX_LEVELS:,} different values, the limit for "
            f"a category. {drop}, merge its rare values, or pass --factor {_shell(name)}."
        )


def _all(cells: pl.Series, pattern: str) -> bool:
    return cells.dtype == pl.String and cells.str.contains(pattern).all()


def _shell(value: object) -> str:
    """A value as it would be typed in an option."""
    return shlex.quote(str(value)) if len(str(value)) <= 60 else "..."
