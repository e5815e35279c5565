"""The next periods of every known group, as a table. It needs no scikit-learn."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lrl.core.arrays import Array, whole
from lrl.core.errors import ComponentError, InputError, RowError
from lrl.fitted import notices, predicting, results
from lrl.fitted.descriptions import CHANGED, as_cells
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels
from lrl.mixed.groups.block import LATEST
from lrl.mixed.groups.strays import Strays
from lrl.tables import future
from lrl.tables.frames import Name, Table, as_table, listing, make_frame
from lrl.tables.spelling import spell

MOST_ROWS, MOST_PERIODS = 20_000_000, 100_000
# Whole groups are predicted about so many rows at a time, which bounds the memory.
_CHUNK_ROWS = 2**18
_REMEDY = "Make a table of the future rows, and give it to predict (lrl predict)."


def forecast(fitted: Fitted, owner: str, periods: int, interval: float | None = None) -> Any:
    """Return a frame of each known group's next rows, sorted by group and time."""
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
    periods = _checked(fitted, periods, interval)
    blocks = fitted.model.effects.current()
    keys = [key for block in blocks for key in block.keys]
    order, ids = results.sorted_ids(reader, reader.task, keys, 1)
    keys, latest = [keys[k] for k in order], np.concatenate([b.totals[:, LATEST] for b in blocks])
    strays = Strays.of_all(fitted.model.effects, calendar)
    fitted.warn_of(strays, "Its forecast starts with those of most others")
    latest = np.where([key in strays.times for key in keys], strays.present, latest[order])
    notices.of_outgrown_calendar(fitted, latest)
    given = {name: values for name, (_, values) in zip(reader.task, ids, strict=True)}
    given |= _descriptions(reader, keys)
    # Most groups end at the same time, so the times are made once for each end.
    ends, kinds = np.unique(latest, return_inverse=True)
    days = future.coming(clock, ends, periods, calendar.following).ravel()
    times = _series(future.column(clock, days, reader.backend))
    times = nw.maybe_reset_index(times[(periods * kinds[:, None] + np.arange(periods)).ravel()])
    # The model may find its columns by position, so all that it was fitted on are there, in order.
    blank = np.zeros(len(keys))
    columns = {str(name): given.get(name, blank) for name in reader.encoder.inputs}
    groups = nw.from_native(make_frame(columns, reader.backend), eager_only=True)
    rows = nw.maybe_reset_index(groups[np.arange(len(keys)).repeat(periods), :])
    rows = rows.with_columns(times.alias(str(clock.column.name)))

    parts, size = [], periods * max(_CHUNK_ROWS // periods, 1)
    for first in range(0, len(rows), size):
        try:
            parts.append(_predicted(fitted, as_table(rows[first : first + size]), owner, interval))
        except RowError as error:
            task = reader.title(keys[(first + error.row) // periods])
            raise InputError(f"In the forecast of {task}, {error.problem}") from None
    prefix = "" if reader.encoder.named else "x"
    known = [(f"{prefix}{n}", rows[str(n)].to_native()) for n in (*reader.task, clock.column.name)]
    found = [(name, np.concatenate([part[name] for part in parts])) for name in parts[0]]
    return results.frame(reader, known + found)


def _series(native: Any) -> Any:
    return nw.from_native(native, series_only=True)


def _checked(fitted: Fitted, periods: int, interval: float | None) -> int:
    periods, groups = whole(periods, "periods"), fitted.model.effects.count
    if periods > MOST_PERIODS or periods * groups > MOST_ROWS:
        raise InputError(
            f"{periods:,} periods for each task make {periods * groups:,} rows. The limits are "
            f"{MOST_PERIODS:,} periods and {MOST_ROWS:,} rows. Ask for fewer periods, or give "
            "predict the rows that you need."
        )
    if interval is not None:
        predicting.check_level(interval)
        if not fitted.model.predictor.family.smooth:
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


def _predicted(fitted: Fitted, rows: Table, owner: str, interval: float | None) -> dict[str, Array]:
    if not isinstance(target := fitted.reader.target, Labels):
        found = predicting.numbers(fitted, rows, owner, interval is not None)
        ends = () if interval is None else found.ends(interval)
        return dict(zip(("prediction", "lower", "upper"), (found.means, *ends), strict=False))
    decisions = predicting.decisions(fitted, rows, owner)
    chances = decisions.probabilities().T if fitted.model.predictor.family.smooth else ()
    names = (f"probability_{spell(label)}" for label in target.classes)
    return {"prediction": decisions.labels(), **dict(zip(names, chances, strict=False))}
