"""Which rows each method is fitted on, is given of a new task, and is scored on."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, whole
from lrl.core.errors import InputError
from lrl.fitted.rows import EncodedRows
from lrl.mixed import holdout
from lrl.mixed.design.rows import Design
from lrl.mixed.holdout import FOLDS, MOST_ROWS

# Folds are run until this many tasks are held out.
_HELD_OUT = 2000
LEAST_TASKS = 3
# The share of a series, its latest, that is held out to score forecasts.
HELD_OUT = 0.15


@attrs.frozen(eq=False)
class Sample:
    """Observations: each one's row of the table, its weight and its task. A row may recur."""

    rows: Indices
    weights: Array
    tasks: Indices

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> "Sample":
        columns = zip(*(attrs.astuple(sample, recurse=False) for sample in samples), strict=True)
        return cls(*map(np.concatenate, columns))

    def take(self, places: Indices | slice) -> "Sample":
        return Sample(self.rows[places], self.weights[places], self.tasks[places])


@attrs.frozen(eq=False)
class Split:
    """Rows to fit on, each set of labelled rows that the new tasks give, and the rows to score.

    `scored` has the places in `query` that are scored after each support. For a forecast the tasks
    are known, and `supports` is one empty set.
    """

    train: Sample
    supports: dict[int, Sample]
    query: Sample
    scored: dict[int, Indices]
    is_forecast: bool = False


class Splitter:
    """Splits the labelled rows of a table, given the weight that each row of it has."""

    def __init__(self, rows: EncodedRows, weights: Array) -> None:
        assert rows.positions is not None
        design, self.positions = rows.design, rows.positions
        # Its two features are the row's position and its task, so that a sample identifies its
        # rows.
        self.design = Design(
            X=np.column_stack([rows.positions, design.owners]),
            Y=design.Y,
            weights=weights[rows.positions],
            starts=design.starts,
            copies=design.copies,
            times=design.times,
        )

    @property
    def rows(self) -> Sample:
        """All labelled rows, sorted by task."""
        return _sample(self.design)

    def shots(self, asked: Sequence[int] | None, from_zero: bool) -> tuple[int, ...]:
        if asked is not None:
            if not (given := np.atleast_1d(asked).tolist()):
                raise InputError(
                    "shots is empty. Pass numbers of labelled rows, such as [2, 4, 8]."
                )
            return tuple(sorted({whole(count, "Each of shots", 0) for count in given}))
        sizes = self.design.counts
        typical = np.median(sizes[sizes > 1]) if sizes.max() > 1 else 1
        most = max(min(int(2 * typical / 3), 128), 1)
        return (0,) * from_zero + tuple(2**k for k in range(most.bit_length()))

    def new_tasks(self, shots: Sequence[int], timed: bool, rng: np.random.Generator) -> list[Split]:
        """Return folds of tasks. A held-out one gives its first rows if `timed`, or else any."""
        design, most = self.design, shots[-1]
        order = rng.permutation(np.flatnonzero(design.counts > most))
        if len(order) < LEAST_TASKS:
            raise InputError(
                f"{len(order)} of the {len(design)} tasks have over {most} labelled rows, and at "
                f"least {LEAST_TASKS} must. Name the task's column, or ask for fewer shots."
            )
        # Rows that count many times are scored on a sample of their copies.
        scored = np.minimum(design.counts - most, np.maximum(design.sizes, MOST_ROWS // 10))
        splits = []
        for fold in range(min(FOLDS, len(order), math.ceil(FOLDS * _HELD_OUT / len(order)))):
            held = np.sort(order[fold::FOLDS])
            given, query = holdout.split(design, held, 0 * held + most, scored[held], rng, timed)
            places = given.sets % max(most, 1)
            supports = {n: _sample(given, np.flatnonzero(places < n)) for n in shots}
            train = _sample(design, np.flatnonzero(~np.isin(design.owners, held)))
            asked, ranks = _sample(query), np.full(len(query.Y), most)
            if timed:
                # The rows right after a short support are scored too, or it would be judged only on
                # far forecasts.
                asked, ranks = Sample.join([asked, _sample(given)]), np.append(ranks, places)
            unseen = {n: np.flatnonzero(ranks >= n) for n in shots}
            splits.append(Split(train, supports, asked, unseen))
        return splits


def _sample(design: Design, rows: Indices | slice = slice(None)) -> Sample:
    return Sample(design.X[rows, 0], design.weights[rows], design.X[rows, 1])
