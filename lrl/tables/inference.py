"""What a column of text holds, and in which form. Files and frames both ask here."""

import re
from collections.abc import Collection
from typing import NoReturn, Protocol

import attrs
import polars as pl

from lrl.tables.dates import may_be_days
from lrl.tables.forms import DIGITS, Form
from lrl.tables.spelling import MAX_LEVELS

# The columns of a tally: each distinct text, its first row, and how many rows have it.
TALLY = {"text": pl.String(), "row": pl.Int64(), "count": pl.Int64()}

_AMOUNT = r"^[+-]?[$€£]?\d+([,.]\d+)*%?$"
# A number with a unit or in accountants' style, which might also be a label: 3.5 kg, (40), 40-.
_MEASURE = (
    r"^'?[-+−(]?\s?(?:[A-Z]{0,2}\p{Sc})?\s?[-−]?\d[\d.,\s]*(?:e[-+]?\d+)?"
    r"(?:[-)%‰]|\p{Sc}|\s[\p{L}°/²³]{1,4}|[.,]\d+\p{L}{1,4}|[kmc][gml]|lbs?|°[CF]?)?$"
    r"|^[A-Z]{3} -?[\d.,]+[.,]\d\d$"
)
# What stands where a number would: a dash, or a spreadsheet's error such as #DIV/0!.
_PLACEHOLDER = r"^[-–—?.]+$|^#[A-Z/0]+[!?]$|^#+$|(?i:^(?:#?n/a|na|nan|none|null)$)"
_SEASONS = [f"{year}{mark}{(year + 1) % 100:02}" for year in range(1800, 2100) for mark in "-/"]


class Origin(Protocol):
    """Where a column came from, which says how to point at a cell and how to word a remedy."""

    def refuse(self, row: int, cell: str, problem: str) -> NoReturn:
        """Stop at a cell."""

    def doubt(self, row: int, cell: str, problem: str) -> None:
        """Object to a cell of a column that might also hold labels. If this returns, it does."""

    def notice(self, row: int, cell: str, problem: str) -> None:
        """Warn that because of this cell the column is read as a category."""

    def remedy(self, name: str, value: str = "") -> str:
        """How to ask for "missing", "type", "drop", "factor", "decimal" or "date-order"."""


