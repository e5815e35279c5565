"""A frame's column of text, put to the same inference as a file's."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from typing import NoReturn

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells, Floats, as_numbers
from lrl.tables.forms import FORMS, RIVALS, TYPED, forms
from lrl.tables.inference import Survey, Tally
from lrl.tables.spelling import MAX_LEVELS

_PROBE = 2 * MAX_LEVELS


@attrs.frozen
class _Frame:
    """The origin of a column that was passed from Python. `advice` ends each refusal.

    The column has a `name` only in a fit, where `types` can still settle how it is read.
    """

    cells: Cells
    name: object = None
    advice: str = ""

    def refuse(self, row: int, cell: str, problem: str) -> NoReturn:
        self.cells.refuse(row, f"{problem} {self.advice}".strip())

    def remedy(self, name: str, value: str = "") -> str:
        types = f"types={{{self.name!r}: {value!r}}}"
        parsing = f"convert it as written with {RIVALS.get(value)}"
        return {
            "missing": "make it a missing value",
            "type": f"keep it as a {value} with {types}",
            "drop": "drop the column",
            "factor": "name it in factors=",
            "form": parsing if self.name is None else f"pass {types}",
        }[name]


@attrs.frozen(slots=False)
class Neighbours:
    """What the other features of a frame show. They are read only if a column is in doubt."""

    columns: Callable[[], Iterable[Cells]] = tuple
    given: str | None = None  # a habit of further columns

    @cached_property
    def have_numbers(self) -> bool:
        return any(own.quantity == "number" and own.present().any() for own in self.columns())

    @cached_property
    def habits(self) -> set[str | None]:
        heads = (own.head(1000) for own in self.columns() if not own.quantity)
        return {_surveyed(_Frame(own), True, None)[0].habit for own in heads} | {self.given}

    @property
    def decimal(self) -> str | None:
        """The decimal mark that they show, if they agree."""
        marks = self.habits & {"point", "comma"}
        return None if len(marks) > 1 else next(iter(marks), None)


def infer(
    cells: Cells, name: object, counted: NDArray[np.bool_], kind: str | None, beside: Neighbours
) -> tuple[str, str | None]:
    """The kind of the `counted` rows, and their form if it shows. `kind` may give either."""
    # Free text shows in the first rows: refuse it before reading millions more.
    if len(cells) > _PROBE and len((head := cells.head(_PROBE)).texts[0]) > MAX_LEVELS:
        survey, tally = _surveyed(_Frame(head, name), counted[:_PROBE], kind)
        if not survey.forms and len(tally.firsts) > MAX_LEVELS:
            survey.check_category(tally, forms(kind))
    cells.refuse_containers()
    survey, tally = _surveyed(_Frame(cells, name), counted, kind)
    if not tally.firsts and kind not in RIVALS:
        return kind or "empty", None
    is_text = cells.types <= {str, np.str_, float, type(None)} and not _typed(cells)
    if survey.holds_few_wholes and is_text and beside.have_numbers:
        return "category", None
    if choice := survey.settle(beside.habits if len(survey.forms) > 1 else ()):
        shown = kind if kind in RIVALS else choice[0].name if len(choice) == 1 else None
        return choice[0].kind, shown
    survey.check_category(tally, forms(kind))
    return "category", None


def read(cells: Cells, kind: str, remembered: str | None, advice: str) -> Floats:
    """Each row as a number, or as days. NaN where it is missing."""
    survey = _surveyed(_Frame(cells, advice=advice), True, kind, remembered)[0]
    return as_numbers(survey.settle()[0].parse(_texts(cells)))[cells.texts[1]]


def values(texts: list[str], kind: str) -> Floats:
    """What each text is in the first form of a kind that fits it, and NaN if none does."""
    found = np.array([as_numbers(form.parse(texts)) for form in forms(kind)])
    return np.asarray(found[np.isnan(found).argmin(axis=0), np.arange(len(texts))])


def _surveyed(
    origin: _Frame,
    counted: NDArray[np.bool_] | bool,
    kind: str | None,
    remembered: str | None = None,
) -> tuple[Survey, Tally]:
    texts, codes = _texts(origin.cells), origin.cells.texts[1]
    rows = np.flatnonzero(np.broadcast_to(counted, len(codes)))
    used, firsts, counts = np.unique(codes[rows], return_index=True, return_counts=True)
    order, tally = firsts.argsort(), Tally()
    found = zip(*(own[order].tolist() for own in (used, rows[firsts], counts)), strict=True)
    tally.add((texts[k], row, count) for k, row, count in found if texts[k])
    allowed = forms(FORMS[kind].kind, kind) if kind in RIVALS else forms(kind)
    survey = Survey(origin, allowed, kind is not None, remembered if remembered in RIVALS else None)
    # "nan" is how a missing number prints.
    numbers = {text: row for text, row in tally.firsts.items() if text.lower() != "nan"}
    survey.see(list(numbers), list(numbers.values()))
    return survey, tally if numbers or kind == "category" else Tally()


def _typed(cells: Cells) -> set[int]:
    """The places among the column's texts of those that are typed numbers."""
    if cells.codes is not None or cells.types.isdisjoint({float, Decimal, np.float64, np.float32}):
        return set()
    texts, codes = cells.texts
    typed = set(codes[[not isinstance(value, str) for value in cells.values]].tolist())
    return {k for k in typed if texts[k].lstrip("-").replace(".", "", 1).isdigit()}


def _texts(cells: Cells) -> list[str]:
    """The column's distinct texts. Those of typed numbers are marked as such."""
    texts, typed = cells.texts[0], _typed(cells)
    return [t + TYPED if k in typed and "." in t else t for k, t in enumerate(texts)]
