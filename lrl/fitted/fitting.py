"""Fits a model to encoded rows in memory, all at once or as a stream."""

from collections.abc import Callable

import attrs
import numpy as np

from lrl.fitted.model import Fitted
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.scales import rescaled
from lrl.fitted.zeros import as_fitted
from lrl.mixed.fit import fit
from lrl.mixed.retuning import retuned
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource
from lrl.mixed.time.calendar import Calendar
from lrl.training.passes import Threads


def prepared(
    settings: Settings, reader: Reader, rows: EncodedRows, pool: Threads, least: float = np.inf
) -> tuple[Settings, Reader, EncodedRows]:
    """Return all three once the calendar and the target's scale are settled."""
    if clock := reader.clock:
        are_dates, design = clock.column.kind == "date", rows.design
        calendar = Calendar.of(design.times, design.owners, are_dates, settings.season)
        is_read = np.append(calendar.recurring[: clock.calendar_width], False)[: clock.width]
        hidden = tuple((len(reader.encoder.columns) + np.flatnonzero(~is_read)).tolist())
        reads_time = bool(clock.is_local and design.X.shape[1] > 1)
        settings = attrs.evolve(settings, calendar=calendar, hidden=hidden, reads_time=reads_time)
    return rescaled(settings, reader, rows, pool, least)


def fit_rows(
    settings: Settings, reader: Reader, rows: EncodedRows, pool: Threads, *, streams: bool = False
) -> Fitted:
    """Return the fit of these rows, which with `streams` are the first of a stream."""
    settings, reader, rows = prepared(settings, reader, rows, pool)
    design = as_fitted(reader, rows.design)
    source = GroupSource.local(rows.keys, design, pool)
    model = fit(settings, reader.schema(), rows.keys, design, source, pool)
    fitted = Fitted(reader, model, len(rows.design.Y), rows.skipped)
    if not streams:
        return fitted
    return attrs.evolve(fitted, model=model.warmed(design, pool), early=rows).aged()


def continue_stream(
    old: Fitted, settings: Callable[[], Settings], reader: Reader, rows: EncodedRows, pool: Threads
) -> Fitted:
    """Return the fit after `rows`. A young stream is fitted again whenever its rows double.

    With time it also is when they have outgrown its calendar. One that has lost its rows, as by
    being saved, is tuned on what its groups have kept.
    """
    has_doubled = (old.rows + len(rows.design.Y)).bit_length() > old.rows.bit_length()
    calendar = old.model.calendar
    is_outgrown = calendar and rows.keys and np.median(rows.design.times) > calendar.outgrown
    if (has_doubled or is_outgrown) and (new := old.after(reader, old.model, rows)).early:
        again = fit_rows(settings(), reader, new.early, pool, streams=True)
        return attrs.evolve(again, rows=new.rows, skipped=new.skipped)
    new = old.streamed(reader, rows, pool)
    if not new.young or new.early:
        return new
    return attrs.evolve(new, model=retuned(new.model, settings())).aged()
