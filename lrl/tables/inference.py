"""What a column of text holds, and in which form. Files and frames both ask here.

It needs no Polars, whose threads do not survive the fork with which a server starts its workers.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn, Protocol

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.dates import may_be_days
from lrl.tables.forms import FORMS, RIVALS, Form
from lrl.tables.spelling import MAX_LEVELS

# So few values that each can have an effect of its own, whatever they stand for.
_FEW = 20

_AMOUNT = re.compile(r"^[+-]?[$€£]?\d+([,.]\d+)*%?$")
_CURRENCY, _LETTER = "[$¢-¥฿\u20a0-\u20c0＄￡￥￦]", r"[^\W\d_]"
# A number with a unit or in accountants' style, which might also be a label: 3.5 kg, (40), 40-.
_MEASURE = re.compile(
    rf"^'?[-+−(]?\s?(?:[A-Z]{{0,2}}{_CURRENCY})?\s?[-−]?\d[\d.,\s]*(?:e[-+]?\d+)?"
    rf"(?:[-)%‰]|{_CURRENCY}|\s(?:{_LETTER}|[°/]){{1,4}}|(?<=[.,])\d+{_LETTER}{{1,4}}"
    r"|[kmc][gml]|lbs?|°[CF]?)?$|^[A-Z]{3} -?[\d.,]+[.,]\d\d$"
)
# What stands where a number would: a dash, or a spreadsheet's error such as #DIV/0!.
_PLACEHOLDER = re.compile(r"^[-–—?.]+$|^#[A-Z/0]+[!?]$|^#+$|(?i:^(?:#?n/a|na|nan|none|null)$)")
_QUANTITY = re.compile(r"(?i)\d|^true$|^false$")
_DIGITS, _WHOLE = re.compile("[0-9]+"), re.compile("-?[0-9]+")
_SEASONS = {f"{year}{mark}{(year + 1) % 100:02}" for year in range(1800, 2100) for mark in "-/"}

Cell = tuple[int, str]  # a row and its text


class Origin(Protocol):
    """Where a column came from, which says how to point at a cell and how to word a remedy."""

    def refuse(self, row: int, cell: str, problem: str) -> NoReturn:
        """Stop at a cell."""

    def remedy(self, name: str, value: str = "") -> str:
        """How to ask for "missing", "type", "drop", "factor", or a "form" by its name."""


@attrs.define
class Tally:
    """The distinct texts of a column in the order of their first rows, and how many have each."""

    firsts: dict[str, int] = attrs.Factory(dict)
    counts: dict[str, int] = attrs.Factory(dict)

    def add(self, found: Iterable[tuple[str, int, int]]) -> None:
        """Take in texts, each with its first row and its count."""
        for text, row, count in found:
            self.firsts.setdefault(text, row)
            self.counts[text] = self.counts.get(text, 0) + count


@attrs.define
class Survey:
    """The forms that fit every cell of a column so far. With none left, it is a category.

    Attributes:
        declared: Whether the column's kind is given, so that a cell must fit one of `forms`.
        remembered: The form in which a fitted model's rows had this column.
        disputes: For two forms, the first cell that both read, and differently.
        strays: For each form that was ruled out, the cell that did it.
    """

    origin: Origin
    forms: list[Form]
    declared: bool
    remembered: str | None = None
    disputes: dict[tuple[str, str], Cell] = attrs.Factory(dict)
    strays: dict[str, Cell] = attrs.Factory(dict)
    only_digits: bool = True
    _few: dict[str, int] = attrs.Factory(dict)  # the first texts, and all periods, with their rows
    _daily: set[Form] = attrs.Factory(set)  # the forms that read a day other than a month's first
    _padded: bool = False
    _only_seasons: bool = True

    def see(self, texts: list[str], rows: Sequence[int]) -> None:
        """Take in further cells, none of them missing. A text that repeats may be left out."""
        if not texts or not self.forms:
            return
        # One cell is enough to rule out most forms.
        parsed = {f: f.parse(texts) for f in self.forms if f.read(texts[0]) is not None}
        if (known := FORMS.get(self.remembered or "")) and known not in parsed:
            parsed[known] = known.parse(texts)
        misfits = {form: np.isnan(values) for form, values in parsed.items()}
        fitting = [form for form in self.forms if form in parsed and not misfits[form].any()]
        if not fitting and self.declared:
            form, strays = _closest(self.forms, texts)
            at = int(strays.argmax())
            self.origin.refuse(rows[at], texts[at], self._stray(texts[at], form))
        for form in set(self.forms).difference(fitting):
            at = int(misfits[form].argmax()) if form in parsed else 0
            self.strays[form.name] = rows[at], texts[at]
        self.forms = fitting
        for form in fitting:
            values = parsed[form]
            if form.kind == "date" and (values != values.astype("M8[M]")).any():
                self._daily.add(form)
            for at in np.flatnonzero(np.isinf(values))[:1].tolist():
                problem = "is infinite. Correct it, or make it a missing value."
                self.origin.refuse(rows[at], texts[at], problem)
            for other in (own for own in parsed if own.kind == form.kind and own is not form):
                for at in np.flatnonzero((values != parsed[other]) & ~misfits[other])[:1].tolist():
                    self.disputes.setdefault((form.name, other.name), (rows[at], texts[at]))
        self._only_seasons = self._only_seasons and _SEASONS.issuperset(texts)
        self.only_digits = self.only_digits and all(map(_DIGITS.fullmatch, texts))
        self._padded = self.only_digits and (
            self._padded or any(text[0] == "0" and len(text) > 1 for text in texts)
        )
        for text, row in zip(texts, rows, strict=True):
            if len(self._few) > _FEW and fitting != [FORMS["period"]]:
                break
            self._few.setdefault(text, row)

    @property
    def holds_codes(self) -> bool:
        """Nobody writes a quantity as 007, and 2010-11 beside 2011-12 is a season, not a month."""
        return not self.declared and (self._padded or (self._only_seasons and bool(self._few)))

    @property
    def holds_few_wholes(self) -> bool:
        """Whether it is text such as "95", "96", "97", which beside typed numbers is labels."""
        is_few = not self.declared and self.forms and 0 < len(self._few) <= _FEW
        return bool(is_few) and all(map(_WHOLE.fullmatch, self._few))

    @property
    def habit(self) -> str | None:
        """The form that the column shows by itself."""
        return self.forms[0].name if len(self.forms) == 1 and self._few else None

    def settle(
        self, habits: Collection[str | None] = (), commas_free: bool = False
    ) -> Sequence[Form]:
        """Return the forms that may be the column's, which all read it alike. A category has none.

        Args:
            habits: Those of the table's columns.
            commas_free: Whether the text may come from where commas are decimal marks. Only there
                would anybody write 1.234 for a thousand.
        """
        if not self.forms or self.holds_codes:
            return []
        if not self.declared and may_be_days(self._few):
            cell, row = next(iter(self._few.items()))
            problem = (
                "could be a day with no year, or a month of a year. Write days as 2024-01-31, "
                f"or for months {self.origin.remedy('type', 'date')}.{self._keep}"
            )
            self.origin.refuse(row, cell, problem)
        choice = (
            [form for form in self.forms if form.name in habits] or self._monthly() or self.forms
        )
        names = [form.name for form in choice]
        if self.remembered in names:
            return [FORMS[self.remembered]]
        for (name, other), (row, cell) in self.disputes.items():
            if name in names and other == self.remembered:
                self._refuse_change(name, other, (row, cell))
        for pair, (row, cell) in self.disputes.items():
            is_date = choice[0].kind == "date"
            if set(pair) <= set(names) and (is_date or commas_free or "," in cell):
                doubt = "be more than one date" if is_date else "have decimals or thousands"
                remedy = _sentence(" or ".join(self.origin.remedy("form", name) for name in names))
                self.origin.refuse(row, cell, f"could {doubt}. {remedy}{self._keep * is_date}")
        return choice

    def _monthly(self) -> list[Form]:
        """The order in which dates are months over several years, and not days of each January."""
        found = [form for form in self.forms if form.kind == "date" and form not in self._daily]
        if len(found) != 1 or len(self._few) < 6 or self.remembered:
            return []
        return found if np.ptp(found[0].parse(list(self._few)).astype("M8[Y]")) else []

    def _refuse_change(self, form: str, remembered: str, disputed: Cell) -> NoReturn:
        """Stop a table that shows another form than the model's, which reads some cell too."""
        row, cell = self.strays.get(remembered, disputed)
        shown = "is written" if remembered in self.strays else "is among columns written"
        problem = (
            f"{shown} with {RIVALS[form]}, but the model was fitted on {RIVALS[remembered]}, which "
            f"would give {disputed[1]!r} another value. Correct it, or if the whole column has "
            f"{RIVALS[form]}, {self.origin.remedy('form', form)}."
        )
        self.origin.refuse(row, cell, problem)

    def check_category(self, tally: Tally, allowed: list[Form]) -> None:
        """Refuse too many levels and, if `allowed` forms are given, text that is no label."""
        if not (levels := len(tally.firsts)):
            return
        remedy, (cell, row) = self.origin.remedy, next(iter(tally.firsts.items()))
        drop = f"{_sentence(remedy('drop'))[:-1]}, or {remedy('factor')}"
        if allowed and not (self.holds_codes or self.holds_few_wholes):
            self._check_for_quantities(tally, allowed)
            if (rows := sum(tally.counts.values())) >= 30 and 0.9 * rows < levels <= MAX_LEVELS:
                problem = "is text that differs in nearly every row, like an id or a comment."
                self.origin.refuse(row, cell, f"{problem} {drop}.{self._keep}")
        if levels > MAX_LEVELS:
            problem = f"is one of over {MAX_LEVELS:,} different values, the limit for a category."
            self.origin.refuse(row, cell, f"{problem} {drop}, or merge rare values.")

    def _check_for_quantities(self, tally: Tally, allowed: list[Form]) -> None:
        """Refuse a column that most of its cells show to hold numbers, dates or durations."""
        texts, counts = list(tally.counts), np.array(list(tally.counts.values()))
        if not any(map(_QUANTITY.search, texts)):
            return
        placeholders = _matching(_PLACEHOLDER, texts)
        votes = counts * ~placeholders

        def share(chosen: NDArray[np.bool_]) -> float:
            return float(votes @ chosen) / max(float(votes.sum()), 1)

        form, strays = _closest(allowed, texts, votes)
        is_few = len(texts) <= _FEW
        if share(~strays) < 0.5:
            measures = _matching(_MEASURE, texts)
            if share(measures) <= 0.5 and measures.sum() <= max(len(texts) / 2, 10):
                return
            form, strays = allowed[0], np.isnan(allowed[0].parse(texts))
            # Doses such as 5 mg and 10 mg are levels.
            are_levels = is_few and strays.all() and counts.sum() >= 5 * len(texts)
            if are_levels and share(_matching(_AMOUNT, texts)) <= 0.5:
                return
        elif form.weak and is_few and (strays & ~placeholders).any():
            return
        # A tally may stop before the cell that ruled out the form.
        at = int(strays.argmax())
        row, cell = (tally.firsts[texts[at]], texts[at]) if strays[at] else self.strays[form.name]
        self.origin.refuse(row, cell, self._stray(cell, form))

    def _stray(self, cell: str, form: Form) -> str:
        missing = self.origin.remedy("missing", cell)
        remedy = f"Correct it, or {missing} if it means that there is no value."
        if form.kind == "number" and re.search(r"^[^#]*\d", cell):
            remedy = "Write it like the other numbers: in plain digits, with no units or brackets."
        return f"is not {form.noun}. {remedy}{self._keep}"

    @property
    def _keep(self) -> str:
        remedy = self.origin.remedy("type", "category")
        return "" if self.declared else f" If the column holds labels, {remedy}."


def _matching(pattern: re.Pattern[str], texts: list[str]) -> NDArray[np.bool_]:
    return np.array([bool(pattern.search(text[:80])) for text in texts])


def _closest(
    candidates: list[Form], texts: list[str], votes: Any = 1
) -> tuple[Form, NDArray[np.bool_]]:
    """The form that fits the most texts, and which texts it does not fit."""
    strays = {form: np.isnan(form.parse(texts)) for form in candidates}
    form = min(strays, key=lambda form: (strays[form] * votes).sum())
    return form, strays[form]


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
