"""The mixed models under a fit: one, or two where zeros have a part of their own."""

import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.fitted import distributions
from lrl.fitted.distributions import Distribution, Posterior, Ranked, TwoParts
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of
from lrl.mixed.fit import fit
from lrl.mixed.model import Model
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Threads

SIZES, PRESENCE = range(2)


def rows_of(part: int, reader: Reader, rows: EncodedRows) -> EncodedRows:
    """Return the rows of whole groups as one of the parts gets them."""
    target, design = reader.target, rows.design
    if isinstance(target, Labels):
        return rows
    if not reader.presence:
        return (
            attrs.evolve(rows, design=target.lifted(design))
            if isinstance(target, Numbers)
            else rows
        )
    if part == PRESENCE:
        return attrs.evolve(rows, design=reader.presence.labelled(target, design))
    return rows.subset(~target.are_zero(design.Y[:, 0]))


def settings_of(reader: Reader, settings: Settings) -> list[Settings]:
    """Return those of each part."""
    if not reader.presence:
        return [settings]
    logistic = family_of(*resolve_pair("logistic", None))
    return [
        settings,
        attrs.evolve(
            settings,
            family=logistic,
            strength=None,
            relative=False,
            stretch=1.0,
            together=0.0,
            unit=1.0,
        ),
    ]


def fitted(settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads) -> list[Model]:
    """Return the model of each part."""
    found = []
    for part, own in enumerate(settings_of(reader, settings)):
        given = rows_of(part, reader, rows)
        source = GroupSource.local(given.keys, given.design, threads)
        found.append(fit(own, reader.schema(), given.keys, given.design, source, threads))
    return found


def on_trial(
    settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads
) -> list[Model]:
    """Like `fitted`, with no trees, for models that are only compared."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fitted(attrs.evolve(settings, trees=False), reader, rows, threads)


def predicted(
    reader: Reader, models: Sequence[Model], keys: Sequence[str], design: Design
) -> Distribution:
    """Return the distribution of encoded rows."""
    size = distributions.of_numbers(
        reader.target, Posterior.of(models[SIZES], models[SIZES].query(keys, design))
    )
    if not reader.presence:
        return size
    rows = attrs.evolve(design, offsets=reader.presence.offsets(design.offsets))
    return TwoParts(
        size,
        Ranked(Posterior.of(models[PRESENCE], models[PRESENCE].query(keys, rows)), np.arange(2.0)),
    )
