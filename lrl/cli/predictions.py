"""The columns that `lrl predict` adds, made a chunk at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import polars as pl

from lrl.cli.terminal import say
from lrl.core.errors import InputError
from lrl.files.dataset import Dataset
from lrl.files.header import fold
from lrl.files.sources import ROW
from lrl.fitted import predicting
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels
from lrl.tables.forms import as_written
from lrl.tables.frames import Table as Features
from lrl.tables.frames import as_table
from lrl.tables.spelling import spell
from lrl.training.passes import threads


@attrs.define
class Predictions:
    """Predicts, and counts the rows whose task the model does not know."""

    fitted: Fitted
    probabilities: bool
    interval: float | None
    n_unknown: int = 0

    def __attrs_post_init__(self) -> None:
        family = self.fitted.model.predictor.family
        classifies, smooth = family.classifies, family.smooth
        if self.probabilities and not classifies:
            raise InputError("The model predicts numbers, so use --interval, not --probabilities.")
        if self.interval and classifies:
            raise InputError("The model predicts classes, so use --probabilities, not --interval.")
        if (self.probabilities or self.interval) and not smooth:
            raise InputError("The model's loss gives no uncertainty. Fit with the default --loss.")

    def header(self, names: Sequence[str]) -> list[str]:
        """The input's names and then ours, which are numbered if the input has one of them."""
        ours = ["prediction", *(["prediction_lower", "prediction_upper"] if self.interval else [])]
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
        for chunk in data.table.chunks():
            added = (
                self._added(data, data.typed(chunk))
                if whole is None
                else whole.slice(done, chunk.height)
            )
            yield pl.DataFrame([*map(as_written, chunk.drop(ROW)), *added])
            progress(done := done + chunk.height)

    def _added(self, data: Dataset, typed: pl.DataFrame) -> pl.DataFrame:
        X = as_table(data.split(typed)[0])
        with data.table.numbering(typed[ROW]), threads(1):
            added = {f"new{i}": values for i, values in enumerate(self._columns(X))}
        self.n_unknown += int((~self.fitted.knows(X, "the model")).sum())
        return pl.DataFrame(added)

    def _columns(self, X: Features) -> list[Any]:
        fitted = self.fitted
        if fitted.model.predictor.family.classifies:
            labels = (decisions := predicting.decisions(fitted, X, "the model")).labels()
            numeric = labels.dtype.kind in "biu"
            written = labels if numeric else list(map(functools.cache(spell), labels))
            return [written, *(decisions.probabilities().T if self.probabilities else ())]
        found = predicting.numbers(fitted, X, "the model", self.interval is not None)
        return [found.means, *(() if self.interval is None else found.ends(self.interval))]
