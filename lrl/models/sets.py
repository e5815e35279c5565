"""Choice sets: the rows of a task that share an id, of which exactly one is chosen."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.tables import frames, ids
from lrl.tables.frames import Name, Table, listing


@attrs.frozen(eq=False)
class Sets:
    """Row i is in the set keys[owners[i]]. A key holds the task's ids, and then the set's own."""

    keys: Sequence[str]
    owners: Indices
    n_task_columns: int
    n_columns: int

    @classmethod
    def read(cls, table: Table, task: Sequence[Name], choice_set: Sequence[Name]) -> Self:
        for name in frames.locate(table, choice_set):
            column = frames.cells(table, name)
            problem = "is a missing id of a choice set. Fill it in, or drop the row."
            column.refuse_any(column.levels()[1] < 0, problem)
        columns = [*task, *choice_set]
        return cls(*ids.task_ids(table, columns), len(task), len(columns))

    def check(self, labels: Array, weights: Array, chosen: object) -> None:
        """Refuse a set that counts, unless it has one weight and one label of +1: `chosen`."""
        counts = np.bincount(self.owners, weights > 0) > 0
        blank = np.bincount(self.owners, np.isnan(labels)) > 0
        remedy = f"Give each set exactly one row whose y is {chosen!r}"
        for k in np.flatnonzero(counts & blank)[:1]:
            raise InputError(
                f"{self._title(k)} has a row with no y. {remedy}, and fill the others."
            )
        some = np.empty(len(self.keys))
        some[self.owners] = weights
        for k in self.owners[~np.isclose(weights, some[self.owners], atol=0)][:1]:
            raise InputError(
                f"{self._title(k)} has rows of different weights, or some with no y. "
                "Give all of a set's rows a y, and one weight."
            )
        taken = np.bincount(self.owners, labels > 0).astype(np.int64)
        if len(wrong := np.flatnonzero(counts & (taken != 1))):
            found = f"{taken[wrong[0]]} chosen options" if taken[wrong[0]] else "no chosen option"
            others = f" In all, {len(wrong):,} sets are like this." * (len(wrong) > 1)
            raise InputError(
                f"{self._title(wrong[0])} has {found}.{others} {remedy}. If choosing nothing is "
                "possible, add a row for that to every set."
            )

    def _title(self, k: int) -> str:
        parts = ids.split_key(self.keys[k], self.n_columns)
        task, own = parts[: self.n_task_columns], parts[self.n_task_columns :]
        return f"The choice set {listing(own)}" + f" of the task {listing(task)}" * bool(task)
