"""Joint draws of a table's targets, and the sums of its rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, whole
from lrl.core.errors import InputError, RowError
from lrl.fitted import cleaning, predicting, results
from lrl.fitted.distributions import Distribution
from lrl.fitted.model import Fitted
from lrl.tables import frames, ids
from lrl.tables.cells import renumber
from lrl.tables.frames import Name, Table

MOST_DRAWS = 2**30
# So many numbers are drawn at a time, and so many sums of them are kept at a time.
_BATCH, _SUMS = 2**21, 2**23
# A total is drawn as often as is cheap, between these.
_LEAST_DRAWS, _ENOUGH, _CHEAP = 1000, 20_000, 2**24


def sample(fitted: Fitted, table: Table, owner: str, count: int, rng: np.random.Generator) -> Array:
    """Return rows × count draws. A classifier's are the places of their classes."""
    count, rows = whole(count, "n_samples"), table.shape[0]
    if count * rows > MOST_DRAWS:
        raise InputError(
            f"{count:,} draws of {rows:,} rows are {count * rows:,} numbers, and the limit is "
            f"{MOST_DRAWS:,}. Ask for fewer, or use predict_totals, which keeps only their sums."
        )
    found = np.empty((rows, count))
    for places, draws in _batches(
        predicting.distribution(fitted.knowing_levels(table), table, owner), rows, count, rng
    ):
        found[:, places] = draws
    return found


def totals(
    fitted: Fitted,
    table: Table,
    owner: str,
    by: Name | Sequence[Name] | None,
    interval: float | None,
    quantiles: Sequence[float] = (),
) -> Any:
    """Return a frame of the sums over the rows that agree in the columns `by`, sorted by those."""
    shares, names = (
        predicting.columns(interval, quantiles),
        frames.locate(table, dict.fromkeys(ids.task_columns(by))),
    )
    table = cleaning.alike(table, (name for name in names if name not in fitted.reader.labelled))
    values, owners = predicting.class_values(fitted), owners_of(table, names)
    fitted, order = fitted.knowing_levels(table), owners.argsort(kind="stable")
    starts = np.append(0, np.bincount(owners).cumsum())
    count = int(np.clip(_CHEAP // len(owners), _LEAST_DRAWS, _ENOUGH))
    found, step, rng = [], _SUMS // count, np.random.default_rng(0)
    # Only each total's own distribution is asked for, so those of different pieces need no tie.
    for first in range(0, len(starts) - 1, step):
        bounds = starts[first : first + step + 1]
        rows = order[bounds[0] : bounds[-1]]
        try:
            own = predicting.distribution(
                fitted, frames.take(table, rows), owner, bool(shares), values
            )
        except RowError as error:
            raise RowError(int(rows[error.row]), error.column, error.problem) from None
        found.append(_summed(own, bounds - bounds[0], list(shares.values()), count, rng))
    keys, places = _keys(table, names, order[starts[:-1]])
    sums = zip(["prediction", *shares], np.hstack(found)[:, places], strict=True)
    backend = frames.backend(table) or fitted.reader.backend
    return results.frame(attrs.evolve(fitted.reader, backend=backend), [*keys, *sums])


def _batches(
    found: Distribution, rows: int, count: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Array]]:
    draw, step = found.sampler(), max(_BATCH // rows, 1)
    for first in range(0, count, step):
        yield slice(first, first + step), draw(rng, min(step, count - first))


def _summed(
    found: Distribution, starts: Indices, shares: list[float], count: int, rng: np.random.Generator
) -> Array:
    """Return the means of these runs of rows' sums, and then their quantiles."""
    summing: Any = sparse.csr_array((np.ones(starts[-1]), np.arange(starts[-1]), starts))
    if not shares:
        return (summing @ found.means)[None]  # type: ignore[no-any-return]
    sums = np.empty((len(starts) - 1, count))
    for places, draws in _batches(found, starts[-1], count, rng):
        sums[:, places] = summing @ draws
    return np.vstack(
        [
            summing @ found.means,
            np.quantile(sums, shares, axis=1, method="inverted_cdf", overwrite_input=True),
        ]
    )


def owners_of(table: Table, names: Sequence[Name]) -> Indices:
    """Return each row's total. The rows that lack a key have one too, so that all add up."""
    owners = np.zeros(table.shape[0], np.int64)
    for name in names:
        levels, codes = frames.cells(table, name).levels()
        owners = renumber(owners * (len(levels) + 1) + codes + 1)[1]
    return owners


def _keys(table: Table, names: Sequence[Name], rows: Indices) -> tuple[results.Columns, Indices]:
    """Return these rows' keys, sorted, in their columns' own types, and the order of the rows."""
    taken, ranks = frames.take(table, rows), []
    for name in names:
        column = frames.cells(taken, name)
        levels, codes = column.levels()
        declared = {text: k for k, text in enumerate(frames.declared_levels(taken, name))}
        by_level = np.array([*(declared.get(text, k) for k, text in enumerate(levels)), np.inf])
        ranks.append(
            column.read(column.quantity, "")
            if column.quantity and not declared
            else by_level[codes]
        )
    order = np.lexsort(ranks[::-1]) if names else np.zeros(1, np.int64)
    taken = frames.take(taken, order)
    if isinstance(taken, nw.DataFrame):
        frame = nw.maybe_reset_index(taken)
        return [(str(name), frame.get_column(name).to_native()) for name in names], order  # type: ignore[arg-type]
    prefix = "" if frames.has_names(taken) else "x"
    return [(f"{prefix}{name}", frames.cells(taken, name).values) for name in names], order
