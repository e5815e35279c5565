"""Further rows in which a column moves the target in a way that only a new fit could learn.

A column that was constant in the fit has no coefficient, and neither has a level that it never
saw. Rows that have such values are taken as long as the model still explains them.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import UnlearnedError
from lrl.fitted import predicting
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.screening import MANY_LEVELS
from lrl.tables import frames, targets
from lrl.tables.cells import Cells
from lrl.tables.columns import Column
from lrl.tables.frames import Table
from lrl.tables.records import Records, plain_text

# An effect is clear at so many standard errors, and matters at so many deviations of a row.
_CLEAR, _MATERIAL = 5.0, 0.3
# A large category's new level is expected to differ, and counts only with so many rows.
_MANY_ROWS = 30
_MOST_LEVELS = 100


def refuse(
    old: Fitted, fitted: Fitted, table: Table, y: Any, sample_weight: Any, owner: str
) -> None:
    """Refuse rows that `fitted` has just been taught, if such a column explains their errors."""
    encoder = fitted.reader.encoder
    if encoder.fill is not None:
        return
    errors = partial(_errors, table=table, y=y, sample_weight=sample_weight, owner=owner)
    after, before = cache(partial(errors, fitted)), cache(partial(errors, old))
    grouping = fitted.reader.grouping
    for k, (column, first) in enumerate(zip(encoder.columns, encoder.firsts, strict=True)):
        is_category = column.kind == "category"
        if column.name in grouping or not (is_category or encoder.scale[first] == np.inf):
            continue
        if isinstance(table, Records) and plain_text(table.only(column.name)) in column.levels:
            continue
        cells = frames.cells(table, encoder.match(table, owner)[k])
        if is_category or not (cells.quantity or column.kind != "empty"):
            changes = _new_levels(column, cells)
        else:
            changes = _new_values(column, cells, encoder.center[first])
        for change, problem in changes:
            if _explains(change, after()) or _explains(*_by_group(old, table, change, before)):
                raise UnlearnedError(
                    f"In these rows, {column.name!r} clearly moves the target, but {problem}, so "
                    "the model cannot learn its effect. Nothing was added. Fit again on all the "
                    "rows." + " Name it in factors= (--factor) to learn new levels." * is_category
                )


def _by_group(
    old: Fitted, table: Table, change: Array, errors: Callable[[], Array]
) -> tuple[Array, Array]:
    """Return the mean changes and the earlier errors of known groups whose rows all agree.

    Such a group's intercept takes up the effect. Its rows err together, so it counts once. Series
    are expected to move.
    """
    keys, owners = old.reader.tasks(table)
    shares = np.bincount(owners, change != 0) / np.bincount(owners)
    is_known = old.effects.has(keys) & (shares % 1 == 0)
    if old.reader.clock or is_known.sum() < 2:
        return change[:0], np.zeros((0, 1))
    found = np.column_stack([change, errors()])
    counted = np.isfinite(found).all(axis=1) & is_known[owners]
    sums, sizes = np.zeros((len(keys), found.shape[1])), np.bincount(owners, counted, len(keys))
    np.add.at(sums, owners[counted], found[counted])
    means = sums[sizes > 0] / sizes[sizes > 0, None]
    return means[:, 0], means[:, 1:]


def _new_levels(column: Column, cells: Cells) -> Iterator[tuple[Array, str]]:
    if not (is_new := (column.codes(cells) < 0) & cells.present()).any():
        return
    levels, codes = cells.levels()
    counts = np.bincount(codes[is_new])
    for k in np.argsort(-counts, kind="stable")[:_MOST_LEVELS].tolist():
        if counts[k] >= (_MANY_ROWS if column.width > MANY_LEVELS else 1):
            yield 1.0 * (codes == k), f"the fit never saw its level {levels[k][:60]!r}"


def _new_values(column: Column, cells: Cells, constant: float) -> Iterator[tuple[Array, str]]:
    values = column.numbers(cells).astype(np.float64)
    is_new = ~np.isnan(values) & ~np.isclose(values, constant, rtol=1e-6, atol=0)
    if is_new.any():
        change = np.where(is_new, values - constant, 0.0)
        was = "empty" if column.kind == "empty" else "constant"
        yield change / np.abs(change).max(), f"it was {was} in the fit"


def _errors(fitted: Fitted, table: Table, y: Any, sample_weight: Any, owner: str) -> Array:
    """Return rows × responses errors in deviations, NaN where a row does not count."""
    n, target = table.shape[0], fitted.reader.target
    is_smooth, deviations = fitted.model.predictor.family.smooth, None
    if isinstance(target, Labels):
        codes, found = (
            targets.labels(y, n, target.classes)[1],
            predicting.decisions(fitted, table, owner),
        )
        is_class = codes[:, None] == np.arange(len(target.classes))
        means = found.probabilities() if is_smooth else found.labels()[:, None] == target.classes
        errors = np.where(codes[:, None] < 0, np.nan, 1.0 * is_class - means)
        deviations = np.sqrt(means * (1 - means)) if is_smooth else None
    else:
        # A group that has kept no statistics has no deviations.
        keys = fitted.reader.tasks(table)[0]
        is_smooth &= all(block.is_whole for block, _, _ in fitted.effects.find(keys))
        expected = predicting.distribution(fitted, table, owner, is_smooth, refuses_runaways=False)
        errors = (targets.numbers(y, n) - expected.means)[:, None]
        deviations = expected.deviations[:, None] if is_smooth else None
    # A row of less than the usual weight is noisier.
    unit = fitted.reader.weighting.unit
    weights = targets.row_weights(unit if sample_weight is None else sample_weight, n) / unit
    errors *= np.where(weights > 0, np.sqrt(weights.clip(max=1)), np.nan)[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        errors /= np.sqrt(np.nanmean(errors**2, axis=0)) if deviations is None else deviations
    # One rare event is many deviations out, and proves nothing.
    is_plain = isinstance(target, Numbers) and not (target.is_curved or fitted.presence)
    return errors if is_plain else errors.clip(-3, 3)


def _explains(change: Array, errors: Array) -> bool:
    """Whether the errors rise or fall with the change, or all rows share it and all are off."""
    counted = np.isfinite(errors).all(axis=1)
    change, errors = change[counted], errors[counted]
    if not change.any():
        return False
    contrast = change - change.mean() if np.ptp(change) > 0.1 * np.abs(change).max() else change
    slope = np.abs(contrast @ errors).max() / (size := contrast @ contrast)
    effect = slope * np.sqrt(np.mean(change[change != 0] ** 2))
    # Where the rows are all off by more than their deviations, chance explains more.
    spread = max(float(errors[change == 0].std(axis=0).max()), 1.0) if not change.all() else 1.0
    return bool(slope * np.sqrt(size) > _CLEAR * spread and effect > _MATERIAL)
