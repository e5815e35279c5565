"""Fits a model to encoded rows in memory, all at once or as a stream."""

from collections.abc import Callable

import attrs

from lrl.fitted.model import Fitted
from lrl.fitted.reading import EncodedRows, Reader
from lrl.mixed.fit import fit
from lrl.mixed.retuning import retuned
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource
from lrl.training.passes import Threads


def fit_rows(settings: Settings, reader: Reader, rows: EncodedRows, pool: Threads) -> Fitted:
    source = GroupSource.local(rows.keys, rows.design, pool)
    model = fit(settings, reader.schema(), rows.keys, rows.design, source, pool)
    return Fitted(reader, model, len(rows.design.Y), rows.skipped)


def start_stream(settings: Settings, reader: Reader, rows: EncodedRows, pool: Threads) -> Fitted:
    fitted = fit_rows(settings, reader, rows, pool)
    return attrs.evolve(fitted, model=fitted.model.warmed(rows.design, pool), early=rows).aged()


def continue_stream(
    old: Fitted, settings: Callable[[], Settings], reader: Reader, rows: EncodedRows, pool: Threads
) -> Fitted:
    """Return the fit after `rows`. A young stream is fitted again whenever its rows double.

    One that has lost its rows, as by being saved, is tuned on what its groups have kept.
    """
    has_doubled = (old.rows + len(rows.design.Y)).bit_length() > old.rows.bit_length()
    if has_doubled and (new := old.after(reader, old.model, rows)).early:
        again = start_stream(settings(), reader, new.early, pool)
        return attrs.evolve(again, rows=new.rows, skipped=new.skipped)
    new = old.streamed(reader, rows, pool)
    if not new.young or new.early:
        return new
    return attrs.evolve(new, model=retuned(new.model, settings())).aged()
