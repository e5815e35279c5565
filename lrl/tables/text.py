"""A frame's column of text, put to the same inference as a file's. It imports Polars."""

import warnings
from decimal import Decimal
from typing import NoReturn

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from lrl.core.errors import LrlWarning
from lrl.tables.cells import Cells, Floats, as_numbers
from lrl.tables.forms import TYPED, Form, forms
from lrl.tables.inference import TALLY, Survey
from lrl.tables.spelling import MAX_LEVELS

_PROBE = 2 * MAX_LEVELS


@attrs.frozen
class _Frame:
    """The origin of a column that was passed from Python. `advice` ends each refusal."""

    cells: Cells
    name: object = None
    advice: str = ""

    def refuse(self, row: int, cell: str, problem: str) -> NoReturn:
        self.cells.refuse(row, f"{problem} {self.advice}".strip())

    def doubt(self, row: int, cell: str, problem: str) -> None:
        message = f"{self.cells.error(row, problem)} Until then it is read as a category."
        warnings.warn(message, LrlWarning, stacklevel=2)

    notice = doubt

    def remedy(self, name: str, value: str = "") -> str:
        return {
            "missing": "make it a missing value",
            "type": f"keep it as a {value} with types={{{self.name!r}: {value!r}}}",
            "drop": "drop the column",
            "factor": "name it in factors=",
            "decimal": "convert the column to numbers first",
            "date-order": "convert the column to dates first, or write them as 2024-01-31",
        }[name]


def infer(
    cells: Cells, name: object, counted: NDArray[np.bool_], kind: str | None
) -> tuple[str, str | None]:
    """The kind of the `counted` rows, unless it is given, and their form if only one fits."""
    # Free text shows in the first rows: refuse it before reading millions more.
    if len(cells) > _PROBE and len((head := cells.head(_PROBE)).texts[0]) > MAX_LEVELS:
        survey, tally = _surveyed(_Frame(head, name), counted[:_PROBE], forms(kind), kind)
        if not survey.forms and tally.height > MAX_LEVELS:
            survey.check_category(tally, forms(kind))
    cells.refuse_containers()
    survey, tally = _surveyed(_Frame(cells, name), counted, forms(kind), kind)
    if tally.is_empty():
        return kind or "empty", None
    if form := survey.settle():
        return form.kind, form.name if len(survey.forms) == 1 else None
    survey.check_category(tally, forms(kind))
    return "category", None


def read(cells: Cells, kind: str, form: str | None, advice: str) -> Floats:
    """Each row as a number, or as days. NaN where it is missing."""
    everywhere = np.ones(len(cells), bool)
    survey, _ = _surveyed(_Frame(cells, advice=advice), everywhere, forms(kind, form), kind)
    settled = survey.settle()
    assert settled is not None
    return _parsed(_texts(cells), settled)[cells.texts[1]]


def values(texts: list[str], kind: str) -> Floats:
    """What each text is in the first form of a kind that fits it, and NaN if none does."""
    found = np.array([_parsed(_series(texts), form) for form in forms(kind)])
    return np.asarray(found[np.isnan(found).argmin(axis=0), np.arange(len(texts))])


def _parsed(texts: pl.Series, form: Form) -> Floats:
    parsed = form.parse(texts)
    parsed = parsed if parsed.dtype.is_temporal() else parsed.cast(pl.Float64)
    return as_numbers(parsed.to_numpy())


def _surveyed(
    origin: _Frame, counted: NDArray[np.bool_], allowed: list[Form], kind: str | None
) -> tuple[Survey, pl.DataFrame]:
    """The survey of some rows, and the tally of their texts in the order of their first rows."""
    texts, codes = _texts(origin.cells), origin.cells.texts[1]
    rows, firsts = np.flatnonzero(counted), np.zeros(len(texts), np.int64)
    firsts[codes[rows[::-1]]] = rows[::-1]
    counts = np.bincount(codes[rows], minlength=len(texts))
    tally = pl.DataFrame({"text": texts, "row": firsts, "count": counts}, schema=TALLY)
    tally = tally.filter((counts > 0) & (texts != "").to_numpy())
    if tally["text"].n_unique() < tally.height:
        tally = tally.group_by("text").agg(pl.col("row").min(), pl.col("count").sum())
    tally, survey = tally.sort("row"), Survey(origin, allowed, declared=kind is not None)
    # "nan" is how a missing number prints.
    numbers = tally.filter(tally["text"].str.to_lowercase() != "nan")
    survey.see(numbers["text"], numbers["row"])
    return survey, tally if numbers.height or kind == "category" else numbers


def _texts(cells: Cells) -> pl.Series:
    """The column's distinct texts. Those of typed numbers are marked as such."""
    texts, codes = cells.texts
    if cells.codes is None and cells.types & {float, Decimal, np.float64, np.float32}:
        typed = set(codes[[not isinstance(value, str) for value in cells.values]].tolist())
        marked = {k for k in typed if texts[k].lstrip("-").replace(".", "", 1).isdigit()}
        texts = [t + TYPED if k in marked and "." in t else t for k, t in enumerate(texts)]
    return _series(texts)


def _series(texts: list[str]) -> pl.Series:
    # Polars takes no lone surrogate.
    valid = [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]
    return pl.Series(valid, dtype=pl.String)
