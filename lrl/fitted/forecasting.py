"""The next periods of every known group, as a table. It needs no scikit-learn."""

import warnings
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lrl.core.arrays import Array, Indices, whole
from lrl.core.errors import ComponentError, InputError, LrlWarning, RowError
from lrl.fitted import notices, predicting, results, totals
from lrl.fitted.descriptions import CHANGED, as_cells
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.mixed.groups.block import LATEST
from lrl.mixed.groups.strays import Strays
from lrl.tables import future
from lrl.tables.containers import as_array
from lrl.tables.frames import Name, as_table, listing, make_frame
from lrl.tables.ids import task_columns

MOST_ROWS, MOST_PERIODS = 20_000_000, 100_000
# Whole groups are predicted about so many rows at a time, which bounds the memory.
_CHUNK_ROWS = 2**18
# A series that lacks more of the latest periods is taken to have ended.
_MOST_LATE = 3
_REMEDY = "Make a table of the future rows, and give it to predict (lrl predict)."


def forecast(
    fitted: Fitted,
    owner: str,
    periods: int,
    interval: float | None = None,
    quantiles: Sequence[float] = (),
    total_by: Name | Sequence[Name] | None = None,
) -> Any:
    """Return a frame of each known group's next rows, sorted by group and time, or their totals."""
    reader, shares = fitted.reader, predicting.columns(interval, quantiles)
    by = set(map(str, task_columns(total_by)))
    is_by_time = reader.clock and str(reader.clock.column.name) in by
    together = bool(is_by_time and not by.issuperset(map(str, reader.task)))
    keys, rows = _future(fitted, periods := _checked(fitted, periods, bool(shares)), together)
    assert reader.clock
    try:
        if total_by is not None:
            return totals.totals(
                fitted, as_table(rows), owner, _known(reader, total_by), interval, quantiles
            )
        is_smooth = fitted.model.predictor.family.smooth
        parts, first, size = [], 0, periods * max(_CHUNK_ROWS // periods, 1)
        for first in range(0, len(rows), size):
            chunk = as_table(rows[first : first + size])
            parts.append(predicting.predicted(fitted, chunk, owner, shares, is_smooth))
    except RowError as error:
        task = reader.title(keys[(error.row + (first if total_by is None else 0)) // periods])
        raise InputError(f"In the forecast of {task}, {error.problem}") from None
    prefix = "" if reader.encoder.named else "x"
    known = [
        (f"{prefix}{n}", rows[str(n)].to_native()) for n in (*reader.task, reader.clock.column.name)
    ]
    found = [(name, np.concatenate([part[name] for part in parts])) for name in parts[0]]
    return results.frame(reader, known + found)


def _known(reader: Reader, by: Name | Sequence[Name]) -> list[Name]:
    """Return the columns to total by, which must be among those that a forecast has."""
    assert reader.clock
    known = [*reader.task, reader.clock.column.name, *(c.name for c in reader.descriptions.columns)]
    if lacking := [name for name in task_columns(by) if str(name) not in map(str, known)]:
        raise InputError(
            f"A forecast has no {listing(lacking)} to total by, only {listing(known)}. Fit with it "
            "among the columns, or give the future rows to predict_totals (lrl predict --total-by)."
        )
    return list(map(str, task_columns(by)))


def _current(fitted: Fitted, keys: Sequence[str], latest: Array) -> tuple[Indices, float]:
    """Return the groups that have not ended, and the time of the latest row of most of them."""
    assert fitted.model.calendar
    ends, kinds, counts = np.unique(latest, return_inverse=True, return_counts=True)
    is_current = fitted.model.calendar.following(ends, _MOST_LATE)[:, -1] >= ends[-1]
    present = float(ends[is_current & (counts == counts[is_current].max())][-1])
    has_ended = ~is_current[kinds]
    if has_ended.any():
        first, more = fitted.reader.title(keys[int(has_ended.argmax())]), has_ended.sum() - 1
        message = (
            f"The totals leave out {first}{f' and {more:,} more' * bool(more)}, with no row in the "
            f"last {_MOST_LATE + 1} periods. To count them, give the future rows to predict_totals "
            "(lrl predict --total-by)."
        )
        warnings.warn(message, LrlWarning, stacklevel=6)
    return np.flatnonzero(~has_ended), present


def _future(fitted: Fitted, periods: int, together: bool) -> tuple[list[str], Any]:
    """Return the known groups' keys, and a frame of their next rows.

    For a total of each period they go on `together`, or the first and the last would lack some.
    """
    reader, clock, calendar = fitted.reader, fitted.reader.clock, fitted.model.calendar
    if clock is None:
        raise InputError(
            "The model has no time, so it has no next periods. "
            "Fit it with time= (--time), naming a column of dates or numbers."
        )
    if calendar is None:
        raise InputError(
            "The model comes from an older file, which does not say how far apart its rows are. "
            "Fit it again, or give the future rows to predict (lrl predict)."
        )
    if calendar.outgrown == calendar.origin:
        raise InputError(
            "All rows of the fit had one time, so the model does not know how long a period is. "
            "Fit it on rows of several times, or give the future rows to predict (lrl predict)."
        )
    blocks = fitted.effects.current()
    keys = [key for block in blocks for key in block.keys]
    order, ids = results.sorted_ids(reader, reader.task, keys, 1)
    keys, latest = [keys[k] for k in order], np.concatenate([b.totals[:, LATEST] for b in blocks])
    strays = Strays.of_all(fitted.effects, calendar)
    fitted.warn_of(strays, "Its forecast starts with those of most others")
    latest = np.where([key in strays.times for key in keys], strays.present, latest[order])
    if waiting := fitted.outliers.waiting:
        # A period whose row was set aside is over all the same.
        seen = [max((row.time for row in waiting.get(key, ())), default=-np.inf) for key in keys]
        latest = np.maximum(latest, seen)
    notices.of_outgrown_calendar(fitted, latest)
    if together:
        current, present = _current(fitted, keys, latest)
        keys, latest = [keys[k] for k in current], np.full(len(current), present)
        order, ids = results.sorted_ids(reader, reader.task, keys, 1)
        keys = [keys[k] for k in order]
    given = {name: values for name, (_, values) in zip(reader.task, ids, strict=True)}
    given |= _descriptions(reader, keys)
    # Most groups end at the same time, so the times are made once for each end.
    ends, kinds = np.unique(latest, return_inverse=True)
    days = future.coming(clock, ends, periods, calendar.following)[kinds].ravel()
    # The model may find its columns by position, so all that it was fitted on are there, in order.
    # NumPy repeats them, since Polars would wait for ever for its threads in a forked process.
    blank = np.zeros(len(keys))
    columns = {
        str(name): as_array(given.get(name, blank), "X").repeat(periods)
        for name in reader.encoder.inputs
    }
    columns[str(clock.column.name)] = future.column(clock, days, reader.backend)
    return keys, nw.from_native(make_frame(columns, reader.backend), eager_only=True)


def _checked(fitted: Fitted, periods: int, has_shares: bool) -> int:
    periods, groups = whole(periods, "periods"), fitted.effects.count
    if periods > MOST_PERIODS or periods * groups > MOST_ROWS:
        raise InputError(
            f"{periods:,} periods for each task make {periods * groups:,} rows. The limits are "
            f"{MOST_PERIODS:,} periods and {MOST_ROWS:,} rows. Ask for fewer periods, or give "
            "predict the rows that you need."
        )
    if has_shares and not fitted.model.predictor.family.smooth:
        raise ComponentError("An interval needs a smooth loss. Fit with the default loss.")
    return periods


def _descriptions(reader: Reader, keys: Sequence[str]) -> dict[Name, Any]:
    """Return these groups' values of the further columns that the model reads, or refuse."""
    found = reader.descriptions.of(keys)
    kept = [column.name for column in found]
    needed = [column.name for column in reader.further_columns() if column.name not in kept]
    if needed := needed + ([] if reader.exposure is None else [reader.exposure]):
        raise InputError(f"A forecast needs the future values of {listing(needed)}. {_REMEDY}")
    if changed := [column for column, values in found.items() if CHANGED in values]:
        task = reader.title(keys[found[changed[0]].index(CHANGED)])
        raise InputError(
            f"A forecast needs the future values of {listing(c.name for c in changed)}, since "
            f"{changed[0].name!r} has changed within {task}. {_REMEDY} If that was a mistake, "
            "give adapt that task's corrected rows."
        )
    return {column.name: as_cells(column, values) for column, values in found.items()}
