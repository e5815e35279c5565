"""Warnings and errors for rows that are valid, but probably not what the user meant."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError, LrlWarning, RowWarning
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels
from lrl.mixed.design.screening import same_within_sets
from lrl.mixed.families import Counts, Family
from lrl.mixed.groups.block import COUNT, LATEST
from lrl.tables.frames import listing
from lrl.tables.spelling import spell

# The pairs of labels in which the second plainly marks the chosen option.
_PLAIN_LABELS = {("0", "1"), ("-1", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")}


def of_first_rows(reader: Reader, rows: EncodedRows, family: Family) -> None:
    """Refuse rates as counts and unclear choices, and say which features can sway no choice."""
    Y = rows.design.Y
    # A rate whose weight is its exposure is a count again.
    counts = Y[:, 0] * rows.design.weights
    if isinstance(family, Counts) and (Y % 1).any() and np.median(counts[Y[:, 0] > 0]) < 1:
        raise InputError(
            "y looks like rates, not counts, and would be taken for much noisier than it is. "
            "Give the counts as y, and name what they were divided by as the exposure. For "
            "amounts that are no counts, use the loss 'lognormal'."
        )
    if reader.choice_set and isinstance(reader.target, Labels) and len(Y) == 2 * (Y > 0).sum():
        _refuse_unclear_labels(*reader.target.classes.tolist())
    if reader.choice_set and not reader.for_trees:
        schema, columns = reader.schema(), reader.encoder.columns
        null_space = np.unique(schema.sources[:-1][same_within_sets(rows.design, schema)[:-1]])
        if names := [columns[k].name for k in null_space]:
            message = (
                f"All options of each set have the same {listing(names)}, which therefore sways no "
                "choice. Multiply it by a feature of the options, or fit with trees, or drop it."
            )
            warnings.warn(message, LrlWarning, stacklevel=4)


def _refuse_unclear_labels(other: Any, chosen: Any) -> None:
    """Refuse labels that do not say which marks the choice. Sets of two would pass with either."""
    if (spell(other).lower(), spell(chosen).lower()) not in _PLAIN_LABELS:
        raise InputError(
            f"y is {other!r} or {chosen!r}, and sets of two options cannot show which marks the "
            "chosen one. Give y as 1 for the chosen option and 0 for the other."
        )


def of_outliers(old: Fitted | None, new: Fitted) -> None:
    """Give a notice of the rows that have just been set aside."""
    before = old.outliers.rows if old else ()
    if new.outliers.rows is before:
        return
    counts, found = Counter((row.key, row.row, row.target) for row in before), []
    for row in new.outliers.rows:
        counts[row.key, row.row, row.target] -= 1
        found += [row] * (counts[row.key, row.row, row.target] < 0)
    if found:
        first, more = min(found, key=lambda row: row.row), len(found) - 1
        others = f", as {'were' if more > 1 else 'was'} {more:,} more" * bool(more)
        rest = (
            f" lies so far from all that is like it that it was set aside{others}. outliers_ lists "
            "such rows, as does `lrl summary`. If they are right, fit with keep_outliers=True "
            "(--keep-outliers)."
        )
        warnings.warn(
            RowWarning(f"The target {first.target:.12g} in ", first.row, rest), stacklevel=4
        )


def of_idle_components(estimator: Any) -> None:
    """Give a notice of the online components that were chosen, since `fit` does not use them."""
    kinds = [
        k for k in ("learner", "oracle") if getattr(estimator, k) != getattr(type(estimator), k)
    ]
    if kinds:
        given = " and ".join(f"{kind}=" for kind in kinds)
        verb = "do" if kinds[1:] else "does"
        message = f"{given} {verb} nothing in fit: only partial_fit learns online."
        warnings.warn(message, LrlWarning, stacklevel=3)


def of_replaced_rows(fitted: Fitted, rows: EncodedRows) -> None:
    """Give a notice if a group would end up with fewer rows than it had."""
    had, counts = fitted.effects.totals(rows.keys)[:, COUNT], rows.design.counts
    if len(fewer := np.flatnonzero(counts < had)):
        first, others = fewer[0], len(fewer) - 1
        more = f", and {others:,} other task{'s have' if others > 1 else ' has'} fewer too"
        message = (
            f"adapt replaces a known task's rows, so {fitted.reader.title(rows.keys[first])} "
            f"now has {counts[first]:,} where it had {had[first]:,.0f}{more * (others > 0)}. "
            "To add rows to a task, use update."
        )
        warnings.warn(message, LrlWarning, stacklevel=3)


def of_outgrown_calendar(fitted: Fitted, times: Array) -> None:
    """Give a notice if most of these times lie so late that a new fit would learn more."""
    calendar = fitted.model.calendar
    if calendar and not fitted.early and len(times) and np.median(times) > calendar.outgrown:
        message = (
            "The rows now span enough time to show a season, or a pace, that those of the fit did "
            "not. Only a fit learns that, so fit again on the whole history."
        )
        warnings.warn(message, LrlWarning, stacklevel=4)


def check_update(fitted: Fitted, rows: EncodedRows) -> None:
    """Refuse rows of a group that kept no statistics, and late ones for a model of format 2."""
    reader, effects, design = fitted.reader, fitted.effects, rows.design
    remedy = "Give that task's whole history to adapt"
    for block, asked, _ in (
        found for own in fitted.models for found in own.effects.find(rows.keys)
    ):
        if not block.is_whole:
            cause = (
                "it came from a stream or a cluster after the 256 MiB kept for that were full"
                if fitted.model.predictor.family.smooth
                else "it came from a large stream, or from a file of format 1 with a kinked loss"
            )
            raise InputError(
                f"The model holds no summary of the rows of {reader.title(rows.keys[asked[0]])}"
                f" to add to, since {cause}. {remedy} once, and update it from then on."
            )
    if reader.clock and fitted.model.predictor.family.drift:
        earliest = np.minimum.reduceat(design.times, design.starts[:-1])
        latest = effects.totals(rows.keys)[:, LATEST]
        for late in np.flatnonzero(earliest < latest)[:1]:
            raise InputError(
                f"A row of {reader.title(rows.keys[late])} is late: its "
                f"{reader.clock.column.name!r} is {reader.clock.spell(earliest[late])}, but the "
                f"model has that task's rows up to {reader.clock.spell(latest[late])}. "
                f"{remedy}, or leave the row out. Nothing was added."
            )