@attrs.define
class Survey:
    """The forms that fit every cell of a column so far. With none left, it is a category.

    Attributes:
        declared: Whether the column's kind is given, so that a cell must fit one of `forms`.
        filled: The cells seen.
        disputes: For two forms that both fit, the first cell that they read differently.
    """

    origin: Origin
    forms: list[Form]
    declared: bool
    filled: int = 0
    disputes: dict[tuple[str, str], tuple[int, str]] = attrs.Factory(dict)
    only_digits: bool = True
    _padded: bool = False
    _only_seasons: bool = True
    _periods: dict[str, int] = attrs.Factory(dict)  # each with its first row

    def see(self, cells: pl.Series, rows: pl.Series) -> None:
        """Take in further cells, none of them missing."""
        if cells.is_empty() or not self.forms:
            return
        # One cell is enough to rule out most forms.
        first = cells.head(1)
        parsed = {f: f.parse(cells) for f in self.forms if not f.parse(first).has_nulls()}
        fitting = {form: values for form, values in parsed.items() if not values.has_nulls()}
        is_text = cells.dtype == pl.String
        self._only_seasons = self._only_seasons and is_text and cells.is_in(_SEASONS).all()
        if not fitting and (self.declared or self.filled):
            form, strays = _closest(self.forms, cells)
            if self.declared or (strays.sum() < self.filled and not form.weak):
                at = strays.arg_true()[0]
                self.origin.refuse(rows[at], cells[at], self._stray(cells[at], form))
        self.forms, self.filled = list(fitting), self.filled + len(cells)
        self.only_digits = self.only_digits and is_text and cells.str.contains(DIGITS).all()
        self._padded = self.only_digits and (self._padded or cells.str.contains("^0.").any())
        if not self.declared and [form.name for form in fitting] == ["period"]:
            firsts = cells.arg_unique()
            for cell, row in zip(cells[firsts], rows[firsts], strict=True):
                self._periods.setdefault(cell, row)
        for form, values in fitting.items():
            if values.dtype.is_float() and (at := values.is_infinite().arg_true()).len():
                problem = "is infinite. Correct it, or make it a missing value."
                self.origin.refuse(rows[at[0]], cells[at[0]], problem)
            for other, theirs in fitting.items():
                if form.name < other.name and (at := (values != theirs).arg_true()).len():
                    self.disputes.setdefault((form.name, other.name), (rows[at[0]], cells[at[0]]))

    @property
    def holds_codes(self) -> bool:
        """Nobody writes a quantity as 007, and 2010-11 beside 2011-12 is a season, not a month."""
        return not self.declared and (self._padded or (self._only_seasons and self.filled > 0))

    def settle(self, habits: Collection[str] = (), commas_free: bool = False) -> Form | None:
        """Return the column's form, or None if it is a category.

        Args:
            habits: The forms of the table's columns that left no doubt.
            commas_free: Whether the text may come from where commas are decimal marks. Only there
                would anybody write 1.234 for a thousand.
        """
        if not self.forms or self.holds_codes:
            return None
        if may_be_days(self._periods):
            cell, row = next(iter(self._periods.items()))
            problem = (
                "could be a day with no year, or a month of a year. Write days as 2024-01-31, "
                f"or for months {self.origin.remedy('type', 'date')}.{self._keep}"
            )
            self.origin.doubt(row, cell, problem)
            return None
        choice = [form for form in self.forms if form.name in habits] or self.forms
        names = [form.name for form in choice]
        for pair, (row, cell) in self.disputes.items():
            if not set(pair) <= set(names):
                continue
            if choice[0].kind == "date":
                remedy = self.origin.remedy("date-order", " or ".join(names))
                complain = self.origin.refuse if self.declared else self.origin.doubt
                complain(row, cell, f"could be more than one date. {_sentence(remedy)}{self._keep}")
                return None
            if commas_free or "," in cell:
                remedy = _sentence(self.origin.remedy("decimal"))
                self.origin.refuse(row, cell, f"could have decimals or thousands. {remedy}")
        return choice[0]

    def check_category(self, tally: pl.DataFrame, allowed: list[Form]) -> None:
        """Refuse too many levels and, if `allowed` forms are given, text that is no label."""
        texts, counts = tally["text"], tally["count"]
        remedy = self.origin.remedy
        drop = f"{_sentence(remedy('drop'))[:-1]}, or {remedy('factor')}"
        if allowed and not self.holds_codes and len(texts):
            if not self.forms:
                self._check_for_quantities(tally, allowed)
            if (rows := int(counts.sum())) >= 30 and 0.9 * rows < len(texts) <= MAX_LEVELS:
                problem = "is text that differs in nearly every row, like an id or a comment."
                self.origin.refuse(tally["row"][0], texts[0], f"{problem} {drop}.{self._keep}")
        if len(texts) > MAX_LEVELS:
            problem = f"is one of over {MAX_LEVELS:,} different values, the limit for a category."
            self.origin.refuse(
                tally["row"][0], texts[0], f"{problem} {drop}, or merge rare values."
            )

    def _check_for_quantities(self, tally: pl.DataFrame, allowed: list[Form]) -> None:
        """Object to a column that most of its cells show to hold numbers, dates or durations."""
        texts = tally["text"]
        if not texts.str.contains(r"(?i)\d|^true$|^false$").any():
            return
        votes = tally["count"] * ~texts.str.contains(_PLACEHOLDER)

        def share(chosen: pl.Series) -> float:
            return float(votes.filter(chosen).sum()) / max(float(votes.sum()), 1)

        form, strays = _closest(allowed, texts, votes)
        is_sure = max(share(~strays), share(texts.str.contains(_AMOUNT))) > 0.5
        if share(~strays) < 0.5:
            measures = texts.str.contains(_MEASURE)
            if share(measures) <= 0.5 and measures.sum() <= max(len(texts) / 2, 10):
                return
            form, strays = allowed[0], allowed[0].parse(texts).is_null()
        if strays.any():
            cell, row, _ = tally.filter(strays).row(0)
            complain = self.origin.refuse if is_sure else self.origin.doubt
            (self.origin.notice if form.weak else complain)(row, cell, self._stray(cell, form))

    def _stray(self, cell: object, form: Form) -> str:
        missing = self.origin.remedy("missing", str(cell))
        remedy = f"Correct it, or {missing} if it means that there is no value."
        if form.kind == "number" and re.search(r"^[^#]*\d", str(cell)):
            remedy = "Write it like the other numbers: in plain digits, with no units or brackets."
        return f"is not {form.noun}. {remedy}{self._keep}"

    @property
    def _keep(self) -> str:
        remedy = self.origin.remedy("type", "category")
        return "" if self.declared else f" If the column holds labels, {remedy}."


def _closest(
    candidates: list[Form], cells: pl.Series, votes: pl.Series | None = None
) -> tuple[Form, pl.Series]:
    """The form that fits the most cells, and which cells it does not fit."""
    strays = {form: form.parse(cells).is_null() for form in candidates}
    form = min(strays, key=lambda f: (strays[f] if votes is None else strays[f] * votes).sum())
    return form, strays[form]


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
