"""Fits a model to encoded rows in memory, all at once or as a stream."""

from collections.abc import Callable

import attrs
import numpy as np

from lrl.fitted import learning, parts, scales, zeros
from lrl.fitted.model import Fitted
from lrl.fitted.outliers.record import Outliers
from lrl.fitted.reading import Reader
from lrl.fitted.recoding import recoded
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.fit import refuse_oversized
from lrl.mixed.retuning import retuned
from lrl.mixed.settings import Settings
from lrl.mixed.time.calendar import Calendar
from lrl.training.passes import Threads

# A prior from fewer groups than this is too rough for the online learner to go on from.
_FEW_GROUPS = 128
_ROWS_A_LEVEL = 50


def prepared(
    settings: Settings,
    reader: Reader,
    rows: EncodedRows,
    pool: Threads,
    least: float = np.inf,
    groups: int = 0,
) -> tuple[Settings, Reader, EncodedRows, Outliers]:
    """Settle the calendar and the target's form. Return the rows that count, and those that do not.

    `least` is the least target of any further rows that the fit will see, and `groups` then counts
    the groups of all rows.
    """
    settings = with_calendar(settings, reader, rows)
    refuse_oversized(settings, reader.schema(), rows.design, groups or len(rows.keys))
    rows, outliers = screened(settings, reader, rows)
    first = reader.refitted(rows.design) if outliers.rows else reader.seeing(rows.design)
    rows = attrs.evolve(rows, design=recoded(rows.design, reader, first))
    settings = attrs.evolve(settings, unit=first.target.scale)
    settings, reader = scales.chosen(settings, first, rows, pool, least)
    rows = attrs.evolve(rows, design=recoded(rows.design, first, reader))
    if (
        outliers.fence
        and isinstance(reader.target, Numbers)
        and reader.target.kind != getattr(first.target, "kind", None)
    ):
        # On a curved scale a target may also be far too small, and later ones are judged there.
        more, is_kept = Outliers.among(
            reader, rows, settings.calendar, outliers.fence.skips_zeros or bool(reader.presence)
        )
        rows, outliers = rows.subset(is_kept), attrs.evolve(more, rows=outliers.rows + more.rows)
    return settings, reader, rows, outliers


def with_calendar(settings: Settings, reader: Reader, rows: EncodedRows) -> Settings:
    if not (clock := reader.clock):
        return settings
    are_dates, design = clock.column.kind == "date", rows.design
    calendar = Calendar.of(design.times, design.owners, are_dates, settings.season)
    is_read = np.append(calendar.recurring[: clock.calendar_width], False)[: clock.width]
    hidden = tuple((len(reader.encoder.columns) + np.flatnonzero(~is_read)).tolist())
    reads_time = bool(clock.is_local and design.X.shape[1] > 1)
    return attrs.evolve(settings, calendar=calendar, hidden=hidden, reads_time=reads_time)


def screened(settings: Settings, reader: Reader, rows: EncodedRows) -> tuple[EncodedRows, Outliers]:
    """Return whole groups without their gross errors, or the zeros before a launch."""
    if isinstance(reader.target, Labels):
        return rows, Outliers()
    rows = learning.launched(reader, rows)
    if not settings.screens:
        return rows, Outliers()
    skips_zeros = (
        bool(reader.presence)
        or settings.scales == ("log",)
        or zeros.are_common(reader.target, rows.design)
        or bool(np.mean(reader.target.are_zero(rows.design.Y[:, 0])) > 1 / 4)
    )
    outliers, is_kept = Outliers.among(reader, rows, settings.calendar, skips_zeros)
    return rows.subset(is_kept), outliers


def fit_rows(
    settings: Settings, reader: Reader, rows: EncodedRows, pool: Threads, *, streams: bool = False
) -> Fitted:
    """Return the fit of these rows, which with `streams` are the first of a stream."""
    settings, new, kept, outliers = prepared(
        settings, attrs.evolve(reader, presence=None), rows, pool
    )
    models = parts.fitted(settings, new, kept, pool)
    fitted = Fitted(new, models[0], len(rows.design.Y), rows.skipped, outliers=outliers)
    if not streams:
        return fitted.with_models(models)
    models = [own.warmed(parts.rows_of(k, new, kept).design, pool) for k, own in enumerate(models)]
    early = attrs.evolve(rows, design=recoded(rows.design, reader, new))
    return attrs.evolve(fitted.with_models(models), early=early).aged()


def continue_stream(
    old: Fitted, settings: Callable[[], Settings], reader: Reader, rows: EncodedRows, pool: Threads
) -> Fitted:
    """Return the fit after `rows`. A young stream is fitted again whenever its rows double.

    With time it also is when they have outgrown its calendar. One that has lost its rows, as by
    being saved, is tuned on what its groups have kept. So is a fit of few groups, whenever the
    stream has doubled its weight.
    """
    has_doubled = (old.rows + len(rows.design.Y)).bit_length() > old.rows.bit_length()
    calendar = old.model.calendar
    is_outgrown = calendar and rows.keys and np.median(rows.design.times) > calendar.outgrown
    if (has_doubled or is_outgrown) and (
        new := old.after(reader, rows, old.models, old.outliers)
    ).early:
        plain = (
            reader.refitted(new.early.design) if reader.presence or old.outliers.rows else reader
        )
        early = attrs.evolve(new.early, design=recoded(new.early.design, reader, plain))
        again = fit_rows(settings(), plain, early, pool, streams=True)
        return attrs.evolve(again, rows=new.rows, skipped=new.skipped)
    new = learning.streamed(old, reader, rows, pool)
    if new.early or not (new.young or _has_outgrown_prior(new)):
        return new
    asked = parts.settings_of(reader, settings())
    new = new.with_models(list(map(retuned, new.models, asked)))
    return new.aged() if new.young else new


def _has_outgrown_prior(fitted: Fitted) -> bool:
    """Whether the prior is from few groups with at most half of the weight, and can be renewed."""
    model = fitted.model
    share = model.stream.base_weight / model.stream.total_weight
    if share > 1 / 2 or share * model.effects.count >= _FEW_GROUPS or not model.knows_mean:
        return False
    # Trees, and levels of few rows each, fit their own rows too well for those to show the noise.
    levels = np.sum(model.predictor.shared.blocks >= LEVELS)
    return not model.trees and bool(_ROWS_A_LEVEL * levels <= fitted.rows)
