"""Partial dependence: the mean prediction over a model's example rows as one column is varied."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted.model import Fitted
from lrl.mixed.design.rows import with_columns
from lrl.mixed.groups.block import LATEST
from lrl.mixed.model import Query
from lrl.mixed.trees.forest import Inputs
from lrl.mixed.trees.inputs import commonest
from lrl.tables.columns import Column

MOST_CURVES, OWN_CURVES = 6, 4
_CANDIDATES, _POINTS, _LEVELS = 12, 48, 8


@attrs.frozen(eq=False)
class Curve:
    """One column's effect, in the target's units or on a classifier's score.

    Attributes:
        places: Its values in its own units, or the codes of its commonest levels.
        head: The index of the output, such as a class's score, that the column moves most.
        shared: The curve for a task with no rows, averaged over all the example rows.
        own: The curves of a few tasks, by key, averaged over the same rows.
    """

    column: Column
    places: Array
    head: int
    shared: Array
    own: dict[str, Array]

    @property
    def size(self) -> float:
        return float(self.shared.std() + np.mean([values.std() for values in self.own.values()]))


def leading(fitted: Fitted) -> list[Curve]:
    """Return the curves that vary most, among the columns that the trees split most often."""
    trees, columns = fitted.model.trees, len(fitted.reader.encoder.columns)
    assert trees
    splits = np.concatenate([f.inputs[f.if_left != f.if_right] for f in trees.forests])
    counts = np.bincount(splits, minlength=columns)[:columns]
    found = (_curve(fitted, j) for j in np.argsort(-counts, kind="stable")[:_CANDIDATES].tolist())
    return sorted(filter(None, found), key=lambda curve: -curve.size)[:MOST_CURVES]


def _curve(fitted: Fitted, j: int) -> Curve | None:
    examples, encoder, target = fitted.model.examples, fitted.reader.encoder, fitted.reader.target
    assert examples
    column, seen = encoder.columns[j], examples.cells[:, j]
    places = grid = _levels(seen) if column.kind == "category" else _quantiles(seen)
    if len(grid) < 2:
        return None
    if column.kind != "category":
        first = sum(before.width for before in encoder.columns[:j])
        places = encoder.center[first] + encoder.scale[first] * grid
    scores = target.center + target.scale * np.array([_scores(fitted, j, value) for value in grid])
    head = int(scores[:, 0].std(axis=0).argmax())
    shared, *own = scores[:, :, head].T
    return Curve(column, places, head, shared, dict(zip(examples.keys, own, strict=False)))


def _levels(codes: Inputs) -> Array:
    return commonest(codes.astype(np.int64), _LEVELS).astype(float)


def _quantiles(values: Inputs) -> Array:
    known = values[~np.isnan(values)].astype(float)
    shares = np.linspace(0.01, 0.99, _POINTS)
    return np.unique(np.quantile(known, shares, method="nearest")) if len(known) else known


def _scores(fitted: Fitted, j: int, value: float) -> Array:
    """Return the example rows' mean scores with this value in column j: shared, then by task."""
    model, examples = fitted.model, fitted.model.examples
    assert model.trees
    assert examples
    cells: Inputs = examples.cells.copy()
    cells[:, j] = value
    X = fitted.reader.encoder.from_cells(cells)
    X = with_columns(X, model.trees.columns(X, cells, examples.codes))
    # Each task is predicted at its latest time.
    latest, owners = model.effects.totals(examples.keys)[:, LATEST], np.zeros(len(cells), np.int64)
    own = [
        model.scores(Query(X, examples.codes, latest[owners + k], [key], owners))
        for k, key in enumerate(examples.keys[:OWN_CURVES])
    ]
    times, moves = latest[examples.owners], np.zeros(1)
    if time := model.predictor.family.time:
        X, moves = model.with_season(X, times), time.common.levels(time.calendar.positions(times))
    return np.mean([model.predictor.mean_scores(X, examples.codes) + moves, *own], axis=1)  # type: ignore[no-any-return]
