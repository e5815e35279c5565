"""The columns that `lrl predict` adds, made a chunk at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from lrl.cli.terminal import say
from lrl.core.errors import InputError
from lrl.files.cells import as_written, canonical
from lrl.files.dataset import Dataset
from lrl.files.header import fold
from lrl.files.sources import ROW
from lrl.fitted import cleaning, predicting, totals
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels
from lrl.tables.frames import Table as Features
from lrl.tables.frames import as_table, native
from lrl.tables.spelling import spell
from lrl.training.passes import threads


@attrs.define
class Predictions:
    """Predicts, and counts the rows whose task the model does not know."""

    fitted: Fitted
    probabilities: bool
    interval: float | None
    quantiles: Sequence[float] = ()
    total_by: Sequence[str] | None = None
    n_unknown: int = 0

    def __attrs_post_init__(self) -> None:
        family = self.fitted.model.predictor.family
        classifies, smooth = family.classifies, family.smooth
        if self.probabilities and not classifies:
            raise InputError("The model predicts numbers, so use --interval, not --probabilities.")
        if self.probabilities and self.total_by:
            raise InputError("Totals have no probabilities. Drop --probabilities or --total-by.")
        if self.interval and classifies and not self.total_by:
            raise InputError("The model predicts classes, so use --probabilities, not --interval.")
        if (self.probabilities or self.interval or self.quantiles) and not smooth:
            raise InputError("The model's loss gives no uncertainty. Fit with the default --loss.")

    @property
    def _shares(self) -> dict[str, float]:
        return predicting.columns(self.interval, self.quantiles)

    def totals(self, data: Dataset) -> tuple[list[str], pl.DataFrame]:
        """The header and the rows of the totals, with their keys as they were first written."""
        table, given = data.table, self.total_by or ()
        is_whole = list(map(fold, given)) == ["none"] and "none" not in map(fold, table.names)
        by = [] if is_whole else [str(p) for p in dict.fromkeys(map(table.find, given))]
        chunks = [(data.typed(chunk), chunk.select(ROW, *by)) for chunk in data.raw()]
        typed, written = (pl.concat(own) for own in zip(*chunks, strict=True))
        X = self._features(data, typed)
        # A column that the model reads is compared by its values, and any other by its text.
        read = {str(f.position): f.name for f in data.tasks + data.features + data.id_fields}
        frame = native(X)
        keys = {p: frame[read[p]] if p in read else canonical(written[p]) for p in by}
        owners = np.zeros(frame.height, np.int64)
        if by:
            others = [p for p in by if p not in read]
            owners = totals.owners_of(cleaning.alike(as_table(pl.DataFrame(keys)), others), by)
        name = "_" * max(map(len, frame.columns)) + "total"
        first_rows = np.unique(owners, return_index=True)[1]
        with table.numbering(typed[ROW]), threads(1):
            found = totals.totals(
                self.fitted,
                as_table(frame.with_columns(pl.Series(name, first_rows[owners]))),
                "the model",
                name,
                self.interval,
                self.quantiles,
            )
        self.n_unknown = int((~self.fitted.knows(X, "the model")).sum())
        firsts = written.drop(ROW)[found[name]] if by else pl.DataFrame()
        added = [column.alias(f"new{k}") for k, column in enumerate(found.drop(name))]
        return self.header([table.names[int(p)] for p in by]), pl.DataFrame(
            [*map(as_written, firsts), *added]
        )

    def header(self, names: Sequence[str]) -> list[str]:
        """The input's names and then ours, which are numbered if the input has one of them."""
        ours = ["prediction", *(f"prediction_{name}" for name in self._shares)]
        if self.probabilities and isinstance(target := self.fitted.reader.target, Labels):
            ours += [f"probability_{spell(label)}" for label in target.classes]
        taken, added, number = set(map(fold, names)), ours, 1
        while taken.intersection(map(fold, added)):
            number += 1
            added = [f"{name}_{number}" for name in ours]
        if number > 1:
            say(f"The table has predictions already, so the new ones are in {added[0]}.")
        return [*names, *added]

    def frames(self, data: Dataset, progress: Callable[[int], None]) -> Iterator[pl.DataFrame]:
        """Each chunk's cells as they were written, and then the new columns."""
        # The options of a choice set may lie anywhere in the table, so it is predicted whole.
        whole = self._added(data, pl.concat(data.chunks())) if data.choice_set else None
        done = 0
        for chunk in data.raw():
            added = (
                self._added(data, data.typed(chunk))
                if whole is None
                else whole.slice(done, chunk.height)
            )
            yield pl.DataFrame([*(as_written(chunk[str(p)]) for p in data.shown), *added])
            progress(done := done + chunk.height)

    def _features(self, data: Dataset, typed: pl.DataFrame) -> Features:
        # The table as a whole has been checked for totals.
        return cleaning.for_prediction(self.fitted, data.split(typed)[0], keep_totals=True)

    def _added(self, data: Dataset, typed: pl.DataFrame) -> pl.DataFrame:
        X = self._features(data, typed)
        with data.table.numbering(typed[ROW]), threads(1):
            added = {f"new{i}": values for i, values in enumerate(self._columns(X))}
        self.n_unknown += int((~self.fitted.knows(X, "the model")).sum())
        return pl.DataFrame(added)

    def _columns(self, X: Features) -> list[Any]:
        shares, target = self._shares, self.fitted.reader.target
        found = predicting.predicted(self.fitted, X, "the model", shares, self.probabilities)
        if isinstance(target, Labels) and target.classes.dtype.kind not in "biu":
            spelled = functools.cache(spell)
            found |= {name: list(map(spelled, found[name])) for name in ("prediction", *shares)}
        return list(found.values())
